"""A routing: which chunk takes which arc in which step. Its time, and its lanes."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from tercet.networks.links import Floats
from tercet.planning.synthesis.arcs import Arcs, Table
from tercet.schedules.model import OUTPUT, Lane


@dataclass(frozen=True, eq=False)
class Routing:
    """Chunk c is block `c % blocks` of lane `c // blocks`, and no step is empty.

    With several `slices`, each follows the routing one step behind the slice before it.
    """

    arcs: Arcs
    lanes: int
    blocks: int
    share: float  # The part of the size that a chunk is.
    chunk: Table
    arc: Table
    step: Table
    slices: int = 1
    # Shared with the copies that `replace` makes for other `arcs` or `slices`.
    _known: dict[tuple[Arcs, int], Floats] = field(default_factory=dict, repr=False)

    @property
    def depth(self) -> int:
        return int(self.step.max()) + 1

    @property
    def steps(self) -> int:
        return self.depth + self.slices - 1

    @cached_property
    def most_handled(self) -> int:
        """The chunks that the busiest rank sends and receives."""
        uses = np.bincount(self.arc, minlength=len(self.arcs))
        sent, received = (
            np.bincount(end, uses, self.arcs.ranks)
            for end in (self.arcs.sender, self.arcs.receiver)
        )
        return int((sent + received).max()) * self.slices

    def time(self, size: float, step_delay: float) -> float:
        """Close to that of the analytic model, which may take more of the routes."""
        return self.steps * step_delay + self._costs[0] + size * self.transmission

    @property
    def transmission(self) -> float:
        """Per byte of the size."""
        return self._costs[1]

    @cached_property
    def _costs(self) -> tuple[float, float]:
        width = min(self.slices, self.depth)
        if (key := (self.arcs, width)) not in self._known:
            self._known[key] = self._pipelined(width)
        # Once the pipeline is full, each further slice adds the same.
        first, further = self._known[key]
        latency, busy = first + (self.slices - width) * further
        return latency, self.share / self.slices * busy

    def _pipelined(self, width: int) -> Floats:
        """The latency and the busiest links' time: of `width` slices, and of a further one."""
        depth, arcs = self.depth, self.arcs
        counts = csr_array((np.ones(len(self.arc)), (self.step, self.arc)), (depth, len(arcs)))
        loads = (counts @ arcs.times).toarray()
        longest = ((counts > 0) * arcs.latency).max(axis=1).toarray()
        if width == 1:
            latency, busy = longest.sum(), loads.max(axis=1).sum()
        else:
            windows = [slice(max(0, end - width), end) for end in range(1, depth + width)]
            latency = sum(longest[each].max() for each in windows)
            busy = sum(loads[each].sum(axis=0).max() for each in windows)
        return np.array([[latency, busy], [longest.max(), loads.sum(axis=0).max()]])

    def build(self, *, is_rooted: bool) -> list[Lane]:
        """Lanes that copy along the arcs."""
        lane, block = np.divmod(self.chunk, self.blocks)
        # An allgather's lane has one block for each rank, so there each slice is a lane.
        delays = np.arange(self.slices).reshape((1, -1, 1) if is_rooted else (-1, 1, 1))
        parts = [lane == index for index in range(self.lanes)]
        return [self._lane(block[mine], mine, later) for later in delays for mine in parts]

    def _lane(self, block: Table, mine: np.ndarray, later: np.ndarray) -> Lane:
        arcs = self.arcs
        key = ((self.step[mine] + later) * len(arcs) + self.arc[mine]).ravel()
        order = np.argsort(key, kind="stable")
        keys, size = np.unique(key, return_counts=True)
        step, arc = np.divmod(keys, len(arcs))
        return Lane(
            ranks=arcs.ranks,
            blocks=self.blocks * len(later),
            steps=self.steps,
            symmetry=None,
            source_lists=((OUTPUT,),),
            step=step,
            sender=arcs.sender[arc],
            receiver=arcs.receiver[arc],
            source=np.zeros_like(step),
            target=np.full_like(step, OUTPUT),
            reduce=np.zeros(len(step), np.bool_),
            size=size,
            block_ids=(block + (later - later[0]) * self.blocks).ravel()[order],
        )


def routing_of(arcs: Arcs, blocks: int, share: float, arc: Table, step: Table) -> Routing:
    """From a table with a row for each chunk, and -1 in the places that it does not need."""
    chunk, place = np.nonzero(arc >= 0)
    step = np.broadcast_to(step, arc.shape)[chunk, place]
    step = (np.cumsum(np.bincount(step) > 0) - 1)[step]
    chunks, taken = chunk.astype(np.int32), arc[chunk, place]
    return Routing(arcs, len(arc) // blocks, blocks, share, chunks, taken, step.astype(np.int32))
