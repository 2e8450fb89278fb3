"""Makes tests/helpers importable, and runs tests marked `ranks` inside real jobs.

    @pytest.mark.ranks(2, 5)
    def test_something(comm):    # runs on every rank of a job of 2, and of a job of 5
        ...

Starting ranks costs far more than a test, so all the selected tests of one size share a job. Such
a test takes parameters but no fixtures, and must leave its communicator usable.
"""

import os
import sys
from pathlib import Path

import pytest

HELPERS = str(Path(__file__).parent / "helpers")
sys.path.insert(0, HELPERS)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [HELPERS, os.environ.get("PYTHONPATH")]))

_outcomes = {}  # test id: the exception that it raised, or None


def pytest_configure(config):
    config.addinivalue_line("markers", "ranks(*sizes): run on every rank of jobs of these sizes")
    config.addinivalue_line("markers", "sweep: too slow for CI; run with -m sweep")
    config.addinivalue_line("markers", "slow: needs minutes or gigabytes; run with -m slow")


def pytest_collection_modifyitems(config, items):
    if not config.option.markexpr:
        items[:] = [i for i in items if not any(map(i.get_closest_marker, ("sweep", "slow")))]


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("ranks"):
        metafunc.parametrize("comm", marker.args, ids="{}ranks".format)


def _size(item):
    return item.callspec.params["comm"] if item.get_closest_marker("ranks") else None


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    size = _size(pyfuncitem)
    if size is None:
        return None
    if pyfuncitem.nodeid not in _outcomes:
        from jobs import run_until_failure

        items = pyfuncitem.session.items
        batch = [item for item in items[items.index(pyfuncitem) :] if _size(item) == size]
        outcomes = run_until_failure([(item.obj, item.callspec.params) for item in batch], size)
        # The tests after a failure have no outcome yet, so they get a fresh job in their turn.
        _outcomes.update(zip((item.nodeid for item in batch), outcomes, strict=False))
    if (error := _outcomes[pyfuncitem.nodeid]) is not None:
        raise error
    return True
