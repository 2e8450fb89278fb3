"""The reduction kernels, against NumPy and against the portable instruction set."""

import functools
import itertools
import math
import operator

import ml_dtypes
import numpy as np
import pytest

from tercet import _kernels

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SETS = _kernels.instruction_sets()
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
HALVES = ["float16", "bfloat16"]
FLOATS = [*HALVES, "float32", "float64", "longdouble"]
COMPLEX = ["complex64", "complex128", "clongdouble"]
TYPES = ["bool", *INTEGERS, *FLOATS, *COMPLEX]
UFUNCS = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "land": np.logical_and,
    "lor": np.logical_or,
    "lxor": np.logical_xor,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
}
OPS = [*UFUNCS, "minloc", "maxloc"]


def suits(name, op):
    if op == "sum":
        return name != "bool"
    if op == "mean":
        return name in FLOATS + COMPLEX
    if op in ("band", "bor", "bxor"):
        return name in ["bool", *INTEGERS]
    return name not in COMPLEX or not op.startswith(("min", "max"))


def ops_of(name):
    return [op for op in OPS if suits(name, op)]


def dtype_of(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def sample(name, shape, seed=0):
    """Ordinary values, mixed with ties and with the type's awkward ones."""
    rng, dtype = np.random.default_rng(seed), dtype_of(name)
    if name == "bool":
        return rng.random(shape) < 0.5
    if name in COMPLEX:
        return sample(np.finfo(dtype).dtype.type.__name__, (*shape, 2), seed).view(dtype)[..., 0]
    if name in INTEGERS:
        info = np.iinfo(dtype)
        values = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
        awkward = np.array([0, 0, 1, info.min, info.max], dtype)
    else:
        info = ml_dtypes.finfo(dtype) if name == "bfloat16" else np.finfo(dtype)
        values = (4 * rng.standard_normal(shape)).astype(dtype)
        sizes = np.array([0, 0, 1, np.inf, np.nan, info.max, info.smallest_subnormal], dtype)
        awkward = np.concatenate([sizes, -sizes])
    return np.where(rng.random(shape) < 0.3, rng.choice(awkward, shape), values)


def loaded(kernel, row, rank=0, weight=1.0):
    working = np.full(row.size * kernel.working_size, 0xA5 ^ rank % 7, np.uint8)
    if kernel.has_load:
        kernel.load(working, row, weight=weight, rank=rank)
    else:
        working[:] = row.view(np.uint8)
    return working


def folded(kernel, sources):
    target = np.empty_like(sources[0])
    kernel.fold(target, sources)
    return target


def stored(kernel, working, dtype, divisor=1.0):
    ranks = np.full(working.nbytes // kernel.working_size, -1)
    if not kernel.has_store:
        return working.view(dtype), ranks
    output = np.empty(len(ranks), dtype)
    kernel.store(output, ranks, working, divisor=divisor)
    return output, ranks


def reduced(name, op, rows, weights=None, **options):
    """The values and the winning ranks, through all three stages."""
    kernel = _kernels.Reduction(name, op, weighted=weights is not None, **options)
    weights = weights or [1.0] * len(rows)
    sources = [loaded(kernel, row, rank, weights[rank]) for rank, row in enumerate(rows)]
    working = folded(kernel, sources) if len(rows) > 1 else sources[0]
    return stored(kernel, working, rows.dtype, sum(weights))


def widened(array):
    return array.astype(np.float32) if array.dtype.name in HALVES else array


def complex_product(a, b):
    # NumPy's own may fuse a multiplication with an addition, which changes the last bit.
    result = np.empty_like(a)
    result.real = a.real * b.real - a.imag * b.imag
    result.imag = a.real * b.imag + a.imag * b.real
    return result


def expected(name, op, rows):
    wide = widened(rows)
    if op.endswith("loc"):
        ranks = wide.argmin(axis=0) if op == "minloc" else wide.argmax(axis=0)
        return rows[ranks, np.arange(rows.shape[1])], ranks
    if op.startswith("l"):
        wide = wide != 0
    combine = complex_product if name in COMPLEX and op == "prod" else UFUNCS[op]
    result = functools.reduce(combine, wide)
    if op == "mean":
        result = (result.view(result.real.dtype) / len(rows)).view(result.dtype)
    return result.astype(rows.dtype), np.full(rows.shape[1], -1)


def assert_same(actual, wanted, note="", signs=True):
    assert actual.dtype == wanted.dtype
    actual, wanted = (widened(x).view(widened(x).real.dtype) for x in (actual, wanted))
    np.testing.assert_array_equal(actual, wanted, err_msg=note)
    if signs:
        zero = wanted == 0
        assert (np.signbit(actual[zero]) == np.signbit(wanted[zero])).all(), note


def placed(data, offset):
    """A copy of the bytes at `offset` past a cache line's start, and the buffer around it."""
    buffer = np.full(data.size + 256, 0x5A, np.uint8)
    start = 64 + -buffer.ctypes.data % 64 + offset
    buffer[start : start + data.size] = data
    return buffer[start : start + data.size], buffer


@pytest.mark.parametrize("name", TYPES)
def test_every_operation_agrees_with_numpy_on_every_instruction_set(name):
    for count in range(1, 10):
        rows = sample(name, (count, 203), seed=count)
        for op in ops_of(name):
            note = f"{op} of {count}"
            values, ranks = reduced(name, op, rows, instruction_set="portable")
            wanted, wanted_ranks = expected(name, op, rows)
            # NumPy leaves open which zero is the min or the max.
            assert_same(values, wanted, note, signs=op not in ("min", "max"))
            assert (ranks == wanted_ranks).all(), note
            for isa, single in itertools.product(SETS, [False, True] if count > 1 else [False]):
                other = reduced(name, op, rows, instruction_set=isa, single_fold=single)
                assert other[0].tobytes() == values.tobytes(), (note, isa, single)
                assert (other[1] == ranks).all(), (note, isa, single)


@pytest.mark.parametrize("name", TYPES)
def test_operations_that_do_not_suit_are_refused(name):
    for op in set(OPS) - set(ops_of(name)):
        with pytest.raises(ValueError, match=f'"{op}" does not suit {name}'):
            _kernels.Reduction(name, op)


def test_unknown_names_are_refused():
    assert SETS[-1] == "portable"
    for field in ("type", "op", "instruction_set"):
        with pytest.raises(ValueError, match='"abacus"'):
            _kernels.Reduction(**{"type": "int8", "op": "sum", field: "abacus"})


@pytest.mark.parametrize("name", TYPES)
def test_operands_commute_bit_for_bit(name):
    rows = sample(name, (2, 4001))
    if name in [*HALVES, "float32", "float64", "complex64", "complex128"]:
        # Any bits at all, so that NaNs differ in sign and payload.
        noise = np.random.default_rng(1).integers(0, 256, (2, 4000), np.uint8)
        noise[:, 2000:] |= 0x7F
        rows.view(np.uint8)[:, :4000] = noise
    for op, single in itertools.product(ops_of(name), [False, True]):
        results = set()
        for isa in SETS:
            kernel = _kernels.Reduction(name, op, single_fold=single, instruction_set=isa)
            a, b = loaded(kernel, rows[0], 5), loaded(kernel, rows[1], 2)
            results |= {folded(kernel, pair).tobytes() for pair in ([a, b], [b, a])}
        assert len(results) == 1, op


@pytest.mark.parametrize("isa", SETS)
@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("int8", "prod"),
        ("int16", "lxor"),
        ("float16", "sum"),
        ("bfloat16", "mean"),
        ("float32", "sum"),
        ("float64", "max"),
        ("float64", "minloc"),
        ("complex64", "prod"),
        ("complex128", "lor"),
    ],
)
def test_any_length_start_and_aliasing(isa, name, op):
    kernel = _kernels.Reduction(name, op, single_fold=True, instruction_set=isa)
    rng, rows = np.random.default_rng(0), sample(name, (9, 1200))
    unit = rows.real.itemsize
    for length in [*range(10), 15, 16, 17, 31, 32, 33, 63, 64, 65, 129, 257, 513, 1024, 1200]:
        for count in (2, 3, 4, rng.integers(5, 10)):
            part = rows[:count, :length]
            working = [loaded(kernel, row, rank) for rank, row in enumerate(part)]
            copies = [placed(w, unit * rng.integers(64 // unit)) for w in [*working, working[0]]]
            target, around = copies[rng.integers(count + 1)]
            kernel.fold(target, [c for c, _ in copies[:count]], streaming=bool(rng.integers(2)))
            values, ranks = stored(kernel, target.copy(), rows.dtype, count)
            wanted, wanted_ranks = expected(name, op, part)
            assert np.array_equal(widened(values), widened(wanted), equal_nan=True), (length, count)
            assert (ranks == wanted_ranks).all()
            target[:] = 0x5A
            assert (around == 0x5A).all(), "wrote outside the target"


@pytest.mark.parametrize("name", FLOATS)
def test_negative_zero_is_below_zero(name):
    rows = np.array([[0.0, -0.0, -0.0, 0.0], [-0.0, 0.0, -0.0, 0.0]]).astype(dtype_of(name))
    assert np.signbit(reduced(name, "min", rows)[0]).tolist() == [True, True, True, False]
    assert np.signbit(reduced(name, "max", rows)[0]).tolist() == [False, False, True, False]


def test_any_byte_but_zero_is_true():
    rows = np.array([[2, 2, 0], [1, 0, 0]], np.uint8).view(bool)
    assert reduced("bool", "band", rows)[0].view(np.uint8).tolist() == [1, 0, 0]
    assert reduced("bool", "lxor", rows)[0].view(np.uint8).tolist() == [0, 1, 0]


@pytest.mark.parametrize("name", FLOATS + COMPLEX)
def test_weighted_mean_ignores_a_rank_of_no_weight(name):
    rows = sample(name, (3, 203))
    rows[1] = np.nan
    parts = widened(rows).view(widened(rows).real.dtype)
    wanted = ((parts[0] * 0.3 + 0 + parts[2] * 7) / 7.3).view(widened(rows).dtype)
    for isa in SETS:
        values, _ = reduced(name, "mean", rows, [0.3, 0, 7], instruction_set=isa)
        assert_same(values, wanted.astype(rows.dtype), isa)


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize(("name", "big"), [("float16", 2048), ("bfloat16", 256)])
def test_halves_round_once(name, big, single):
    rows = np.array([[big] * 40] + [[1] * 40] * 4).astype(dtype_of(name))
    assert rows[0, 0] + rows[1, 0] == big
    assert (reduced(name, "sum", rows, single_fold=single)[0] == big + 4).all()
    sizes = _kernels.Reduction(name, "sum", single_fold=single)
    assert (sizes.item_size, sizes.working_size) == (2, 2 if single else 4)


@pytest.mark.parametrize("isa", SETS)
@pytest.mark.parametrize("name", HALVES)
def test_every_half_widens_exactly_and_narrows_to_nearest_even(name, isa):
    kernel = _kernels.Reduction(name, "sum", instruction_set=isa)
    portable = _kernels.Reduction(name, "sum", instruction_set="portable")
    halves = np.arange(65536, dtype=np.uint16).view(dtype_of(name))
    wide = loaded(kernel, halves).view(np.float32)
    assert_same(wide, halves.astype(np.float32))
    assert wide.tobytes() == loaded(portable, halves).tobytes()

    # Each value, each tie between two values, and the floats on both sides of those.
    ties = ((wide[:-1].astype(float) + wide[1:]) / 2).astype(np.float32)
    edges = np.concatenate([wide, ties, np.float32([65520, -65520, 1e30, 1e-30])])
    floats = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
    narrow, _ = stored(kernel, floats, halves.dtype)
    wanted = np.where(np.isnan(floats), np.nan, floats).astype(halves.dtype)
    assert narrow.tobytes() == wanted.tobytes()


@pytest.mark.parametrize("streaming", [False, True])
def test_copy(streaming):
    data = np.random.default_rng(0).integers(0, 256, 5000, np.uint8)
    for size, offset in itertools.product([0, 1, 1023, 1024, 1025, 4999], [0, 1, 32, 63]):
        target, around = placed(np.zeros(size, np.uint8), offset)
        _kernels.copy(target, data[1 : size + 1], streaming)
        assert (target == data[1 : size + 1]).all()
        target[:] = 0x5A
        assert (around == 0x5A).all()


# Python numbers, laid out as in number.hpp.
NUMBER = np.dtype(
    {
        "names": ["integer", "real", "imag", "extra", "kind", "faults", "padding"],
        "formats": ["i8", "f8", "f8", "i4", "u1", "u1", "u2"],
    }
)
KINDS = [bool, int, float, complex]
OVERFLOW = 1


def packed(numbers):
    fields = [
        (x if isinstance(x, int) else 0, x.real, x.imag, 0, KINDS.index(type(x)), 0, 0)
        for x in numbers
    ]
    return np.array(fields, NUMBER)[:, None]


def reduced_numbers(op, numbers, weights=None):
    return reduced("number", op, packed(numbers), weights)[0][0]


def unpacked(record):
    values = [record["integer"]] * 2 + [record["real"], complex(record["real"], record["imag"])]
    return KINDS[record["kind"]](values[record["kind"]])


@pytest.mark.parametrize(
    ("op", "model"),
    [
        ("sum", sum),
        ("prod", math.prod),
        ("mean", lambda xs: sum(xs) / len(xs)),
        ("min", min),
        ("max", max),
        ("minloc", min),
        ("maxloc", max),
        ("land", all),
        ("lor", any),
        ("lxor", lambda xs: sum(map(bool, xs)) % 2 == 1),
        ("band", functools.partial(functools.reduce, operator.and_)),
        ("bor", functools.partial(functools.reduce, operator.or_)),
        ("bxor", functools.partial(functools.reduce, operator.xor)),
    ],
)
def test_numbers_of_mixed_kinds_agree_with_python(op, model):
    for numbers in itertools.product([True, False, 0, -7, 12, 2.5, 12.0, 1 - 2j], repeat=3):
        record = reduced_numbers(op, numbers)
        try:
            wanted = model(numbers)
        except TypeError:
            continue  # Its rank refuses such a number before it is sent.
        if op.endswith("loc"):
            assert record["extra"] == numbers.index(wanted), numbers
        if model in (min, max):
            wanted = max(map(type, numbers), key=KINDS.index)(wanted)
        result = unpacked(record)
        assert (result, type(result), record["faults"]) == (wanted, type(wanted), 0), numbers
        assert record["real"] == wanted.real, numbers


def test_numbers_commute_bit_for_bit():
    values = [True, 0, -1, 2**63 - 1, -(2**63), 0.0, -0.0, math.inf, math.nan, -math.nan, 1j, 2.5]
    values.append(complex(math.inf, -math.nan))
    left, right = (
        packed(side)[:, 0] for side in zip(*itertools.product(values, values), strict=True)
    )
    for op in OPS:
        kernel = _kernels.Reduction("number", op)
        a, b = loaded(kernel, left, 3), loaded(kernel, right, 1)
        assert folded(kernel, [a, b]).tobytes() == folded(kernel, [b, a]).tobytes(), op


def test_integers_stay_exact():
    top = 2**63 - 1
    for numbers in ([top, top, -top], [top, top, top], [-top, -top, -5], [2**53, 1]):
        record = reduced_numbers("sum", numbers)
        assert int(record["integer"]) + (int(record["extra"]) << 64) == sum(numbers)
    assert unpacked(reduced_numbers("mean", [2**62 + 3, -(2**62)])) == 1.5
    assert unpacked(reduced_numbers("mean", [top, top])) == float(top)
    assert unpacked(reduced_numbers("max", [top - 1, top])) == top
    assert reduced_numbers("minloc", [top, top - 1])["extra"] == 1


def test_product_overflows_unless_a_factor_is_zero():
    assert reduced_numbers("prod", [2**32, 2**32, 3])["faults"] == OVERFLOW
    assert unpacked(reduced_numbers("prod", [2**32, 2**32, 0.5])) == 2.0**63
    record = reduced_numbers("prod", [2**62] * 20 + [0])
    assert (record["integer"], record["real"], record["faults"]) == (0, 0, 0)


def test_numbers_with_nan_and_weights():
    assert math.isnan(unpacked(reduced_numbers("min", [1, math.nan, 0])))
    assert reduced_numbers("maxloc", [9, math.nan, math.nan])["extra"] == 1
    assert unpacked(reduced_numbers("mean", [1, math.nan, 5], [1, 0, 3])) == 4.0
    assert unpacked(reduced_numbers("mean", [2j, 4], [1, 3])) == 3 + 0.5j
