"""What users pass and get back: arrays, tensors, buffers and numbers, all seen as NumPy arrays."""

import array as pyarray
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tercet import _core
from tercet._errors import excerpt, shorten
from tercet.runtime.data import meanings, tensors

Array = NDArray[Any]
Shape = tuple[int, ...]

# A Python number as it travels: cpp/kernels/number.hpp defines the bytes.
NUMBER: np.dtype[Any] = np.dtype([("tercet_number", "V32")])
# NumPy scalars that hold just what a Python number does, and so can meet one on another rank.
_WIDE_SCALARS = (np.bool_, np.int64, np.float64, np.complex128)
_FOR_OBJECTS = ". Calls that end in _object, such as broadcast_object, take any value"


class Kind(IntEnum):
    """The sort of object that an operand was, and that its result becomes."""

    ARRAY = 0
    NUMBER = 1
    SCALAR = 2
    TENSOR = 3
    BYTES = 4
    BYTEARRAY = 5
    MEMORYVIEW = 6
    PYTHON_ARRAY = 7
    PICKLE = 8  # From the mpi4py interface.


class Form(NamedTuple):
    """All of an operand but its values."""

    kind: Kind
    dtype: np.dtype[Any]
    shape: Shape

    def __str__(self) -> str:
        if self.dtype == NUMBER:
            return "number"
        return f"{type_name(self.dtype)}[{', '.join(map(str, self.shape))}]"


class Operand(NamedTuple):
    source: Any
    array: Array  # Shares the source's memory wherever it has any.
    kind: Kind

    @property
    def dtype(self) -> np.dtype[Any]:
        return native(self.array.dtype)

    @property
    def form(self) -> Form:
        return Form(self.kind, self.dtype, self.array.shape)

    @property
    def is_number(self) -> bool:
        return self.array.dtype.names == NUMBER.names


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Byte order is layout, which the engine undoes. A record's bytes travel as they are."""
    return dtype if dtype.isnative or dtype.names else dtype.newbyteorder("=")


@lru_cache(maxsize=256)
def type_name(dtype: np.dtype[Any]) -> str:
    """As ranks sign it: short, but different wherever the dtypes are."""
    return "number" if dtype == NUMBER else shorten(str(dtype), 96)


def has_gaps(dtype: np.dtype[Any]) -> bool:
    """Whether a record has bytes outside its fields. In a view, those are other fields."""
    dtype = dtype.base
    if dtype.fields is None:
        return False
    parts = [dtype[name] for name in dtype.names or ()]
    return sum(part.itemsize for part in parts) < dtype.itemsize or any(map(has_gaps, parts))


def brief(value: object) -> str:
    """A value for an error message."""
    return excerpt(" ".join(repr(value).split()), 60)


def read(x: object, name: str = "x") -> Operand:
    """An input. Raises TypeError for anything that is not data of a fixed size."""
    if type(x) is np.ndarray:
        operand = Operand(x, x, Kind.ARRAY)
    elif isinstance(x, _WIDE_SCALARS):
        operand = _number(x.item(), Kind.SCALAR)
    elif isinstance(x, np.generic):
        operand = Operand(x, np.asarray(x), Kind.SCALAR)
    elif isinstance(x, int | float | complex):
        if type(x) not in (bool, int, float, complex):
            meanings.refuse_annotated(x, name, is_memory=True)
        plain: Any = next(kind for kind in (bool, int, float, complex) if isinstance(x, kind))
        operand = _number(plain(x), Kind.NUMBER)
    elif viewed := _view(x, name):
        operand = viewed
        if viewed.kind == Kind.TENSOR:
            tensors.check_input(x, name)
    elif isinstance(x, list | tuple | range) or hasattr(x, "__array__"):
        operand = Operand(x, _stacked(x, name), Kind.ARRAY)
    else:
        remedy = _FOR_OBJECTS if isinstance(x, str | dict | set) else ""
        raise TypeError(
            f"{name} must be an array, a tensor, a buffer or a number, "
            f"not {type(x).__name__} {brief(x)}{remedy}"
        )
    if operand.array.dtype.hasobject:
        raise TypeError(
            f"{name} has dtype {operand.array.dtype}, whose elements point into this process's "
            f"memory and cannot be sent: {brief(x)}"
        )
    return operand


def read_term(x: object, op: object, ranks: int, name: str = "x") -> Operand:
    """An input that `op` will combine with those of the other ranks."""
    operand = read(x, name)
    if not isinstance(op, str) or op not in ("sum", "prod"):
        return operand
    if op == "sum":
        meanings.refuse_overflow(x, operand.array, ranks, name)
    elif meanings.holds_python_integers(x, operand.array):  # As numbers, they show an overflow.
        packed = b"".join(map(_core.pack_number, operand.array.reshape(-1).tolist()))
        return Operand(1, np.ndarray(operand.array.shape, NUMBER, packed), Kind.ARRAY)
    return operand


