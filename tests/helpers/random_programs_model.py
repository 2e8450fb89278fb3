"""A sequential model that says which results a random program may give, with or without a fault.

It reads only the steps of each rank, and not what the generator meant by them. That matters after
a fault, as some mistakes make another valid program: if a send is skipped, the next one with its
tag rightly takes its place, and if two like collectives are swapped, they rightly mix their inputs.
"""

import builtins
import random
from collections import defaultdict

import numpy as np
from oracle import fold
from random_programs import (
    COLLECTIVES,
    COUNTED,
    FROM_ROOT,
    RECEIVES,
    REDUCING,
    ROW_EACH,
    SENDS,
    TO_ROOT,
    UNEVEN,
)
from random_programs_runner import InjectedError, as_input, summary, values

import tercet

# After these, an array may meet a receive for an object, or the reverse.
_REMATCHING = ("skip message", "tag", "dest", "swap")


def check(program, outcome):
    """Raises AssertionError for a wrong value, a hang, a false alarm or a missed mismatch."""
    model = _Model(program)
    problems = list(model.wrong_endings(outcome))
    for rank, results in enumerate(outcome.results):
        problems += model.wrong_collectives(rank, results)
        problems += model.wrong_messages(rank, results)
    if problems:
        stops = [
            f"rank {rank} stopped at step {index}, {program.steps[rank][index]}\n{text}"
            for rank, (index, _, text) in sorted(outcome.errors.items())
        ]
        raise AssertionError(
            "\n".join([program.label, *problems[:8], *stops])
        ) from outcome.job_error


def _agree(a, b):
    """Whether two ranks' steps are the same collective, as far as both of them know."""

    def call(step):
        return step.name, step.op, step.root, step.details.get("algorithm")

    def operand(step):
        counts = step.counts if step.name == "reduce_scatterv" else None
        return step.dtype, step.shape[step.name in UNEVEN :], counts

    if a is None or b is None or call(a) != call(b):
        return False
    return not (a.layout and b.layout) or a.name.endswith("_object") or operand(a) == operand(b)


def _needed(step, me, n):
    """The ranks whose input goes into this rank's result."""
    if step.name in FROM_ROOT:
        return [step.root]
    if step.name in TO_ROOT and me != step.root:
        return []
    return range({"scan": me + 1, "exscan": me}.get(step.name, n))


def _share(step, me):
    """The part of a step's input that is meant for rank `me`."""
    x = as_input(step, values(step))
    if step.name in COUNTED:
        start = sum(step.counts[:me])
        return x[start : start + step.counts[me]]
    return x[me] if step.name in ROW_EACH else x


def _result(step, me, senders):
    if not senders or step.name == "barrier":
        return None
    shares = [_share(sender, me) for sender in senders]
    if step.name in FROM_ROOT:
        return shares[0]
    if step.name in REDUCING:
        return fold(shares, step.op)
    if step.name.endswith("_object"):
        return shares
    return np.concatenate(shares) if step.name in UNEVEN else np.stack(shares)


