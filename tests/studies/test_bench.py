"""The benchmark on real ranks: it passes right results, and catches wrong ones."""

from types import SimpleNamespace

import pytest

import tercet
from tercet.schedules.collectives import Collective
from tercet.studies.bench import measure, plan_bench
from tercet.studies.bench_cases import OPS

RANKS = 3
SIZES = [0, 12, 60_000]
# At three ranks, from the definitions of nccl-tests.
BUS_FACTORS = {"allreduce": 4 / 3} | dict.fromkeys(
    ["reduce-scatter", "allgather", "alltoall", "gather", "scatter"], 2 / 3
)


def plan(collective, sizes=SIZES, **options):
    return plan_bench(collective, RANKS, sizes, seconds=1e-5, **options)


def measure_all(benches, wrap=lambda comm: comm):
    """All in one job, since starting ranks costs more than measuring."""
    return tercet.spawn(lambda comm: [measure(wrap(comm), each) for each in benches], RANKS)[0]


def test_every_collective():
    benches = [plan(each, shared=shared) for each in Collective for shared in (False, True)]
    for rows in measure_all(benches):
        name = rows[0]["collective"]
        assert [row["size_bytes"] for row in rows] == ([0] if name == "barrier" else SIZES)
        for row in rows:
            assert (row["wrong"], row["ranks"]) == (0, RANKS), row
            assert row["algorithm"] not in ("", "auto")
            algbw = row["size_bytes"] / row["time_us"] / 1000
            assert row["algbw_gb_per_s"] == pytest.approx(algbw)
            assert row["busbw_gb_per_s"] == pytest.approx(algbw * BUS_FACTORS.get(name, 1))


def test_every_op_and_kind_of_number():
    pairs = [("int8", op) for op in OPS if op != "mean"] + [("bool", "lxor"), ("bool", "land")]
    for dtype in ("float16", "bfloat16", "float64", "complex64"):
        pairs += [(dtype, "sum"), (dtype, "prod"), (dtype, "mean")]
    benches = [plan("allreduce", [10_000], dtype=dtype, op=op) for dtype, op in pairs]
    found = [(row["dtype"], row["op"], row["wrong"]) for (row,) in measure_all(benches)]
    assert found == [(dtype, op, 0) for dtype, op in pairs]


def test_wrong_results_are_counted():
    def faulty(comm):
        def allgather(x, out):  # One element is off, on the last rank only.
            comm.allgather(x, out=out)
            out[-1, -1] += comm.rank == RANKS - 1
            return out

        def gather(x, out=None):  # The blocks arrive in reverse order.
            if comm.gather(x, out=out) is not None:
                out[:] = out[::-1].copy()
            return out

        calls = []

        def scatter(x, out):  # Only the first call moves data.
            calls.append(x)
            return comm.scatter(x, out=out) if len(calls) == 1 else out

        kept = ("rank", "size", "barrier", "allreduce", "explain")
        honest = {name: getattr(comm, name) for name in kept}
        return SimpleNamespace(**honest, allgather=allgather, gather=gather, scatter=scatter)

    benches = [plan(name, [60_000]) for name in ("allgather", "gather", "scatter")]
    one_off, reversed_blocks, stale = (row["wrong"] for (row,) in measure_all(benches, faulty))
    assert one_off == 2  # Once before the timing and once after.
    # Of 99 possible values, about one in 99 is right by chance.
    assert reversed_blocks == pytest.approx(2 * 10_000, rel=0.03)
    assert stale == pytest.approx(15_000, rel=0.03)


def test_sizes_round_to_whole_blocks():
    assert plan("allgather", [0, 1, 8, 100]).sizes == [0, 12, 96]
    assert plan("allreduce", [1, 8, 100], dtype="float64").sizes == [8, 96]
