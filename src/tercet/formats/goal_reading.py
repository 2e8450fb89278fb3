"""Reading GOAL, by the grammar of LogGOPSim's `txt2bin`. `docs/formats.md` lists what differs."""

import io
import json
import os
import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NoReturn

import numpy as np

from tercet._errors import excerpt
from tercet._inputs import read_bounded
from tercet.formats.operations import MAX_NUMBER
from tercet.schedules.symmetry import Ints

MAX_FILE_BYTES = 256 << 20
MAX_OPERATIONS = 1 << 22
MAX_RANKS = 1 << 20
MAX_LINE = 1 << 16
MAX_LINES = 1 << 24

SEND, RECV, CALC = range(3)
ANY = -1

_SNIFFED_BYTES = 1 << 16
_LABEL = r"([A-Za-z]\w*)"
_NUMBER = r"(\d{1,30})"
_WILD = r"(-1|\d{1,30})"
_compile = partial(re.compile, flags=re.ASCII)
_OPERATION = _compile(
    rf"(?:{_LABEL}\s*:\s*)?(?:(?:send\s*{_NUMBER}\s*b\s*to\s*{_NUMBER}"
    rf"|recv\s*{_NUMBER}\s*b\s*from\s*{_WILD})(?:\s*tag\s*{_WILD})?|calc\s*{_NUMBER})"
    rf"(?:\s*cpu\s*{_NUMBER})?(?:\s*nic\s*{_NUMBER})?"
)
_DEPENDENCY = _compile(rf"{_LABEL}\s+(i?)requires\s+{_LABEL}")
_HEADER = _compile(rf"num_ranks\s*{_NUMBER}\b")
_OPENING = _compile(rf"rank\s*{_NUMBER}\s*(\{{|$)")
_COMMENT = _compile(r"//|#|/\*")
_PLAIN_OPERATION = re.compile(rb"\n[ \t]*+(?:\w++[ \t]*+:[ \t]*+)?(?:send|recv|calc)[ \t]++\d")
_FORMS = {
    "send": "'l1: send 8b to 1 tag 0', with an optional 'cpu 0' and 'nic 0' after it",
    "recv": "'l1: recv 8b from 1 tag 0', with an optional 'cpu 0' and 'nic 0' after it",
    "calc": "'l1: calc 100', in whole nanoseconds, with an optional 'cpu 0' after it",
    "requires": "'l2 requires l1' or 'l2 irequires l1'",
}


@dataclass(frozen=True, eq=False)
class Goal:
    """A file's operations in the order of their lines. It is not yet known to be able to finish."""

    ranks: int
    kind: Ints
    rank: Ints
    peer: Ints
    tag: Ints
    amount: Ints  # Bytes, or a calc's nanoseconds.
    cpu: Ints
    nic: Ints
    line: Ints
    labels: list[str | None]
    requires: Ints  # Rows (a, b): b starts after a ends.
    irequires: Ints  # Rows (a, b): b starts after a starts.

    def describe(self, index: int) -> str:
        label, peer = self.labels[index], self.peer[index]
        what = (f"send to {peer}", f"recv from {peer}", "calc")[self.kind[index]]
        name = f"{excerpt(label)}: " if label else ""
        return f"line {self.line[index]} (rank {self.rank[index]}, {name}{what})"


def too_large() -> str:
    return f"the file is larger than the limit of {MAX_FILE_BYTES / 2**20:g} MiB for GOAL"


def is_goal(path: str) -> bool:
    """By its suffix, or by a `num_ranks` near the start of a regular file."""
    if path.lower().endswith(".goal"):
        return True
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = _text(file.read(_SNIFFED_BYTES)).read()
    return re.search(r"(?:^|\*/)[ \t]*num_ranks[ \t]*\d", start, re.MULTILINE) is not None


