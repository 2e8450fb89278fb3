"""Time a collective on real processes over a range of sizes, and check what it returns."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

import tercet
from tercet._units import format_size
from tercet.schedules.collectives import parse_collective
from tercet.schedules.model import Schedule
from tercet.studies.bench_cases import CASES, LOCATORS, OPS, ROOT, Array, Case, Data
from tercet.studies.entrants import name_or_schedule
from tercet.studies.timing import time_call

if TYPE_CHECKING:
    from tercet.runtime.api.communicator import Communicator

Row = dict[str, Any]


@dataclass(frozen=True)
class Bench:
    """One benchmark, as `plan_bench` makes it."""

    method: str  # Of the Communicator.
    ranks: int
    counts: tuple[int, ...]  # The elements in one block, for each row.
    algorithm: str | Schedule
    dtype: np.dtype[Any]
    op: str | None
    shared: bool
    seconds: float

    @property
    def sizes(self) -> list[int]:
        """Each row's bytes: those of the input or the result, whichever is larger."""
        return [
            count * _bytes_per_count(self.method, self.ranks, self.dtype) for count in self.counts
        ]


def plan_bench(
    collective: str,
    ranks: int,
    sizes: Sequence[int],
    *,
    algorithm: str = "auto",
    dtype: str = "float32",
    op: str | None = None,
    shared: bool = False,
    seconds: float = 0.05,
) -> Bench:
    """Check a request. Sizes round down to whole elements a block, but never down to none."""
    parsed = parse_collective(collective)
    method = parsed.replace("-", "_")
    if ranks < 1:
        raise ValueError(f"the number of ranks must be at least 1, not {ranks}")
    if not 0 < seconds < math.inf:
        raise ValueError(f"the seconds to time each size must be above 0 and finite, not {seconds}")
    element = _parse_dtype(dtype)
    if method in CASES and CASES[method].reduces:
        op = "sum" if op is None else op.lower()
        if op not in OPS:
            raise ValueError(f"unknown op {op!r}; choose from {', '.join(OPS)}")
    elif op is not None:
        raise ValueError(f"{collective} reduces nothing, so it takes no op (got {op!r})")
    chosen = name_or_schedule(parsed, algorithm)
    if isinstance(chosen, Schedule) and chosen.ranks != ranks:
        raise ValueError(
            f"{algorithm} is a schedule for {chosen.ranks} ranks, not {ranks}; "
            f"give -n {chosen.ranks}"
        )

    counts = [0]
    if method != "barrier":
        _check_memory(max(sizes), ranks)
        unit = _bytes_per_count(method, ranks, element)
        counts = [max(size // unit, min(size, 1)) for size in sizes]
    unique = tuple(dict.fromkeys(counts))
    return Bench(method, ranks, unique, chosen, element, op, shared, seconds)


def run_bench(bench: Bench) -> list[Row]:
    """Start the ranks, and return a row for each size. `wrong` counts elements on all ranks."""
    rows: list[Row] = tercet.spawn(measure, bench.ranks, args=(bench,))[0]
    return rows


def measure(comm: "Communicator", bench: Bench) -> list[Row]:
    """One rank's part in a benchmark. Every rank gets the same rows."""
    if bench.method == "barrier":
        return [_measure_barrier(comm, bench)]
    return [
        _measure_size(comm, bench, count, size)
        for count, size in zip(bench.counts, bench.sizes, strict=True)
    ]


def _parse_dtype(name: str) -> np.dtype[Any]:
    dtype: np.dtype[Any] | None
    try:
        dtype = np.dtype(name if name in np.sctypeDict else name.lower())
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or (dtype.kind not in "biufc" and dtype != ml_dtypes.bfloat16):
        raise ValueError(f"{name!r} is not a numeric dtype; try float32, int64 or bfloat16")
    return dtype


def _bytes_per_count(method: str, ranks: int, dtype: np.dtype[Any]) -> int:
    case = CASES.get(method)
    split = case is not None and (case.split_input or case.split_result)
    return dtype.itemsize * (ranks if split else 1)


def _check_memory(size: int, ranks: int) -> None:
    """Refuse early what would otherwise end with the kernel killing some process."""
    needed, present = 2 * size * ranks, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > present:
        raise ValueError(
            f"a size of {format_size(size)} on {ranks} ranks needs {needed / 2**30:.1f} GiB of"
            f" memory, and this machine has {present / 2**30:.1f} GiB"
        )


def _statement(bench: Bench, out: str | None) -> str:
    """The call as a user would write it, with no keyword that only repeats a default."""
    arguments = [] if bench.method == "barrier" else ["x"]
    if bench.op not in (None, "sum"):
        arguments.append(f"op={bench.op!r}")
    if out is not None:
        arguments.append(f"out={out}")
    if bench.algorithm != "auto":
        arguments.append("algorithm=algorithm")
    return f"comm.{bench.method}({', '.join(arguments)})"


def _measure_size(comm: "Communicator", bench: Bench, count: int, size: int) -> Row:
    case = CASES[bench.method]
    empty = comm.empty if bench.shared else np.empty
    x = empty((comm.size, count) if case.split_input else (count,), bench.dtype)
    # A broadcast fills its argument, and minloc and maxloc return a pair.
    takes_out = bench.method != "broadcast" and bench.op not in LOCATORS
    receives = bool(case.sources(comm.rank, comm.size))
    out = None
    if takes_out and receives:
        out = empty((comm.size, count) if case.split_result else (count,), bench.dtype)
    sends = bench.method != "scatter" or comm.rank == ROOT
    names = {"comm": comm, "x": x if sends else None, "out": out, "algorithm": bench.algorithm}

    statement = _statement(bench, "out" if out is not None else None)
    seconds, wrong = _time_and_check(comm, bench, case, statement, names, x)
    row = _row(bench, _algorithm(comm, bench, x), size, count)
    row |= _speeds(size, seconds, case.bus_factor(comm.size))
    if takes_out and case.split_input == case.split_result:
        statement = _statement(bench, "x" if receives else None)
        seconds, wrong_in_place = _time_and_check(comm, bench, case, statement, names, x)
        speeds = _speeds(size, seconds, case.bus_factor(comm.size))
        row |= {f"in_place_{key}": value for key, value in speeds.items()}
        wrong += wrong_in_place
    return row | {"wrong": int(comm.allreduce(wrong))}


def _time_and_check(
    comm: "Communicator", bench: Bench, case: Case, statement: str, names: Row, x: Array
) -> tuple[float, int]:
    """The time of a call, and this rank's wrong elements in the calls before and after timing.

    The two have different data, so a result left over from an earlier call counts as wrong.
    """

    def check(seed: int) -> int:
        data = Data(bench.dtype, bench.op, comm.size, seed)
        data.fill(x, comm.rank)
        result = eval(statement, dict(names))  # The very call that is timed.
        return data.count_wrong(case, comm.rank, x.shape[-1], result)

    wrong = check(seed=0)
    seconds = time_call(comm, statement, names, bench.seconds)
    return seconds, wrong + check(seed=1)


def _measure_barrier(comm: "Communicator", bench: Bench) -> Row:
    statement = _statement(bench, None)
    names = {"comm": comm, "algorithm": bench.algorithm}
    seconds = time_call(comm, statement, names, bench.seconds)
    # Each rank in turn comes late, and none may leave before it. All read one machine's clock.
    early = 0
    for late in range(comm.size):
        if comm.rank == late:
            time.sleep(0.001)
        entered = time.monotonic_ns()
        eval(statement, dict(names))
        left = time.monotonic_ns()
        early += left < comm.allreduce(entered, op="max")
    row = _row(bench, _algorithm(comm, bench, None), 0, 0) | _speeds(0, seconds, 1)
    return row | {"dtype": None, "wrong": int(comm.allreduce(early))}


def _algorithm(comm: "Communicator", bench: Bench, x: Array | None) -> str:
    """The full name of the variant that ran, also when the request was "auto" or a family."""
    return comm.explain(bench.method, x, bench.op or "sum", algorithm=bench.algorithm).algorithm


def _row(bench: Bench, algorithm: str, size: int, count: int) -> Row:
    case = CASES.get(bench.method)
    return {
        "collective": bench.method.replace("_", "-"),
        "algorithm": algorithm,
        "ranks": bench.ranks,
        "size_bytes": size,
        "count": count,
        "dtype": bench.dtype.name,
        "op": bench.op,
        "root": ROOT if case and case.rooted else None,
        "shared": bench.shared,
    }


def _speeds(size: int, seconds: float, bus_factor: float) -> Row:
    bandwidth = size / seconds / 1e9
    return {
        "time_us": seconds * 1e6,
        "algbw_gb_per_s": bandwidth,
        "busbw_gb_per_s": bandwidth * bus_factor,
    }
