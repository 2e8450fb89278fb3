"""Lowering: from a schedule to one rank's table, by giving each value a place."""

from collections.abc import Callable, Sequence

from tercet.runtime.compile.dataflow import Block, Compute, Dataflow, Send, Value, trace
from tercet.runtime.compile.table import Code, Row, Table
from tercet.schedules.collectives import Collective, input_blocks, result_blocks
from tercet.schedules.model import Schedule
from tercet.schedules.view import rank_view


def lower(
    schedule: Schedule, rank: int, *, root: int = 0, in_place: bool = False, keeps: bool = True
) -> Table:
    """The table that `rank` runs.

    Schedules have their root at rank 0, so ranks are rotated to put it at `root`. An `in_place`
    table stays right if the result lies on the input. Without `keeps`, the rank wants no result.
    """
    n, collective = schedule.ranks, schedule.collective
    own = (rank - root) % n

    def blocks(of: Callable[[Collective, int, int, int], Sequence[int]]) -> list[Block]:
        lanes = enumerate(schedule.lanes)
        return [(i, block) for i, lane in lanes for block in of(collective, n, own, lane.blocks)]

    results = blocks(result_blocks) if keeps else []
    flow = trace(rank_view(schedule, own), own, blocks(input_blocks), results)
    beneath = {block: _block_beneath(collective, n, block) for block in results} if in_place else {}
    return _Lowering(flow, beneath, lambda peer: (peer + root) % n).table()


def _block_beneath(collective: Collective, n: int, block: Block) -> Block:
    """The input block whose memory a result block takes, when a call works in place."""
    if collective != Collective.ALLTOALL:
        return block
    source, destination = divmod(block[1], n)
    return block[0], destination * n + source


