"""MPI.Datatype: the predefined types, and the constructors of derived ones."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np

from tercet._core import Region
from tercet._errors import TruncationError
from tercet.integrations.mpi import constants
from tercet.integrations.mpi.constants import ERR_ARG, ERR_COUNT, ERR_TYPE, ORDER_C, ORDER_FORTRAN
from tercet.integrations.mpi.errors import error, unsupported
from tercet.integrations.mpi.handles import Handle, live_state
from tercet.integrations.mpi.memory import flat
from tercet.integrations.mpi.typemaps import TypeMap, joined
from tercet.runtime.data.arguments import is_iterable
from tercet.runtime.data.operands import Array, brief


class Datatype(Handle):
    """Which bytes of a buffer make up one item, and of what type they are."""

    _map: TypeMap = live_state(ERR_TYPE, "the datatype is DATATYPE_NULL")

    def __repr__(self) -> str:
        return f"<MPI.Datatype {self.Get_name() or f'of {self.size} bytes'}>"

    def Get_size(self) -> int:
        return self._map.size

    def Get_extent(self) -> tuple[int, int]:
        return self._map.lb, self._map.extent

    def Get_true_extent(self) -> tuple[int, int]:
        low, high = self._map.bounds
        is_pair = self._map.is_predefined and self._map.dtype.names
        return low, _pair_end(self._map.dtype) if is_pair else high - low

    def Get_name(self) -> str:
        return self._map.name if self else "MPI_DATATYPE_NULL"

    def Set_name(self, name: str) -> None:
        self._map.name = name

    size = property(Get_size)
    name = property(Get_name, Set_name)
    lb = property(lambda self: self._map.lb)
    extent = property(lambda self: self._map.extent)
    ub = property(lambda self: self.lb + self.extent)
    true_lb = property(lambda self: self.Get_true_extent()[0])
    true_extent = property(lambda self: self.Get_true_extent()[1])
    true_ub = property(lambda self: sum(self.Get_true_extent()))
    is_predefined = is_named = property(lambda self: not self or self._map.is_predefined)

    @property
    def typechar(self) -> str:
        return self._map.dtype.char if self._is_scalar() else ""

    @property
    def typestr(self) -> str:
        return self._map.dtype.str[1:] if self._is_scalar() else ""

    def tocode(self) -> str:
        if not self._is_scalar():
            raise ValueError(f"{self!r} has no character code")
        return self.typechar

    @classmethod
    def fromcode(cls, code: str) -> "Datatype":
        with suppress(TypeError, ValueError, SyntaxError):  # NumPy raises any of these.
            if datatype := _BY_CODE.get(code) or of_dtype(np.dtype(code)):
                return datatype
        raise ValueError(f"no MPI datatype has the code {code!r}")

    @classmethod
    def Match_size(cls, typeclass: int, size: int) -> "Datatype":
        kinds = {
            constants.TYPECLASS_INTEGER: "i",
            constants.TYPECLASS_REAL: "f",
            constants.TYPECLASS_COMPLEX: "c",
        }
        with suppress(KeyError, ValueError):
            return cls.fromcode(f"{kinds[typeclass]}{size}")
        raise error(ERR_ARG, f"no datatype of class {typeclass} has {size} bytes")

    def _is_scalar(self) -> bool:
        return bool(self) and self._map.is_predefined and not self._map.dtype.names

    def Commit(self) -> Self:
        self._map.is_committed = True
        return self

    def Free(self) -> None:
        if self._map.is_predefined:
            raise error(ERR_TYPE, f"{self.name} is predefined, and cannot be freed")
        self._state = None

    def free(self) -> None:
        if not self.is_predefined:
            self.Free()

    def Dup(self) -> Self:
        copy = self._map.shifted(0)
        copy.is_committed = self._map.is_committed
        return self._of(copy)

    Create_dup = Dup

    def Create_contiguous(self, count: int) -> Self:
        return self._of(self._block(count))

    def Create_vector(self, count: int, blocklength: int, stride: int) -> Self:
        return self.Create_hvector(count, blocklength, whole(stride, "stride") * self.extent)

    def Create_hvector(self, count: int, blocklength: int, stride: int) -> Self:
        block = self._block(blocklength)
        return self._of(block.repeated(check_count(count), whole(stride, "stride")))

    def Create_indexed(self, blocklengths: Sequence[int], displacements: Sequence[int]) -> Self:
        extent = self.extent
        offsets = [each * extent for each in _wholes(displacements, "displacements")]
        return self.Create_hindexed(blocklengths, offsets)

    def Create_hindexed(self, blocklengths: Sequence[int], displacements: Sequence[int]) -> Self:
        lengths = _wholes(blocklengths, "blocklengths")
        return self._of(joined(_placed(lengths, displacements, [self] * len(lengths))))

    def Create_indexed_block(self, blocklength: int, displacements: Sequence[int]) -> Self:
        places = _wholes(displacements, "displacements")
        return self.Create_indexed([blocklength] * len(places), places)

    def Create_hindexed_block(self, blocklength: int, displacements: Sequence[int]) -> Self:
        places = _wholes(displacements, "displacements")
        return self.Create_hindexed([blocklength] * len(places), places)

    @classmethod
    def Create_struct(
        cls,
        blocklengths: Sequence[int],
        displacements: Sequence[int],
        datatypes: Sequence["Datatype"],
    ) -> Self:
        return cls._of(joined(_placed(blocklengths, displacements, datatypes), padded=True))

    def Create_subarray(
        self,
        sizes: Sequence[int],
        subsizes: Sequence[int],
        starts: Sequence[int],
        order: int = ORDER_C,
    ) -> Self:
        sizes, subsizes = _wholes(sizes, "sizes"), _wholes(subsizes, "subsizes")
        starts = _wholes(starts, "starts")
        _check_lengths(sizes=sizes, subsizes=subsizes, starts=starts)
        if order not in (ORDER_C, ORDER_FORTRAN):
            raise error(ERR_ARG, f"order must be ORDER_C or ORDER_FORTRAN, not {order!r}")
        axes = list(zip(sizes, subsizes, starts, strict=True))
        typemap, stride = self._map, self.extent
        for size, length, start in reversed(axes) if order == ORDER_C else axes:
            if not 0 <= start <= start + length <= size:
                raise error(ERR_ARG, f"{length} items from {start} do not fit an axis of {size}")
            typemap = typemap.repeated(length, stride).shifted(start * stride)
            stride *= size
        return self._of(typemap.resized(0, stride))

    def Create_resized(self, lb: int, extent: int) -> Self:
        return self._of(self._map.resized(whole(lb, "lb"), whole(extent, "extent")))

    Resized = Create_resized

    def _block(self, count: int) -> TypeMap:
        return self._map.repeated(check_count(count), self._map.extent)

    def Pack_size(self, count: int, comm: object) -> int:
        return check_count(count) * self._map.nbytes

    def Pack(self, inbuf: Any, outbuf: Any, position: int, comm: object) -> int:
        """Copies the items of `inbuf` to byte `position` of `outbuf`. Returns where they end."""
        region, window = self._window(inbuf, outbuf, position, packs=True)
        window[:] = region.read()
        return position + window.size

    def Unpack(self, inbuf: Any, position: int, outbuf: Any, comm: object) -> int:
        region, window = self._window(outbuf, inbuf, position, packs=False)
        region.write(window)
        return position + window.size

    def _window(
        self, items: Any, packed: Any, position: int, *, packs: bool
    ) -> tuple[Region, Array]:
        """The items, and the bytes of `packed` that stand for them."""
        memory = flat(items, not packs)
        region = Region([memory, memory.nbytes // (self.extent or 1), self], not packs)
        data = flat(packed, packs).view(np.uint8)
        if not 0 <= position <= data.size - region.nbytes:
            text = f"{region.nbytes} bytes from position {position} do not fit a buffer of "
            raise error(constants.ERR_TRUNCATE, f"{text}{data.size}", TruncationError)
        return region, data[position : position + region.nbytes]

    def __getattr__(self, name: str) -> Any:
        if name in _LEFT_OUT:
            raise unsupported(f"Datatype.{name}")
        raise AttributeError(f"'Datatype' object has no attribute {name!r}")


_LEFT_OUT = {"Create_darray", "Get_envelope", "Get_contents", "decode", "Get_attr", "Set_attr"}
_LEFT_OUT |= {"Pack_external", "Unpack_external", "Pack_external_size"}
_LEFT_OUT |= {"envelope", "contents", "combiner"}


def whole(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {brief(value)}") from None


def _wholes(values: Any, name: str) -> list[int]:
    if not is_iterable(values):
        raise TypeError(f"{name} must be a sequence of integers, not {brief(values)}")
    each = f"each of {name}"
    return [whole(value, each) for value in values]


def check_count(count: Any) -> int:
    number = whole(count, "a count")
    if number < 0:
        raise error(ERR_COUNT, f"a count cannot be negative, but this one is {number}", ValueError)
    return number


def of_dtype(dtype: np.dtype[Any]) -> Datatype | None:
    """The predefined datatype of an array's elements, if there is one."""
    return _BY_CODE.get(dtype.char) if dtype.isnative and dtype.kind in "biufc" else None


