"""Puts one mistake into a correct random program."""

import random
from dataclasses import replace

from random_programs import COLLECTIVES, RECEIVES, REDUCING, SENDS, TAGS, Step

_ARRAYS = [name for name in COLLECTIVES if name != "barrier" and "object" not in name]
_CALLS = COLLECTIVES + SENDS + RECEIVES
# For each fault, the calls that it can strike.
FAULTS = {
    "skip collective": COLLECTIVES,
    "skip message": SENDS + RECEIVES,
    "other call": COLLECTIVES,
    "dtype": _ARRAYS + SENDS,
    "shape": _ARRAYS + SENDS,
    "op": REDUCING,
    "root": ["broadcast", "reduce", "gather", "gatherv", "gather_object"],
    "tag": SENDS,
    "dest": SENDS,
    "swap": _CALLS,
    "raise": _CALLS,
    "exit": _CALLS,
    "kill": _CALLS,
}


def inject(program, fault, seed):
    """A copy of the program in which one rank makes one mistake."""
    chooser = random.Random(f"{fault} {seed}")
    places = [
        (rank, index)
        for rank, steps in enumerate(program.steps)
        for index, step in enumerate(steps)
        if step.name in FAULTS[fault]
        and len(program.members[step.comm]) > 1
        and (step.layout or fault not in ("dtype", "shape", "root"))
        and (fault != "swap" or any(each.name in _CALLS for each in steps[index + 1 : index + 2]))
    ]
    rank, index = chooser.choice(places)
    steps = list(program.steps[rank])
    old, n = steps[index], len(program.members[steps[index].comm])
    new = replace(old, out=None if old.name in COLLECTIVES else old.out)
    steps[index] = new
    match fault:
        case "skip collective" | "skip message":
            del steps[index]
        case "other call":
            name = "allgather" if old.name == "allreduce" else "allreduce"
            op = "sum" if name == "allreduce" else None
            new = Step(name, old.comm, old.request, old.seed, old.shape, old.dtype, "contiguous")
            steps[index] = replace(new, op=op)
        case "dtype":  # Where it can, one of the same width.
            twins = {"float32": "int32", "float64": "int64", "int32": "uint32", "int64": "uint64"}
            new.dtype = twins.get(old.dtype, "int8")
        case "shape":
            new.shape = (*old.shape, chooser.choice([1, 2]))
        case "op":
            new.op = "min" if old.op == "max" else "max"
        case "root":
            new.root = (old.root + chooser.randrange(1, n)) % n
        case "tag":
            new.tag = (old.tag + 1) % TAGS
        case "dest":
            new.dest = (old.dest + chooser.randrange(1, n)) % n
        case "swap":
            steps[index : index + 2] = steps[index + 1], old
        case "raise" | "exit" | "kill":
            steps[index:] = [Step(fault)]
    return replace(
        program,
        label=f"inject({program.label}, {fault!r}, {seed}), at step {index} of rank {rank}: {old}",
        steps=[steps if r == rank else each for r, each in enumerate(program.steps)],
        fault=fault,
    )
