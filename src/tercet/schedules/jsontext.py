"""JSON text from anywhere: decoding it, and finding the line of a fault in it.

msgspec checks types quickly, but gives no lines and lets a key come twice. The slower means here
run only once something is known to be wrong.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tercet._errors import excerpt

MAX_BRACKETS = 1 << 24
MAX_NESTING = 32
MAX_SEARCHED = 1 << 20  # Tokens. A fault further on is named without its line.

Place = tuple[str | int, ...]  # Keys and indices, from the outside in.

_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+"?)(\s*:)?|[][{}]|[^][{}\s,:"]+', re.DOTALL)


class Fault(Exception):
    """What is wrong in a text, at a JSON path or a character's offset if either is known."""

    def __init__(self, cause: str, where: Place | int | None = None) -> None:
        self.cause = cause
        self.where = where

    def describe(self, text: str) -> str:
        """The place and the cause, to follow a file's name."""
        if self.where is None:
            return f": {self.cause}"
        if isinstance(self.where, int):
            return f", line {_line(text, self.where)}: {self.cause}"
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.where)
        token = find(text, self.where)
        line = f", line {_line(text, token.start())}" if token else ""
        return f"{line}, at ${path}: {self.cause}"


def decode(data: bytes) -> str:
    """The text of UTF-8, UTF-16 or UTF-32, with or without a BOM, and with plain line ends."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        bad = error.object[error.start]
        raise Fault(
            f"line {line} is not {error.encoding.upper()} text (byte {bad:#04x}); "
            "save the file as UTF-8"
        ) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def check_nesting(text: str) -> None:
    """Call this before a parser that recurses."""
    depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth > MAX_NESTING:
            raise Fault(f"brackets nest deeper than the limit of {MAX_NESTING}", token.start())


def check_outline(text: str) -> None:
    """Refuse, before anything is built, JSON that is no object or has too many parts to hold."""
    if start := re.match(r"\s*\[", text):
        raise Fault("not a schedule file: it holds a list, not an object", start.end() - 1)
    if (count := text.count("[") + text.count("{")) > MAX_BRACKETS:
        raise Fault(f"{count} lists and objects are past the limit of {MAX_BRACKETS}")


def check_syntax(text: str) -> None:
    """Raise Fault unless `text` is JSON in which no object has a key twice."""
    repeated: list[str] = []

    def forget(pairs: list[tuple[str, Any]]) -> None:
        if len(dict(pairs)) < len(pairs) and not repeated:
            repeated.append(Counter(key for key, _ in pairs).most_common(1)[0][0])

    try:
        json.loads(text, object_pairs_hook=forget, parse_int=len)  # `int` refuses huge numbers.
    except json.JSONDecodeError as error:
        rest = text[error.pos : error.pos + 200].strip()
        if not rest or (error.msg.startswith("Unterminated") and "\n" not in rest):
            cause = "the JSON ends too soon; the file may be cut off"
        elif rest.startswith(("//", "/*", "#")):
            cause = "not valid JSON: comments are not allowed"
        elif rest[0] in "]}" and text[: error.pos].rstrip().endswith(","):
            cause = f"not valid JSON: a trailing comma comes before {rest[0]!r}"
        else:
            problem = error.msg.removesuffix(" at").lower()
            cause = f"not valid JSON: {problem} at {excerpt(rest.splitlines()[0])!r}"
        raise Fault(cause, error.pos) from None
    if repeated:
        seen = set()
        for place, token in _values(text):
            if place and isinstance(place[-1], str):
                if place in seen:
                    raise Fault(f"the key {excerpt(place[-1])!r} comes twice", token.start())
                seen.add(place)
        raise Fault(f"the key {excerpt(repeated[0])!r} comes twice in one object")


def find(text: str, place: Place) -> re.Match[str] | None:
    """The first token of the value at `place`."""
    return next((token for here, token in _values(text) if here == place), None)


def parse_path(path: str) -> Place:
    """The place that msgspec writes as "$.lanes[0].share"."""
    return tuple(key or int(index) for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", path))


def _values(text: str) -> Iterator[tuple[Place, re.Match[str]]]:
    """The place and first token of the values in well-formed JSON, as far as is searched."""
    place: list[str | int] = []
    for token in islice(_TOKEN.finditer(text), MAX_SEARCHED):
        if token[2]:
            place[-1] = json.loads(token[1]) if "\\" in token[1] else token[1][1:-1]
        elif token[0] in "]}":
            place.pop()
        else:
            if place and isinstance(place[-1], int):
                place[-1] += 1
            yield tuple(place), token
            if token[0] in "[{":
                place.append(-1 if token[0] == "[" else "")


def _line(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
