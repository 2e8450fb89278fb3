"""Quantities as people write them: "4096", "1MiB", "1MB", "32B..128MiB"."""

import re
from fractions import Fraction
from numbers import Integral

_BINARY = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
_DECIMAL = {"kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}
_BYTES_IN = {"": 1, "b": 1} | {unit.lower(): n for unit, n in (_BINARY | _DECIMAL).items()}
_QUANTITY = re.compile(r"\s*(-?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE]\d{1,2})?)\s*([A-Za-z]*)\s*")
_RANGE_FACTOR = 4


def parse_size(size: int | str) -> int:
    """The bytes in a size such as 4096, "1.5KiB" (binary) or "1MB" (decimal)."""
    if isinstance(size, bool) or not isinstance(size, Integral | str):
        raise TypeError(f"a size is a whole number of bytes or text such as '1MiB', not {size!r}")
    match = _QUANTITY.fullmatch(str(size))
    if match is None:
        raise ValueError(f"cannot read the size {size!r}; write it like 4096, 64KiB or 1MB")
    number, unit = match.groups()
    _check_size_unit(size, number, unit)
    value = Fraction(number) * _BYTES_IN[unit.lower()]
    if value < 0:
        raise ValueError(f"the size {size!r} is negative")
    if value.denominator != 1:
        raise ValueError(f"the size {size!r} is not a whole number of bytes")
    return int(value)


def _check_size_unit(size: int | str, number: str, unit: str) -> None:
    """Refuse a unit that could be read in two ways, rather than guess."""
    if f"{unit}ib".lower() in _BYTES_IN:
        prefix = unit.upper()
        raise ValueError(
            f"the size {size!r} is ambiguous; write {number}{prefix}iB (binary)"
            f" or {number}{prefix}B (decimal)"
        )
    if unit.lower() not in _BYTES_IN:
        known = ", ".join(["B", *_BINARY, *_DECIMAL])
        raise ValueError(f"the size {size!r} has an unknown unit {unit!r}; use one of {known}")
    # "1mb" is only lazy typing, but "1Mb" spells megabits.
    if unit.endswith("b") and not unit.islower():
        raise ValueError(f"the size {size!r} is in bits; for bytes write {number}{unit[:-1]}B")


def parse_sizes(text: str) -> list[int]:
    """The bytes in a comma list of sizes and ranges, in the order given and without repeats.

    The range "32B..128MiB" grows by factors of 4 and includes both ends.
    """
    sizes: list[int] = []
    for item in text.split(","):
        ends = item.split("..")
        if len(ends) > 2 or "..." in item or not all(end.strip() for end in ends):
            raise ValueError(
                f"cannot read the sizes {text!r}; write them like 1MiB, 8B,1KiB or 8B..64MiB"
            )
        size, last = parse_size(ends[0]), parse_size(ends[-1])
        if size > last:
            raise ValueError(
                f"the range {item.strip()!r} runs backwards; put the smaller end first"
            )
        if size == 0 < last:
            raise ValueError(f"the range {item.strip()!r} cannot grow from 0; start it at 1B")
        while size < last:
            sizes.append(size)
            size *= _RANGE_FACTOR
        sizes.append(last)
    return list(dict.fromkeys(sizes))


def format_size(size: int) -> str:
    """The size in the largest unit that holds it exactly, so that `parse_size` reads it back."""
    for unit, factor in sorted((_BINARY | _DECIMAL).items(), key=lambda item: -item[1]):
        if size and size % factor == 0:
            return f"{size // factor} {unit}"
    return f"{size} B"
