"""Makes tests/helpers importable, and runs tests marked `ranks` inside real jobs.

    @pytest.mark.ranks(2, 5)     # runs on every rank of a job of 2, and of a job of 5
    @pytest.mark.hosts("3+1")    # and under mpiexec, as a host of 3 ranks and a host of 1
    def test_something(comm):
        ...

Starting ranks costs far more than a test, so all the selected tests of one kind of job share it.
Such a test takes parameters but no fixtures, and must leave its communicator usable.

`-m sweep` adds the sizes in `ranks(..., sweep=(6, 7))`. It also runs every such test of 2 to 5
ranks over MPI, unless it is marked `one_machine`: as two hosts, and with no shared memory at all,
on MPICH and on the Open MPI of the virtual environment that TERCET_TEST_OPEN_MPI names.
"""

import importlib.util
import os
import signal
import sys
from pathlib import Path

import pytest

HELPERS = str(Path(__file__).parent / "helpers")
sys.path.insert(0, HELPERS)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [HELPERS, os.environ.get("PYTHONPATH")]))
os.environ["TERCET_TUNING"] = "none"  # Whatever this machine has been tuned to.

from jobs import Job, Lazy, run_until_failure  # noqa: E402
from launching import start  # noqa: E402, F401 (a fixture)

MARKERS = [
    "ranks(*sizes, sweep=()): run on every rank of jobs of these sizes",
    "hosts(*layouts): run a `ranks` test under mpiexec too, by default as '2+2' and '3+1'",
    "one_machine: a `ranks` test of something that only shared memory promises",
    "sweep: too slow for CI; run with -m sweep",
    "slow: needs minutes or gigabytes; run with -m slow",
]

_outcomes = {}  # By test id.


def pytest_configure(config):
    # A shell starts its background jobs with SIGINT ignored, and every child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    for module in ("mpi4py", "torch") if os.environ.get("CI") else ():
        if importlib.util.find_spec(module) is None:
            raise pytest.UsageError(f"CI must not skip the tests of {module}: run make setup-all")


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(config, items):
    if not config.option.markexpr:
        items[:] = [i for i in items if not any(map(i.get_closest_marker, ("sweep", "slow")))]
    # An assert needs this module only when it fails, and loading it doubles a rank's start-up.
    for module in {getattr(item, "module", None) for item in items} - {None}:
        if rewrite := vars(module).get("@pytest_ar"):
            vars(module)["@pytest_ar"] = Lazy(rewrite.__name__)
    # One worker runs all the tests of a job, and all those that may share a module's fixtures.
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(str(_job(item) or item.nodeid.split("::")[0])))


def pytest_generate_tests(metafunc):
    find = metafunc.definition.get_closest_marker
    if not (ranks := find("ranks")):
        return
    jobs = [Job((size,)) for size in ranks.args]
    if hosts := find("hosts"):
        for layout in hosts.args or ("2+2", "3+1"):
            jobs.append(Job(tuple(map(int, layout.split("+"))), "mpich"))
    more = []
    if "sweep" in metafunc.config.option.markexpr:
        more += [Job((size,)) for size in ranks.kwargs.get("sweep", ())]
        if not (find("one_machine") or find("slow")):
            for size in sorted({sum(job.hosts) for job in jobs + more} & {2, 3, 4, 5}):
                more.append(Job((size - size // 2, size // 2), "mpich"))
                more += [Job((size,), launcher, apart=True) for launcher in ("mpich", "openmpi")]
    swept = [pytest.param(job, marks=pytest.mark.sweep) for job in more if job not in jobs]
    metafunc.parametrize("comm", jobs + swept, ids=str)


def _job(item):
    return item.callspec.params["comm"] if item.get_closest_marker("ranks") else None


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    job = _job(pyfuncitem)
    if job is None:
        return None
    if pyfuncitem.nodeid not in _outcomes:
        items = pyfuncitem.session.items
        batch = [item for item in items[items.index(pyfuncitem) :] if _job(item) == job]
        # Across machines, a window or a file hands the world's messages to MPI for good.
        if job.launcher != "spawn":
            batch = [item for item in batch if item.path.parent == pyfuncitem.path.parent]
        outcomes = run_until_failure([(item.obj, item.callspec.params) for item in batch], job)
        # The tests after a failure have no outcome yet, so they get a fresh job in their turn.
        _outcomes.update(zip((item.nodeid for item in batch), outcomes, strict=False))
    if (error := _outcomes[pyfuncitem.nodeid].error) is not None:
        raise error
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """`--durations` shows a test's own time, and not its whole job's for the first of them."""
    report = yield
    if call.when == "call" and item.nodeid in _outcomes:
        report.duration = _outcomes[item.nodeid].seconds
    return report
