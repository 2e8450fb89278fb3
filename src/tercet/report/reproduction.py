"""A reproduced paper: its claims as text, JSON, CSV and Markdown, its data and its figures."""

import textwrap
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from tercet._files import write_file
from tercet.report.figures import write_figure
from tercet.report.records import Row, write_csv

if TYPE_CHECKING:
    from tercet.studies.reproduce.frame import Reproduction

_VERDICTS = {True: "yes", False: "no", None: "cannot tell"}
_WIDTH = 100


def write_reproduction(folder: Path, study: "Reproduction", *, figures: bool = True) -> list[Path]:
    """Write the files, each named for the paper, and return their paths."""
    data, claims, page = (
        folder / f"{study.paper}-{name}" for name in ("data.csv", "claims.csv", "claims.md")
    )
    write_csv(data, study.rows)
    write_csv(claims, [asdict(each) | {"agrees": _VERDICTS[each.agrees]} for each in study.claims])
    drawn = {folder / f"{study.paper}-{each.name}.png": each for each in study.figures if figures}
    for path, figure in drawn.items():
        write_figure(path, figure)
    parts = [f"# {study.title}", *study.notes, claims_markdown(study), _tally(study)]
    parts += [f"![{figure.title}]({path.name})" for path, figure in drawn.items()]
    write_file(page, ("\n\n".join(parts) + "\n").encode())
    return [data, claims, page, *drawn]


def reproduction_document(study: "Reproduction", files: list[Path]) -> Row:
    return {
        "paper": study.paper,
        "notes": list(study.notes),
        "claims": [asdict(claim) for claim in study.claims],
        "runs": len(study.rows),
        "files": [str(path) for path in files],
    }


def claims_markdown(study: "Reproduction") -> str:
    rows = [("Claim", "Reported", "Ours", "Model", "Agrees", "Cause"), ("---",) * 6]
    rows += [
        (each.claim, each.reported, each.ours, each.model, _VERDICTS[each.agrees], each.cause)
        for each in study.claims
    ]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows
    )


def claims_text(study: "Reproduction") -> str:
    """The cells are sentences, so they are wrapped, and a cause gets the whole width."""
    widths = (36, 22, 25, 11)
    blocks = [_wrapped_row(("claim", "reported", "ours", "agrees"), widths)]
    for each in study.claims:
        ours = f"{each.ours} [{each.model}]" if each.model else each.ours
        block = _wrapped_row((each.claim, each.reported, ours, _VERDICTS[each.agrees]), widths)
        if each.cause:
            block += "\n" + textwrap.indent(textwrap.fill(f"Cause: {each.cause}", _WIDTH - 2), "  ")
        blocks.append(block)
    notes = [textwrap.fill(note, _WIDTH) for note in study.notes]
    return "\n\n".join([study.title, *notes, f"\n{'-' * _WIDTH}\n".join(blocks), _tally(study)])


def _wrapped_row(cells: tuple[str, ...], widths: tuple[int, ...]) -> str:
    columns = [textwrap.wrap(cell, width) for cell, width in zip(cells, widths, strict=True)]
    height = max(map(len, columns))
    padded = [column + [""] * (height - len(column)) for column in columns]
    return "\n".join(
        "  ".join(map(str.ljust, line, widths)).rstrip() for line in zip(*padded, strict=True)
    )


def _tally(study: "Reproduction") -> str:
    counts = Counter(claim.agrees for claim in study.claims)
    return (
        f"Claims: {len(study.claims)}. Agree: {counts[True]}. Differ: {counts[False]}. "
        f"Cannot tell: {counts[None]}."
    )
