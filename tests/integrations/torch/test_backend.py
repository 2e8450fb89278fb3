"""The torch backend, in real jobs under each launcher. checks_*.py hold what the ranks run."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[2] / "examples" / "torch_ddp.py"
# Not importorskip, which would cost every run of pytest the seconds of importing torch.
needs_torch = pytest.mark.skipif(find_spec("torch") is None, reason="needs torch")


def checks_of(topic):
    return re.findall(r"^def check_(\w+)", (HERE / f"checks_{topic}.py").read_text(), re.M)


COLLECTIVES, TRAINING = checks_of("collectives"), checks_of("training")
DEADLOCKS = ["deadlock", "deadlock_across_groups", "short_timeout_across_groups"]
FAULTS = sorted(set(checks_of("faults")) - {*DEADLOCKS, "init_again"})
EVERYTHING = [*COLLECTIVES, *TRAINING, *checks_of("dispatch"), *FAULTS]


def python(*arguments, **variables):
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as job:
        try:
            out, err = job.communicate(timeout=100)
        except subprocess.TimeoutExpired:
            os.killpg(job.pid, signal.SIGTERM)  # Which torchrun passes on to its ranks.
            out, err = job.communicate(timeout=15)
            pytest.fail(f"the job hung\n{out}\n{err}")
    return subprocess.CompletedProcess(arguments, job.returncode, out, err)


def torchrun(size):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr", "127.0.0.1", "--master-port", free.getsockname()[1]]
    return ["-m", "torch.distributed.run", "--nproc-per-node", size, *address]


def run_checks(reports, launcher, size, names, **variables):
    prefix = {"torchrun": torchrun(size), "tercet": ["-m", "tercet", "run", "-n", size]}
    how = "launched" if launcher in prefix else f"{launcher}:{size}"
    done = python(*prefix.get(launcher, []), HERE / "checks.py", how, reports, *names, **variables)
    outcomes = [json.loads(file.read_text()) for file in sorted(reports.glob("*.json"))]
    problems = [
        f"rank {rank}, {name}: {outcome}"
        for rank, own in enumerate(outcomes)
        for name, outcome in own.items()
        if outcome != "passed"
    ]
    assert not problems, "\n".join(problems)
    assert done.returncode == 0, done.stderr
    assert [list(own) for own in outcomes] == [names] * size


@needs_torch
def test_everything_on_three_forked_ranks(tmp_path):
    run_checks(tmp_path, "fork", 3, [*DEADLOCKS, *EVERYTHING])


@needs_torch
def test_everything_on_machines_of_two_and_one(tmp_path):
    run_checks(tmp_path, "fork", 3, [*DEADLOCKS, *EVERYTHING], TERCET_RANKS_PER_MACHINE="2")


@needs_torch
@pytest.mark.sweep
def test_under_torchrun_on_two_machines(tmp_path):
    names = ["init_again", "odd_tensors", "messages", "subgroups"]
    run_checks(tmp_path, "torchrun", 2, names, TERCET_RANKS_PER_MACHINE="1")


@needs_torch
def test_under_tercet_run_with_no_variables(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    run_checks(tmp_path, "tercet", 2, ["init_again", "dealing"], TMPDIR=str(temporary))
    assert not list(temporary.glob("tercet-*"))


@needs_torch
@pytest.mark.sweep
@pytest.mark.parametrize(("launcher", "size"), [("spawn", 2), ("torchrun", 3), ("tercet", 2)])
def test_everything_under(tmp_path, launcher, size):
    run_checks(tmp_path, launcher, size, EVERYTHING)


@needs_torch
@pytest.mark.sweep
@pytest.mark.parametrize("together", ["1", "2"])
def test_a_killed_rank_fails_the_backward_pass(tmp_path, together):
    done = python(HERE / "killed_rank.py", tmp_path, TERCET_RANKS_PER_MACHINE=together)
    assert done.returncode == 0, done.stderr
    assert re.search(r"PeerLostError.*rank 1.*killed_rank.py:\d+", done.stdout, re.S)


@needs_torch
@pytest.mark.sweep
def test_the_example_learns_alike_on_any_number_of_ranks():
    losses = []
    for launcher in (["-m", "tercet", "run", "-n", 1], torchrun(2)):
        done = python(*launcher, EXAMPLE)
        assert done.returncode == 0, done.stderr
        losses.append([float(loss) for loss in re.findall(r"loss (\S+)", done.stdout)])
    assert losses[0] == pytest.approx(losses[1], abs=2e-3)
    assert losses[0][-1] < losses[0][0] / 10


UNEDITED = """
import sys, torch, torch.distributed as dist

