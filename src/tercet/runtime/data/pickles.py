"""Picklers that leave large arrays out of band. cpp/python/pickles.cpp has the format."""

import copyreg
import pickle
from collections import ChainMap
from types import SimpleNamespace
from typing import Any

import numpy as np

from tercet import _core

# Its `dump` and `clear_memo`, the pieces that it has written, and the buffers left out.
Pickler = tuple[Any, Any, list[Any], list[memoryview]]

# A smaller buffer is cheaper to copy than to keep track of.
_OUT_OF_BAND_BYTES = 4096


class _Reducers(dict[type, Any]):
    __missing__ = copyreg.dispatch_table.__getitem__


_REDUCERS = _Reducers({np.ndarray: _core.reduce_array})


def new_pickler(kind: Any = pickle.Pickler) -> Pickler:
    chunks: list[Any] = []
    buffers: list[memoryview] = []

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        # Only an array's, whose base reduce_array has made a tuple: any other would change type.
        is_ours = type(getattr((raw := buffer.raw()).obj, "base", None)) is tuple
        if is_large := is_ours and len(raw) >= _OUT_OF_BAND_BYTES:
            buffers.append(raw)
        return not is_large

    # The pickler hands over large strings of bytes as they are, so keeping chunks copies nothing.
    pickler = kind(SimpleNamespace(write=chunks.append), 5, buffer_callback=stays_in_band)
    if kind is pickle.Pickler:
        pickler.dispatch_table = _REDUCERS
    return pickler.dump, pickler.clear_memo, chunks, buffers


def pickle_anything(obj: object, error: Exception) -> Pickler:
    """Tries again after `error`, with cloudpickle, which takes lambdas and local classes too."""
    try:
        if not isinstance(error, pickle.PicklingError | AttributeError | TypeError):
            raise error
        import cloudpickle

        # A subclass's table is read once, from the class, when the pickler is made.
        table = ChainMap(dict(_REDUCERS), cloudpickle.Pickler.dispatch_table)
        kind = type("Pickler", (cloudpickle.Pickler,), {"dispatch_table": table})
        pickler = new_pickler(kind)
        pickler[0](obj)
    except MemoryError:
        raise
    except Exception as cause:
        raise TypeError(f"this {type(obj).__name__} cannot be pickled: {cause}") from cause
    return pickler


def load(data: Any, *buffers: Any) -> Any:
    return pickle.loads(data, buffers=buffers)
