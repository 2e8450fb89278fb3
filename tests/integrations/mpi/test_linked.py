"""Compiled code that links against MPI."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import mpi4py
import pytest
from clusters import mpich, require_program, run_under

PROGRAM = Path(__file__).with_name("linked.py")


def run(hosts, program):
    if hosts:
        return run_under(mpich(hosts), Path("-m"), args=["tercet.MPI", program])
    mpich([1])
    command = [sys.executable, "-m", "tercet", "run", "-n", "3", program]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("hosts", [None, [3], [1, 2]])
def test_python_and_c_share_communicators(hosts):
    done = run(hosts, PROGRAM)
    assert (done.returncode, done.stderr, done.stdout.count("True")) == (0, "", 3)


OWN_MESSAGES = """
import numpy as np, pytest, tercet
from mpi4py import MPI
comm, x = tercet.world(), np.arange(3.0)
early = comm.irecv(comm.rank)
MPI.COMM_WORLD.py2f()
MPI.COMM_WORLD.Send(x, comm.rank)
for call in early.wait, comm.recv, comm.iprobe, lambda: comm.send(x, 0):
    with pytest.raises(tercet.Error, match=r"tercet.world\\(\\).dup"):
        call()
got = comm.dup().sendrecv(x, (comm.rank + 1) % 3, (comm.rank - 1) % 3)
print(got.tolist() == [0, 1, 2] and comm.allreduce(1) == 3)
"""


def test_tercets_own_messages_never_arrive_as_bare_bytes(tmp_path):
    (tmp_path / "script.py").write_text(OWN_MESSAGES)
    done = run(None, tmp_path / "script.py")
    assert (done.returncode, done.stderr, done.stdout.count("True")) == (0, "", 3)


EXTENSION = """
#include <Python.h>
#include <mpi4py/mpi4py.h>
static PyObject* rank_in(PyObject* self, PyObject* comm) {
  int rank;
  if (!PyObject_TypeCheck(comm, &PyMPIComm_Type)) return PyErr_Format(PyExc_TypeError, "no Comm");
  MPI_Comm_rank(((PyMPICommObject*)comm)->ob_mpi, &rank);  /* As Cython reads it. */
  return PyLong_FromLong(rank);
}
static PyObject* copy_of(PyObject* self, PyObject* comm) {
  MPI_Comm copy;
  MPI_Comm_dup(*PyMPIComm_Get(comm), &copy);
  return PyMPIComm_New(copy);
}
static PyMethodDef methods[] = {{"rank_in", rank_in, METH_O}, {"copy_of", copy_of, METH_O}, {0}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "solver", 0, -1, methods};
PyMODINIT_FUNC PyInit_solver(void) { return import_mpi4py() < 0 ? 0 : PyModule_Create(&module); }
"""
SCRIPT = """
from mpi4py import MPI
early = MPI.COMM_WORLD.Split(0, -MPI.COMM_WORLD.rank)
import solver
late = early.Split(early.rank > 0)
copy = solver.copy_of(late)
print(solver.rank_in(early) == early.rank, solver.rank_in(late) == late.rank)
print(copy.allreduce(1) == late.size)
"""


def test_an_extension_uses_mpi4pys_c_interface(tmp_path):
    mpich([1]), require_program("cc")
    (tmp_path / "solver.c").write_text(EXTENSION)
    (tmp_path / "script.py").write_text(SCRIPT)
    includes = [sysconfig.get_path("include"), mpi4py.get_include(), f"{sys.prefix}/include"]
    words = [
        *(f"-I{each}" for each in includes),
        f"{sys.prefix}/lib/libmpi.so.12",
        f"-Wl,-rpath,{sys.prefix}/lib",
    ]
    command = [shutil.which("cc"), "-shared", "-fPIC", "solver.c", "-o", "solver.so", *words]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=60)
    for hosts in (None, [3]):
        done = run(hosts, tmp_path / "script.py")
        assert (done.returncode, done.stderr, done.stdout.count("True")) == (0, "", 9)


def test_with_no_real_mpi_handles_are_small_numbers_of_our_own(start):
    job = start(
        """
        from mpi4py import MPI
        handles = [MPI.COMM_WORLD.Dup(), MPI.INT, MPI.COMM_NULL, MPI.Info.Create()]
        assert all(0 <= each.py2f() < 2**31 for each in handles)
        print(all(type(each).f2py(each.py2f()) == each for each in handles))
        """,
        env={"MPI4PY_LIBMPI": "absent"},
    ).finish()
    assert (job.status, job.out, job.err) == (0, "True\nTrue\n", "")