dist.init_process_group()
dist.group.WORLD.monitored_barrier()  # Before anything else has taken the dispatcher.
groups = [dist.group.WORLD, dist.new_group(backend="gloo")]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
model(torch.tensor([dist.get_rank() * 4.0])).backward()
seen = {(type(each).__name__, dist.get_backend_config(each).split(",")[0]) for each in groups}
sys.stdout.write(f"{seen} {dist.get_backend(groups[1])} {model.module.weight.grad.item()}\\n")
"""


@needs_torch
@pytest.mark.parametrize(
    "launcher", ["tercet run", pytest.param("torchrun", marks=pytest.mark.sweep)]
)
def test_a_program_for_gloo_runs_unedited(tmp_path, launcher):
    (script := tmp_path / "train.py").write_text(UNEDITED)
    if launcher == "torchrun":
        done = python(*torchrun(2), script, TERCET_REPLACES_GLOO="1")
    else:
        done = python("-m", "tercet", "run", "-n", 2, "--gloo", script)
    assert done.stdout == "{('ProcessGroupTercet', 'cpu:gloo')} gloo 2.0\n" * 2, done.stderr


@needs_torch
def test_importing_torch_loads_nothing_of_tercet_until_it_is_named():
    done = python(
        "-c",
        "import sys, torch, torch.distributed as dist\n"
        "assert 'tercet' not in sys.modules\n"
        "if torch.__version__ >= '2.14':\n"
        "    dist.init_process_group('tercet', store=dist.HashStore(), rank=0, world_size=1)\n"
        "    assert type(dist.group.WORLD).__name__ == 'ProcessGroupTercet'",
    )
    assert done.returncode == 0, done.stderr


RESTART = """
import sys, time, torch, torch.distributed as dist, tercet.torch

def main(rank):
    for turn in range(2):
        dist.init_process_group("tercet", f"tcp://127.0.0.1:{sys.argv[1]}", world_size=2, rank=rank)
        dist.all_reduce(x := torch.tensor(rank + 1))
        assert x == 3
        time.sleep(rank == turn == 0)
        dist.destroy_process_group()

torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
"""


@needs_torch
@pytest.mark.sweep
def test_a_rank_may_start_again_before_rank_0_has_closed_its_port():
    done = python("-c", RESTART, torchrun(2)[-1])
    assert done.returncode == 0, done.stderr


def test_without_torch_the_import_says_how_to_install_it():
    done = python("-c", "import sys; sys.modules['torch'] = None; import tercet.torch")
    assert "ModuleNotFoundError: tercet.torch needs PyTorch" in done.stderr
    assert 'pip install ".[torch]"' in done.stderr


OTHER_PLACES = """
import os, pytest, tercet.torch, torch.distributed as dist

with pytest.raises(ValueError, match="given rank=2, but this process is rank 0 of 1"):
    dist.init_process_group("tercet", rank=2, world_size=4)
os.environ["WORLD_SIZE"] = "4"
with pytest.raises(ValueError, match="given world_size=4"):
    dist.init_process_group("tercet")
dist.init_process_group("tercet", rank=0, world_size=1)
"""


@needs_torch
def test_a_rank_or_size_that_is_not_the_jobs_is_refused(tmp_path):
    (script := tmp_path / "train.py").write_text(OTHER_PLACES)
    done = python("-m", "tercet", "run", "-n", 1, script)
    assert done.returncode == 0, done.stderr
