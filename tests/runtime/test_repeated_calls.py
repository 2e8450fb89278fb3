"""A call that looks like an earlier one must not be taken for it."""

import sys

import layouts
import numpy as np
import pytest
from oracle import COLLECTIVES, FIXED, REDUCING, ROOTED, Case, assert_same, data, fold

pytestmark = pytest.mark.ranks(1, 2, 3)


def check_in_turn(cases):
    for case in cases * 2:
        for out in (None, None, layouts.contiguous, layouts.contiguous):
            case.check(out=out)


@pytest.mark.parametrize("name", COLLECTIVES)
def test_new_values(comm, name):
    cases = [Case(comm, name, (6,), seed=seed) for seed in range(8)]
    results = [case.call(case.x) for case in cases]
    assert_same(results, [case.want for case in cases])


@pytest.mark.parametrize("name", FIXED)
def test_same_bytes_in_another_dtype_or_shape(comm, name):
    dtypes = ["float32", "int32", "uint32", "float16", "bfloat16", "int16", "float64", "complex64"]
    check_in_turn([Case(comm, name, (12,), dtype) for dtype in dtypes])
    shapes = [(12,), (3, 4), (4, 3), (12, 1), (1, 12), (), (1,), (1, 1), (0,), (0, 2), (2, 0)]
    shapes += [(1,) * 9 + (2, 3), (1,) * 9 + (3, 2)]
    check_in_turn([Case(comm, name, shape) for shape in shapes])


@pytest.mark.parametrize("name", ["broadcast", "allgather", "alltoall"])
def test_dtypes_that_share_a_type_number(comm, name):
    records = [[("a", "i4"), ("b", "f4")], [("b", "f4"), ("a", "i4")], [("a", "i8")]]
    dtypes = ["S3", "S8", "U2", "U5", "M8[s]", "M8[ns]", "V8", *records]
    check_in_turn([Case(comm, name, (4,), dtype) for dtype in dtypes])


def test_another_op_root_or_collective(comm):
    for name in REDUCING:
        check_in_turn([Case(comm, name, (6,), op=op) for op in ("sum", "max", "min", "mean")])
    for name in ROOTED:
        check_in_turn([Case(comm, name, (6,), root=root) for root in range(comm.size)])
    check_in_turn([Case(comm, name, (comm.size, comm.size)) for name in FIXED])


@pytest.mark.parametrize("name", FIXED)
def test_another_layout_on_one_rank(comm, name):
    case = Case(comm, name, (4, 4))
    check_in_turn([case])
    for layout in layouts.WRITABLE:
        for odd in range(comm.size):
            mine = layout if comm.rank == odd else layouts.contiguous
            case.check(mine)
            case.check(out=mine)


def test_the_same_array_changed_in_place(comm):
    x = data(comm.rank, (12,), "int32")
    everyone = [data(rank, (12,), "int32") for rank in range(comm.size)]
    for _ in range(3):
        assert_same(comm.allreduce(x), fold(everyone))
    x.resize((3, 4))
    assert_same(comm.allreduce(x), fold(everyone).reshape(3, 4))
    x.resize((2,), refcheck=False)
    assert_same(comm.allreduce(x), fold(everyone)[:2])


def test_arguments_are_still_checked(comm):
    x, out = np.ones((2, 3)), np.empty((2, 3))
    for _ in range(3):
        comm.allreduce(x, out=out)
        comm.reduce(x, root=0)
    for bad in (np.empty((3, 2)), np.empty(6), np.empty((2, 3), "int64"), layouts.read_only(out)):
        with pytest.raises((TypeError, ValueError)):
            comm.allreduce(x, out=bad)
    for bad in ({"timeout": -1}, {"weight": 2}, {"algorithm": "none"}, {"root": 0}, {"ou": out}):
        with pytest.raises((TypeError, ValueError)):
            comm.allreduce(x, **bad)
    with pytest.raises(TypeError):
        comm.reduce(x, root=0.0)
    with pytest.raises(TypeError):
        comm.allreduce(x, "sum", op="sum")
    with pytest.raises(TypeError):
        comm.allreduce(x, "sum", out)


def test_arguments_spelled_in_other_ways(comm):
    case = Case(comm, "reduce", (5,), op="max", root=comm.size - 1)
    x, root = case.x, comm.size - 1
    spellings = [
        lambda: comm.reduce(x, "max", root),
        lambda: comm.reduce(root=root, op="max", x=x),
        lambda: comm.reduce(x, "".join(["m", "ax"]), np.int64(root)),
        lambda: comm.reduce(x, "max", root, out=None, timeout=None, algorithm="auto"),
        lambda: comm.reduce(x, **{"".join(["o", "p"]): "max", "root": root}, timeout=30),
    ]
    for turn in range(3 * len(spellings)):
        assert_same(spellings[(turn + comm.rank) % len(spellings)](), case.want)


def test_a_weight_is_not_remembered(comm):
    x, values = np.full(3, comm.rank + 1.0), np.arange(comm.size) + 1.0
    for weights in (None, values, values[::-1], None, values**2):
        options = {} if weights is None else {"weight": float(weights[comm.rank])}
        want = np.full(3, np.average(values, weights=weights))
        assert_same(comm.allreduce(x, "mean", **options), want, close=True)


def test_kinds_of_input_that_hold_the_same_value(comm):
    for kind in (float, np.float64, np.array, int, np.int64, np.float32, complex) * 2:
        for _ in range(2):
            assert_same(comm.allreduce(kind(comm.rank)), kind(sum(range(comm.size))))


def test_more_distinct_calls_than_a_cache_holds(comm):
    values = np.arange(1500)
    for length in [*range(1500), *range(0, 1500, 50)]:
        got = comm.allreduce(values[:length] + comm.rank, "max")
        assert_same(got, values[:length] + comm.size - 1)


def test_no_references_are_kept_or_lost(comm):
    x, out = np.ones(4), np.ones(4)
    comm.allreduce(x, out=out)
    before = sys.getrefcount(x), sys.getrefcount(out)
    for _ in range(50):
        comm.allreduce(x, out=out)
        comm.broadcast(x)
        result, fresh = comm.allreduce(x), np.ones(4)
        assert sys.getrefcount(result) == sys.getrefcount(fresh)
    assert (sys.getrefcount(x), sys.getrefcount(out)) == before