def read_goal(path: str) -> Goal:
    """A file that is damaged or past a limit raises ValueError, with the line and the cause."""
    if (content := read_bounded(path, MAX_FILE_BYTES)) is None:
        raise ValueError(f"{path}: {too_large()}")
    if max(content.count(b"\n"), content.count(b"\r")) > MAX_LINES:
        raise ValueError(f"{path}: there are more lines than the limit of {MAX_LINES:,}")
    reader = _Reader(path)
    if line := _line_past_limit(content):
        reader.fail(_too_many(), line)
    return reader.read(iter(partial(_text(content).readline, MAX_LINE + 1), ""))


def _too_many() -> str:
    return f"more operations than the limit of {MAX_OPERATIONS:,}"


def _line_past_limit(content: bytes) -> int | None:
    """A quick count, ahead of the parse, of the operations that no comment can hide."""
    if sum(map(content.count, (b"send", b"recv", b"calc"))) <= MAX_OPERATIONS:
        return None
    start = content.rfind(b"*/") + 1
    stop = content.find(b"/*", start)
    found = _PLAIN_OPERATION.finditer(content, start, len(content) if stop < 0 else stop)
    extra = next(islice(found, MAX_OPERATIONS, None), None)
    return content.count(b"\n", 0, extra.end()) + 1 if extra else None


def _text(content: bytes) -> io.TextIOWrapper:
    """GOAL is ASCII, so a byte that does not decode is in a comment, or fails with its line."""
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), "replace")


