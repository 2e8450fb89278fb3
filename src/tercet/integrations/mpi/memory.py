"""The raw memory of any buffer object, by mpi4py's rules, and MPI.buffer."""

import ctypes
import operator
import os
from functools import cache
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from tercet.integrations.mpi.constants import BOTTOM
from tercet.runtime.data.operands import Array, brief

__all__ = ["Aint_add", "Aint_diff", "Alloc_mem", "Free_mem", "Get_address", "buffer", "memory"]

NOTHING = np.empty(0, np.uint8)
_DLPACK_HOSTS = (1, 3, 11, 13)  # Ordinary, pinned and managed memory.


def flat(obj: Any, writable: bool) -> Array:
    """A view of all of `obj` in memory order, with one axis and its own type of element."""
    array = obj if type(obj) is np.ndarray else _as_array(obj)
    flags = array.flags
    if not flags.forc:
        raise (ValueError if isinstance(obj, np.ndarray) else BufferError)(
            f"the buffer is not contiguous: it has shape {array.shape} and strides "
            f"{array.strides}. Pass a copy, or the whole array with a derived datatype."
        )
    if writable and not flags.writeable:
        raise (ValueError if isinstance(obj, np.ndarray) else BufferError)(
            f"cannot receive into this {type(obj).__name__}: it is read-only"
        )
    if array.dtype.hasobject:
        raise TypeError("an array of objects is not a buffer; use the lower-case methods")
    return array if array.ndim == 1 else array.ravel("K")


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def at_address(address: int, nbytes: int, readonly: bool = False, owner: object = None) -> Array:
    if not nbytes:
        return NOTHING
    interface = {"data": (address, readonly), "shape": (nbytes,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def _as_array(obj: Any) -> Array:
    if isinstance(obj, np.ndarray):
        return np.asarray(obj)
    if isinstance(obj, bytes | bytearray):
        return np.frombuffer(obj, np.uint8)
    try:
        view = memoryview(obj)
    except TypeError:
        pass
    else:
        try:
            return np.asarray(view)
        except (ValueError, NotImplementedError, RuntimeError):  # A format that NumPy lacks.
            return np.frombuffer(view, f"V{view.itemsize}")
    if hasattr(obj, "__dlpack__"):
        return _from_dlpack(obj)
    if hasattr(obj, "__cuda_array_interface__"):
        return _from_cuda_interface(obj)
    hint = "; for Python objects use the lower-case methods"
    raise TypeError(f"expected a buffer, such as an array, but got {brief(obj)}{hint}")


def _from_dlpack(obj: Any) -> Array:
    if obj.__dlpack_device__()[0] not in _DLPACK_HOSTS:
        raise _on_device(obj)
    try:
        capsule = obj.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = obj.__dlpack__()
    return _read_capsule(capsule)


class _Tensor(ctypes.Structure):
    """DLPack's DLTensor. NumPy would read it too, but not as writable, nor every type."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}


def _read_capsule(capsule: object) -> Array:
    """The array keeps the capsule, which is never marked as used and so frees the tensor."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        tensor, readonly = _Tensor.from_address(_capsule_pointer(capsule, name)), False
    elif name == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(_capsule_pointer(capsule, name))
        if versioned.version[0] != 1:
            raise BufferError(f"DLPack {versioned.version[0]} is not supported, only DLPack 1")
        tensor, readonly = versioned.tensor, bool(versioned.flags & 1)
    else:
        raise BufferError(f"__dlpack__ returned a capsule named {name!r}, not a tensor")
    size = max(1, tensor.bits * tensor.lanes // 8)
    kind = _DLPACK_KINDS.get(tensor.code, "V") if tensor.lanes == 1 else "V"
    if (tensor.code, tensor.lanes) == (2, 2) and size >= 8:
        kind = "c"  # The widest complex type has too many bits for DLPack to say otherwise.
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    interface = {
        "data": (tensor.data + tensor.byte_offset, readonly),
        "shape": tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else (),
        "strides": tuple(size * stride for stride in strides) if strides else None,
        "typestr": f"={kind}{size}",
    }
    return _from_interface(interface, capsule)


def _from_cuda_interface(obj: Any) -> Array:
    """Pinned and managed arrays have this interface too, and the processor can read those."""
    given = obj.__cuda_array_interface__
    if given.get("mask") is not None:
        raise BufferError("an array with a mask is not a buffer")
    interface = {key: given[key] for key in ("data", "shape", "typestr")}
    array = _from_interface(interface | {"strides": given.get("strides")}, obj)
    if array.size and not _is_readable(address_of(array)):
        raise _on_device(obj)
    return array


def _from_interface(interface: dict[str, Any], owner: object) -> Array:
    if 0 in interface["shape"]:  # Its address may be null.
        return np.empty(0, interface["typestr"])
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


@cache
def _pipe() -> tuple[int, int]:
    return os.pipe()


def _is_readable(address: int) -> bool:
    """The kernel reports a bad address, where reading it here would end the process."""
    reader, writer = _pipe()
    try:
        os.write(writer, at_address(address, 1).data)
    except OSError:
        return False
    os.read(reader, 1)
    return True


def _on_device(obj: object) -> BufferError:
    return BufferError(
        f"this {type(obj).__name__} is in a GPU's memory, and Tercet moves only the host's. "
        "Copy it to the host, or use NCCL or a GPU-aware MPI."
    )


class buffer(np.ndarray[Any, np.dtype[np.uint8]]):
    """The bytes of another object. Being an array gives it the buffer protocol on any Python."""

    obj: object = None

    def __new__(cls, buf: Any = None) -> Self:
        return cls._of(NOTHING if buf is None else flat(buf, False).view(np.uint8), buf)

    @classmethod
    def _of(cls, data: Array, obj: object = None) -> Self:
        made = data.view(cls)
        made.obj = obj
        return made

    @classmethod
    def allocate(cls, nbytes: int, clear: bool = False) -> Self:
        return cls._of(np.zeros(operator.index(nbytes), np.uint8))

    @classmethod
    def frombuffer(cls, obj: Any, readonly: bool = False) -> Self:
        made = cls._of(flat(obj, not readonly).view(np.uint8), obj)
        return made.toreadonly() if readonly else made

    @classmethod
    def fromaddress(cls, address: int, nbytes: int, readonly: bool = False) -> Self:
        if nbytes < 0 or (nbytes and not address):
            raise ValueError(f"there are no {nbytes} bytes at address {address}")
        return cls._of(at_address(address, nbytes, readonly))

    _bytes = property(np.asarray)
    address = property(address_of)
    readonly = property(lambda self: not self.flags.writeable)
    format = "B"

    def toreadonly(self) -> Self:
        made = self._of(self._bytes, self.obj)
        made.flags.writeable = False
        return made

    def cast(self, format: Any, shape: Any = None) -> memoryview:
        view: memoryview = self.data.cast(format, *([] if shape is None else [shape]))
        return view

    def tobytes(self, order: Any = None) -> bytes:
        return self.data.tobytes()

    def release(self) -> None:
        """The memory goes with the last reference to it."""
        self.obj = None

    def __bool__(self) -> bool:
        return self.size > 0

    def __getitem__(self, key: Any) -> Any:
        item = self._bytes[key]
        return self._of(item, self.obj) if item.ndim else int(item)

    def __setitem__(self, key: Any, value: Any) -> None:
        is_number = isinstance(value, int | np.integer)
        self._bytes[key] = value if is_number else flat(value, False).view(np.uint8)

    def __repr__(self) -> str:
        return f"<MPI.buffer of {self.nbytes} bytes>"


memory = buffer


def Alloc_mem(size: int, info: object = None) -> buffer:
    return buffer.allocate(size)


def Free_mem(mem: Any) -> None:
    if isinstance(mem, buffer):
        mem.release()


def Get_address(location: Any) -> int:
    if location is None or location is BOTTOM:
        return 0
    return address_of(flat(location, False))


def Aint_add(base: int, disp: int) -> int:
    return base + disp


def Aint_diff(addr1: int, addr2: int) -> int:
    return addr1 - addr2
