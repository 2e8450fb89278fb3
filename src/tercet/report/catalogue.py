"""The algorithms and their costs, as a table for each collective."""

from collections.abc import Sequence
from itertools import groupby

from tercet.report.records import Row
from tercet.report.tables import Column, table_text

_LEGEND = (
    "volume: the most that one rank sends, in units of the size.\n"
    "ports: the most messages that one rank sends in a step."
)


def _yes_or_no(value: bool) -> str:
    return "yes" if value else "no"


_COLUMNS = (
    Column("algorithm", "algorithm"),
    Column("steps", "steps"),
    Column("volume", "volume", show="{:.3f}".format),
    Column("max_messages_per_step", "ports"),
    Column("identical_bits", "identical bits", show=_yes_or_no),
    Column("rank_order", "rank order", show=_yes_or_no),
    Column("summary", "summary"),
)


def _notes(row: Row) -> list[str]:
    if row["problem"]:
        return [row["problem"]]
    notes = [f"takes {text}" for text in row["restrictions"]]
    if row["folds"]:
        notes.append(f"folds {row['folds']}")
    return [f"{row['algorithm']} {'; '.join(notes)}"] if notes else []


def catalogue_table(rows: Sequence[Row]) -> str:
    """Under each table come the restrictions, and the reason for each row that is incomplete."""
    sections = []
    for collective, group in groupby(rows, lambda row: row["collective"]):
        mine = list(group)
        lines = [f"{collective} on {mine[0]['topology']}", table_text(_COLUMNS, mine)]
        lines += [f"* {note}" for row in mine for note in _notes(row)]
        sections.append("\n".join(lines))
    return "\n\n".join([*sections, _LEGEND])
