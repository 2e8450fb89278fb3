"""Putting the exception that ends a rank into words."""

import os
import sys
import traceback
from collections.abc import Iterator
from types import TracebackType

import tercet
from tercet._errors import Error, PeerLostError
from tercet.launch.reports import Report

_PACKAGE = os.path.dirname(tercet.__file__) + os.sep
_LAUNCHER = os.path.dirname(__file__) + os.sep


def exit_status(error: BaseException) -> int:
    """The status with which Python would exit if nothing caught `error`."""
    if isinstance(error, SystemExit):
        code = error.code
        return 0 if code is None else code & 0xFF if isinstance(code, int) else 1
    return 130 if isinstance(error, KeyboardInterrupt) else 1


def one_line(error: BaseException) -> str:
    """For example "ValueError: bad shape"."""
    try:
        message = str(error).strip().partition("\n")[0][:500]
    except Exception:
        message = ""
    line = f"{type(error).__name__}: {message}" if message else type(error).__name__
    return line.encode(errors="backslashreplace").decode()  # A file's name need not be Unicode.


def describe(error: BaseException) -> Report:
    """The report of a rank that `error` ends."""
    status = exit_status(error)
    if isinstance(error, SystemExit):
        summary, details = f"exited with status {status}", ""
    else:
        summary, details = f"raised {one_line(error)}", _format(error)
    secondary = any(isinstance(each, PeerLostError) for each in _chain(error))
    return Report(0, "failure", 0.0, status, summary, details, secondary)


def users_frames(frames: TracebackType | None) -> TracebackType | None:
    """A traceback without the frames that led up to the user's code."""
    while frames is not None:
        frame = frames.tb_frame
        is_runpy = frame.f_globals.get("__name__") == "runpy"
        if not is_runpy and not frame.f_code.co_filename.startswith(_LAUNCHER):
            break
        frames = frames.tb_next
    return frames


def ended_the_program(error: BaseException) -> bool:
    """Whether `error` rose through the outermost frame of a program that has no prompt."""
    frames = error.__traceback__
    return frames is not None and frames.tb_frame.f_back is None and not hasattr(sys, "ps1")


def _format(error: BaseException) -> str:
    summary = traceback.TracebackException(type(error), error, users_frames(error.__traceback__))
    if isinstance(error, Error | KeyboardInterrupt):  # The user's call is the place that matters.
        while summary.stack and summary.stack[-1].filename.startswith(_PACKAGE):
            summary.stack.pop()
    return "".join(summary.format())


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
