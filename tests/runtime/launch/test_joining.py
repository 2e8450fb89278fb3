import subprocess
import sys

import pytest

import tercet
from tercet.runtime.launch import joining


def test_a_lone_process_is_a_world_of_one(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "8")  # As in a batch script, outside srun.
    monkeypatch.setenv("PMI_SIZE", "1")
    comm = tercet.world()
    assert (comm.rank, comm.size, comm.allreduce(7)) == (0, 1, 7)
    assert tercet.world() is comm


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_another_launchers_job_is_refused(monkeypatch, variable):
    monkeypatch.setattr(joining, "_own", joining._Membership())
    monkeypatch.setenv(variable, "4")
    with pytest.raises(tercet.Error, match=f"(?s){variable}=4.*tercet run -n 4"):
        tercet.world()


@pytest.mark.parametrize(
    ("ending", "failure"), [("", None), ("1 / 0", "ZeroDivisionError: division by zero")]
)
def test_with_no_launcher_a_process_leaves_after_its_exit_handlers(ending, failure):
    source = f"""
import atexit, tercet
from tercet.runtime.launch.joining import leave_at_exit
class Comm:
    def _leave(self, failure):
        print(failure)
        if failure is None:
            raise tercet.MismatchError("found at exit")
atexit.register(print, "handler")
leave_at_exit(Comm())
{ending}
"""
    done = subprocess.run(
        [sys.executable, "-c", source], capture_output=True, text=True, timeout=20
    )
    assert (done.returncode, done.stdout) == (1, f"handler\n{failure}\n")
    assert ("found at exit" in done.stderr) == (failure is None)
