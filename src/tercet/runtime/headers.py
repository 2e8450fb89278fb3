"""Tells the other ranks the form of the root's data, which they may have no way to know.

The header always travels, because the root cannot tell whether some rank passed None. It fills
the rest of one cache line and needs no answer, so it costs little. A form that is too rich for it
follows in an operation of its own.
"""

import pickle
import struct
from typing import Any

import numpy as np

from tercet.runtime.group import Group, Options
from tercet.runtime.operands import NUMBER, Form, Kind
from tercet.runtime.plans import Call
from tercet.schedules.collectives import Collective

_AXES = 7
_COMPACT = struct.Struct(f"=BBBx{_AXES}I")  # Kind, dtype, axes, shape.
_RICH = struct.Struct("=B7xQ16x")  # _FOLLOWS, and the length of what follows.
_FOLLOWS = 255
_DTYPES = [NUMBER, *map(np.dtype, "?bBhHiIlLefdgFDG")]
_BYTE = np.dtype(np.uint8)


def compact(form: object) -> bytes | None:
    """The header of a form that needs nothing more."""
    if not isinstance(form, Form) or len(form.shape) > _AXES or max(form.shape, default=0) >> 32:
        return None
    # bfloat16 takes the number after the last, so that only its users import its package.
    dtype = len(_DTYPES) if form.dtype.name == "bfloat16" else None
    if dtype is None and form.dtype not in _DTYPES:
        return None
    dtype = dtype or _DTYPES.index(form.dtype)
    padding = [0] * (_AXES - len(form.shape))
    return _COMPACT.pack(form.kind, dtype, len(form.shape), *form.shape, *padding)


def header_call(group: Group, options: Options, description: str, length: int = 32) -> Call:
    return Call(
        Collective.BROADCAST,
        description,
        _BYTE,
        length,
        root=options.root,
        signature=f"{length} bytes before {options.describe()}",
        keeps=group.rank != options.root,
    )


def announce(group: Group, options: Options, description: str, form: Any) -> Any:
    """The `form` that the root passes: a Form, or anything else that can be pickled."""

    def share(data: bytes) -> bytes:
        memory = np.frombuffer(bytearray(data), _BYTE)
        call = header_call(group, options, description, len(data))
        group.run(call, options, [memory], [memory], is_last=False)
        return memory.tobytes()

    if group.rank == options.root:
        header = compact(form)
        rest = b"" if header else _pickled(form)
        share(header or _RICH.pack(_FOLLOWS, len(rest)))
        if rest:
            share(rest)
        return form
    header = share(bytes(_COMPACT.size))
    if header[0] == _FOLLOWS:
        return pickle.loads(share(bytes(_RICH.unpack(header)[1])))
    kind, dtype, axes, *shape = _COMPACT.unpack(header)
    return Form(Kind(kind), _dtype(dtype), tuple(shape[:axes]))


def _pickled(form: object) -> bytes:
    try:
        return pickle.dumps(form)
    except (pickle.PicklingError, AttributeError) as error:
        raise TypeError(f"the keys of x cannot be sent: {error}") from None


def _dtype(number: int) -> np.dtype[Any]:
    if number < len(_DTYPES):
        return _DTYPES[number]
    import ml_dtypes

    bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return bfloat16
