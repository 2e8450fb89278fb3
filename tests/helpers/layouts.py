"""The same logical values, laid out in memory in different ways. Each function makes a copy."""

import numpy as np


def _filled(view, x):
    view[...] = x
    return view


def contiguous(x):
    return np.array(x, order="C")


def fortran(x):
    return np.array(x, order="F")


def strided(x):
    wide = np.zeros([2 * length + 1 for length in x.shape], x.dtype)
    return _filled(wide[(*[slice(1, None, 2)] * x.ndim, ...)], x)


def backwards(x):
    return _filled(np.zeros(x.shape, x.dtype)[(*[slice(None, None, -1)] * x.ndim, ...)], x)


def swapped(x):
    return x.astype(x.dtype.newbyteorder())


def unaligned(x):
    return _filled(np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), offset=1), x)


def everything(x):
    return backwards(swapped(x).T).T


def read_only(x):
    copy = contiguous(x)
    copy.flags.writeable = False
    return copy


def shared(comm):
    """The layout of `comm.empty`."""
    return lambda x: _filled(comm.empty(x.shape, x.dtype), x)


WRITABLE = [contiguous, fortran, strided, backwards, swapped, unaligned, everything]
READABLE = [*WRITABLE, read_only]