def _check_lengths(**lists: Sequence[Any]) -> None:
    if len(set(map(len, lists.values()))) > 1:
        lengths = ", ".join(f"{len(values)} {name}" for name, values in lists.items())
        raise ValueError(f"these must be equally many, but there are {lengths}")


def _placed(
    blocklengths: Sequence[int], displacements: Sequence[int], datatypes: Sequence[Datatype]
) -> list[TypeMap]:
    blocklengths = _wholes(blocklengths, "blocklengths")
    displacements = _wholes(displacements, "displacements")
    _check_lengths(blocklengths=blocklengths, displacements=displacements, datatypes=datatypes)
    for datatype in datatypes:
        if not isinstance(datatype, Datatype):
            raise TypeError(f"each of datatypes must be an MPI.Datatype, not {datatype!r}")
    return [
        datatype._block(length).shifted(offset)
        for length, offset, datatype in zip(blocklengths, displacements, datatypes, strict=True)
    ]


def _pair_end(dtype: np.dtype[Any]) -> int:
    assert dtype.fields is not None
    index, offset, *_ = dtype.fields["index"]
    return offset + index.itemsize


def _named(name: str, code: Any) -> Datatype:
    typemap = TypeMap.basic(np.dtype(code))
    typemap.name, typemap.is_predefined, typemap.is_committed = f"MPI_{name}", True, True
    datatype = Datatype._of(typemap, name)
    if typemap.dtype.kind in "biufc":
        _BY_CODE.setdefault(typemap.dtype.char, datatype)
    return datatype


