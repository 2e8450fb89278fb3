"""MPI.Status: what a receive or probe found."""

from typing import Any, Self

from tercet.integrations.mpi.constants import ANY_SOURCE, ANY_TAG, SUCCESS, UNDEFINED
from tercet.integrations.mpi.datatypes import BYTE, Datatype

__all__ = ["Status"]


class Status:
    """The source, tag and length of a message. `count` is in bytes."""

    source: int = ANY_SOURCE
    tag: int = ANY_TAG
    error: int = SUCCESS
    count: int = 0
    cancelled: bool = False

    def __init__(self, status: Self | None = None) -> None:
        if status is not None:
            check_status(status)
            vars(self).update(vars(status))

    def _fields(self) -> tuple[Any, ...]:
        return self.source, self.tag, self.error, self.count, self.cancelled

    def __eq__(self, other: object) -> bool:
        return self._fields() == other._fields() if isinstance(other, Status) else NotImplemented

    def __repr__(self) -> str:
        return f"<MPI.Status: source {self.source}, tag {self.tag}, {self.count} bytes>"

    def Get_source(self) -> int:
        return self.source

    def Set_source(self, source: int) -> None:
        self.source = source

    def Get_tag(self) -> int:
        return self.tag

    def Set_tag(self, tag: int) -> None:
        self.tag = tag

    def Get_error(self) -> int:
        return self.error

    def Set_error(self, error: int) -> None:
        self.error = error

    def Is_cancelled(self) -> bool:
        return self.cancelled

    def Set_cancelled(self, flag: bool) -> None:
        self.cancelled = bool(flag)

    def Get_count(self, datatype: Datatype = BYTE) -> int:
        """How many whole items arrived, or UNDEFINED if the last is incomplete."""
        size = datatype._map.nbytes
        if not size:
            return 0
        return UNDEFINED if self.count % size else self.count // size

    def Get_elements(self, datatype: Datatype) -> int:
        """How many basic elements arrived."""
        typemap = datatype._map
        if not typemap.nbytes:
            return 0
        items, rest = divmod(self.count, typemap.nbytes)
        period = sum(size * count for size, count in typemap.elements)
        periods, rest = divmod(items * typemap.size + rest, period)
        total = periods * sum(count for _, count in typemap.elements)
        for size, count in typemap.elements:
            if rest < size * count:
                return UNDEFINED if rest % size else total + rest // size
            total, rest = total + count, rest - size * count
        return total

    def Set_elements(self, datatype: Datatype, count: int) -> None:
        self.count = count * datatype._map.dtype.itemsize


def check_status(status: object) -> None:
    if status is not None and not isinstance(status, Status):
        raise TypeError(f"status must be an MPI.Status or None, not {type(status).__name__}")


def fill_empty(status: Status | None) -> None:
    """What a null request gives."""
    check_status(status)
    if status is not None:
        status.source, status.tag, status.count, status.cancelled = ANY_SOURCE, ANY_TAG, 0, False
