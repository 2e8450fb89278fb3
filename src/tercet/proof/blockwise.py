"""The proof of a lane, by following its blocks over all ranks.

Blocks never mix, so they can be followed a few at a time, in bounded memory.
"""

import numpy as np
from numpy.typing import NDArray

from tercet.proof import faults, fingerprints, order
from tercet.proof.fingerprints import Words
from tercet.proof.history import History
from tercet.proof.trips import Trips, buffers_of, runs, trips_of
from tercet.schedules.collectives import (
    MOVING,
    Collective,
    contributors,
    input_blocks,
    required_blocks,
    result_blocks,
)
from tercet.schedules.model import INPUT, OUTPUT, Lane
from tercet.schedules.symmetry import Ints

_STATE_BYTES = 32 << 20  # Blocks are followed together up to this size, and one at least.
_SENT_BYTES = 4 << 20  # The most that is in flight; a larger step is taken in parts.
_BYTES_PER_TRIP = 128
_BYTES_PER_SUM = 640  # In a History, which is made of Python objects.
_MOST_SUMS_TO_EXPLAIN = 1 << 16

# A value is a row of words: two sets of ranks as bits (counted, and counted twice), then these.
_SPAN = slice(-4, -2)  # See `order`.
_PRINT = -2  # The fingerprint, or 0 where there is no value.
_STEP = -1  # 1 + the step that first counted a rank twice, or else the last that wrote the value.


def memory(collective: Collective, lane: Lane) -> int:
    """An estimate of the bytes that `prove` allocates, on the high side."""
    state = max(_STATE_BYTES, _bytes_per_block(collective, lane))
    # The state, its copy in a large step, and the results while they are checked.
    total = 3 * state + 8 * _SENT_BYTES + _BYTES_PER_TRIP * len(lane.block_ids)
    if lane.symmetry is not None and _has_order(collective):
        total += _BYTES_PER_SUM * _most_sums(lane, lane.size)
    return total