def _pair(name: str, code: str) -> Datatype:
    return _named(name, np.dtype([("value", code), ("index", "i")], align=True))


# The first type that is defined with a code is the one that an array with that code has.
_BY_CODE: dict[str, Datatype] = {}

DATATYPE_NULL = Datatype._of(None, "DATATYPE_NULL")
C_BOOL = _named("C_BOOL", "?")
SIGNED_CHAR = _named("SIGNED_CHAR", "b")
SHORT = _named("SHORT", "h")
INT = _named("INT", "i")
LONG = _named("LONG", "l")
LONG_LONG = _named("LONG_LONG", "q")
UNSIGNED_CHAR = _named("UNSIGNED_CHAR", "B")
UNSIGNED_SHORT = _named("UNSIGNED_SHORT", "H")
UNSIGNED = _named("UNSIGNED", "I")
UNSIGNED_LONG = _named("UNSIGNED_LONG", "L")
UNSIGNED_LONG_LONG = _named("UNSIGNED_LONG_LONG", "Q")
FLOAT16_T = _named("FLOAT16_T", "e")
FLOAT = _named("FLOAT", "f")
DOUBLE = _named("DOUBLE", "d")
LONG_DOUBLE = _named("LONG_DOUBLE", "g")
C_FLOAT_COMPLEX = _named("C_FLOAT_COMPLEX", "F")
C_DOUBLE_COMPLEX = _named("C_DOUBLE_COMPLEX", "D")
C_LONG_DOUBLE_COMPLEX = _named("C_LONG_DOUBLE_COMPLEX", "G")
BYTE = _named("BYTE", "B")
PACKED = _named("PACKED", "B")
CHAR = _named("CHAR", "b")
WCHAR = _named("WCHAR", "i4")
AINT = _named("AINT", "p")
OFFSET = _named("OFFSET", "i8")
COUNT = _named("COUNT", "i8")
INT8_T = _named("INT8_T", "i1")
INT16_T = _named("INT16_T", "i2")
INT32_T = _named("INT32_T", "i4")
INT64_T = _named("INT64_T", "i8")
UINT8_T = _named("UINT8_T", "u1")
UINT16_T = _named("UINT16_T", "u2")
UINT32_T = _named("UINT32_T", "u4")
UINT64_T = _named("UINT64_T", "u8")
FLOAT32_T = _named("FLOAT32_T", "f")
FLOAT64_T = _named("FLOAT64_T", "d")
CXX_BOOL = _named("CXX_BOOL", "?")
CXX_FLOAT_COMPLEX = _named("CXX_FLOAT_COMPLEX", "F")
CXX_DOUBLE_COMPLEX = _named("CXX_DOUBLE_COMPLEX", "D")
CXX_LONG_DOUBLE_COMPLEX = _named("CXX_LONG_DOUBLE_COMPLEX", "G")
CHARACTER = _named("CHARACTER", "b")
LOGICAL = _named("LOGICAL", "i4")
INTEGER = _named("INTEGER", "i4")
REAL = _named("REAL", "f")
DOUBLE_PRECISION = _named("DOUBLE_PRECISION", "d")
COMPLEX = _named("COMPLEX", "F")
DOUBLE_COMPLEX = _named("DOUBLE_COMPLEX", "D")
INTEGER1 = _named("INTEGER1", "i1")
INTEGER2 = _named("INTEGER2", "i2")
INTEGER4 = _named("INTEGER4", "i4")
INTEGER8 = _named("INTEGER8", "i8")
REAL2 = _named("REAL2", "e")
REAL4 = _named("REAL4", "f")
REAL8 = _named("REAL8", "d")
COMPLEX8 = _named("COMPLEX8", "F")
COMPLEX16 = _named("COMPLEX16", "D")

