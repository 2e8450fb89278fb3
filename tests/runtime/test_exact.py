"""reproducible=True and exact_sum, on real ranks."""

import math
import tracemalloc
from fractions import Fraction

import layouts
import numpy as np
import pytest
from jobs import spawn
from rounding import FLOATS, assert_identical, exact, hard

import tercet
from tercet.runtime.steps.operations import Operation


def cancelling(ranks, length):
    """Long rows, and their sum. It is exact in int64, but needs more than 53 bits."""
    rng = np.random.default_rng(length)
    whole = rng.integers(-(2**40), 2**40, (ranks, length)) << rng.integers(0, 19, (ranks, length))
    return whole * 2.0**-70, whole.sum(axis=0) * 2.0**-70


@pytest.mark.ranks(*range(1, 10))
@pytest.mark.hosts
def test_exact_sum_is_fsum_however_rows_are_dealt(comm):
    rng = np.random.default_rng(1)
    large = hard(1, (100, 6), "f8", 900)
    rows = rng.permutation(np.concatenate([large, -large, hard(2, (30, 6), "f8", 20)]))
    expected = np.array([math.fsum(column) for column in rows.T])
    assert (rows.sum(axis=0) != expected).all()
    count = len(rows)
    for owners in (np.arange(count) % comm.size, rng.integers(0, comm.size, count), [0] * count):
        own = rows[np.equal(owners, comm.rank)]
        assert_identical(comm.exact_sum(own), expected)
        total = comm.exact_sum(own[:, 0].tolist())
        assert isinstance(total, float)
        assert total == expected[0]
    own = rows[comm.rank]
    assert_identical(comm.allreduce(own, reproducible=True), exact(rows[: comm.size]))


@pytest.mark.ranks(1, 3)
@pytest.mark.hosts("2+2")
@pytest.mark.parametrize("dtype", [*FLOATS, "F", "D", "G"], ids=str)
def test_every_summing_collective(comm, dtype):
    n, r = comm.size, comm.rank
    rows = hard(3, (n, n, 3), dtype, 60)
    rows[0, 0, 0], rows[:, -1, 1] = np.inf, -0.0
    x, weights, counts = rows[r], [0.1, 0, 7, 2][:n], [0] * (n - 1) + [n]
    for op, by, weight in [
        ("sum", None, None),
        ("mean", [1] * n, None),
        ("mean", weights, weights[r]),
    ]:
        how = {"op": op, "weight": weight, "reproducible": True}
        total = exact(rows, by)
        assert_identical(comm.allreduce(x, **how), total)
        assert_identical(comm.reduce_scatter(x, **how), total[r])
        assert_identical(comm.reduce_scatterv(x, counts, **how), total[: counts[r]])
        assert_identical(comm.scan(x, **how), exact(rows[: r + 1], by and by[: r + 1]))
        reduced, before = comm.reduce(x, root=n - 1, **how), comm.exscan(x, **how)
        assert (reduced is None, before is None) == (r != n - 1, r == 0)
        if reduced is not None:
            assert_identical(reduced, total)
        if before is not None:
            assert_identical(before, exact(rows[:r], by and by[:r]))


@pytest.mark.ranks(3)
def test_long_vectors_in_any_layout_and_in_place(comm):
    r = comm.rank
    rows, total = cancelling(3, 3 * 50_001)
    rows, total = rows.reshape(3, 3, -1), total.reshape(3, -1)
    layout = [np.asfortranarray, layouts.swapped, layouts.strided][r]
    x = layout(rows[r].copy())
    assert np.array_equal(comm.exact_sum(x[None]), total)
    assert comm.allreduce(x, out=x, reproducible=True) is x
    assert np.array_equal(x, total)
    x = layout(rows[r].copy())
    assert np.array_equal(comm.reduce_scatter(x, out=x[r], reproducible=True), total[r])
    counts = [140_000, 0, 10_003]
    own = np.split(total.ravel(), np.cumsum(counts))[r]
    assert np.array_equal(comm.reduce_scatterv(rows[r].ravel(), counts, reproducible=True), own)
    x = np.append(rows[r], 0)
    comm.allreduce(x[:-1], out=x[1:], reproducible=True)
    assert np.array_equal(x[1:], total.ravel())
    assert comm.exact_sum(rows[r].ravel()) == math.fsum(rows.ravel())
    x = rows[:, r].copy()
    assert np.array_equal(comm.exact_sum(x, out=x[1])[:5], exact(rows.reshape(9, -1)[:, :5]))


@pytest.mark.ranks(3)
def test_a_named_algorithm_carries_the_digits(comm):
    rows, total = cancelling(3, 1000)
    ran, add_to = [], Operation.add_to
    Operation.add_to = lambda call, *rest: ran.append(call) or add_to(call, *rest)
    try:
        for name in ("ring", "trivance-latency", tercet.schedule("allreduce", "tree", 3)):
            x = rows[comm.rank]
            assert_identical(comm.allreduce(x, reproducible=True, algorithm=name), total)
            assert (ran[-1].algorithm, ran[-1].lengths) == (name, 2000)
            assert_identical(comm.exact_sum(x[None], algorithm=name), total)
            assert (ran[-1].algorithm, ran[-1].lengths) == (name, 2000)
    finally:
        Operation.add_to = add_to