def read_message(x: object) -> tuple[Array, Kind]:
    """What to send. A number goes as NumPy would hold it, so that it can fill an array."""
    try:
        operand = read(x)
    except tensors.NeedsGradient:
        raise
    except TypeError as error:
        cause = str(error).removesuffix(_FOR_OBJECTS)
        raise TypeError(f"{cause}. For other values use send_object.") from None
    return np.array(operand.source) if operand.is_number else operand.array, operand.kind


def view(x: object, name: str) -> Array:
    """The memory of an object that a call will write to."""
    viewed = None if isinstance(x, np.generic) else _view(x, name)
    if viewed is None:
        raise TypeError(
            f"{name} must be an array, a tensor or a buffer that can be written to, "
            f"not {type(x).__name__} {brief(x)}"
        )
    if viewed.kind == Kind.TENSOR:
        tensors.prepare_output(x, name)
    return viewed.array


def wrap(result: Array, kind: Kind) -> Any:
    """A new result as an object of the input's kind, or as an array if that cannot hold it."""
    match kind:
        case Kind.SCALAR if result.ndim == 0:
            return result[()]
        case Kind.TENSOR:
            return tensors.tensor_of(result)
        case Kind.MEMORYVIEW:
            return result.data
        case Kind.BYTES if result.ndim == 1 and result.dtype == np.uint8:
            return result.tobytes()
        case Kind.BYTEARRAY if result.ndim == 1 and result.dtype == np.uint8:
            return bytearray(result.data)
        case Kind.PYTHON_ARRAY if result.ndim == 1 and result.dtype.char in pyarray.typecodes:
            return pyarray.array(result.dtype.char, result.tobytes())
    return result


def unpack(result: Array, kind: Kind, located: bool) -> Any:
    """What an array of NUMBER stands for: a number, (number, rank), or an array of numbers."""
    values = [_core.unpack_number(each.tobytes(), located) for each in result.reshape(-1)]
    if result.ndim:
        return _stacked(values, "the result").reshape(result.shape)
    if kind != Kind.SCALAR:
        return values[0]
    return tuple(np.array(each)[()] for each in values[0]) if located else np.array(values[0])[()]


def _number(value: complex, kind: Kind) -> Operand:
    return Operand(value, np.ndarray((), NUMBER, _core.pack_number(value)), kind)


def _stacked(x: Any, name: str) -> Array:
    """A sequence as one array. NumPy reads tensors by `Tensor.numpy`, so it is given none."""
    is_listed = isinstance(x, list | tuple | range)
    if not is_listed:
        meanings.refuse_annotated(x, name, is_memory=False)
    items = _without_tensors(x, name) if isinstance(x, list | tuple) else x
    try:
        array = np.asarray(items)
    except ValueError as error:
        if "inhomogeneous" not in str(error):
            raise ValueError(f"{name} cannot be read as an array: {error}") from None
        raise ValueError(
            f"{name} is a {type(x).__name__} whose items differ in shape: {brief(x)}. Pass one "
            "array, with no count or datatype; allreduce, reduce and broadcast take a dict of them."
        ) from None
    if is_listed:
        meanings.refuse_changed(items, array, name)
    return array


def _without_tensors(items: list[Any] | tuple[Any, ...], name: str, depth: int = 0) -> Any:
    # NumPy refuses more than 64 axes, and so a list that holds itself.
    if depth > 64 or {*map(type, items)} <= {bool, int, float, complex}:
        return items
    plain = list(items)
    for index, item in enumerate(items):
        if tensors.is_tensor(item):
            tensors.check_input(item, f"{name}[{index}]", TypeError)
            plain[index] = tensors.array_of(item, f"{name}[{index}]")
        elif isinstance(item, list | tuple):
            plain[index] = _without_tensors(item, f"{name}[{index}]", depth + 1)
        elif not isinstance(item, np.generic | range | str):
            is_memory = not hasattr(item, "__array__") or hasattr(item, "__dlpack__")
            meanings.refuse_annotated(item, f"{name}[{index}]", is_memory=is_memory)
    return plain


def _view(x: Any, name: str) -> Operand | None:
    if tensors.is_tensor(x):
        return Operand(x, tensors.array_of(x, name), Kind.TENSOR)
    if isinstance(x, list | tuple):
        return None
    meanings.refuse_annotated(x, name, is_memory=True)
    if isinstance(x, np.ndarray):
        return Operand(x, np.asarray(x), Kind.ARRAY)
    try:
        memory = memoryview(x)
    except TypeError:
        if not hasattr(x, "__dlpack__"):
            return None
        try:
            if not tensors.is_on_host(x):
                raise BufferError("it is on another device")
            return Operand(x, tensors.from_dlpack(x), Kind.ARRAY)
        except (BufferError, RuntimeError) as error:
            raise TypeError(f"{name} cannot be read through DLPack on the CPU: {error}") from None
    return Operand(x, np.asarray(memory), _BUFFER_KINDS.get(type(x), Kind.ARRAY))


_BUFFER_KINDS: dict[type, Kind] = {
    bytes: Kind.BYTES,
    bytearray: Kind.BYTEARRAY,
    memoryview: Kind.MEMORYVIEW,
    pyarray.array: Kind.PYTHON_ARRAY,
}
