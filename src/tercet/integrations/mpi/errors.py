"""MPI.Exception, and Tercet's diagnoses in its guise.

An error here is an MPI.Exception with an error class. Where Tercet has a class of its own
for the same thing, it is an instance of that too, so either `except` clause catches it.
"""

import builtins
import operator
from typing import Any

from tercet._errors import Error, MismatchError, PeerLostError, TruncationError
from tercet.integrations.mpi import constants
from tercet.integrations.mpi.constants import (
    ERR_NOT_SAME,
    ERR_OTHER,
    ERR_PROC_ABORTED,
    ERR_ROOT,
    ERR_TRUNCATE,
    SUCCESS,
)

__all__ = ["Exception", "Get_error_class", "Get_error_string"]

_NAMES = {code: name for name, code in vars(constants).items() if name.startswith("ERR_")}
_CLASSES = {
    TruncationError: ERR_TRUNCATE,
    MismatchError: ERR_NOT_SAME,
    PeerLostError: ERR_PROC_ABORTED,
}


def Get_error_class(errorcode: int) -> int:
    """Every error code here is its own class."""
    return int(errorcode)


def Get_error_string(errorcode: int) -> str:
    if errorcode == SUCCESS:
        return "No MPI error"
    return f"MPI_{_NAMES[errorcode]}" if errorcode in _NAMES else f"Unknown error {errorcode}"


class Exception(RuntimeError):
    """An error with an MPI error class. It compares equal to its code."""

    __module__ = "tercet.MPI"
    _kind: type[BaseException] | None = None

    def __init__(self, ierr: int = SUCCESS, text: str = "") -> None:
        super().__init__(ierr)
        self._code, self._text = int(ierr), text

    def Get_error_code(self) -> int:
        return self._code

    def Get_error_class(self) -> int:
        return self._code

    def Get_error_string(self) -> str:
        return self._text or Get_error_string(self._code)

    error_code = property(Get_error_code)
    error_class = property(Get_error_class)
    error_string = property(Get_error_string)

    def __str__(self) -> str:
        return self.Get_error_string()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({Get_error_string(self._code)}, {self._text!r})"

    def __int__(self) -> int:
        return self._code

    def __bool__(self) -> bool:
        return self._code != SUCCESS

    def __eq__(self, other: object) -> bool:
        return self._code == int(other) if isinstance(other, int | Exception) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._code)

    def __reduce__(self) -> tuple[Any, ...]:
        return error, (self._code, self._text, self._kind)


_classes: dict[type[BaseException] | None, type[Exception]] = {None: Exception}


def error(error_class: int, text: str, kind: type[BaseException] | None = None) -> Exception:
    """An MPI.Exception to raise, which is also a `kind`, such as MismatchError or ValueError."""
    if kind is not None and kind not in _classes:
        name = kind.__name__ if issubclass(kind, Error) else "Exception"
        _classes[kind] = type(name, (Exception, kind), {"__module__": "tercet.MPI", "_kind": kind})
    return _classes[kind](error_class, text)


def translate(raised: builtins.Exception) -> builtins.Exception:
    """One of Tercet's errors as an MPI.Exception too. Any other is returned as it is."""
    if isinstance(raised, Exception) or not isinstance(raised, Error):
        return raised
    kind = type(raised)
    translated = error(_CLASSES.get(kind, ERR_OTHER), str(raised), kind)
    for note in getattr(raised, "__notes__", ()):
        translated.add_note(note)
    return translated.with_traceback(raised.__traceback__)


def check_root(root: int, size: int) -> int:
    if not 0 <= (number := operator.index(root)) < size:
        text = f"root={number} is not a rank; this communicator has 0 to {size - 1}"
        raise error(ERR_ROOT, text, ValueError)
    return number


def unsupported(name: str) -> NotImplementedError:
    """The error to raise for a part of MPI that is left out, such as "Win.Create"."""
    return NotImplementedError(
        f"MPI.{name} is not part of Tercet's mpi4py interface. Run this program on mpi4py itself."
    )
