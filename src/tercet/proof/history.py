"""Every sum that a reducing lane makes of one block, as a graph."""

from collections.abc import Iterable
from typing import NamedTuple

from tercet.proof.trips import Trips
from tercet.schedules.model import INPUT, OUTPUT, Lane


class Sum(NamedTuple):
    held: int
    operand: int
    sender: int  # The operand goes on the left if this is below `origin`.
    origin: int
    step: int
    rank: int


class History:
    """Values are numbered: first the ranks' inputs, then `sums`.

    `trips` are those of one block, and are known to read only what is there.
    """

    def __init__(self, lane: Lane, trips: Trips) -> None:
        self.ranks, self.steps = lane.ranks, lane.steps
        self.sums: list[Sum] = []
        self.state = {(b, rank): rank for b in (INPUT, OUTPUT) for rank in range(lane.ranks)}
        written: dict[tuple[int, int], tuple[int, int]] = {}  # This step's values and origins.
        current = -1
        of_moves = (each[trips.move] for each in (lane.step, lane.source, lane.target, lane.reduce))
        for sender, receiver, step, source, target, reduces in zip(
            *(column.tolist() for column in (trips.sender, trips.receiver, *of_moves)), strict=True
        ):
            if step != current:
                self._settle(written)
                current = step
            value, *others = (self.state[buffer, sender] for buffer in lane.source_lists[source])
            for other in others:
                value = self._add(Sum(value, other, sender, sender, step, sender))
            slot, origin = (target, receiver), sender
            if reduces:
                held, origin = written.get(slot) or (self.state[slot], receiver)
                value = self._add(Sum(held, value, sender, origin, step, receiver))
            written[slot] = value, origin
        self._settle(written)

    def _add(self, total: Sum) -> int:
        self.sums.append(total)
        return self.ranks + len(self.sums) - 1

    def _settle(self, written: dict[tuple[int, int], tuple[int, int]]) -> None:
        self.state.update((slot, value) for slot, (value, _) in written.items())
        written.clear()

    def result(self, rank: int) -> int:
        return self.state[OUTPUT, rank]

    def ancestors(self, values: Iterable[int]) -> set[int]:
        """The `values` and all that they are made of."""
        found = set(values)
        for value, total in reversed(list(enumerate(self.sums, self.ranks))):
            if value in found:
                found.update((total.held, total.operand))
        return found

    def loss(self, rank: int, missing: list[int]) -> tuple[int, int] | None:
        """Where the inputs `missing` from the result of `rank` were left behind, if that is clear.

        That is the first step in which their sum could have been passed on, and who had it.
        """
        n, absent = self.ranks, set(missing)
        # For each value: how many ranks it counts (0 unless all are missing), and whether the
        # first missing rank is among them.
        size = [int(each in absent) for each in range(n)]
        carries = [each == missing[0] for each in range(n)]
        for each in self.sums:
            sizes = size[each.held], size[each.operand]
            size.append(min(sum(sizes), n + 1) if all(sizes) else 0)
            carries.append(carries[each.held] or carries[each.operand])
        carriers = [value for value in range(len(size)) if carries[value]]
        largest = max(carriers, key=size.__getitem__)
        step, holder = self._ready(largest)
        if not all(size[value] for value in carriers):
            # The inputs did reach other sums. If the result is just an earlier stage of one of
            # those, it is the copy back that was lost, and nothing shows when.
            result = self.result(rank)
            is_stale = result in self.ancestors(carriers) and step < self._ready(result)[0]
            if is_stale or size[largest] != len(missing):
                return None
        return (step, holder) if step < self.steps else None

    def _ready(self, value: int) -> tuple[int, int]:
        """The first step that can read `value`, and the rank that made it."""
        if value < self.ranks:
            return 0, value
        total = self.sums[value - self.ranks]
        return total.step + 1, total.rank
