"""What each collective must give, worked out with NumPy from the inputs of all ranks."""

import functools
import math
from contextlib import contextmanager

import numpy as np
from layouts import contiguous

FIXED = [
    "broadcast",
    "reduce",
    "allreduce",
    "gather",
    "allgather",
    "scatter",
    "reduce_scatter",
    "alltoall",
    "scan",
    "exscan",
]
VARYING = ["gatherv", "allgatherv", "scatterv", "alltoallv", "reduce_scatterv"]
COLLECTIVES = FIXED + VARYING
REDUCING = ["reduce", "allreduce", "reduce_scatter", "scan", "exscan", "reduce_scatterv"]
MOVING = [name for name in COLLECTIVES if name not in REDUCING]
ROOTED = ["broadcast", "reduce", "gather", "scatter", "gatherv", "scatterv"]

STAGING_BYTES = 4 << 20
HALVES = ["float16", "bfloat16"]

_UFUNCS = {
    "sum": np.add,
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
_PERIOD = 4099  # a prime, so that no piece of a long array repeats at a power of two


def as_dtype(name):
    """Loading ml_dtypes can take a rank a second, so only jobs of up to 3 ranks use bfloat16."""
    if isinstance(name, str) and name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


@functools.lru_cache(maxsize=256)
def _pattern(rank, dtype, op, seed):
    rng = np.random.default_rng([rank, seed])
    if dtype.kind in "SVmM" and dtype.name != "bfloat16":
        length = _PERIOD if dtype.itemsize < 100 else 31
        return rng.integers(1, 100, length * dtype.itemsize, np.uint8).view(dtype)
    if dtype.kind == "U":
        return rng.integers(0, 10**9, _PERIOD).astype(dtype)
    if dtype.kind == "b" or op in ("land", "lor", "lxor"):
        return rng.choice([0, 0, 1, 2, 4], _PERIOD).astype(dtype)
    if op in ("minloc", "maxloc"):  # few values, so many ties
        return rng.integers(-2, 3, _PERIOD).astype(dtype)
    if dtype.kind in "iu":  # the whole range, so sums and products wrap
        return np.frombuffer(rng.bytes(_PERIOD * dtype.itemsize), dtype)
    # Sums and products of these floats are exact in any order.
    choices = [-2, -1, 0.5, 1, 2] if op == "prod" else np.arange(-250, 251)
    real, imaginary = rng.choice(choices, (2, _PERIOD))
    return (real + 1j * np.sign(imaginary) * real if dtype.kind == "c" else real).astype(dtype)


def data(rank, shape, dtype="float64", op="sum", seed=0):
    """Values that differ by rank and by position, and that every rank can work out."""
    pattern, size = _pattern(rank, as_dtype(dtype), op, seed), math.prod(shape)
    return np.tile(pattern[:size], -(-size // len(pattern)))[:size].reshape(shape).copy()


def rough(rank, length, dtype="float32"):
    """Floats whose sum depends on the order of addition."""
    rng = np.random.default_rng(rank)
    return (rng.standard_normal(length) * 10.0 ** rng.integers(-3, 4, length)).astype(dtype)


def fold(arrays, op="sum"):
    stack = np.stack(arrays)
    dtype = stack.dtype
    if dtype.name in HALVES:
        stack = stack.astype("float32")
    if op in ("minloc", "maxloc"):
        ranks = stack.argmin(0) if op == "minloc" else stack.argmax(0)
        return fold(arrays, op[:3]), np.asarray(ranks, "int64")
    result = stack.sum(0) / len(stack) if op == "mean" else _UFUNCS[op].reduce(stack)
    return np.asarray(result).astype(dtype)


def assert_same(got, want, *, close=False):
    """Equal in kind, dtype, shape and values. `close` allows a division its last bits."""
    if type(got) is not type(want):
        raise AssertionError(f"got {type(got)} {got!r}, expected {type(want)} {want!r}")
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair, close=close)
    elif isinstance(want, dict):
        assert got.keys() == want.keys(), f"got keys {list(got)}, expected {list(want)}"
        for key in want:
            assert_same(got[key], want[key], close=close)
    elif isinstance(want, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), (
            f"got {got.dtype}{got.shape}, expected {want.dtype}{want.shape}"
        )
        if want.dtype.name in HALVES:
            got, want = got.astype("float32"), want.astype("float32")
        if close:
            np.testing.assert_allclose(got, want, rtol=4 * np.finfo(want.dtype).eps)
        elif not np.array_equal(got, want):
            np.testing.assert_array_equal(got, want)  # slower, but it knows NaN and explains
    else:
        assert got == want, f"got {got!r}, expected {want!r}"


@contextmanager
def noting(text):
    """Says which case of a loop failed."""
    try:
        yield
    except BaseException as error:
        error.add_note(text)
        raise


class Case:
    """One call of a collective, as one rank sees it.

    `shape` is that of one piece. In the v forms, pieces have between 0 and `shape[0]` rows.
    `x` is this rank's input, and `want` its result.
    """

    def __init__(self, comm, name, shape, dtype="float64", *, op="sum", root=0, seed=0, make=None):
        self.comm, self.name, self.op, self.root = comm, name, op, root
        self.label = f"rank {comm.rank} of {comm.size}: {name} of {dtype}{shape}, {op=}, {root=}"
        self.options = {"op": op} if name in REDUCING else {}
        if name in ROOTED:
            self.options["root"] = root
        self._shape, self._seed = shape, seed
        self._make = make or (lambda rank, shape: data(rank, shape, dtype, op, seed))
        self.x = self._input(comm.rank)
        self.want = self._result()

    def counts(self, sender=0):
        rows = self._shape[0]
        lengths = [rows, rows // 2, 0, min(rows, 1), rows]
        shift = self._seed + (2 * sender if self.name == "alltoallv" else 0)
        return [lengths[(rank + shift) % 5] for rank in range(self.comm.size)]

    def _input(self, rank):
        shape = self._shape
        if self.name in ("scatter", "scatterv") and rank != self.root:
            return None
        if self.name in ("scatter", "reduce_scatter", "alltoall"):
            shape = (self.comm.size, *shape)
        elif self.name in ("gatherv", "allgatherv"):
            shape = (self.counts()[rank], *shape[1:])
        elif self.name in VARYING:
            shape = (sum(self.counts(rank)), *shape[1:])
        return self._make(rank, shape)

    def _share(self, sender):
        """What `sender` holds for this rank."""
        x, me = self._input(sender), self.comm.rank
        if self.name in ("scatterv", "alltoallv", "reduce_scatterv"):
            return np.split(x, np.cumsum(self.counts(sender)))[me].copy()
        if self.name in ("scatter", "alltoall", "reduce_scatter"):
            return x[me, ...].copy()
        return x

    def _result(self):
        name, me = self.name, self.comm.rank
        if name in ("broadcast", "scatter", "scatterv"):
            return self._share(self.root)
        senders = range({"scan": me + 1, "exscan": me}.get(name, self.comm.size))
        if not senders or (name in ROOTED and me != self.root):
            return None
        shares = [self._share(sender) for sender in senders]
        if name in REDUCING:
            return fold(shares, self.op)
        return (np.concatenate if name in VARYING else np.stack)(shares, dtype=shares[0].dtype)

    def call(self, x, **options):
        counted = self.name in ("scatterv", "alltoallv", "reduce_scatterv")
        counts = [None if x is None else self.counts(self.comm.rank)] if counted else []
        return getattr(self.comm, self.name)(x, *counts, **self.options, **options)

    def check(self, layout=contiguous, out=None, **options):
        """Makes the call with the input in `layout`, and the output in layout `out` if given."""
        with noting(f"{self.label}, {layout.__name__} to {out and out.__name__}, {options}"):
            x = None if self.x is None else layout(self.x)
            filled = self.name == "broadcast" and self.comm.rank != self.root
            if filled and (out or not x.flags.writeable):
                x = None
            if out and self.want is not None:
                options["out"] = out(np.ones_like(self.want))
            got = self.call(x, **options)
            given = options.get("out", x if self.name == "broadcast" else None)
            if given is not None:
                assert got is given, "the array that was given is not the one returned"
                got = got.astype(self.want.dtype)
            elif isinstance(got, np.ndarray) and x is not None:
                assert not np.may_share_memory(got, x), "the result is a view of the input"
            assert_same(got, self.want, close=self.op == "mean")
            if x is not None and not filled:
                with noting("the input was changed"):
                    assert_same(x.astype(self.x.dtype), self.x)
