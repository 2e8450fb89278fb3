"""What a program can attach to a communicator: a name, hints, attributes, an error handler."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from tercet.integrations.mpi import constants
from tercet.integrations.mpi.base import Base
from tercet.integrations.mpi.constants import ERR_ARG, ERR_KEYVAL, KEYVAL_INVALID
from tercet.integrations.mpi.errors import error
from tercet.integrations.mpi.handles import Handle
from tercet.integrations.mpi.info import Info

__all__ = ["ERRHANDLER_NULL", "ERRORS_ABORT", "ERRORS_ARE_FATAL", "ERRORS_RETURN", "Errhandler"]

_PREDEFINED = {
    constants.TAG_UB: 2**31 - 1,
    constants.IO: constants.ANY_SOURCE,
    constants.WTIME_IS_GLOBAL: 0,
    constants.LASTUSEDCODE: constants.ERR_LASTCODE,
    constants.APPNUM: 0,
    constants.UNIVERSE_SIZE: None,
}


class _Key(NamedTuple):
    copy: Callable[..., Any] | bool | None
    delete: Callable[..., Any] | None


# A freed key stays here, because the attributes that still have it need its functions.
_keys: dict[int, _Key] = {}
_numbers = count(1)


@dataclass(eq=False)
class _Policy:
    name: str


class Errhandler(Handle):
    """It can be set and read back. Errors are always raised, and end the job unless caught."""

    def Free(self) -> None:
        if not self._constant:
            self._state = None

    free = Free


ERRHANDLER_NULL = Errhandler._of(None, "ERRHANDLER_NULL")
ERRORS_RETURN, ERRORS_ABORT, ERRORS_ARE_FATAL = (
    Errhandler._of(_Policy(name), name)
    for name in ("ERRORS_RETURN", "ERRORS_ABORT", "ERRORS_ARE_FATAL")
)


class Attributes(Base):
    def Get_name(self) -> str:
        return self._live.name if self else "MPI_COMM_NULL"

    def Set_name(self, name: str) -> None:
        self._live.name = name

    def Get_info(self) -> Info:
        return Info.Create(self._live.hints)

    def Set_info(self, info: Info) -> None:
        self._live.hints.update(info)

    name = property(Get_name, Set_name)
    info = property(Get_info, Set_info)

    def Get_errhandler(self) -> Errhandler:
        return Errhandler(self._live.errhandler or ERRORS_RETURN)

    def Set_errhandler(self, errhandler: Errhandler) -> None:
        if not (own := Errhandler(errhandler)):
            raise error(ERR_ARG, "the error handler is ERRHANDLER_NULL, or has been freed")
        self._live.errhandler = own

    @classmethod
    def Create_keyval(
        cls,
        copy_fn: Callable[..., Any] | bool | None = None,
        delete_fn: Callable[..., Any] | None = None,
        nopython: bool = False,
    ) -> int:
        """A key for Set_attr. Dup calls `copy_fn(comm, key, value)`, and Free `delete_fn`."""
        _keys[keyval := next(_numbers)] = _Key(copy_fn, delete_fn)
        return keyval

    @classmethod
    def Free_keyval(cls, keyval: int) -> int:
        _key(keyval)
        return KEYVAL_INVALID

    def Get_attr(self, keyval: int) -> Any:
        attributes = self._live.attributes
        if keyval in _PREDEFINED:
            return _PREDEFINED[keyval]
        _key(keyval)
        return attributes.get(keyval)

    def Set_attr(self, keyval: int, attrval: Any) -> None:
        self.Delete_attr(keyval)
        self._live.attributes[keyval] = attrval

    def Delete_attr(self, keyval: int) -> None:
        attributes, delete = self._live.attributes, _key(keyval).delete
        if keyval in attributes:
            if delete is not None:
                delete(self, keyval, attributes[keyval])
            del attributes[keyval]

    def _copy_attributes(self, to: Base) -> None:
        for keyval, value in list(self._live.attributes.items()):
            if copy := _keys[keyval].copy:
                copied = copy(self, keyval, value) if callable(copy) else value
                if copied is not NotImplemented:
                    to._live.attributes[keyval] = copied

    def _delete_attributes(self) -> None:
        for keyval in reversed(list(self._live.attributes)):
            self.Delete_attr(keyval)


def _key(keyval: int) -> _Key:
    if keyval not in _keys:
        raise error(ERR_KEYVAL, f"{keyval!r} is not a key from Create_keyval")
    return _keys[keyval]
