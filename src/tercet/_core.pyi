"""The native core. cpp/bindings/ defines it, and cpp/engine/ explains the terms."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

class Fault(enum.Enum):
    MISMATCH = 1
    PEER_LOST = 2
    TIMEOUT = 3
    INTERRUPTED = 4
    NO_MEMORY = 5

class Segment:
    @staticmethod
    def create(ranks: int) -> Segment: ...
    @property
    def fd(self) -> int: ...
    def report_exit(self, rank: int, return_code: int) -> None: ...
    def close(self) -> None: ...

class Engine:
    def __init__(self, fd: int, rank: int, crowded: bool) -> None: ...
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def ring_bytes(self) -> int: ...
    @property
    def inherited(self) -> bool: ...
    @property
    def has_left(self) -> bool: ...
    def allocate(self, bytes: int) -> NDArray[np.uint8]: ...
    def leave(self, failure: str | None) -> None: ...
    def journal(self, rank: int, context: int) -> list[tuple[int, int, int, str, str, int]]: ...
    def vitals(
        self, rank: int, context: int
    ) -> tuple[bool, bool, str | None, int | None, Fault | None]: ...

class Table:
    def __init__(
        self,
        rows: Sequence[int],
        operands: Sequence[int],
        inputs: Sequence[int],
        outputs: Sequence[int],
        scratch_places: int,
        places: int,
    ) -> None: ...

class Reduction:
    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(self, type: str, op: str, weighted: bool, single_fold: bool) -> None: ...
    @property
    def item_size(self) -> int: ...
    @property
    def working_size(self) -> int: ...

class Plan:
    def __init__(
        self,
        table: Table,
        extents: Sequence[int],
        slice: int,
        reduction: Reduction,
        eager_bytes: int,
        signature: int,
        description: str,
    ) -> None: ...

class Shortcut:
    def __init__(
        self,
        plan: Plan,
        header_plan: Plan | None,
        header: bytes,
        result_shape: Sequence[int] | None,
        fills: bool,
        located: bool,
        divisor: float,
        rank: int,
    ) -> None: ...

class Context:
    unfinished: bool
    failure: tuple[type[BaseException], str] | None
    def __init__(
        self,
        engine: Engine,
        id: int,
        members: Sequence[int],
        explain: Callable[[Context, Fault | None, int], BaseException],
    ) -> None: ...
    @property
    def engine(self) -> Engine: ...
    @property
    def id(self) -> int: ...
    @property
    def members(self) -> list[int]: ...
    @property
    def sequence(self) -> int: ...
    @property
    def broken(self) -> bool: ...
    def run(
        self,
        plan: Plan,
        inputs: list[NDArray[Any]],
        outputs: list[NDArray[Any]],
        ranks: list[NDArray[Any]],
        weight: float,
        divisor: float,
        rank: int,
        deadline: float,
        is_last: bool,
    ) -> None: ...

def method(
    function: Callable[..., Any],
    prepare: Callable[..., Shortcut | None] | None,
    positional: tuple[str, ...],
    keywords: tuple[str, ...],
) -> Callable[..., Any]: ...
def pack_number(value: complex) -> bytes: ...
def unpack_number(packed: bytes, located: bool) -> Any: ...
def instruction_sets() -> list[str]: ...
