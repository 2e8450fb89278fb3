"""Wrong arguments to the Python API and to the mpi4py interface, on a world of one."""

import inspect
from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np
from running import Case

import tercet

_INTEGERS = [-1, 0, 1, 2, 3, 4, -7, 2**31, 2**62, 2**63, -(2**63) - 1, 10**30]
# These end the job, or wait for a message that a world of one may never send.
_LEFT_OUT = {"abort", "from_mpi", "irecv", "irecv_object", "isendrecv", "issend"}


def _anything(rng: Random) -> Any:
    cycle: list[Any] = []
    cycle.append(cycle)
    row = np.arange(4.0)
    scalars = [None, True, 1.5, float("nan"), float("inf"), 1e300, 1j, np.int8(1), np.float32(2)]
    texts = ["", "x", "sum", "mean", "minloc", "ring", "\udcff", "a\0b", b"ab", bytearray(4)]
    holders = [[], [1], [4], [-1], [2**63], [1.5], [[1], [1, 2]], [None], (), (1, 1), {1}, cycle]
    holders += [{}, {"a": row}, {1: None}, {"a": {"b": 1}}, range(2), iter([1]), object(), len, int]
    arrays = [row, row[::-1], row[:0], row.reshape(2, 2).T, row.reshape(1, 4), np.array(1.0)]
    arrays += [np.broadcast_to(row, (1, 4)), np.ma.array(row), np.zeros((1,) * 40)]
    arrays += [np.zeros((0, 3)), np.frombuffer(bytearray(33), "f8", 4, 1), memoryview(row)[::2]]
    arrays += [np.zeros(4, kind) for kind in ["?", ">i4", "f2", "g", "D", "O", "U1", "M8[s]"]]
    arrays += [np.zeros(4, kind) for kind in ["i4,f8", "V0", "T", "u8"]]
    return rng.choice(rng.choice([_INTEGERS, scalars, texts, holders, arrays]))


def _call(rng: Random, function: Callable[..., Any], valid: dict[str, Any]) -> Case:
    """Call with valid arguments, but for one or two."""
    parameters = inspect.signature(function).parameters
    given = {
        name: valid.get(name, 0)
        for name, parameter in parameters.items()
        if parameter.default is parameter.empty or name in valid
    }
    for name in rng.sample(list(parameters), min(len(parameters), rng.choice([1, 1, 2]))):
        given[name] = _anything(rng)
        if isinstance(parameters[name].default, bool) and isinstance(given[name], np.ndarray):
            given[name] = given[name].tolist()  # A flag is any truth value, and an array has none.
    if "timeout" in given and "timeout" in valid and _is_long(given["timeout"]):
        given["timeout"] = valid["timeout"]

    def attempt() -> None:
        result = function(**given)
        if isinstance(result, tercet.Request):
            result.wait(timeout=0.01 if "send" in function.__name__ else None)

    return [function.__name__, given], attempt


def _is_long(timeout: Any) -> bool:
    return timeout is None or (isinstance(timeout, int | float | np.number) and timeout > 0)


def _communicator(rng: Random) -> Case:
    comm = tercet.world().dup()  # A failed call may end its communicator.
    names = [name for name in dir(comm) if name[0] != "_" and name not in _LEFT_OUT]
    name = rng.choice([name for name in names if callable(getattr(comm, name))])
    valid = {"x": np.ones(4), "rows": np.ones((2, 2)), "objs": [1], "counts": [4], "shape": (1,)}
    valid["collective"] = "allreduce"
    if "recv" in name or "send" in name or "probe" in name:
        valid["timeout"] = 0.001
    return _call(rng, getattr(comm, name), valid)


def _functions(rng: Random) -> Case:
    valid = {"collective": "allreduce", "algorithm": "ring", "topology": 3, "network": 3}
    valid |= {"size": 64, "schedule": tercet.schedule("allreduce", "ring", 3), "requests": []}
    valid |= {"fn": max, "path": "missing.json"}
    names = ["schedule", "verify", "simulate", "plan", "load_schedule", "Network", "Network", "Op"]
    return _call(rng, getattr(tercet, rng.choice([*names, "wait_all", "wait_any"])), valid)


def _number(rng: Random) -> int:
    return rng.choice(_INTEGERS) if rng.random() < 0.15 else rng.randrange(4)


def _transfer(spec: Any, other: Any, way: str) -> None:
    from tercet import MPI

    if way == "Bcast":
        MPI.COMM_SELF.Dup().Bcast(spec)
    else:
        getattr(MPI.COMM_SELF.Dup(), way)(spec, other)


def _buffers(rng: Random) -> Case:
    from tercet import MPI

    def spec() -> Any:
        kind = rng.choice([MPI.DOUBLE, MPI.BYTE, MPI.DOUBLE_INT, MPI.DATATYPE_NULL, "d", "?!"])
        count, place = _number(rng), _number(rng)
        middle = rng.choice([[], [count], [(count, place)], [[count], [place]], [count, place]])
        parts = [np.ones(4), *middle, kind][: rng.choice([None, None, -1])]
        if rng.random() < 0.4:
            parts[rng.randrange(len(parts))] = _anything(rng)
        return rng.choice([parts, parts, np.ones(4), np.ones(4), MPI.IN_PLACE, _anything(rng)])

    ways = ["Bcast", "Allreduce", "Allgather", "Allgatherv", "Alltoall", "Alltoallv", "Scatterv"]
    arguments = spec(), spec(), rng.choice(ways)
    return list(arguments), lambda: _transfer(*arguments)


def _datatypes(rng: Random) -> Case:
    from tercet import MPI

    # n is a number, and l a list of them.
    forms = {"contiguous": "n", "vector": "nnn", "hvector": "nnn", "indexed": "ll"}
    forms |= {"hindexed": "ll", "indexed_block": "nl", "resized": "nn", "subarray": "lll"}
    forms |= {"struct": "ll"}
    recipe = []
    for name in rng.choices(list(forms), k=rng.choice([1, 1, 2])):
        values = [_number(rng) if c == "n" else [_number(rng), _number(rng)] for c in forms[name]]
        if rng.random() < 0.1:
            values[rng.randrange(len(values))] = _anything(rng)
        recipe.append((name, values))
    count = _number(rng)

    def attempt() -> None:
        kind = MPI.INT
        for name, values in recipe:
            members = [[kind, MPI.DOUBLE]] if name == "struct" else []
            kind = getattr(kind, f"Create_{name}")(*values, *members)
        kind.Commit().Get_true_extent()
        _transfer([np.ones(64), count, kind], [np.ones(64), count, kind], "Allgather")

    return [*recipe, count], attempt


TARGETS = {
    "communicator": _communicator,
    "functions": _functions,
    "buffers": _buffers,
    "datatypes": _datatypes,
}
