"""What the ranks must agree on in a collective, and what to do if they do not."""

from typing import NamedTuple

from tercet._errors import shorten

_LONGEST_TEXT = 200


class Signature(NamedTuple):
    """cpp/core/signature.hpp has the same fields, with the last three as its `extras`."""

    name: str
    dtype: str | None = None  # "None" on a rank that takes whatever the root has.
    op: str | None = None
    algorithm: str | None = None
    root: int | None = None
    shape: tuple[int, ...] | None = None  # It starts with -1 where ranks may differ in that.
    counts: tuple[int, ...] | None = None
    weighted: bool = False
    reproducible: bool = False
    text: str = ""  # Any other argument, such as a dict or a grid.

    def __str__(self) -> str:
        axes = "" if self.shape is None else f"[{_listed(self.shape)}]"
        words = [
            self.text or (self.dtype and f"{self.dtype}{axes}"),
            self.counts and f"counts=[{_listed(self.counts)}]",
            self.op and f"op={self.op}",
            self.root is not None and f"root={self.root}",
            self.weighted and "weight=given",
            self.reproducible and "reproducible=True",
            self.algorithm and f"algorithm={self.algorithm}",
        ]
        return f"{self.name}({', '.join(word for word in words if isinstance(word, str) and word)})"

    @property
    def extras(self) -> bytes:
        flags = f"{self.weighted:d}{self.reproducible:d}"
        extras = f"{flags}{shorten(self.text, _LONGEST_TEXT)}"
        return b"" if extras == "00" else extras.encode(errors="replace")

    @classmethod
    def parse(cls, published: str) -> "Signature | None":
        """None for one that is no longer on record."""
        if not published:
            return None
        fields = [*published.split("\x1f", 7), *[""] * 7]  # A long one is cut.
        name, dtype, op, algorithm, root, shape, counts, extras = fields[:8]
        return cls(
            name,
            dtype or None,
            op or None,
            algorithm or None,
            int(root) if root else None,
            _numbers(shape),
            _numbers(counts),
            extras[:1] == "1",
            extras[1:2] == "1",
            extras[2:],
        )


def remedy(signatures: list[Signature]) -> str:
    def differ(field: str, among: list[Signature] = signatures) -> bool:
        return len({getattr(each, field) for each in among}) > 1

    if not signatures:
        return "They disagreed at a call that is no longer on record."
    if differ("name"):
        return "Every rank must make the same collective calls, in the same order."
    for field in ("root", "op", "algorithm"):
        if differ(field):
            return f"Every rank must pass the same {field}."
    if differ("reproducible"):
        return "Either every rank passes reproducible=True, or none does."
    if differ("weighted"):
        return "Either every rank passes a weight, or none does."
    if any(each.text.startswith("{") for each in signatures):
        return "Every rank must pass a dict with the same keys, dtypes and shapes."
    if differ("text"):
        return "Every rank must describe the same grid."
    known = [each for each in signatures if each.dtype not in (None, "None")]
    if differ("dtype", known):
        if any(each.dtype == "number" for each in known):
            return "Either every rank passes a Python number, or every rank passes an array."
        return "Every rank must pass the same dtype. Convert with astype; an empty list is float64."
    if differ("counts", [each for each in signatures if each.counts]):
        return "Every rank must pass the same counts."
    if signatures[0].name.endswith("v") or signatures[0].name == "exact_sum":
        return "The pieces may differ in length along axis 0 only."
    if differ("shape", known):
        return "Every rank must pass the same shape. For pieces of different length use allgatherv."
    return "They disagreed at an earlier call, which is no longer on record."


def _numbers(text: str) -> tuple[int, ...] | None:
    """In a list that was cut short, -2 stands for the rest."""
    words = filter(None, text.strip("[]").split(", "))
    return tuple(int(w) if w.lstrip("-").isdecimal() else -2 for w in words) if text else None


def _listed(numbers: tuple[int, ...]) -> str:
    return ", ".join({-1: "*", -2: "..."}.get(number, str(number)) for number in numbers)
