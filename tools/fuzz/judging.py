"""Tells a clear refusal from an accident."""

import dis
import re
import traceback
from functools import cache
from pathlib import Path
from typing import NamedTuple

import tercet

_SOURCE = str(Path(tercet.__file__).parent)
_RAISE = dis.opmap["RAISE_VARARGS"]
# Python's and NumPy's own words, which name no input even when we pass them on.
_FOREIGN = re.compile(
    "invalid literal|could not convert|Exceeds the limit|embedded null|codec can't|unhashable"
    "|values to unpack|not supported between|object has no attribute|cannot convert float"
)


class Accepted(BaseException):
    """The input passed every check, and the work that follows is not worth waiting for."""


class Overdue(BaseException):
    """The case has used up its CPU time."""


class Finding(NamedTuple):
    kind: str
    place: str


def judge(error: BaseException) -> Finding | None:
    """None if the error is one that Tercet meant to raise, with words of its own."""
    frames = list(traceback.walk_tb(error.__traceback__))
    ours = [(f.f_code, line) for f, line in frames if f.f_code.co_filename.startswith(_SOURCE)]
    code, line = ours[-1] if ours else (frames[-1][0].f_code, frames[-1][1])
    place = f"{code.co_filename.removeprefix(f'{_SOURCE}/')}:{line}"
    if isinstance(error, Overdue):
        return Finding("too slow", place)
    if hasattr(error, "format_message"):  # A usage error, from Typer.
        return None
    if isinstance(error, OSError) and error.filename is not None:
        return None
    if isinstance(error, MemoryError) and "Unable to allocate" in str(error):
        # NumPy names the size. A file or a command line should have met a limit first, though.
        return None if place.startswith("integrations") else Finding("out of memory", place)
    if not (_is_deliberate(error) or _is_the_cores(str(error))):
        return Finding("stray exception", place)
    text = str(error)
    if len(text) < 8 or _FOREIGN.search(text):
        return Finding("unclear message", place)
    return None


def _is_deliberate(error: BaseException) -> bool:
    """Whether it comes from a `raise` in Tercet, and not from an operation that went wrong."""
    last = error.__traceback__
    assert last is not None
    while last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code
    expected = ValueError | TypeError | OSError | MemoryError | tercet.Error
    if code.co_filename.startswith((f"{_SOURCE}/runtime", f"{_SOURCE}/integrations")):
        expected |= OverflowError | BufferError | NotImplementedError  # As Python would.
    return (
        (isinstance(error, expected) or type(error).__module__.startswith("tercet"))
        and code.co_filename.startswith(_SOURCE)
        and code.co_code[last.tb_lasti] == _RAISE
    )


def _is_the_cores(message: str) -> bool:
    """Native code has no `raise` to be known by, so its errors are known by their words."""
    return any(pattern.fullmatch(message) for pattern in _core_messages())


@cache
def _core_messages() -> list[re.Pattern[str]]:
    source = "".join(map(Path.read_text, Path(__file__).parents[2].glob("cpp/python/*.cpp")))
    texts = re.findall(r'raise\(PyExc_\w+,((?:\s*"[^"]*")+)', source)
    formats = ("".join(re.findall(r'"([^"]*)"', text)) for text in texts)
    return [re.compile(".*".join(map(re.escape, re.split(r"\{.*?\}", each)))) for each in formats]
