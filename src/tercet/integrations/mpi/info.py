"""MPI.Info: hints, as a mapping of strings. Tercet keeps them and acts on none."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Self

from tercet.integrations.mpi.constants import ERR_ARG, ERR_INFO, ERR_INFO_NOKEY
from tercet.integrations.mpi.errors import error
from tercet.integrations.mpi.handles import Handle, live_state

__all__ = ["INFO_ENV", "INFO_NULL", "Info"]


class _Hints(dict[str, str]):
    """Unlike a plain dict, this can be referred to weakly, as a handle's number needs."""


class Info(Handle, MutableMapping[str, str]):
    _hints: _Hints = live_state(ERR_INFO, "the info is INFO_NULL")

    @classmethod
    def Create(cls, items: Mapping[str, str] | Iterable[tuple[str, str]] | None = None) -> Self:
        info = cls._of(_Hints())
        info.update(items or ())
        return info

    def Free(self) -> None:
        if self._hints is INFO_ENV._state:
            raise error(ERR_INFO, "INFO_ENV is predefined, and cannot be freed")
        self._state = None

    def free(self) -> None:
        if self and self != INFO_ENV:
            self.Free()

    def Dup(self) -> Self:
        return self.Create(self._hints)

    def copy(self) -> Self:
        return self.Dup() if self else type(self)()

    def Get(self, key: str) -> str | None:
        return self._hints.get(key)

    def Set(self, key: str, value: str) -> None:
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"an Info holds only strings, not {key!r}: {value!r}")
        self._hints[key] = value

    def Delete(self, key: str) -> None:
        if self._hints.pop(key, None) is None:
            raise error(ERR_INFO_NOKEY, f"the info has no key {key!r}", KeyError)

    def Get_nkeys(self) -> int:
        return len(self._hints)

    def Get_nthkey(self, n: int) -> str:
        if not 0 <= n < len(self._hints):
            raise error(ERR_ARG, f"there is no key {n} among {len(self)}")
        return list(self._hints)[n]

    def __len__(self) -> int:
        return len(self._state or ())

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._state or ()))

    def __getitem__(self, key: str) -> str:
        hints: dict[str, str] = self._state or {}
        return hints[key]

    def __setitem__(self, key: str, value: str) -> None:
        self.Set(key, value)

    def __delitem__(self, key: str) -> None:
        self.Delete(key)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._constant or not self:
            return super().__reduce__()
        return self.Create, (dict(self),)


INFO_NULL = Info._of(None, "INFO_NULL")
INFO_ENV = Info._of(_Hints(), "INFO_ENV")
