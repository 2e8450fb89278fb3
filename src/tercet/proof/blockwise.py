"""The proof of a lane, by following its blocks over all ranks.

Blocks never mix, so they can be followed a few at a time, in bounded memory.

A symmetry that permutes the blocks makes them all alike: what rank 0 holds of block b is what
one other rank holds of block 0. So following block 0 over all ranks is following rank 0's state,
in the frame where no sum has to be permuted. In alltoall, the blocks that start on rank 0 stand
for the rest in the same way.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tercet.proof import faults, fingerprints
from tercet.proof.fingerprints import Words
from tercet.schedules.collectives import (
    MOVING,
    Collective,
    contributors,
    input_blocks,
    result_blocks,
)
from tercet.schedules.model import INPUT, OUTPUT, Lane
from tercet.schedules.symmetry import Ints

_STATE_BYTES = 64 << 20

# A value is a row of words: two sets of ranks as bits (counted, and counted twice), then these.
_PRINT = -2  # The fingerprint, or 0 where there is no value.
_STEP = -1  # 1 + the step that first counted a rank twice, or else the last that wrote the value.


class _Trips(NamedTuple):
    """One entry for each block of each move, in listed order."""

    move: Ints
    sender: Ints
    receiver: Ints
    block: Ints


def prove(collective: Collective, index: int, lane: Lane) -> bool:
    """Raise a counterexample, or say whether all ranks that get a block add it in one order."""
    trips, blocks = _trips(lane)
    # A block that is only moved has one contributor, so one bit will do for it.
    words = 1 if collective in MOVING else -(-lane.ranks // 64)
    batch = max(1, _STATE_BYTES // (lane.buffers * lane.ranks * (2 * words + 2) * 8))
    identical = True
    for start in range(0, blocks, batch):
        followed = range(start, min(start + batch, blocks))
        mine = np.flatnonzero((followed.start <= trips.block) & (trips.block < followed.stop))
        state = _State(collective, index, lane, followed, words)
        for part in _runs(mine, lane.step[trips.move[mine]]):
            state.step(_Trips(*(column[part] for column in trips)))
        identical &= state.finish()
    return identical


def _trips(lane: Lane) -> tuple[_Trips, int]:
    """The trips to follow, and how many blocks they are about."""
    move = np.repeat(np.arange(lane.moves), lane.size)
    symmetry, n = lane.symmetry, lane.ranks
    if symmetry is None:
        return _Trips(move, lane.sender[move], lane.receiver[move], lane.block_ids), lane.blocks
    # Each trip as it is made by the one rank for which its block is among those followed.
    sender = symmetry.inverse(lane.block_ids if lane.blocks == n else lane.block_ids // n)
    block = symmetry.place_blocks(sender, lane.block_ids, lane.blocks)
    receiver = symmetry.place(sender, lane.receiver[move])
    return _Trips(move, sender, receiver, block), lane.blocks // n


def _runs(items: Ints, keys: Ints) -> list[Ints]:
    """`items`, cut wherever the sorted `keys` change."""
    starts = np.flatnonzero(np.diff(keys, prepend=-1)).tolist()
    return [items[start:stop] for start, stop in pairwise([*starts, len(items)])]


def _rounds(slots: Ints) -> list[Ints]:
    """The first write to each slot, then the second, and so on."""
    if len(slots) == 1:
        return [np.zeros(1, np.int64)]
    order = np.argsort(slots, kind="stable")
    turn = np.arange(len(slots)) - np.searchsorted(slots[order], slots[order])
    by_turn = np.argsort(turn, kind="stable")
    return _runs(order[by_turn], turn[by_turn])


class _State:
    """What every buffer of every rank holds of the blocks `followed`."""

    def __init__(
        self, collective: Collective, index: int, lane: Lane, followed: range, words: int
    ) -> None:
        self.collective, self.index, self.lane = collective, index, lane
        self.followed, self.words = followed, words
        self.values = np.zeros(
            (lane.buffers * lane.ranks * len(followed), 2 * words + 2), np.uint64
        )
        rank, block = self._holders(result=False)
        bit = np.zeros_like(rank) if collective in MOVING else rank
        for buffer in (INPUT, OUTPUT):
            slots = self._slots(buffer, rank, block)
            self.values[slots, bit // 64] = np.uint64(1) << (bit % 64).astype(np.uint64)
            self.values[slots, _PRINT] = fingerprints.of_inputs(rank)

    def step(self, trips: _Trips) -> None:
        lane = self.lane
        step = int(lane.step[trips.move[0]])
        sent = self._read(step, trips)
        target, reduce = lane.target[trips.move], lane.reduce[trips.move]
        slots = self._slots(target, trips.receiver, trips.block)

        def place(trip: np.int64) -> tuple[int, int, int, int, int]:
            rank, block = int(trips.receiver[trip]), int(trips.block[trip])
            return self.index, step, rank, block, int(target[trip])

        for turn, writes in enumerate(_rounds(slots)):
            copies, sums = writes[~reduce[writes]], writes[reduce[writes]]
            if len(copies):
                if turn:
                    raise faults.conflict(*place(copies[0]))
                self.values[slots[copies]] = sent[copies]
            if len(sums):
                held = self.values[slots[sums]]
                if not held[:, _PRINT].all():
                    raise faults.nothing_to_add_to(*place(sums[held[:, _PRINT].argmin()]))
                self.values[slots[sums]] = self._add(held, sent[sums], step)

    def finish(self) -> bool:
        rank, block = self._holders(result=True)
        values = self.values[self._slots(OUTPUT, rank, block)]
        seen, twice = values[:, : self.words], values[:, self.words : _PRINT]
        if self.collective == Collective.BARRIER:
            twice[:] = 0
        wrong = (seen != self._wanted(rank)).any(axis=1) | twice.any(axis=1)
        if wrong.any():
            i = wrong.argmax()
            where = int(rank[i]), int(block[i])
            wanted = contributors(self.collective, self.lane.ranks, *where)
            counted, doubled = (
                (wanted.start + np.flatnonzero(_bits(each[i]))).tolist() for each in (seen, twice)
            )
            step = int(values[i, _STEP]) - 1
            raise faults.wrong_result(self.index, step, *where, wanted, counted, doubled)
        one_print = np.zeros(len(self.followed), np.uint64)
        one_print[block - self.followed.start] = values[:, _PRINT]
        return bool((one_print[block - self.followed.start] == values[:, _PRINT]).all())

    def _read(self, step: int, trips: _Trips) -> Words:
        """The value that each trip carries."""
        sent = np.empty((len(trips.move), self.values.shape[1]), np.uint64)
        source = self.lane.source[trips.move]
        for source_list in sorted(set(source.tolist())):
            mine = np.flatnonzero(source == source_list)
            sender, block = trips.sender[mine], trips.block[mine]
            for position, buffer in enumerate(self.lane.source_lists[source_list]):
                value = self.values[self._slots(buffer, sender, block)]
                if not value[:, _PRINT].all():
                    i = value[:, _PRINT].argmin()
                    raise faults.absent(self.index, step, int(sender[i]), int(block[i]), buffer)
                sent[mine] = self._add(sent[mine], value, step) if position else value
        sent[:, _STEP] = self._blame(sent, step)
        return sent

    def _add(self, a: Words, b: Words, step: int) -> Words:
        total = a | b
        total[:, self.words : _PRINT] |= a[:, : self.words] & b[:, : self.words]
        total[:, _PRINT] = fingerprints.of_sum(a[:, _PRINT], b[:, _PRINT])
        total[:, _STEP] = np.minimum(self._blame(a, step), self._blame(b, step))
        return total

    def _blame(self, values: Words, step: int) -> Words:
        """The `_STEP` word for values written now; those that are already spoilt keep theirs."""
        return np.where(values[:, self.words : _PRINT].any(axis=1), values[:, _STEP], step + 1)

    def _slots(self, buffer: int | Ints, rank: Ints, block: Ints) -> Ints:
        return (buffer * self.lane.ranks + rank) * len(self.followed) + block - self.followed.start

    def _holders(self, *, result: bool) -> tuple[Ints, Ints]:
        """The (rank, block) pairs of the followed blocks, at the start or in the result."""
        n, followed = self.lane.ranks, self.followed
        blocks_of = result_blocks if result else input_blocks
        owned = [blocks_of(self.collective, n, rank, self.lane.blocks) for rank in range(n)]
        start, stop, stride = np.array([(r.start, r.stop, r.step) for r in owned]).T[..., None]
        block = np.arange(followed.start, followed.stop)
        rank, column = np.nonzero(
            (start <= block) & (block < stop) & ((block - start) % stride == 0)
        )
        return rank, block[column]

    def _wanted(self, rank: Ints) -> Words:
        """The bits that each result must have. Contributors always make up the lowest ones."""
        n = self.lane.ranks
        count = np.array([len(contributors(self.collective, n, r, 0)) for r in range(n)])
        bits = np.clip(count[:, None] - 64 * np.arange(self.words), 0, 64)
        masks = np.array([(1 << length) - 1 for length in range(65)], np.uint64)
        wanted: Words = masks[bits][rank]
        return wanted


def _bits(words: Words) -> NDArray[np.uint8]:
    return np.unpackbits(words.astype("<u8").view(np.uint8), bitorder="little")