SHORT_INT = _pair("SHORT_INT", "h")
INT_INT = _pair("INT_INT", "i")
LONG_INT = _pair("LONG_INT", "l")
FLOAT_INT = _pair("FLOAT_INT", "f")
DOUBLE_INT = _pair("DOUBLE_INT", "d")
LONG_DOUBLE_INT = _pair("LONG_DOUBLE_INT", "g")

TWOINT = INT_INT
UNSIGNED_INT = UNSIGNED
SIGNED_SHORT = SHORT
SIGNED_INT = INT
SIGNED_LONG = LONG
SIGNED_LONG_LONG = LONG_LONG
BOOL = C_BOOL
C_COMPLEX = C_FLOAT_COMPLEX
SINT8_T = INT8_T
SINT16_T = INT16_T
SINT32_T = INT32_T
SINT64_T = INT64_T
F_BOOL = LOGICAL
F_INT = INTEGER
F_FLOAT = REAL
F_DOUBLE = DOUBLE_PRECISION
F_COMPLEX = COMPLEX
F_FLOAT_COMPLEX = COMPLEX
F_DOUBLE_COMPLEX = DOUBLE_COMPLEX

_BY_CODE.update({"c": CHAR, "S": CHAR, "S1": CHAR, "s": CHAR, "u": WCHAR, "w": WCHAR, "U": WCHAR})
# Private in mpi4py, but many programs look their arrays' types up in it.
_typedict = dict(_BY_CODE)

__all__ = ["Datatype", "_typedict"]
__all__ += [name for name, value in list(globals().items()) if isinstance(value, Datatype)]
