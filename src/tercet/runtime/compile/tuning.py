"""Tuning tables: what `tercet tune` found fastest on a machine, as a file that "auto" reads."""

import json
import os
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from tercet._errors import excerpt
from tercet._files import write_file
from tercet._inputs import processor_name, read_bounded
from tercet.algorithms import registry
from tercet.schedules import jsontext
from tercet.schedules.collectives import Collective, parse_collective
from tercet.schedules.jsontext import Fault, Place

FORMAT, VERSION = "tercet-tuning", 1
MAX_FILE_BYTES = 1 << 20
_NUMBERS = ("ranks", "min_bytes", "max_bytes")


class Rule(NamedTuple):
    collective: Collective
    ranks: int
    min_bytes: int
    max_bytes: int
    algorithm: str


@dataclass(frozen=True, eq=False)
class Table:
    path: str
    machine: str
    rules: tuple[Rule, ...]

    def find(self, collective: Collective, ranks: int, size_bytes: int) -> Rule | None:
        for rule in self.rules:
            if rule[:2] == (collective, ranks) and rule.min_bytes <= size_bytes <= rule.max_bytes:
                return rule
        return None


def this_machine() -> str:
    return f"{processor_name()}, {os.cpu_count()} cores"


def load(path: str) -> Table:
    """Raises ValueError, with the line and the cause, unless the file is a whole table."""
    text = ""
    try:
        if (content := read_bounded(path, MAX_FILE_BYTES)) is None:
            raise Fault(f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        text = jsontext.decode(content)
        jsontext.check_nesting(text)
        jsontext.check_syntax(text)
        if huge := re.search(r"\d{200}", text):
            raise Fault("this number is too long", huge.start())
        return _read(json.loads(text), os.path.abspath(path))
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except Fault as fault:
        raise ValueError(f"{path}{fault.describe(text)}") from None


def save(table: Table) -> None:
    rules = ",\n".join(f"    {json.dumps(rule._asdict())}" for rule in sorted(table.rules))
    write_file(
        Path(table.path),
        f'{{\n  "format": "{FORMAT}",\n  "version": {VERSION},\n'
        f'  "machine": {json.dumps(table.machine)},\n  "rules": [\n{rules}\n  ]\n}}\n'.encode(),
    )


def pack(table: Table) -> bytes:
    """A table that has been checked, as bytes for the other ranks."""
    return json.dumps([table.path, table.machine, table.rules]).encode()


def unpack(packed: bytes) -> Table:
    path, machine, rules = json.loads(packed)
    return Table(path, machine, tuple(Rule(Collective(name), *rest) for name, *rest in rules))


def _read(document: Any, path: str) -> Table:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Fault(f'not a tuning table: it lacks "format": "{FORMAT}"')
    version = _field(document, "version", int, ())
    if version != VERSION:
        cause = f"the table is of version {version}, and this Tercet reads version {VERSION}"
        raise Fault(cause, ("version",))
    _refuse_others(document, ("format", "version", "machine", "rules"), ())
    rows = _field(document, "rules", list, ())
    rules = [_rule(row, ("rules", index)) for index, row in enumerate(rows)]
    for first, second in pairwise(sorted(range(len(rules)), key=rules.__getitem__)):
        low, high = rules[first], rules[second]
        if low[:2] == high[:2] and high.min_bytes <= low.max_bytes:
            cause = f"two rules cover {high.collective} of {high.min_bytes} B on {high.ranks} ranks"
            raise Fault(cause, ("rules", max(first, second)))
    return Table(path, _field(document, "machine", str, ()), tuple(rules))


def _rule(row: Any, place: Place) -> Rule:
    if not isinstance(row, dict):
        raise Fault("a rule must be an object", place)
    _refuse_others(row, Rule._fields, place)
    ranks, low, high = (_field(row, key, int, place) for key in _NUMBERS)
    if ranks < 1 or not 0 <= low <= high:
        raise Fault("a rule needs 1 or more ranks, and 0 <= min_bytes <= max_bytes", place)
    algorithm = _field(row, "algorithm", str, place)
    try:
        collective = parse_collective(_field(row, "collective", str, place))
    except ValueError as error:
        raise Fault(str(error), (*place, "collective")) from None
    if not (
        registry.is_built_in(collective, algorithm)
        and not registry.levels(collective, algorithm)
        and registry.variants(collective, algorithm) == (algorithm,)
    ):
        cause = f"{excerpt(algorithm)!r} is no built-in algorithm for {collective}"
        raise Fault(f"{cause}; see `tercet algorithms {collective}`", (*place, "algorithm"))
    return Rule(collective, ranks, low, high, algorithm)


def _field(record: dict[str, Any], key: str, kind: type, place: Place) -> Any:
    if key not in record:
        raise Fault(f"the key {key!r} is missing", place or None)
    if type(record[key]) is not kind:
        wanted = {int: "a whole number", str: "a text", list: "a list"}[kind]
        shown = excerpt(json.dumps(record[key]))
        raise Fault(f"{key} must be {wanted}, not {shown}", (*place, key))
    return record[key]


def _refuse_others(record: dict[str, Any], keys: tuple[str, ...], place: Place) -> None:
    for key in record.keys() - keys:
        raise Fault(f"the key {excerpt(key)!r} is not one of {', '.join(keys)}", place or None)