class _Reader:
    def __init__(self, path: str) -> None:
        self.path = path
        self.line = 0
        self.ranks = 0
        self.rows = array("q")  # The columns of `Goal` from `kind` to `line`, row after row.
        self.labels: list[str | None] = []
        self.edges = array("q"), array("q")
        self.opened: dict[int, int] = {}  # The line of each rank's block.
        # Of the block that is open:
        self.rank: int | None = None
        self.brace_is_due = False
        self.known: dict[str, int] = {}
        self.early: list[tuple[int, str, str, str]] = []  # Dependencies ahead of their labels.

    def fail(self, cause: str, line: int | None = None) -> NoReturn:
        raise ValueError(f"{self.path}, line {line or self.line}: {cause}")

    def read(self, lines: Iterable[str]) -> Goal:
        for text in self.statements(lines):
            rest = text
            while rest:
                rest = self.take(rest).lstrip()
        if not self.ranks:
            raise ValueError(f"{self.path} is not GOAL text: it has no line such as 'num_ranks 4'")
        if self.rank is not None:
            self.fail(f"the block of rank {self.rank} is never closed", self.opened[self.rank])
        if len(self.opened) < self.ranks:
            missing = next(rank for rank in range(self.ranks) if rank not in self.opened)
            self.fail(
                f"the file ends with no block for rank {missing}; "
                f"an idle rank needs 'rank {missing} {{ }}'"
            )
        kind, rank, peer, tag, amount, cpu, nic, line = np.array(self.rows).reshape(-1, 8).T
        ends, starts = (np.array(each).reshape(-1, 2) for each in self.edges)
        return Goal(
            self.ranks, kind, rank, peer, tag, amount, cpu, nic, line, self.labels, ends, starts
        )

    def statements(self, lines: Iterable[str]) -> Iterator[str]:
        """Each line without its comments."""
        comment_from = 0
        for self.line, saved in enumerate(lines, start=1):
            if saved == "\n":
                continue
            if "\0" in saved:
                self.fail("this is binary data; give the GOAL text, not the output of txt2bin")
            if len(saved) > MAX_LINE:
                self.fail(f"the line is longer than the limit of {MAX_LINE:,} characters")
            text = saved.replace("\N{NO-BREAK SPACE}", " ")  # As pasted from a web page.
            if not (comment_from or "/" in text or "#" in text):
                yield text.strip()
                continue
            kept, at = [], 0
            while True:
                if comment_from:
                    if (close := text.find("*/", at)) < 0:
                        break
                    comment_from, at = 0, close + 2
                mark = _COMMENT.search(text, at)
                kept.append(text[at : mark.start() if mark else None])
                if not mark or mark[0] != "/*":
                    break
                comment_from, at = self.line, mark.end()
            yield " ".join(kept).strip()
        if comment_from:
            self.fail("this comment is never closed", comment_from)

    def take(self, text: str) -> str:
        """Reads one statement, and returns the rest of the line."""
        if self.rank is None:
            return self.take_outside(text)
        if self.brace_is_due:
            if text[0] != "{":
                self.fail(f"expected '{{' after 'rank {self.rank}', not {excerpt(text)!r}")
            self.brace_is_due = False
            return text[1:]
        if found := _DEPENDENCY.fullmatch(text):
            self.depend(found[1], found[2], found[3])
        elif found := _OPERATION.fullmatch(text):
            self.add(found, self.rank)
        elif "}" in text:
            last, _, rest = text.partition("}")
            if last:
                self.take(last.rstrip())
            self.close()
            return rest
        elif _OPENING.match(text):
            self.fail(f"a new block begins, but that of rank {self.rank} has no '}}'")
        else:
            forms = (form for word, form in _FORMS.items() if word in text.lower())
            expected = next(forms, "send, recv, calc, requires, irequires or '}'")
            self.fail(f"cannot read {excerpt(text)!r}: expected {expected}")
        return ""

    def take_outside(self, text: str) -> str:
        if found := _HEADER.match(text):
            if self.ranks:
                self.fail("a second num_ranks; a file holds one schedule")
            self.ranks = int(found[1])
            if not 1 <= self.ranks <= MAX_RANKS:
                self.fail(f"num_ranks must be from 1 to {MAX_RANKS:,}, not {self.ranks}")
            return text[found.end() :]
        found = _OPENING.match(text)
        if not self.ranks:
            if text.startswith("num_ranks"):
                self.fail(f"cannot read {excerpt(text)!r}: expected a line such as 'num_ranks 4'")
            if found or _OPERATION.fullmatch(text):
                self.fail(f"{excerpt(text)!r} comes before any line such as 'num_ranks 4'")
            return ""  # A title or a log line.
        if not found:
            self.fail(f"cannot read {excerpt(text)!r}: expected a block such as 'rank 0 {{'")
        rank = int(found[1])
        self.check_rank(rank)
        if rank in self.opened:
            self.fail(f"rank {rank} already has a block, at line {self.opened[rank]}")
        self.rank, self.opened[rank], self.brace_is_due = rank, self.line, not found[2]
        return text[found.end() :]

    def check_rank(self, rank: int) -> None:
        if rank >= self.ranks:
            self.fail(f"there is no rank {rank}, as num_ranks is {self.ranks}")

    def add(self, found: re.Match[str], rank: int) -> None:
        label, sent, target, taken, source, tag, length, cpu, nic = found.groups()
        kind = SEND if sent else RECV if taken else CALC
        peer = int(target or source or rank)
        self.check_rank(peer)
        numbers = int(tag or 0), int(sent or taken or length), int(cpu or 0), int(nic or 0)
        if max(numbers) > MAX_NUMBER:
            self.fail(f"the number {max(numbers)} is past the limit of 2^62")
        if kind == SEND and numbers[0] == ANY:
            self.fail("a send needs a tag from 0 up; only a recv may have the wildcard -1")
        index = len(self.labels)
        if index == MAX_OPERATIONS:
            self.fail(_too_many())
        if label and self.known.setdefault(label, index) != index:
            first = self.rows[8 * self.known[label] + 7]
            self.fail(f"rank {rank} already has the label {excerpt(label)}, at line {first}")
        self.labels.append(label)
        self.rows.extend((kind, rank, peer, *numbers, self.line))

    def depend(self, later: str, on_start: str, earlier: str) -> None:
        if later in self.known and earlier in self.known:
            self.edges[bool(on_start)].extend((self.known[earlier], self.known[later]))
        elif len(self.early) < MAX_OPERATIONS:
            self.early.append((self.line, later, on_start, earlier))
        else:
            self.fail(f"more than {MAX_OPERATIONS:,} dependencies come before their operations")

    def close(self) -> None:
        for line, later, on_start, earlier in self.early:
            for label in (later, earlier):
                if label not in self.known:
                    self.fail(f"rank {self.rank} has no operation {excerpt(label)}", line)
            self.depend(later, on_start, earlier)
        self.rank, self.known, self.early = None, {}, []
