"""A slow and plain interpreter of schedules, which shares no code with the verifier.

It plays every rank's view and passes real messages. A value is an expression: a rank's number
for that rank's input, or a pair (left, right) for a sum.
"""

from collections import defaultdict, deque
from dataclasses import replace
from functools import reduce

from tercet.schedules.compose import expand
from tercet.schedules.model import INPUT, OUTPUT
from tercet.schedules.view import rank_view

ONLY_MOVE = ("allgather", "alltoall", "broadcast", "gather", "scatter")


class WrongError(Exception):
    pass


def expanded(schedule):
    return replace(schedule, lanes=tuple(expand(lane) for lane in schedule.lanes))


def duty(collective, n, block):
    """Who starts with the block, and for each rank that must end with it, whose inputs it has."""
    everyone = list(range(n))
    match collective:
        case "allreduce" | "barrier":
            return everyone, dict.fromkeys(everyone, everyone)
        case "reduce":
            return everyone, {0: everyone}
        case "reduce-scatter":
            return everyone, {block: everyone}
        case "scan":
            return everyone, {r: everyone[: r + 1] for r in everyone}
        case "exscan":
            return everyone, {r: everyone[:r] for r in everyone[1:]}
        case "broadcast":
            return [0], {r: [0] for r in everyone}
        case "scatter":
            return [0], {block: [0]}
        case "gather":
            return [block], {0: [block]}
        case "allgather":
            return [block], {r: [block] for r in everyone}
        case "alltoall":
            return [block // n], {block % n: [block // n]}


def terms(value):
    """The ranks in a sum, from left to right."""
    return [value] if isinstance(value, int) else terms(value[0]) + terms(value[1])


def unordered(value):
    if isinstance(value, int):
        return str(value)
    return "({}+{})".format(*sorted(map(unordered, value)))


def play(schedule):
    """The final state, as {(rank, lane, buffer, block): value}."""
    n = schedule.ranks
    state = {
        (rank, index, buffer, block): rank
        for index, lane in enumerate(schedule.lanes)
        for block in range(lane.blocks)
        for rank in duty(schedule.collective, n, block)[0]
        for buffer in (INPUT, OUTPUT)
    }

    def load(key):
        if key not in state:
            raise WrongError(f"nothing in {key}")
        return state[key]

    for step in zip(*(rank_view(schedule, rank) for rank in range(n)), strict=True):
        mail = defaultdict(deque)
        for rank, (sends, receives) in enumerate(step):
            for part in sends + [part for part in receives if part.peer == rank]:
                values = [
                    reduce(
                        lambda a, b: (a, b),
                        [load((rank, part.lane, buffer, block)) for buffer in part.sources],
                    )
                    for block in part.blocks
                ]
                mail[rank, part.peer].append((part._replace(peer=rank), values))
        origins = {}  # Of the targets written in this step.
        for rank, (_, receives) in enumerate(step):
            for part in receives:
                sent, values = mail[part.peer, rank].popleft()
                assert sent == part
                if schedule.collective in ONLY_MOVE and (part.reduce or len(part.sources) > 1):
                    raise WrongError(f"nothing to add with in {part}")
                for block, value in zip(part.blocks, values, strict=True):
                    key = (rank, part.lane, part.target, block)
                    if part.reduce:
                        on_left = part.peer < origins.setdefault(key, rank)
                        value = (value, load(key)) if on_left else (load(key), value)
                    elif key in origins:
                        raise WrongError(f"conflict in {key}")
                    else:
                        origins[key] = part.peer
                    state[key] = value
        assert not any(mail.values())
    return state


def judge(schedule):
    """None if the schedule is wrong, or else whether ranks get identical bits."""
    found = guarantees(schedule)
    return found and found[0]


def guarantees(schedule):
    """None if the schedule is wrong, or else (identical bits, rank order)."""
    try:
        state = play(schedule)
    except WrongError:
        return None
    identical = ordered = True
    for index, lane in enumerate(schedule.lanes):
        for block in range(lane.blocks):
            forms = set()
            for rank, wanted in duty(schedule.collective, schedule.ranks, block)[1].items():
                value = state.get((rank, index, OUTPUT, block))
                if value is None:
                    return None
                got = set(terms(value)) if schedule.collective == "barrier" else terms(value)
                if sorted(got) != wanted:
                    return None
                ordered &= schedule.collective == "barrier" or got == wanted
                forms.add(unordered(value))
            identical &= schedule.collective != "allreduce" or len(forms) == 1
    return identical, ordered
