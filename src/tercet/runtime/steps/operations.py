"""What all steps share: the options of a call, and adding an operation to its request.

Steps are a generator. Up to its first `yield` it runs where the call is made, and so raises for
bad arguments. A `yield` waits for the stages added so far; an exception after one breaks the
communicator. It returns a function that gives the call's result once the request has ended.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tercet.runtime.compile import selection
from tercet.runtime.compile.selection import Algorithm
from tercet.runtime.context import COLLECTIVES, Context
from tercet.runtime.data.kernels import is_exact, kernels
from tercet.runtime.data.operands import Array
from tercet.runtime.diagnose.signatures import Signature
from tercet.schedules.collectives import Collective, required_blocks

_Value = TypeVar("_Value")
Steps = Generator[None, None, _Value]
Call = Steps[Callable[[], _Value]]
BYTE = np.dtype(np.uint8)


class Operation(NamedTuple):
    """One run of a schedule, on the inputs end to end, into the outputs end to end."""

    signature: Signature
    collective: Collective
    dtype: np.dtype[Any] = BYTE
    # In elements: the whole vector, or each rank's piece. A reduce-scatter may list the pieces.
    lengths: int | tuple[int, ...] = 0
    inputs: Sequence[Array] = ()
    outputs: Sequence[Array] = ()
    op: str | None = None
    root: int = 0
    algorithm: Algorithm = "auto"
    in_place: bool = False
    ranks: Sequence[Array] = ()  # The second outputs of minloc and maxloc.
    weight: float | None = None  # A mean adds up weight * x, and divides the sum by `divisor`.
    divisor: float = 1

    def size_bytes(self, ranks: int) -> int:
        """As nccl-tests counts it. It is the same on every rank."""
        if not isinstance(self.lengths, int):
            return sum(self.lengths) * self.dtype.itemsize
        pieces = 1 if required_blocks(self.collective, ranks) is None else ranks
        return pieces * self.lengths * self.dtype.itemsize

    def add_to(self, context: Context, hidden: str = "") -> None:
        """The ranks must agree on `hidden` too."""
        reduction = kernels(self.op, self.dtype, self.weight is not None, context.size)
        lengths = self.lengths
        if isinstance(lengths, int):  # One that only moves data counts in bytes.
            lengths *= self.dtype.itemsize // reduction.item_size
        context.add_operation(
            (*self.signature[:7], self.signature.extras),
            hidden,
            COLLECTIVES.index(self.collective),
            self.root,
            None if self.algorithm == "auto" else self.algorithm,
            self.size_bytes(context.size),
            lengths,
            reduction,
            is_exact(self.op, self.dtype),
            self.in_place,
            list(self.inputs),
            list(self.outputs),
            list(self.ranks),
            1 if self.weight is None else self.weight,
            self.divisor,
        )


def sign(name: str, algorithm: Algorithm, **fields: Any) -> Signature:
    return Signature(name, algorithm=selection.label(algorithm), **fields)


def agree(context: Context, signature: Signature, hidden: str = "") -> None:
    """Adds an operation that ends once every rank has come with the same signature."""
    Operation(signature, Collective.BARRIER).add_to(context, hidden)


def exchange(context: Context, signature: Signature, own: Array) -> Steps[Array]:
    """Row r of the result is what rank r passed."""
    rows = np.empty((context.size, *own.shape), own.dtype)
    Operation(signature, Collective.ALLGATHER, own.dtype, own.size, [own], [rows]).add_to(context)
    yield
    return rows
