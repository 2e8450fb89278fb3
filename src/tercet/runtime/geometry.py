"""Where each block of a schedule lies in one rank's input and result."""

from itertools import accumulate
from typing import NamedTuple

from tercet.schedules.collectives import Collective, required_blocks
from tercet.schedules.model import Schedule

# How many elements a call has. One number is the whole vector, or each rank's piece where the
# collective deals in pieces. A tuple gives each rank's piece; for alltoall, row by row, what each
# rank sends to each.
Lengths = int | tuple[int, ...]


class Extent(NamedTuple):
    """In elements. An offset means nothing on the side that does not hold the block."""

    input_offset: int
    output_offset: int
    length: int


def nominal_length(collective: Collective, n: int, lengths: Lengths) -> int:
    """The size of a call as nccl-tests counts it, in elements. It is the same on every rank."""
    if isinstance(lengths, int):
        return lengths if required_blocks(collective, n) is None else lengths * n
    return sum(lengths) // n if collective == Collective.ALLTOALL else sum(lengths)


def extents(
    schedule: Schedule, blocks: list[tuple[int, int]], rank: int, root: int, lengths: Lengths
) -> list[Extent]:
    """The extent of each (lane, block id) on `rank`."""
    cuts = [(c.numerator, c.denominator) for c in accumulate(x.share for x in schedule.lanes)]
    cuts.insert(0, (0, 1))

    def share(lane: int, length: int) -> tuple[int, int]:
        start, end = (length * above // below for above, below in cuts[lane : lane + 2])
        return start, end - start

    result = []
    if required_blocks(schedule.collective, schedule.ranks) is None:
        assert isinstance(lengths, int)
        for lane, block in blocks:
            start, length = share(lane, lengths)
            count = schedule.lanes[lane].blocks
            first, end = length * block // count, length * (block + 1) // count
            result.append(Extent(start + first, start + first, end - first))
        return result

    pieces = _Pieces(schedule.collective, schedule.ranks, rank, root, lengths)
    for lane, block in blocks:
        piece = pieces.extent(block)
        start, length = share(lane, piece.length)
        result.append(Extent(piece.input_offset + start, piece.output_offset + start, length))
    return result


class _Pieces:
    """The whole pieces of a collective whose blocks each belong to a rank, or to a pair."""

    def __init__(
        self, collective: Collective, n: int, rank: int, root: int, lengths: Lengths
    ) -> None:
        self.collective, self.n, self.root, self.lengths = collective, n, root, lengths
        paired = collective == Collective.ALLTOALL
        inputs = range(rank * n, (rank + 1) * n) if paired else range(n)
        outputs = range(rank, n * n, n) if paired else range(n)
        self.input_starts = [0, *accumulate(map(self._length, inputs))]
        self.output_starts = [0, *accumulate(map(self._length, outputs))]

    def _length(self, piece: int) -> int:
        return self.lengths if isinstance(self.lengths, int) else self.lengths[piece]

    def extent(self, block: int) -> Extent:
        if self.collective == Collective.ALLTOALL:
            source, destination = divmod(block, self.n)
            offsets = self.input_starts[destination], self.output_starts[source]
            return Extent(*offsets, self._length(block))
        owner = (block + self.root) % self.n
        if self.collective in (Collective.ALLGATHER, Collective.GATHER):
            return Extent(0, self.output_starts[owner], self._length(owner))
        return Extent(self.input_starts[owner], 0, self._length(owner))
