"""Python objects as bytes, with no copy of the large arrays inside them.

The bytes are a header, the pickle, and then each buffer that the pickle leaves out of band. The
header is the number of those sections and then the length of each, in 64-bit words. Every buffer
starts at a multiple of ALIGNMENT, so that an array can be used where it arrives.
"""

import copyreg
import pickle
import struct
from collections import ChainMap
from types import SimpleNamespace
from typing import Any

import numpy as np

from tercet.runtime.operands import Array

ALIGNMENT = 64
# A smaller buffer is cheaper to copy than to keep track of.
_OUT_OF_BAND_BYTES = 4096
_PADDING = np.zeros(ALIGNMENT, np.uint8)
_WORD = 8


def pack(obj: object) -> list[Array]:
    """Arrays of bytes to send end to end. Some may view the memory of arrays in `obj`."""
    try:
        try:
            chunks, buffers = _dump(obj, pickle.Pickler, copyreg.dispatch_table)
        except (pickle.PicklingError, AttributeError, TypeError):
            import cloudpickle  # Slower, but takes lambdas, closures and local classes.

            chunks, buffers = _dump(obj, cloudpickle.Pickler, cloudpickle.Pickler.dispatch_table)
    except MemoryError:
        raise
    except Exception as error:
        raise TypeError(f"this {type(obj).__name__} cannot be pickled: {error}") from error

    lengths = [sum(map(len, chunks)), *map(len, buffers)]
    header = struct.pack(f"<{1 + len(lengths)}Q", len(lengths), *lengths)
    end = len(header) + lengths[0]
    start: list[Any] = [header, *chunks]
    if lengths[0] < _OUT_OF_BAND_BYTES:
        start = [b"".join(start)]
    pieces: list[Array] = [np.frombuffer(each, np.uint8) for each in start]
    for buffer in buffers:
        gap = _PADDING[: -end % ALIGNMENT]
        pieces += [gap, np.frombuffer(buffer, np.uint8)]
        end += gap.size + len(buffer)
    return [piece for piece in pieces if piece.size]


def unpack(memory: Array) -> Any:
    """The object whose bytes begin `memory`. Its large arrays are views of that memory."""
    data = memory.data
    (count,) = struct.unpack_from("<Q", data)
    first, *rest = struct.unpack_from(f"<{count}Q", data, _WORD)
    start = _WORD * (1 + count)
    end, buffers = start + first, []
    for length in rest:
        end += -end % ALIGNMENT + length
        buffers.append(memory[end - length : end])
    return pickle.loads(data[start : start + first], buffers=buffers)


def _dump(obj: object, kind: Any, reducers: Any) -> tuple[list[memoryview], list[memoryview]]:
    """The pieces of the pickle, and the buffers that it leaves out."""
    chunks: list[memoryview] = []
    buffers: list[memoryview] = []

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if len(raw) >= _OUT_OF_BAND_BYTES:
            buffers.append(raw)
        return len(raw) < _OUT_OF_BAND_BYTES

    # The pickler hands over large strings of bytes as they are, so keeping chunks copies nothing.
    file = SimpleNamespace(write=lambda chunk: chunks.append(pickle.PickleBuffer(chunk).raw()))
    if kind is pickle.Pickler:
        pickler = kind(file, 5, buffer_callback=stays_in_band)
        pickler.dispatch_table = {**reducers, np.ndarray: _reduce_array}
    else:  # A subclass's table is read once, from the class, when the pickler is made.
        table = ChainMap({np.ndarray: _reduce_array}, reducers)
        pickler = type("Pickler", (kind,), {"dispatch_table": table})(file, 5, stays_in_band)
    pickler.dump(obj)
    return chunks, buffers


def _reduce_array(array: Array) -> Any:
    """Unlike NumPy's own way, this serves every dtype out of band, and arrives writable."""
    if array.dtype.hasobject or not array.nbytes:
        return array.__reduce__()
    is_fortran = array.flags.f_contiguous and not array.flags.c_contiguous
    memory = np.ascontiguousarray(array.T if is_fortran else array)
    # Pickle passes on that a buffer is read-only, so it gets an alias that is not. Nothing writes.
    interface = {"data": (memory.ctypes.data, False), "shape": (memory.nbytes,), "typestr": "|u1"}
    alias = np.asarray(SimpleNamespace(__array_interface__=interface, owner=memory))
    order = "F" if is_fortran else "C"
    return np.ndarray, (array.shape, array.dtype, pickle.PickleBuffer(alias.data), 0, None, order)