def prove(collective: Collective, index: int, lane: Lane) -> tuple[bool, bool]:
    """Raise a counterexample, or say whether ranks add alike, and whether in rank order."""
    trips, blocks = trips_of(lane)
    if required_blocks(collective, lane.ranks) is None:
        # Blocks that never move are all alike, so one of them will do.
        blocks = min(blocks, int(trips.block.max(initial=-1)) + 2)
    batch = max(1, _STATE_BYTES // _bytes_per_block(collective, lane))
    batch_of = trips.block // batch
    by_batch = np.argsort(batch_of, kind="stable")
    batch_of = batch_of[by_batch]
    state = _State(collective, index, lane)
    identical = ordered = True
    for number, start in enumerate(range(0, blocks, batch)):
        mine = trips.pick(by_batch[slice(*np.searchsorted(batch_of, [number, number + 1]))])
        state.begin(range(start, min(start + batch, blocks)))
        for part in runs(np.arange(len(mine.move)), lane.step[mine.move]):
            state.step(mine.pick(slice(part[0], part[-1] + 1)))
        alike, in_order = state.finish(mine)
        identical, ordered = identical and alike, ordered and in_order
    if ordered and lane.symmetry is not None and _has_order(collective):
        history = History(lane, trips)
        results = [history.result(rank) for rank in state.holders(state.ends)[0].tolist()]
        ordered = order.kept_in_every_block(history, results, lane.symmetry)
    return identical, ordered


def _has_order(collective: Collective) -> bool:
    return collective not in MOVING and collective != Collective.BARRIER


def _words(collective: Collective, lane: Lane) -> int:
    # A block that is only moved has one contributor, so one bit will do for it.
    return 1 if collective in MOVING else -(-lane.ranks // 64)


def _bytes_per_block(collective: Collective, lane: Lane) -> int:
    # Each slot has a value, and two more words for the write of the current step.
    return len(buffers_of(lane)) * lane.ranks * (2 * _words(collective, lane) + 6) * 8


def _most_sums(lane: Lane, trips_per_move: Ints) -> int:
    sources = np.array([len(each) for each in lane.source_lists], np.int64)
    return int(sources[lane.source] @ trips_per_move)


def _rounds(slots: Ints) -> list[Ints]:
    """The first write to each slot, then the second, and so on."""
    if len(slots) == 1:
        return [np.zeros(1, np.int64)]
    by_slot = np.argsort(slots, kind="stable")
    turn = np.arange(len(slots)) - np.searchsorted(slots[by_slot], slots[by_slot])
    by_turn = np.argsort(turn, kind="stable")
    return runs(by_slot[by_turn], turn[by_turn])


class _State:
    """What every buffer of every rank holds of the blocks `followed`."""

    def __init__(self, collective: Collective, index: int, lane: Lane) -> None:
        self.collective, self.index, self.lane = collective, index, lane
        n = lane.ranks
        self.words = _words(collective, lane)
        self.seen, self.twice = slice(self.words), slice(self.words, 2 * self.words)
        self.buffers = buffers_of(lane)
        self.position = np.zeros(self.buffers[-1] + 1, np.int64)
        self.position[self.buffers] = range(len(self.buffers))
        self.starts, self.ends = (
            np.array([(r.start, r.stop, r.step) for r in owned]).T[..., None]
            for owned in (
                [blocks_of(collective, n, rank, lane.blocks) for rank in range(n)]
                for blocks_of in (input_blocks, result_blocks)
            )
        )
        self.counts = np.array([len(contributors(collective, n, rank, 0)) for rank in range(n)])

    def begin(self, followed: range) -> None:
        self.followed = followed
        count = len(self.buffers) * self.lane.ranks * len(followed)
        self.values = np.zeros((count, 2 * self.words + 4), np.uint64)
        self.written = np.zeros(count, np.int64)  # 1 + the step of the last write.
        self.origin = np.zeros(count, np.int64)  # Of the running value, in that step.
        rank, block = self.holders(self.starts)
        bit = np.zeros_like(rank) if self.collective in MOVING else rank
        for buffer in (INPUT, OUTPUT):
            slots = self._slots(buffer, rank, block)
            self.values[slots, bit // 64] = np.uint64(1) << (bit % 64).astype(np.uint64)
            self.values[slots, _SPAN] = order.of_inputs(rank)
            self.values[slots, _PRINT] = fingerprints.of_inputs(rank)

    def step(self, trips: Trips) -> None:
        step = int(self.lane.step[trips.move[0]])
        most = max(1, _SENT_BYTES // self.values[0].nbytes)
        # Later parts of the step must not see what earlier ones wrote.
        before = self.values.copy() if len(trips.move) > most else self.values
        for start in range(0, len(trips.move), most):
            part = trips.pick(slice(start, start + most))
            self._write(step, part, self._read(step, part, before))

    def finish(self, trips: Trips) -> tuple[bool, bool]:
        rank, block = self.holders(self.ends)
        values = self.values[self._slots(OUTPUT, rank, block)]
        if self.collective == Collective.BARRIER:
            values[:, self.twice] = 0
        wrong = (values[:, self.seen] != self._wanted(rank)).any(axis=1)
        wrong |= values[:, self.twice].any(axis=1)
        if wrong.any():
            i = wrong.argmax()
            raise self._wrong_result(int(rank[i]), int(block[i]), values[i], trips)
        one_print = np.zeros(len(self.followed), np.uint64)
        one_print[block - self.followed.start] = values[:, _PRINT]
        alike = (one_print[block - self.followed.start] == values[:, _PRINT]).all()
        return bool(alike), order.kept(values[:, _SPAN])

    def holders(self, owned: Ints) -> tuple[Ints, Ints]:
        """The (rank, block) pairs of the followed blocks, in `starts` or in `ends`."""
        start, stop, stride = owned
        block = np.arange(self.followed.start, self.followed.stop)
        rank, column = np.nonzero((start <= block) & (block < stop))
        fits = (block[column] - start[rank, 0]) % stride[rank, 0] == 0
        return rank[fits], block[column[fits]]

    def _wrong_result(
        self, rank: int, block: int, value: Words, trips: Trips
    ) -> faults.CounterexampleError:
        lane = self.lane
        wanted = contributors(self.collective, lane.ranks, rank, block)
        seen, twice = (
            (wanted.start + np.flatnonzero(_bits(value[part]))).tolist()
            for part in (self.seen, self.twice)
        )
        missing = sorted(set(wanted).difference(seen))
        trips = trips.pick(np.flatnonzero(trips.block == block))
        sums = _most_sums(lane, np.bincount(trips.move, minlength=lane.moves))
        loss = None
        if missing and self.collective not in MOVING and sums <= _MOST_SUMS_TO_EXPLAIN:
            loss = History(lane, trips).loss(rank, missing)
        step = int(value[_STEP]) - 1
        return faults.wrong_result(self.index, step, rank, block, wanted, seen, twice, loss)

    def _read(self, step: int, trips: Trips, before: Words) -> Words:
        """The value that each trip carries."""
        sent = np.empty((len(trips.move), before.shape[1]), np.uint64)
        source = self.lane.source[trips.move]
        for source_list in sorted(set(source.tolist())):
            mine = np.flatnonzero(source == source_list)
            sender, block = trips.sender[mine], trips.block[mine]
            for position, buffer in enumerate(self.lane.source_lists[source_list]):
                value = before[self._slots(buffer, sender, block)]
                if not value[:, _PRINT].all():
                    i = value[:, _PRINT].argmin()
                    raise faults.absent(self.index, step, int(sender[i]), int(block[i]), buffer)
                sent[mine] = self._add(sent[mine], value, step) if position else value
        sent[:, _STEP] = self._blame(sent, step)
        return sent

    def _write(self, step: int, trips: Trips, sent: Words) -> None:
        target, reduce = self.lane.target[trips.move], self.lane.reduce[trips.move]
        slots = self._slots(target, trips.receiver, trips.block)

        def place(trip: np.int64) -> tuple[int, int, int, int, int]:
            rank, block = int(trips.receiver[trip]), int(trips.block[trip])
            return self.index, step, rank, block, int(target[trip])

        for writes in _rounds(slots):
            copies, sums = writes[~reduce[writes]], writes[reduce[writes]]
            if len(copies):
                into = slots[copies]
                if (again := self.written[into] == step + 1).any():
                    raise faults.conflict(*place(copies[again.argmax()]))
                self.values[into], self.origin[into] = sent[copies], trips.sender[copies]
            if len(sums):
                into = slots[sums]
                held = self.values[into]
                if not held[:, _PRINT].all():
                    raise faults.nothing_to_add_to(*place(sums[held[:, _PRINT].argmin()]))
                begun = self.written[into] == step + 1
                origin = np.where(begun, self.origin[into], trips.receiver[sums])
                self.values[into] = self._add(held, sent[sums], step, trips.sender[sums] < origin)
                self.origin[into] = origin
            self.written[slots[writes]] = step + 1

    def _add(
        self, a: Words, b: Words, step: int, on_left: NDArray[np.bool_] | bool = False
    ) -> Words:
        total = a | b
        total[:, self.twice] |= a[:, self.seen] & b[:, self.seen]
        total[:, _SPAN] = order.of_sum(a[:, _SPAN], b[:, _SPAN], on_left)
        total[:, _PRINT] = fingerprints.of_sum(a[:, _PRINT], b[:, _PRINT])
        total[:, _STEP] = np.minimum(self._blame(a, step), self._blame(b, step))
        return total

    def _blame(self, values: Words, step: int) -> Words:
        """The `_STEP` word for values written now; those that are already spoilt keep theirs."""
        return np.where(values[:, self.twice].any(axis=1), values[:, _STEP], step + 1)

    def _slots(self, buffer: int | Ints, rank: Ints, block: Ints) -> Ints:
        row = self.position[buffer] * self.lane.ranks + rank
        slots: Ints = row * len(self.followed) + (block - self.followed.start)
        return slots

    def _wanted(self, rank: Ints) -> Words:
        """The bits that each result must have. Contributors always make up the lowest ones."""
        bits = np.clip(self.counts[rank, None] - 64 * np.arange(self.words), 0, 64)
        masks = np.array([(1 << length) - 1 for length in range(65)], np.uint64)
        wanted: Words = masks[bits]
        return wanted


def _bits(words: Words) -> NDArray[np.uint8]:
    return np.unpackbits(words.astype("<u8").view(np.uint8), bitorder="little")
