"""Seeded random programs that are correct under MPI's rules.

A program is written as one sequence of events, and each rank gets the steps that it takes part in.
A step may wait only for steps of the same or an earlier event. By induction over the events, the
program then ends even if no send is buffered and every collective synchronises.

The same seed with fewer operations gives the start of the same program, which shrinks a failure.
"""

import random
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

EAGER_BYTES, RING_BYTES = 16 << 10, 1 << 20
DTYPES = ["uint8", "int32", "int64", "float32", "float64"]
LAYOUTS = ["contiguous"] * 4 + ["shared", "shared", "strided", "backwards", "fortran"]
TAGS = 3  # Few, so that messages often share one. Higher tags are each used by one event.
MOST_COMMUNICATORS, MOST_REQUESTS = 6, 12

REDUCING = ["reduce", "allreduce", "reduce_scatter", "reduce_scatterv", "scan", "exscan"]
FROM_ROOT = ["broadcast", "scatter", "scatterv", "broadcast_object", "scatter_object"]
TO_ROOT = ["reduce", "gather", "gatherv", "gather_object"]
ROW_EACH = ["scatter", "reduce_scatter", "alltoall", "scatter_object"]
COUNTED = ["scatterv", "alltoallv", "reduce_scatterv"]
UNEVEN = ["gatherv", "allgatherv", *COUNTED]
COLLECTIVES = sorted(
    {*REDUCING, *FROM_ROOT, *TO_ROOT, *ROW_EACH, *UNEVEN}
    | {"barrier", "allgather", "allgather_object"}
)
SENDS = ["send", "ssend", "send_object", "sendrecv"]
RECEIVES = ["recv", "recv_object", "sendrecv"]


@dataclass(eq=False)
class Step:
    """What one rank does next. Peers and roots are ranks of the step's communicator."""

    name: str
    comm: int = 0
    request: int | None = None  # Set if the call is nonblocking.
    seed: int = 0  # With the shape and dtype, this decides the input.
    shape: tuple = ()
    dtype: str = "int64"
    layout: str | None = None  # Of the input. None passes no input.
    out: tuple | None = None  # Shape, dtype and layout.
    op: str | None = None
    root: int | None = None
    counts: list | None = None
    dest: int | None = None
    tag: int | None = None
    source: int | None = None  # Here and in the next, None is the wildcard.
    recv_tag: int | None = None
    probe: str | None = None
    details: dict = field(default_factory=dict)

    def __repr__(self):
        shown = {k: v for k, v in vars(self).items() if v is not None and v != {} and k != "name"}
        return f"{self.name}({', '.join(f'{k}={v}' for k, v in shown.items())})"


@dataclass
class Program:
    label: str
    steps: list  # For each rank.
    members: list  # For each communicator, the world's ranks in its order.
    operations: int = 0  # A collective counts once, however many ranks call it.
    fault: str | None = None


def generate(seed, ranks, operations, naps=0):
    """`naps` of the delays are long enough to fool a hasty deadlock detector."""
    return _Writer(seed, ranks).write(operations, naps)


