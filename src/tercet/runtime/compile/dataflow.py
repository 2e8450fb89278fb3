"""The first half of lowering: one rank's steps as values that are each computed once.

A schedule overwrites its buffers. Here every write makes a new value instead, so a local copy
costs nothing, all reductions into one target become one fold, and unused work drops out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tercet.schedules.model import INPUT, OUTPUT
from tercet.schedules.view import Part, RankStep

Block = tuple[int, int]  # A lane, and a block id within it.


@dataclass(eq=False, slots=True)
class Value:
    """An input, a part of a message from `peer`, or the fold of `operands`."""

    block: Block
    operands: list["Value"] = field(default_factory=list)
    peer: int | None = None
    on_left: Sequence[int] = ()  # Which operands go before the running value, in rank order.


@dataclass(slots=True)
class Send:
    step: int
    peer: int
    parts: list[Value]


@dataclass(slots=True)
class Compute:
    """Folds, and the messages that must all be there before they run."""

    step: int
    folds: list[Value]
    messages: dict[int, list[Value]] = field(default_factory=dict)


@dataclass(slots=True)
class Dataflow:
    inputs: dict[Block, Value]
    actions: list[Send | Compute]
    results: dict[Block, Value]


def trace(steps: list[RankStep], rank: int, inputs: list[Block], results: list[Block]) -> Dataflow:
    """The dataflow of a verified schedule, as `rank` sees it.

    Within a step all sends come before all waits. So, as long as a channel holds one message, a
    rank only ever waits for work of an earlier step or for a send of this one, and none deadlocks.
    """
    initial = {block: Value(block) for block in inputs}
    state = {(buffer, block): initial[block] for buffer in (INPUT, OUTPUT) for block in inputs}
    actions: list[Send | Compute] = []
    for number, step in enumerate(steps):
        actions += _Step(number, rank, state).run(step)
    flow = Dataflow(initial, actions, {block: state[OUTPUT, block] for block in results})
    _drop_unused_folds(flow)
    return flow


class _Step:
    def __init__(self, number: int, rank: int, state: dict[tuple[int, Block], Value]) -> None:
        self.number, self.rank, self.state = number, rank, state
        self.sums: dict[tuple[Value, ...], Value] = {}
        self.on_left: dict[tuple[int, Block], list[int]] = {}

    def run(self, step: RankStep) -> list[Send | Compute]:
        sends: dict[int, list[Value]] = {}
        for part in step.sends:
            sends.setdefault(part.peer, []).extend(
                self._sum(self._read(part, block)) for block in _blocks(part)
            )
        messages, chains = self._receive(step.receives)
        folds = []
        for (buffer, block), chain in chains.items():
            if len(chain) > 1 or chain[0].peer is not None:
                chain = [Value(block, chain, on_left=self.on_left.get((buffer, block), ()))]
                folds += chain
            self.state[buffer, block] = chain[0]
        return [
            Compute(self.number, list(self.sums.values())),
            *(Send(self.number, peer, parts) for peer, parts in sends.items()),
            *self._group(messages, folds),
        ]

    def _read(self, part: Part, block: Block) -> list[Value]:
        return [self.state[source, block] for source in part.sources]

    def _sum(self, values: list[Value]) -> Value:
        if len(values) == 1:
            return values[0]
        return self.sums.setdefault(tuple(values), Value(values[0].block, values))

    def _receive(
        self, parts: list[Part]
    ) -> tuple[dict[int, list[Value]], dict[tuple[int, Block], list[Value]]]:
        """The parts of each peer's message, and the operands of each target in order."""
        messages: dict[int, list[Value]] = {}
        chains: dict[tuple[int, Block], list[Value]] = {}
        origins: dict[tuple[int, Block], int] = {}  # As in proof/order.py, which proves the rule.
        for part in parts:
            for block in _blocks(part):
                if part.peer == self.rank:
                    values = self._read(part, block)
                else:
                    values = [Value(block, peer=part.peer)]
                    messages.setdefault(part.peer, []).extend(values)
                target = (part.target, block)
                if not part.reduce:
                    chains[target], origins[target] = values, part.peer
                    self.on_left.pop(target, None)
                    continue
                if target not in chains:
                    chains[target] = [self.state[target]]
                if part.peer < origins.get(target, self.rank):
                    self.on_left.setdefault(target, []).append(len(chains[target]))
                chains[target].append(self._sum(values))
        return messages, chains

    def _group(self, messages: dict[int, list[Value]], folds: list[Value]) -> list[Compute]:
        """Splits the folds so that each group waits only for the messages that it needs."""
        leader = {peer: peer for peer in messages}

        def find(peer: int) -> int:
            while leader[peer] != peer:
                leader[peer] = leader[leader[peer]]
                peer = leader[peer]
            return peer

        needs = [[each.peer for each in fold.operands if each.peer is not None] for fold in folds]
        for peers in needs:
            for peer in peers[1:]:
                leader[find(peer)] = find(peers[0])
        local = Compute(self.number, [])
        groups: dict[int, Compute] = {}
        for peer, parts in messages.items():
            groups.setdefault(find(peer), Compute(self.number, [])).messages[peer] = parts
        for fold, peers in zip(folds, needs, strict=True):
            (groups[find(peers[0])] if peers else local).folds.append(fold)
        return [local, *groups.values()]


def _blocks(part: Part) -> list[Block]:
    return [(part.lane, block) for block in part.blocks]


def _drop_unused_folds(flow: Dataflow) -> None:
    used = set(flow.results.values())
    for action in reversed(flow.actions):
        if isinstance(action, Send):
            used.update(action.parts)
            continue
        action.folds = [fold for fold in action.folds if fold in used]
        for fold in action.folds:
            used.update(fold.operands)
