"""Handles as numbers and addresses: those of their counterparts, where a real MPI can start."""

import ctypes
from functools import cache
from itertools import count
from typing import Any, cast
from weakref import WeakValueDictionary

from tercet.integrations.mpi import constants
from tercet.integrations.mpi.communicators import Comm
from tercet.integrations.mpi.constants import ERR_ARG, F_STATUS_SIZE
from tercet.integrations.mpi.datatypes import Datatype
from tercet.integrations.mpi.errors import error, unsupported
from tercet.integrations.mpi.groups import Group
from tercet.integrations.mpi.handles import Handle, constant_of, handle_of
from tercet.integrations.mpi.info import Info
from tercet.integrations.mpi.ops import Op
from tercet.integrations.mpi.real import counterparts, library, pairing
from tercet.integrations.mpi.requests import Request
from tercet.integrations.mpi.status import Status

_HEAD = object.__basicsize__  # C finds the handle just after it.
_PAIRED = (Comm, Datatype, Group, Info, Op)
# Numbers of our own lie where those of MPICH and Open MPI do not.
_OWN = range(1 << 24, 1 << 26)
_numbers = count()
_numbered: WeakValueDictionary[int, Any] = WeakValueDictionary()
_known: dict[int, int] = {}  # The number of each, by its id.


def _real(*, needed: bool = False) -> Any:
    return pairing.pair(needed=needed and bool(library.linked))


def _counterpart(handle: Handle[Any], *, needed: bool = False) -> Any:
    may_have = isinstance(handle, _PAIRED) or constant_of(handle) is not None
    if not (may_have or getattr(handle._mpi_state, "counterpart", None)) or not _real(
        needed=needed
    ):
        return None
    return counterparts.counterpart_of(handle)


def number_of(handle: Handle[Any], how: str) -> int:
    """`how` is "handle" or "py2f"."""
    if (counterpart := _counterpart(handle, needed=True)) is not None:
        return int(counterpart.handle if how == "handle" else counterpart.py2f())
    if (state := handle._mpi_state) is None:
        return 0
    if _numbered.get(_known.get(id(state), 0)) is not state:
        _known[id(state)] = number = _OWN[next(_numbers) % len(_OWN)]
        _numbered[number] = state
    return _known[id(state)]


def state_of(kind: type[Handle[Any]], number: int, how: str) -> Any:
    """`how` is "fromhandle" or "f2py"."""
    if number in _numbered:
        return _numbered[number]
    if number not in _OWN and (mpi := _real(needed=True)) is not None:
        return counterparts.ours(
            getattr(getattr(mpi, kind._mpi_family.__name__), how)(number)
        )._mpi_state
    if number:
        raise error(ERR_ARG, f"{number} is not the handle of a live {kind.__name__}", ValueError)
    return None


def _slot(handle: object) -> ctypes.c_size_t:
    return ctypes.c_size_t.from_address(id(handle) + _HEAD)


def stamp(handle: Handle[Any]) -> None:
    """Cython reads a counterpart's handle straight from our object."""
    if isinstance(handle, Op) and not handle.is_predefined:  # mpi4py can make only 32.
        return
    if (counterpart := counterparts.counterpart_of(handle)) is not None:
        _slot(handle).value = counterpart.handle


def _kind(given: Any) -> type:
    kind = given if isinstance(given, type) else type(given)
    if not issubclass(kind, Handle | Status):
        raise TypeError(f"expected one of MPI's objects, not {kind.__name__}")
    return Status if issubclass(kind, Status) else kind._mpi_family


def size_of(given: Any) -> int:
    kind = _kind(given)
    if mpi := _real(needed=True):
        return int(mpi._sizeof(getattr(mpi, kind.__name__)))
    return 4 * F_STATUS_SIZE if kind is Status else 8


def handle_number(given: Any) -> int:
    if _kind(given) is Status:
        return address_of(given)
    if library.linked and _counterpart(given, needed=True) is None:
        raise unsupported(f"{type(given).__name__} as an argument of compiled code")
    return number_of(given, "handle")


def address_of(given: Any) -> int:
    if _kind(given) is Status:
        return _lend(given)
    _slot(given).value = handle_number(given)
    if not given and not given._mpi_name and not isinstance(given, Request):
        given._mpi_lent = True
        vars(given).pop("_mpi_state", None)
    return id(given) + _HEAD


def written_state(handle: Handle[Any]) -> Any:
    number = _slot(handle).value % (1 << 8 * size_of(handle))
    if (state := state_of(type(handle), number, "fromhandle")) is not None:
        handle._mpi_state = state
    return state


@cache
def _kinds(base: type) -> dict[str, Any]:
    """Our own classes by name, where a program's subclass may have the same one."""
    subclasses: list[type] = base.__subclasses__()
    below = [_kinds(each) for each in reversed(subclasses)]
    return {name: kind for each in below for name, kind in each.items()} | {base.__name__: base}


def from_compiled(name: str, number: int) -> Any:
    """For PyMPIComm_New and its kin."""
    if name == "Status":
        ctypes.memmove(_lend(made := Status()), number or _lend(Status()), size_of(Status))
        return made
    kind = _kinds(Handle)[name]
    state = state_of(kind, number % (1 << 8 * size_of(kind)), "fromhandle")
    return handle_of(kind._mpi_class(state), state)


def _lend(status: Status) -> int:
    """From now on its fields lie where compiled code writes them."""
    if (mpi := _real(needed=True)) is None:
        return id(status) + _HEAD
    if "_mpi_counterpart" not in vars(status):
        fields = {name: getattr(status, name) for name in _FIELDS}
        status.__class__ = _lent_class(cast(Any, type(status)))
        vars(status)["_mpi_counterpart"] = mpi.Status()
        for name, value in fields.items():
            setattr(status, name, value)
    return int(mpi._addressof(vars(status)["_mpi_counterpart"]))


def _field(name: str, special: str) -> property:
    def other(value: int, source: Any, target: Any) -> int:
        return counterparts.translate(value, special, source, target)

    return property(
        lambda self: other(getattr(self._mpi_counterpart, name), counterparts.mpi, constants),
        lambda self, value: setattr(
            self._mpi_counterpart, name, other(value, constants, counterparts.mpi)
        ),
    )


_FIELDS = {
    "source": "ANY_SOURCE PROC_NULL",
    "tag": "ANY_TAG",
    "error": "",
    "count": "",
    "cancelled": "",
}


@cache
def _lent_class(kind: type) -> type:
    fields = {name: _field(name, each) for name, each in _FIELDS.items()}
    return type(kind.__name__, (kind,), {**fields, "_mpi_kind": kind})


def memory_of(status: Status) -> memoryview:
    if _real() is None:
        raise unsupported("Status.tomemory with no real MPI")
    return (
        memoryview((ctypes.c_char * size_of(status)).from_address(_lend(status)))
        .cast("B")
        .cast("i")
    )
