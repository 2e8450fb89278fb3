"""What MPI's objects have in common: each is a handle, and copies of it name the same thing."""

from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

from tercet.integrations.mpi.constants import ERR_ARG
from tercet.integrations.mpi.errors import error

_numbered: WeakValueDictionary[int, Any] = WeakValueDictionary()


def live_state(error_class: int, null: str) -> Any:
    """A property that gives a handle's state. `null` says which it is if that is gone."""

    def get(handle: Any) -> Any:
        if handle._state is None:
            raise error(error_class, f"{null}, or has been freed")
        return handle._state

    return property(get)


class Handle:
    """Names its `_state`, which is None for a null handle and so for one that has been freed."""

    _state: Any = None
    _constant: str | None = None  # Its name in MPI, if it is predefined.
    _family: ClassVar[type["Handle"]]  # Handles of one family compare equal across its classes.

    def __init_subclass__(cls) -> None:
        if Handle in cls.__bases__:
            cls._family = cls

    def __init__(self, other: Self | None = None) -> None:
        if other is not None:
            if not isinstance(other, self._family):
                raise TypeError(f"expected a {self._family.__name__}, not {type(other).__name__}")
            self._state = other._state

    @classmethod
    def _of(cls, state: object, constant: str | None = None) -> Self:
        handle = object.__new__(cls)
        handle._state = state
        if constant:
            handle._constant = constant
        return handle

    def __bool__(self) -> bool:
        return self._state is not None

    def __eq__(self, other: object) -> bool:
        return self._state is other._state if isinstance(other, self._family) else NotImplemented

    def __hash__(self) -> int:
        return id(self._state)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._constant:
            return self._constant
        if self._state is None:
            return type(self), ()
        raise ValueError(f"cannot pickle a {type(self).__name__}: it belongs to this process")

    @property
    def handle(self) -> int:
        """A number for `fromhandle`. It means nothing to a library that is linked against MPI."""
        if self._state is None:
            return 0
        _numbered[id(self._state)] = self._state
        return id(self._state)

    @classmethod
    def fromhandle(cls, handle: int) -> Self:
        if handle and handle not in _numbered:
            raise error(ERR_ARG, f"{handle} is not the handle of a live {cls.__name__}", ValueError)
        return cls._of(_numbered.get(handle))

    def toint(self) -> int:
        return self.handle

    @classmethod
    def fromint(cls, arg: int) -> Self:
        return cls.fromhandle(arg)

    py2f = toint
    f2py = fromint
