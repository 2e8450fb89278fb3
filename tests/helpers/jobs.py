"""Runs test code on real ranks, always with a deadline."""

import faulthandler
import tempfile
from pathlib import Path

import tercet

SECONDS_PER_TEST = 30
SECONDS_PER_BATCH = 100


def spawn(function, size, *args):
    """`tercet.spawn` with a deadline."""
    return tercet.spawn(function, size, args=args, timeout=SECONDS_PER_TEST)


def run_until_failure(tests, size):
    """Runs (function, parameters) pairs in one job.

    Gives None for each test that passed, and then the exception of the first that failed.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        try:
            tercet.spawn(_run_tests, size, args=(tests, folder), timeout=SECONDS_PER_BATCH)
        except Exception as error:
            for path in sorted(folder.glob("stack-*")):
                if stack := path.read_text():
                    error.add_note(f"{path.name}: {stack}")
            passed = max((path.stat().st_size for path in folder.glob("passed-*")), default=0)
            return [None] * min(passed, len(tests) - 1) + [error]
    return [None] * len(tests)


def _run_tests(comm, tests, folder):
    # Progress goes to files, so that a crash or a hang is also blamed on the right test.
    with (
        open(folder / f"passed-{comm.rank}", "wb", buffering=0) as passed,
        open(folder / f"stack-{comm.rank}", "w") as stack,
    ):
        faulthandler.enable(stack)
        for function, parameters in tests:
            faulthandler.dump_traceback_later(SECONDS_PER_TEST, exit=True, file=stack)
            try:
                function(**{**parameters, "comm": comm})
            except Exception:
                raise
            except BaseException as failure:  # pytest's own failures are not Exceptions
                raise AssertionError(str(failure)) from failure
            comm.barrier()
            passed.write(b".")
        faulthandler.cancel_dump_traceback_later()
        faulthandler.disable()
