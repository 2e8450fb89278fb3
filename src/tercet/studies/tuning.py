"""Race the algorithms that "auto" may use on this machine, and make a table of the winners."""

import math
import os
import statistics
import timeit
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np

import tercet
from tercet._errors import ScheduleError
from tercet._files import check_writable
from tercet.algorithms import registry
from tercet.launch import segments
from tercet.runtime.api.communicator import Communicator
from tercet.runtime.compile import proofs, selection, tuning
from tercet.schedules.collectives import Collective
from tercet.studies.bench import Bench, plan_bench
from tercet.studies.bench_cases import CASES

Row = dict[str, Any]

# A rival must win by this much, or else noise would decide, and with it the bits of sums.
_MARGIN = 1.05
# One that is this far behind after the first round is timed no more at that size.
_HOPELESS = 3.0
_BATCH_SECONDS = 0.002


def open_table(output: Path | None) -> tuning.Table:
    """The table to add to: the file's if it is there. Raises if it could not be kept or saved."""
    path = output or Path(segments.named_tuning_path() or segments.default_tuning_path())
    if output is None:
        path.parent.mkdir(parents=True, exist_ok=True)
    check_writable(path)
    machine = tuning.this_machine()
    if not path.is_file() or not path.stat().st_size:
        return tuning.Table(os.path.abspath(path), machine, ())
    elsewhere = "It was left as it is. Remove it, or choose another file with --output."
    try:
        table = tuning.load(str(path))
    except ValueError as error:
        raise ValueError(f"{error}\n{elsewhere}") from None
    if table.machine != machine:
        raise ValueError(f"{path} is for another machine ({table.machine!r}).\n{elsewhere}")
    return table


def plan_races(collectives: Sequence[Collective], ranks: int, sizes: Sequence[int]) -> list[Bench]:
    """With no `collectives`, for all that have a choice."""
    if ranks < 2:
        raise ValueError(f"tuning needs at least 2 ranks, not {ranks}")
    for collective in collectives:
        if len(registry.names(collective)) < 2:
            raise ValueError(f"{collective} has only one algorithm, so there is nothing to tune")
    chosen = collectives or [each for each in Collective if len(registry.names(each)) > 1]
    return [plan_bench(each, ranks, sorted(sizes)) for each in dict.fromkeys(chosen)]


def race(bench: Bench, rounds: int) -> list[Row]:
    """A row for each size: the built-in choice, the table's, and every candidate's time."""
    if rounds < 1:
        raise ValueError(f"the number of rounds must be at least 1, not {rounds}")
    collective = Collective(bench.method.replace("_", "-"))
    names = _candidates(collective, bench.ranks)
    with _no_table():
        timings = tercet.spawn(_time_all, bench.ranks, args=(bench, names, rounds))[0]
    rows = []
    for size, (usual, times) in zip(bench.sizes, timings, strict=True):
        fastest = min(times, key=times.__getitem__)
        winner = fastest if times[usual] > _MARGIN * times[fastest] else usual
        rows.append(
            {"collective": str(collective), "ranks": bench.ranks, "size_bytes": size}
            | {"algorithm": winner, "time_us": times[winner], "gain": times[usual] / times[winner]}
            | {"built_in": usual, "built_in_time_us": times[usual], "candidates_us": times}
        )
    return rows


def with_winners(table: tuning.Table, rows: Sequence[Row]) -> tuning.Table:
    """The table with the rows of one race in place of what it had for those sizes.

    A winner holds half-way to the next size on a log scale, and a factor of 2 past the ends.
    """
    collective, ranks = Collective(rows[0]["collective"]), rows[0]["ranks"]
    sizes = [row["size_bytes"] for row in rows]
    ends = [*(math.isqrt(low * high) for low, high in pairwise(sizes)), 2 * sizes[-1]]
    starts = [sizes[0] // 2, *(end + 1 for end in ends[:-1])]
    rules = []
    for name, run in groupby(range(len(rows)), lambda index: rows[index]["algorithm"]):
        indices = list(run)
        rules.append(tuning.Rule(collective, ranks, starts[indices[0]], ends[indices[-1]], name))
    for old in table.rules:
        if old[:2] != (collective, ranks):
            rules.append(old)
            continue
        below = old._replace(max_bytes=min(old.max_bytes, starts[0] - 1))
        above = old._replace(min_bytes=max(old.min_bytes, ends[-1] + 1))
        rules += [part for part in (below, above) if part.min_bytes <= part.max_bytes]
    return tuning.Table(table.path, table.machine, tuple(rules))


def _candidates(collective: Collective, ranks: int) -> list[str]:
    """Those that exist at this rank count, and give every rank the same bits."""
    names = []
    usual = (rule.algorithm for rule in selection.rules_for(collective, ranks))
    for name in dict.fromkeys([*registry.names(collective), *usual]):
        try:
            schedule = selection.build(collective, name, (ranks,))
        except (ValueError, ScheduleError):
            continue
        if registry.is_built_in(collective, name) and proofs.report(schedule).identical_bits:
            names.append(name)
    return names


@contextmanager
def _no_table() -> Iterator[None]:
    before = os.environ.get(segments.TUNING_VARIABLE)
    os.environ[segments.TUNING_VARIABLE] = "none"
    try:
        yield
    finally:
        del os.environ[segments.TUNING_VARIABLE]
        if before is not None:
            os.environ[segments.TUNING_VARIABLE] = before


def _time_all(
    comm: Communicator, bench: Bench, names: list[str], rounds: int
) -> list[tuple[str, dict[str, float]]]:
    return [_time_size(comm, bench.method, count, names, rounds) for count in bench.counts]


def _time_size(
    comm: Communicator, method: str, count: int, names: list[str], rounds: int
) -> tuple[str, dict[str, float]]:
    """The built-in choice, and each algorithm's median in µs. They take turns, as speed drifts."""
    x = out = None
    if case := CASES.get(method):
        x = np.ones((comm.size, count) if case.split_input else count, np.float32)
        if method != "broadcast" and case.sources(comm.rank, comm.size):
            out = np.ones((comm.size, count) if case.split_result else count, np.float32)
    statement = f"comm.{method}({'x, out=out, ' if case else ''}algorithm=name)"
    known = {"comm": comm, "x": x, "out": out}
    timers = {name: timeit.Timer(statement, globals=known | {"name": name}) for name in names}

    def batch(name: str, calls: int) -> float:
        comm.barrier()
        return float(comm.allreduce(timers[name].timeit(calls) / calls, "max"))

    usual = comm.explain(method, x).algorithm
    for name in names:
        batch(name, 1)  # Lowers it.
    calls = max(1, int(_BATCH_SECONDS / batch(usual, 3)))
    samples = {name: [batch(name, calls)] for name in names}
    limit = _HOPELESS * min(map(min, samples.values()))
    rivals = [name for name in names if name == usual or samples[name][0] < limit]
    for _ in range(rounds - 1):
        rivals.reverse()
        for name in rivals:
            samples[name].append(batch(name, calls))
    return usual, {name: 1e6 * statistics.median(each) for name, each in samples.items()}