class _Model:
    def __init__(self, program):
        self.program = program
        self.calls = defaultdict(dict)  # By (communicator, position): {its rank: step}.
        self.positions = {}
        self.sent = defaultdict(list)  # By (communicator, source, dest), in order.
        for rank, steps in enumerate(program.steps):
            made = defaultdict(int)
            for step in steps:
                if step.name in COLLECTIVES or step.name in ("split", "dup"):
                    self.positions[step] = made[step.comm]
                    self.calls[step.comm, made[step.comm]][self.local(rank, step.comm)] = step
                    made[step.comm] += 1
                elif step.name in SENDS:
                    self.sent[step.comm, self.local(rank, step.comm), step.dest].append(step)

    def local(self, rank, comm):
        return self.program.members[comm].index(rank)

    def has_mismatch(self):
        return any(
            not _agree(a, calls.get(rank))
            for (comm, _), calls in self.calls.items()
            for a in calls.values()
            for rank in range(len(self.program.members[comm]))
        )

    def wrong_endings(self, outcome):
        fault, job_error = self.program.fault, outcome.job_error
        kinds = [kind for _, kind, _ in outcome.errors.values()]
        kinds += [] if job_error is None else [type(job_error)]
        allowed = (tercet.Error, InjectedError) if fault else ()
        allowed += (TypeError,) if fault in _REMATCHING else ()
        if any(issubclass(kind, builtins.TimeoutError) for kind in kinds):
            yield f"a hang: {job_error}"
        elif unexpected := {kind.__name__ for kind in kinds if not issubclass(kind, allowed)}:
            yield f"a false alarm or the wrong error: {sorted(unexpected)}; job: {job_error!r}"
        elif not kinds and self.has_mismatch():
            yield "the ranks' collectives differ, and nothing raised"
        elif not kinds:
            for rank, steps in enumerate(self.program.steps):
                for index, step in enumerate(steps):
                    is_call = step in self.positions or step.name in SENDS + RECEIVES
                    if is_call and index not in outcome.results[rank] and fault != "exit":
                        yield f"rank {rank}, step {index}, {step}: no result"
        if fault == "raise" and not kinds:
            yield "a rank raised, and the job succeeded"
        if fault == "kill" and not kinds:
            yield "a rank was killed, and the job succeeded"

    def wrong_collectives(self, rank, results):
        for index, (got, _, _) in sorted(results.items()):
            step = self.program.steps[rank][index]
            if step not in self.positions:
                continue
            where = f"rank {rank}, step {index}, {step}"
            me, n = self.local(rank, step.comm), len(self.program.members[step.comm])
            calls = self.calls[step.comm, self.positions[step]]
            # A dup needs nothing from the others, so it is free not to wait for them.
            senders = [calls.get(r) for r in _needed(step, me, n) if step.name != "dup"]
            if odd := [sender for sender in senders if not _agree(step, sender)]:
                yield f"{where}: gave {got}, though a rank that it needs called {odd[0]}"
                continue
            if step.name not in ("split", "dup"):
                want = summary(_result(step, me, senders))
            elif (made := step.details["makes"]) is not None:
                want = self.local(rank, made), len(self.program.members[made])
            else:
                want = None
            if got != want:
                yield f"{where}: gave {got}, not {want}"

    def wrong_messages(self, rank, results):
        """A receive, in the order of posting, gets the first match that its source has left."""
        unfinished = defaultdict(int)  # By communicator. Each may have taken a message.
        for index, step in enumerate(self.program.steps[rank]):
            if step.name not in RECEIVES:
                continue
            if index not in results:
                unfinished[step.comm] += 1
                continue
            where = f"rank {rank}, step {index}, {step}"
            got, status, probed = results[index]
            source, tag, shape, dtype = status
            if step.source not in (None, source) or step.recv_tag not in (None, tag):
                yield f"{where}: its status is {status}"
            if probed is not None and probed != status:
                yield f"{where}: probed {probed}, but received {status}"
            queue = self.sent[step.comm, source, self.local(rank, step.comm)]
            matches = (send for send in queue if step.recv_tag in (None, send.tag))
            allowed = [
                send for _, send in zip(range(1 + unfinished[step.comm]), matches, strict=False)
            ]
            for send in allowed:
                if send.tag == tag and got == summary(as_input(send, values(send))):
                    queue.remove(send)
                    if send.name != "send_object" and (shape, dtype) != (send.shape, send.dtype):
                        yield f"{where}: its status is {status}, for {send}"
                    break
            else:
                yield f"{where}: gave {got} with {status}, but next in line is {allowed[:1]}"


def ends_unbuffered(program, seed):
    """Plays a program in a random order, with no buffering and with synchronising collectives."""
    chooser, members = random.Random(seed), program.members
    todo = [steps[::-1] for steps in program.steps]
    blockers = [[] for _ in todo]
    requests, unfinished = {}, set()
    arrived, position = defaultdict(list), defaultdict(int)
    sends, receives = defaultdict(list), defaultdict(list)  # By (communicator, dest).

    def match(key):
        for receive in list(receives[key]):
            for source, send in sends[key]:
                if receive.source in (None, source) and receive.recv_tag in (None, send.tag):
                    sends[key].remove((source, send))
                    receives[key].remove(receive)
                    unfinished.difference_update({(send, "out"), (receive, "in")})
                    break

    while ready := [
        r for r, steps in enumerate(todo) if steps and unfinished.isdisjoint(blockers[r])
    ]:
        rank = chooser.choice(ready)
        step = todo[rank].pop()
        me, parts = members[step.comm].index(rank), []
        if step.name in COLLECTIVES or step.name in ("split", "dup"):
            position[rank, step.comm] += 1
            key = step.comm, position[rank, step.comm]
            parts.append(key)
            arrived[key].append(rank)
            everyone = len(arrived[key]) == len(members[step.comm])
            (unfinished.discard if everyone else unfinished.add)(key)
        if step.name in SENDS:
            parts.append((step, "out"))
            unfinished.add(parts[-1])
            sends[step.comm, step.dest].append((me, step))
            match((step.comm, step.dest))
        if step.name in RECEIVES:
            parts.append((step, "in"))
            unfinished.add(parts[-1])
            receives[step.comm, me].append(step)
            match((step.comm, me))
        for number in step.details.get("requests", []):
            parts += requests.pop(number, [])  # A fault may have skipped it.
        if step.request is None:
            blockers[rank] = parts
        else:
            requests[step.request] = parts
    return not (any(todo) or unfinished or requests)
