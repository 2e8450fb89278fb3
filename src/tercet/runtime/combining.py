"""Reducing collectives with a user's operation, which Python runs from the lowered table.

Arrays are never cut, because only the function knows what belongs together. Of all the blocks
that a schedule has for one result, the first carries everything and the others are empty.
"""

from functools import lru_cache
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from tercet._errors import Error
from tercet.runtime import executor, ops
from tercet.runtime.executor import Piece, Transport
from tercet.runtime.group import Group, Options
from tercet.runtime.lowering import lower
from tercet.runtime.messages import Courier
from tercet.runtime.operands import Array, native
from tercet.runtime.ops import Op
from tercet.runtime.ordering import choose_for
from tercet.runtime.plans import Call
from tercet.schedules.collectives import Collective
from tercet.schedules.model import Schedule

_table = lru_cache(maxsize=64)(lower)


def run(group: Group, options: Options, call: Call, inputs: Piece, outputs: Piece) -> None:
    """Combines each of `inputs` across the ranks, into `outputs` if this rank has any."""
    op = options.op
    assert isinstance(op, Op)
    size_bytes = sum(x.nbytes for x in inputs)
    schedule, _ = choose_for(op, call.collective, group.shape, size_bytes, call.algorithm)
    # The messages carry no signature, so the ranks first make sure that they mean the same call.
    group.agree(options, call.description, schedule.digest, is_last=False)
    courier = Courier(group, call.description, options.deadline)
    try:
        shares = _shares(call, [np.asarray(x, native(x.dtype), order="C") for x in inputs])
        results = reduce(op, schedule, group.rank, call.root, shares, courier)
    except Exception as error:
        # Leaving the call unfinished breaks the communicator, which tells the other ranks.
        if group.context.failure is None and not group.context.broken:
            cause = f"{call.description} failed with {type(error).__name__}: {error}"
            group.context.failure = (Error, cause)
        raise
    for output, result in zip(outputs, results, strict=False):
        if output.size:
            output[...] = result
    group.context.unfinished = False


def reduce(
    op: Op, schedule: Schedule, rank: int, root: int, shares: list[Piece], transport: Transport
) -> Piece:
    """This rank's result, if any. It has one share, or in a reduce-scatter one for each rank."""
    # Rotating the ranks would change their order. So the result forms on rank 0, and travels on.
    schedule_root = root if op.commutative else 0
    table = _table(schedule, rank, root=schedule_root)

    def own(number: int) -> Piece:
        lane, block = table.blocks[number]
        return shares[block] if lane == 0 and block < len(shares) else []

    def combine(left: Piece, right: Piece) -> Piece:
        return [ops.apply(op, a, b) for a, b in zip(left, right, strict=True)]

    inputs = [own(number) for number in table.inputs]
    pieces = executor.execute(table, transport, inputs, lambda b: _room_for(own(b)), combine)
    result = [array for piece in pieces for array in piece]
    if root != schedule_root and rank == 0:
        transport.wait(executor.start(transport.isend, result, root))
        return []
    if root != schedule_root and rank == root:
        result = _room_for(shares[0])
        transport.wait(executor.start(transport.irecv, result, 0))
    return result


def _room_for(piece: Piece) -> Piece:
    return [np.empty(array.shape, array.dtype) for array in piece]


def _shares(call: Call, inputs: list[Array]) -> list[Piece]:
    if call.collective != Collective.REDUCE_SCATTER:
        return [inputs]
    (x,) = inputs
    if isinstance(call.lengths, int):
        return [[x[row, ...]] for row in range(len(x))]
    row_length = prod(x.shape[1:]) or 1
    ends = [length // row_length for length in accumulate(call.lengths, initial=0)]
    return [[x[start:end]] for start, end in pairwise(ends)]