class _Lowering:
    def __init__(
        self, flow: Dataflow, beneath: dict[Block, Block], real_rank: Callable[[int], int]
    ) -> None:
        self.flow, self.real_rank = flow, real_rank
        self.rows: list[Row] = []
        self.operands: list[int] = []
        self.on_left: set[int] = set()
        self.numbers: dict[Block, int] = {}

        self.place = {value: place for place, value in enumerate(flow.inputs.values())}
        self.home = {block: len(self.place) + i for i, block in enumerate(flow.results)}
        self.first_scratch = len(self.place) + len(self.home)
        self.scratch_places = 0
        self.free_scratch: list[int] = []
        # Parts of messages take negative places, until it is known where scratch ends.
        self.most_parts = 0

        # What lies in each result place, and which input place is the same memory.
        self.tenant = {
            b: flow.inputs[under] for b, under in beneath.items() if under in flow.inputs
        }
        self.same_memory = {self.place[value]: self.home[b] for b, value in self.tenant.items()}
        # For each place, the sends (row, step) whose receivers may be reading it.
        self.reads: dict[int, list[tuple[int, int]]] = {}

        # For each place, who has used it: a send (peer, step), or None for this rank's folds.
        self.users: dict[int, set[tuple[int, int] | None]] = {}

        self.uses_left: dict[Value, int] = {}
        for action in flow.actions:
            folds = action.folds if isinstance(action, Compute) else []
            sent = action.parts if isinstance(action, Send) else []
            for value in [*sent, *(each for fold in folds for each in fold.operands)]:
                self.uses_left[value] = self.uses_left.get(value, 0) + 1
        self.results = set(flow.results.values())

    def table(self) -> Table:
        left = dict(self.flow.results)
        # What this rank keeps of its own input is copied while its first messages travel.
        own = [b for b, value in left.items() if value in self.place and b not in self.tenant]
        for action in self.flow.actions:
            if isinstance(action, Send):
                self._send(action)
                continue
            while own:
                self._bring_home(own[-1], left.pop(own.pop()))
            self._compute(action)
        for block, value in left.items():
            self._bring_home(block, value)

        first_part = self.first_scratch + self.scratch_places
        return Table(
            rows=self.rows,
            operands=[first_part + ~each if each < 0 else each for each in self.operands],
            inputs=[self._number(block) for block in self.flow.inputs],
            outputs=[self._number(block) for block in self.flow.results],
            blocks=list(self.numbers),
            scratch_places=self.scratch_places,
            places=first_part + self.most_parts,
            on_left=frozenset(self.on_left),
        )

    def _bring_home(self, block: Block, value: Value) -> None:
        home = self.home[block]
        self.tenant[block] = value
        if self.place[value] != home:
            if self.same_memory.get(self.place[value]) != home:
                self._reclaim([home], step=-1)
            self._emit(Code.FOLD, home, self._number(block), [self.place[value]], is_final=True)

    def _send(self, send: Send) -> None:
        places = [self.place[value] for value in send.parts]
        stable = all(place < self.first_scratch for place in places)
        for place in places if stable else []:
            memory = self.same_memory.get(place, place)
            self.reads.setdefault(memory, []).append((len(self.rows), send.step))
        self._link_fold(send)
        self._note_use(places, (send.peer, send.step))
        self._emit(Code.SEND, self.real_rank(send.peer), stable, self._parts(send.parts))
        self._use(send.parts)

    def _link_fold(self, send: Send) -> None:
        """If the fold just made is all that `send` carries, lets the two go together."""
        index = len(self.rows) - 1
        while index > 0 and self.rows[index].code == Code.RELEASE:
            index -= 1
        if index < 0 or len(send.parts) != 1:
            return
        row, (value,) = self.rows[index], send.parts
        if row.code == Code.FOLD and row.subject == self.place[value] and row.length > 1:
            is_final = row.subject < self.first_scratch and self.uses_left[value] == 1
            self.rows[index] = row._replace(forward=len(self.rows), is_final=is_final)

    def _compute(self, compute: Compute) -> None:
        arrivals = [value for parts in compute.messages.values() for value in parts]
        self.place.update((value, ~index) for index, value in enumerate(arrivals))
        self.most_parts = max(self.most_parts, len(arrivals))
        for fold in compute.folds:
            self._use(fold.operands)  # First, because a fold may write over its own operand.
            self.place[fold] = self._find_place(fold)
        self._reclaim([self.place[fold] for fold in compute.folds], compute.step)

        first_row = len(self.rows)
        is_open = self._is_open_to_sender(compute)
        for peer, parts in compute.messages.items():
            self._emit(Code.RECEIVE, self.real_rank(peer), first_row, self._parts(parts), is_open)
        receives = self.rows[first_row:]
        for fold in compute.folds:
            place, sources = self.place[fold], [self.place[each] for each in fold.operands]
            is_final = place < self.first_scratch and fold not in self.uses_left
            self._note_use([place, *sources], None)
            self.on_left.update(len(self.operands) + index for index in fold.on_left)
            self._emit(Code.FOLD, place, self._number(fold.block), sources, is_final)
        self.rows += [row._replace(code=Code.RELEASE) for row in receives]

    def _note_use(self, places: list[int], user: tuple[int, int] | None) -> None:
        for place in places:
            self.users.setdefault(self.same_memory.get(place, place), set()).add(user)

    def _is_open_to_sender(self, compute: Compute) -> bool:
        """Whether a lone message may be written straight to the result, however early it is sent.

        It may if nothing has used those places but messages that its sender must have read by then.
        """
        if len(compute.messages) != 1:
            return False
        ((peer, parts),) = compute.messages.items()
        return len(parts) == len(compute.folds) and all(
            len(fold.operands) == 1
            and self.place[fold] == self.home.get(fold.block)
            and all(
                user is not None and user[0] == peer and user[1] < compute.step
                for user in self.users.get(self.place[fold], ())
            )
            for fold in compute.folds
        )

    def _is_live(self, value: Value) -> bool:
        return self.uses_left.get(value, 0) > 0 or value in self.results

    def _use(self, values: list[Value]) -> None:
        for value in values:
            self.uses_left[value] -= 1
            if not self._is_live(value) and self.place[value] >= self.first_scratch:
                self.free_scratch.append(self.place[value])

    def _find_place(self, value: Value) -> int:
        """The block's place in the result if that is free, or else scratch."""
        tenant = self.tenant.get(value.block)
        if value.block in self.home and (tenant is None or not self._is_live(tenant)):
            self.tenant[value.block] = value
            return self.home[value.block]
        if self.free_scratch:
            return self.free_scratch.pop()
        self.scratch_places += 1
        return self.first_scratch + self.scratch_places - 1

    def _reclaim(self, places: list[int], step: int) -> None:
        """Makes places safe to write, though a peer may be reading what was sent from them."""
        reads = {read for place in places for read in self.reads.pop(place, [])}
        for index, sent_in in sorted(reads):
            send = self.rows[index]
            if sent_in == step:
                # The peer may be waiting for us in the same way, so this one must go as a copy.
                self.rows[index] = send._replace(detail=0)
            elif send.detail:
                self._emit(Code.SETTLE, send.subject, index, [])

    def _number(self, block: Block) -> int:
        return self.numbers.setdefault(block, len(self.numbers))

    def _parts(self, values: list[Value]) -> list[int]:
        return [each for v in values for each in (self._number(v.block), self.place[v])]

    def _emit(
        self, code: Code, subject: int, detail: int, operands: list[int], is_final: bool = False
    ) -> None:
        length = len(operands) if code == Code.FOLD else len(operands) // 2
        self.rows.append(Row(code, subject, int(detail), len(self.operands), length, is_final))
        self.operands += operands
