"""The form of a message as bytes, which travel in its header.

The first byte is the kind of value, and the rest is the same wherever dtype and shape are. For
NumPy's own numeric types that is the type's number, the number of axes, and with two or more the
shape; cpp/bindings/transfers.cpp writes the same. For other types it is a text.
"""

import ast
import struct
from importlib import import_module
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from tercet.runtime.operands import Array, Form, Kind, native

OBJECT = b"\xff"
_TEXT = 255
_BY_NUMBER: dict[int, np.dtype[Any]] = {
    dtype.num: dtype for dtype in map(np.dtype, "?bBhHiIlLefdgFDG")
}
_NUMBERS = {dtype: number for number, dtype in _BY_NUMBER.items()}


def encode(kind: Kind, array: Array) -> bytes:
    dtype, shape = native(array.dtype), array.shape
    if (number := _NUMBERS.get(dtype)) is not None:
        sides = struct.pack(f"={len(shape)}q", *shape) if len(shape) > 1 else b""
        return bytes((kind, number, len(shape))) + sides
    name = dtype.name if dtype.isbuiltin == 2 else None  # Defined by another package.
    description: Any = None if name else dtype_to_descr(dtype)
    if dtype.names and descr_to_dtype(description) != dtype:
        raise TypeError(f"dtype {dtype} cannot be described in a header; use send_object")
    return bytes((kind, _TEXT)) + repr((name, description, shape)).encode()


def decode(form: bytes, size: int) -> Form | None:
    """The form of a message of `size` bytes, or None for an object."""
    if form == OBJECT:
        return None
    kind = Kind(form[0])
    if form[1] == _TEXT:
        name, description, shape = ast.literal_eval(form[2:].decode())
        dtype: Any = (
            getattr(import_module("ml_dtypes"), name) if name else descr_to_dtype(description)
        )
        return Form(kind, np.dtype(dtype), shape)
    dtype, axes = _BY_NUMBER[form[1]], form[2]
    if axes > 1:
        return Form(kind, dtype, struct.unpack_from(f"={axes}q", form, 3))
    return Form(kind, dtype, (size // dtype.itemsize,) * axes)
