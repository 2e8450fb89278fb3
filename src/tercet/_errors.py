"""The exceptions that Tercet raises. Bad arguments raise TypeError or ValueError instead."""

import builtins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


class Error(RuntimeError):
    """The base of Tercet's own exceptions."""


class MismatchError(Error):
    """Ranks made different calls where they must make the same one."""


class DeadlockError(Error):
    """Ranks wait for each other, and none of them can go on."""


class PeerLostError(Error):
    """A rank that this call needs has died, exited or given up."""


class TruncationError(Error):
    """What arrived does not fit `out`. The communicator lives on."""


class TimeoutError(Error, builtins.TimeoutError):
    """A call did not finish within its `timeout`."""


class ScheduleError(Error):
    """A schedule is malformed, or does not compute its collective."""


# Tracebacks and pickles should show the public name, as in "tercet.MismatchError".
for _error in (Error, *Error.__subclasses__()):
    _error.__module__ = "tercet"


def require_runtime(needed_by: str, kind: type[Exception] = OSError) -> None:
    try:
        __import__("tercet._core")
    except ModuleNotFoundError:
        raise kind(
            f"{needed_by} needs Tercet's runtime, which runs only on Linux and is not part of this "
            "installation. verify, trace, simulate, plan, export and reproduce work without it."
        ) from None


def spans(numbers: "Iterable[int]") -> list[str]:
    """For example ["0-2", "5"]."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return [str(first) if first == last else f"{first}-{last}" for first, last in runs]


def name_ranks(ranks: "Iterable[int]", most_spans: int | None = None) -> str:
    """For example "rank 3", or "ranks 0-2, 5"."""
    words = spans(every := list(ranks))
    if most_spans and len(words) > most_spans:
        words[most_spans:] = [f"... ({len(every)} in all)"]
    return ("rank " if len(every) == 1 else "ranks ") + ", ".join(words)


def signal_name(number: int) -> str:
    """For example "SIGKILL"."""
    import signal  # Kept off the start-up path.

    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def excerpt(text: str, most: int = 40) -> str:
    """The start of a text, to quote in an error."""
    return text if len(text) <= most else f"{text[: most - 3]}..."


def shorten(text: str, most: int) -> str:
    """A text for an error, in about `most` characters. Texts that differ still do."""
    if len(text) <= most:
        return text
    from hashlib import blake2b  # Kept off the start-up path.

    digest = blake2b(text.encode(errors="replace"), digest_size=6).hexdigest()
    return f"{text[: most * 3 // 5 - 8]} ... #{digest} ... {text[-most // 6 :]}"