class _Writer:
    def __init__(self, seed, ranks):
        self.random = random.Random(f"{seed} {ranks}")
        self.program = Program(f"{seed}, {ranks}", [[] for _ in range(ranks)], [[*range(ranks)]])
        self.alive = [0]
        self.serial = TAGS
        self.requests = [[] for _ in range(ranks)]  # Steps that have not been waited for.
        # Steps with no partner yet, by (communicator, source, dest). Without a wildcard source,
        # which send meets which receive does not depend on timing.
        self.sends, self.receives = defaultdict(list), defaultdict(list)
        self.unmatched = set()

    def write(self, operations, naps):
        events = {
            self.collective: 22,
            self.crossed_collectives: 4,
            self.send: 20,
            self.receive: 20,
            self.shift: 4,
            self.wildcards: 4,
            self.wait: 14,
            self.split: 2,
            self.delay: 2,
        }
        program = self.program
        program.label = f"generate({program.label}, {operations}, naps={naps})"
        naps_at = [operations * (k + 1) // (naps + 1) for k in range(naps)]
        while program.operations < operations:
            if naps_at and program.operations >= naps_at[0]:
                del naps_at[0]
                self.delay(0, seconds=0.35)
            (event,) = self.random.choices(list(events), events.values())
            event(self.random.choice(self.alive))
            for rank, requests in enumerate(self.requests):
                if len(requests) > MOST_REQUESTS:
                    self.wait(0, rank)
        for comm in self.alive:
            self.settle(comm)
        for rank in range(len(program.steps)):
            self.wait(0, rank, everything=True)
        return program

    def chance(self, probability):
        return self.random.random() < probability

    def fresh(self):
        self.serial += 1
        return self.serial

    def size(self, comm):
        return len(self.program.members[comm])

    def add(self, rank, step, nonblocking=False):
        rank = self.program.members[step.comm][rank]
        self.program.steps[rank].append(step)
        self.program.operations += step.name in SENDS or step.name in RECEIVES
        if nonblocking:
            step.request = self.fresh()
            self.requests[rank].append(step)
        return step

    def array(self, pieces=1):
        """A shape and dtype. `pieces` such arrays stay within a few MiB."""
        pick, dtype = self.random.randrange, self.random.choice(DTYPES)
        sizes = {
            pick(200): 62,
            pick(EAGER_BYTES): 10,
            EAGER_BYTES + self.random.choice([-128, -64, -8, -1, 0, 0, 1, 8]): 14,
            pick(EAGER_BYTES, 300_000) // pieces: 10,
            (RING_BYTES + pick(-1, 2) * 8) // self.random.choice([1, min(pieces, 3)]): 1,
            pick(RING_BYTES, 3 * RING_BYTES) // pieces: 1,
        }
        (size,) = self.random.choices(list(sizes), sizes.values())
        length = min(size, 3 * RING_BYTES // pieces) // np.dtype(dtype).itemsize
        return self.random.choice([(length,)] * 5 + [(length // 3, 3)] * 2), dtype

    def filled(self, name, comm, shape, dtype, **fields):
        layout = self.random.choice(LAYOUTS)
        step = Step(name, comm, None, self.fresh(), shape, dtype, layout, **fields)
        if self.chance(0.2):
            step.details["forget"] = True  # Only the request keeps the input alive.
        return step

    def maybe_out(self, shape, dtype):
        return (shape, dtype, self.random.choice(LAYOUTS)) if self.chance(0.5) else None

    # Collectives

    def collective_steps(self, comm):
        n, choice = self.size(comm), self.random.choice
        name = choice([*COLLECTIVES, "allreduce", "allreduce", "allreduce", "broadcast"])
        piece, dtype = self.array(1 if name in ("allreduce", "reduce", "broadcast") else n)
        ops = ["sum", "sum", "min", "max"] + ["prod", "bxor"] * ("int" in dtype)
        op = choice(ops) if name in REDUCING else None
        root = self.random.randrange(n) if name in FROM_ROOT + TO_ROOT else None
        algorithm = choice([None, None, "ring", "trivance"]) if name == "allreduce" else None
        self.program.operations += 1

        def lengths():
            return [choice([0, 1, piece[0] // 2, piece[0]]) for _ in range(n)]

        steps, counts = [], lengths()
        for rank in range(n):
            step = self.filled(name, comm, piece, dtype, op=op, root=root)
            if name in COUNTED:
                step.counts = lengths() if name == "alltoallv" else counts
                step.shape = (sum(step.counts), *piece[1:])
            elif name in UNEVEN:
                step.shape = (counts[rank], *piece[1:])
            elif name in ROW_EACH:
                step.shape = (n, *piece)
            if name in ("gather", "allgather", "alltoall"):
                step.out = self.maybe_out((n, *piece), dtype)
            elif name in ("reduce", "allreduce", "scan", "exscan", "scatter", "reduce_scatter"):
                step.out = self.maybe_out(piece, dtype)
            if name in ("allreduce", "scan", "alltoall") and self.chance(0.25):
                step.details["in_place"] = True
            if algorithm:
                step.details["algorithm"] = algorithm
            only_receives = name in FROM_ROOT and rank != root
            if name == "barrier" or (only_receives and (name != "broadcast" or self.chance(0.5))):
                step.layout = step.counts = None
            steps.append(step)
        return steps

    def collective(self, comm):
        nonblocking = self.chance(0.45)
        for rank, step in enumerate(self.collective_steps(comm)):
            self.add(rank, step, nonblocking)

    def crossed_collectives(self, _):
        """Nonblocking collectives on several communicators, which each rank starts in its order."""
        comms = self.random.sample(self.alive, min(3, len(self.alive)))
        starts = [pair for comm in comms for pair in enumerate(self.collective_steps(comm))]
        self.random.shuffle(starts)
        for rank, step in starts:
            self.add(rank, step, nonblocking=True)

    def split(self, comm):
        members, pick = self.program.members, self.random.randrange
        if self.chance(0.35):
            name, choices = "dup", [(0, 0)] * self.size(comm)
        else:
            colors = self.random.choice([[0], [0, 7], [0, 0, 0, 7, None]])
            name, choices = (
                "split",
                [(self.random.choice(colors), pick(-1, 2)) for _ in members[comm]],
            )
        made = {}
        for color in sorted({color for color, _ in choices} - {None}):
            order = sorted((key, r) for r, (c, key) in enumerate(choices) if c == color)
            made[color] = len(members)
            members.append([members[comm][r] for _, r in order])
        for rank, (color, key) in enumerate(choices):
            details = {"color": color, "key": key, "makes": made.get(color)}
            self.add(rank, Step(name, comm, details=details))
        self.program.operations += 1
        self.alive += made.values()
        while len(self.alive) > MOST_COMMUNICATORS:  # Its requests may still be in flight.
            old = self.alive.pop(pick(1, len(self.alive)))
            self.settle(old)
            for rank in range(self.size(old)):
                self.add(rank, Step("drop", old))

    # Messages

    def pair(self, send, receive):
        """Only now is it known what the receive must be ready for."""
        self.unmatched -= {send, receive}
        if send.name == "send_object":
            receive.name = "recv_object"
        else:
            receive.out = self.maybe_out(send.shape, send.dtype)

    def post_send(self, channel, tag, nonblocking):
        comm, source, dest = channel
        name = self.random.choice(["send", "send", "send", "ssend", "send_object"])
        step = self.filled(name, comm, *self.array(), dest=dest, tag=tag)
        waiting = self.receives[channel]
        partner = next((each for each in waiting if each.recv_tag in (None, tag)), None)
        self.add(source, step, nonblocking or (source == dest and partner is None))
        if partner:
            waiting.remove(partner)
            self.pair(step, partner)
        else:
            self.sends[channel].append(step)
            self.unmatched.add(step)
        return step

    def post_receive(self, channel, tag, nonblocking):
        comm, source, dest = channel
        step = Step("recv", comm, source=source, recv_tag=tag)
        waiting = self.sends[channel]
        partner = next((each for each in waiting if tag in (None, each.tag)), None)
        self.add(dest, step, nonblocking or (source == dest and partner is None))
        if step.request is None:
            step.probe = self.random.choice([None, None, None, "probe", "iprobe"])
        if partner:
            waiting.remove(partner)
            self.pair(partner, step)
        else:
            self.receives[channel].append(step)
            self.unmatched.add(step)
        return step

    def channel(self, comm, queues):
        """Often one where a partner waits already."""
        if (busy := [key for key, queue in queues.items() if queue]) and self.chance(0.5):
            return self.random.choice(busy)
        source, n = self.random.randrange(self.size(comm)), self.size(comm)
        hop = self.random.randrange(1, n) if n > 1 and self.chance(0.9) else 0
        return comm, source, (source + hop) % n

    def send(self, comm):
        channel = self.channel(comm, self.receives)
        for _ in range(self.random.choice([1, 1, 1, 4])):
            step = self.post_send(channel, self.random.randrange(TAGS), self.chance(0.6))
            if step.request is None:
                self.find_receive(channel, step)

    def receive(self, comm):
        channel = self.channel(comm, self.sends)
        step = self.post_receive(
            channel, self.random.choice([*range(TAGS), None]), self.chance(0.6)
        )
        if step.request is None:
            self.find_send(channel, step)

    def find_receive(self, channel, send):
        # Each of these receives meets a send at once, so it may block.
        while send in self.unmatched:
            self.post_receive(channel, self.random.choice([send.tag, None]), self.chance(0.3))

    def find_send(self, channel, receive):
        while receive in self.unmatched:
            tag = self.random.randrange(TAGS) if receive.recv_tag is None else receive.recv_tag
            self.post_send(channel, tag, self.chance(0.3))

    def settle(self, comm, dest=None, only_any_tag=False):
        """Gives a partner to the steps that lack one."""
        for channel in sorted({*self.sends, *self.receives}):
            if channel[0] == comm and dest in (None, channel[2]):
                for step in list(self.receives[channel]):
                    if step.recv_tag is None or not only_any_tag:
                        self.find_send(channel, step)
                if not only_any_tag:
                    for step in self.sends[channel][::-1]:
                        self.find_receive(channel, step)
                    del self.sends[channel], self.receives[channel]

    def shift(self, comm):
        self.settle(comm, only_any_tag=True)  # Those receives would take these messages.
        n, tag = self.size(comm), self.fresh()
        hop, arrays = self.random.randrange(n), [self.array() for _ in range(n)]
        for rank in range(n):
            source = (rank - hop) % n
            step = self.filled("sendrecv", comm, *arrays[rank], dest=(rank + hop) % n, tag=tag)
            step.source, step.recv_tag, step.out = source, tag, self.maybe_out(*arrays[source])
            self.add(rank, step, self.chance(0.25))

    def wildcards(self, comm):
        """Several ranks send to one, which receives from any source."""
        n, any_tag, objects = self.size(comm), self.chance(0.4), self.chance(0.25)
        dest, tag = self.random.randrange(n), self.fresh()
        self.settle(comm, dest, only_any_tag=not any_tag)
        alike = self.array() if not objects and self.chance(0.4) else None
        sources = self.random.choices(range(n), k=self.random.randint(1, n + 2))
        for source in sources:
            name = "send_object" if objects else self.random.choice(["send", "send", "ssend"])
            step = self.filled(name, comm, *(alike or self.array()), dest=dest, tag=tag)
            if any_tag:
                step.tag = self.random.randrange(TAGS)
            self.add(source, step, source == dest or self.chance(0.4))
        for _ in sources:
            step = Step("recv_object" if objects else "recv", comm)
            step.recv_tag, step.out = None if any_tag else tag, alike and self.maybe_out(*alike)
            if self.add(dest, step, self.chance(0.4)).request is None:
                step.probe = self.random.choice([None, None, "probe", "iprobe"])
        if any_tag:  # No later message may set out while these receives could take it.
            self.wait(comm, self.program.members[comm][dest], everything=True)
            for rank in range(n):
                self.add(rank, Step("barrier", comm))

    # Local steps

    def wait(self, comm, rank=None, everything=False):
        if rank is None:
            rank = self.random.choice(self.program.members[comm])
        requests = self.requests[rank]
        if ready := [step for step in requests if step not in self.unmatched]:
            count = len(ready) if everything else self.random.randint(1, len(ready))
            chosen = self.random.sample(ready, count)
            requests[:] = [step for step in requests if step not in chosen]
            name = self.random.choice(["wait", "test", "wait_all", "wait_any"])
            details = {"requests": [step.request for step in chosen]}
            if name == "wait_any":  # It also watches requests that may be unable to finish yet.
                details["others"] = [step.request for step in requests]
            self.add(rank, Step(name, details=details))

    def delay(self, comm, seconds=None):
        details = {"seconds": seconds or self.random.choice([0.0001, 0.001, 0.004])}
        name = self.random.choice(["sleep", "compute"])
        self.add(self.random.randrange(self.size(comm)), Step(name, comm, details=details))