@pytest.mark.ranks(3)
def test_numbers(comm):
    def total(values, op="sum", call=comm.allreduce, **how):
        return call(values[comm.rank], op, reproducible=True, **how)

    for values, expected in [
        ([1e100, 1, -1e100], 1.0),
        ([2**62 + 1, 0.5, -(2**62)], 1.5),
        ([2**62 + 1, True, 0], 2**62 + 2),
        ([1e100 + 1j, 1, -1e100], 1 + 1j),
        ([-0.0] * 3, -0.0),
        ([np.float64(x) for x in (1e308, 1e308, -1e308)], np.float64(1e308)),
        ([np.float32(x) for x in (1e30, 1, -1e30)], np.float32(1)),
    ]:
        assert repr(total(values)) == repr(expected)
    assert total([0.1] * 3, "mean") == 0.1
    assert total([2**63 - 1] * 2 + [7], "mean") == (2**64 + 5) / 3
    assert total([1e100, 3, -1e100], "mean", weight=[1, 5, 1][comm.rank]) == 15 / 7
    assert repr(total([1, 2, 0.5], call=comm.scan)) == ["1", "3", "3.5"][comm.rank]
    assert total([1e100, 1, -1e100], call=comm.reduce) == [1.0, None, None][comm.rank]
    with pytest.raises(OverflowError):
        total([2**62] * 3)


@pytest.mark.ranks(3)
def test_dicts(comm):
    r = comm.rank
    rows = {"a": hard(4, (3, 2, 3), "f4"), "b": hard(5, (3, 4), "f8"), "c": hard(6, (3, 5), "f4")}
    rows["empty"] = np.empty((3, 0), "f4")
    x = {key: each[r].copy() for key, each in rows.items()}
    x |= {"tied": x["b"], "loss": [1e100, 1, -1e100][r], "seen": r, "counts": np.array([r, 1])}
    reduced = comm.reduce(x, root=1, reproducible=True)
    assert (reduced is None) == (r != 1)
    assert comm.allreduce(x, out=x, reproducible=True) is x
    for result in filter(None, (x, reduced)):
        for key in rows:
            assert_identical(result[key], exact(rows[key]))
        assert_identical(result["tied"], exact(rows["b"]))
        assert (result["loss"], result["seen"], result["counts"].tolist()) == (1, 3, [3, 3])
    assert comm.allreduce({}, reproducible=True) == {}


@pytest.mark.ranks(3)
def test_integers_and_nothing(comm):
    x = np.array([100, 1], np.int8)
    assert_identical(comm.allreduce(x, reproducible=True), comm.allreduce(x))
    assert_identical(comm.exact_sum(np.tile(x, (comm.rank, 1))), comm.allreduce(x))
    assert_identical(comm.exact_sum(np.empty((0, 2))), np.zeros(2))
    assert_identical(comm.exact_sum(np.empty((2, 0))), np.zeros(0))
    assert_identical(comm.reduce_scatter(np.empty((3, 0)), reproducible=True), np.zeros(0))


@pytest.mark.ranks(3)
def test_weights_of_zero_and_far_apart(comm):
    r, how = comm.rank, {"op": "mean", "reproducible": True}
    assert comm.allreduce([math.nan, 1.0, 2.0][r], weight=r, **how) == float(Fraction(5, 3))
    assert comm.scan(r + 1.0, weight=[1e-300, 1e300, 0][r], **how) == [1, 2, 2][r]
    with pytest.raises(ZeroDivisionError, match="every rank is zero"):
        comm.allreduce(1.0, weight=0, **how)
    if r == 0:
        with pytest.raises(ZeroDivisionError, match="so far"):
            comm.scan(np.ones(2), weight=r, **how)
    else:
        assert comm.scan(np.ones(2), weight=r, **how).tolist() == [1, 1]


@pytest.mark.ranks(2, 8)
def test_memory_is_bounded(comm):
    x = np.full(1 << 19, 0.1)
    x[0] = 1e-30
    comm.allreduce(x[:1], reproducible=True)
    tracemalloc.start()
    comm.allreduce(x, out=x, reproducible=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x[-1] == 0.1 * comm.size
    assert peak < 2 << 20  # All the digits at once would take 12 MiB.


@pytest.mark.ranks(2)
def test_bad_arguments_send_nothing(comm):
    x = np.ones((2, 3))
    if comm.rank == 0:
        for error, text, call in [
            (ValueError, "not op='max'", lambda: comm.allreduce(x, "max", reproducible=True)),
            (ValueError, "not op='prod'", lambda: comm.scan(1, "prod", reproducible=True)),
            (TypeError, "True or False, not 'no'", lambda: comm.allreduce(x, reproducible="no")),
            (ValueError, "no axes: 1.0", lambda: comm.exact_sum(1.0)),
            (TypeError, "does not suit bool", lambda: comm.exact_sum(x > 0)),
            (TypeError, "rows must be an array", lambda: comm.exact_sum({"a": x})),
            (ValueError, r"result is float64\[3\]", lambda: comm.exact_sum(x, out=x)),
            (ValueError, "rung", lambda: comm.exact_sum(x, algorithm="rung")),
        ]:
            with pytest.raises(error, match=text):
                call()
    assert comm.exact_sum(x).tolist() == [4, 4, 4]


def disagree(comm, what):
    with pytest.raises(tercet.MismatchError) as caught:
        if what == "shape":
            comm.exact_sum(np.ones((2, 3 + comm.rank)))
        else:
            comm.allreduce(np.ones(4), **({"reproducible": True} if comm.rank else {}))
    return str(caught.value)


@pytest.mark.parametrize(("what", "text"), [("flag", "reproducible=True"), ("shape", "[*, 4]")])
def test_ranks_that_disagree(what, text):
    assert all(text in message for message in spawn(disagree, 2, what))
