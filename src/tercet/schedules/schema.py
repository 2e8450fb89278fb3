"""What a schedule file may hold. docs/files.md describes it for readers."""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from tercet._errors import excerpt
from tercet.schedules import jsontext
from tercet.schedules.jsontext import Fault
from tercet.schedules.model import MAX_BUFFERS, MAX_LANES, MAX_SOURCES, MAX_STEPS, OUTPUT
from tercet.schedules.shapes import MAX_DIMENSIONS, MAX_RANKS

FORMAT = "tercet-schedule"
VERSION = 1
_DIAGNOSED = 1 << 22  # Characters. The syntax of a longer file is left to msgspec, which is fast.

Rank = Annotated[int, Meta(ge=0, le=MAX_RANKS - 1)]
Buffer = Annotated[int, Meta(ge=0, le=MAX_BUFFERS - 1)]
Block = Annotated[int, Meta(ge=0, le=MAX_RANKS**2 - 1)]
Side = Annotated[int, Meta(ge=1, le=MAX_RANKS)]
Sides = Annotated[list[Side], Meta(min_length=1, max_length=MAX_DIMENSIONS)]


class MoveRecord(Struct, forbid_unknown_fields=True, gc=False):
    op: Literal["copy", "reduce"]
    to: Rank
    sender: Rank | UnsetType = msgspec.field(default=UNSET, name="from")
    blocks: Annotated[tuple[Block | str, ...], Meta(min_length=1)] | UnsetType = UNSET
    source: Annotated[tuple[Buffer, ...], Meta(min_length=1, max_length=MAX_SOURCES)] = (OUTPUT,)
    target: Buffer = OUTPUT


class SymmetryRecord(Struct, forbid_unknown_fields=True):
    sides: Sides
    kinds: list[Literal["shift", "xor", "negated-xor", "mirror"]]


class LaneRecord(Struct, forbid_unknown_fields=True):
    share: str
    blocks: Annotated[int, Meta(ge=1, le=MAX_RANKS**2)]
    steps: Annotated[list[tuple[MoveRecord, ...]], Meta(max_length=MAX_STEPS)]
    symmetry: SymmetryRecord | None = None


class Document(Struct, forbid_unknown_fields=True):
    format: Literal["tercet-schedule"]
    version: Literal[1]
    collective: str
    name: str
    shape: Sides
    lanes: Annotated[list[LaneRecord], Meta(min_length=1, max_length=MAX_LANES)]


def parse(text: str) -> Document:
    """The document in `text`, with every key and type checked. Raises Fault."""
    if not text or text.isspace():
        raise Fault("the file is empty")
    jsontext.check_outline(text)
    try:
        # This cannot recurse deeply, as it stops at the first value that the types do not allow.
        msgspec.json.decode(text, type=Document)
    except msgspec.DecodeError as error:
        # The plainest cause first: a newer format may well have keys that we do not know.
        if len(text) <= _DIAGNOSED:
            jsontext.check_nesting(text)
            jsontext.check_syntax(text)
        else:
            try:
                msgspec.json.decode(text, type=msgspec.Raw)
            except (msgspec.DecodeError, RecursionError) as syntax:
                raise _explain(text, str(syntax)) from None
        _check_version(text)
        raise _explain(text, str(error)) from None
    jsontext.check_syntax(text)
    # Decoded again, because to hold it during the check would double the memory.
    return msgspec.json.decode(text, type=Document)


def _check_version(text: str) -> None:
    name = jsontext.find(text, ("format",))
    if f'"{FORMAT}"' not in (name[0] if name else text):
        raise Fault(f'not a schedule file: it lacks "format": "{FORMAT}"', name and name.start())
    version = jsontext.find(text, ("version",))
    if version and re.fullmatch(r"[0-9]{1,9}", version[0]) and int(version[0]) > VERSION:
        raise Fault(
            f"the file has format version {version[0]}, and this Tercet reads up to version "
            f"{VERSION}; upgrade Tercet to read it",
            version.start(),
        )


def _explain(text: str, message: str) -> Fault:
    """msgspec's message, with the value that it is about."""
    if malformed := re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", message):
        # Python's own parser lets a few things through, such as NaN.
        before = text.encode()[: int(malformed[2])].decode(errors="ignore")
        rest = excerpt(text[len(before) :].partition("\n")[0])
        return Fault(f"not valid JSON: {malformed[1]} at {rest!r}", len(before))
    cause, at, path = message.rpartition(" - at `$")
    cause, place = (cause, jsontext.parse_path(path)) if at else (message, ())
    cause = cause[0].lower() + cause[1:200]
    if unknown := re.fullmatch(r"object contains unknown field `(.*)`", cause):
        return Fault(f"unknown key {unknown[1]!r}", (*place, unknown[1]))
    token = jsontext.find(text, place)
    if cause.startswith("invalid enum value") and token:
        choices = {"op": '"copy" or "reduce"', "version": str(VERSION)}
        allowed = choices.get(str(place[-1]), '"shift", "xor", "negated-xor" or "mirror"')
        cause = f"expected {allowed}"
    if token and token[0] not in "[{":
        cause += f", but the file has {excerpt(token[0])}"
    return Fault(cause, place)
