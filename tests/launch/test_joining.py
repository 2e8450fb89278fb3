import subprocess
import sys

import pytest

import tercet
from tercet.launch import lifecycle


def test_a_lone_process_is_a_world_of_one(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "8")  # As in a batch script, outside srun.
    monkeypatch.setenv("PMI_SIZE", "1")
    comm = tercet.world()
    assert (comm.rank, comm.size, comm.allreduce(7)) == (0, 1, 7)
    assert tercet.world() is comm


def test_torchruns_job_is_pointed_to_the_backend(monkeypatch):
    monkeypatch.setattr(lifecycle, "own", lifecycle._Process())
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(tercet.Error, match=r"(?s)WORLD_SIZE=4.*tercet.torch.*tercet run -n 4"):
        tercet.world()


@pytest.mark.parametrize(
    ("ending", "failure"), [("", None), ("1 / 0", "ZeroDivisionError: division by zero")]
)
def test_with_no_launcher_a_process_leaves_after_its_exit_handlers(ending, failure):
    source = f"""
import atexit, tercet
from tercet.runtime.diagnose import leaving
def check(world, failure):
    print(failure)
    if failure is None:
        raise tercet.MismatchError("found at exit")
leaving.check = check
atexit.register(print, "handler")
tercet.world()
{ending}
"""
    done = subprocess.run(
        [sys.executable, "-c", source], capture_output=True, text=True, timeout=20
    )
    assert (done.returncode, done.stdout) == (1, f"handler\n{failure}\n")
    assert ("found at exit" in done.stderr) == (failure is None)
