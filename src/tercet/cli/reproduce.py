"""`tercet reproduce`: run a paper's evaluation again, and compare the results with its claims."""

import importlib.util
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer


def reproduce(
    paper: Annotated[str, typer.Argument(metavar="PAPER", help="trivance, retri or bridge.")],
    output: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the figures, data and claims.")
    ] = Path("reproduced"),
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="analytic or packet. By default each paper has its own choice."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Run a paper's configurations, and set the results beside its claims.

    It writes the figures (these need matplotlib), every run as CSV, and the claims as CSV and
    Markdown. A claim that differs is a finding, so the exit status is still 0.

    \b
    Examples:
      tercet reproduce bridge
      tercet reproduce trivance --model analytic --output results
    """
    from tercet._files import check_writable
    from tercet.report.records import json_text
    from tercet.report.reproduction import claims_text, reproduction_document, write_reproduction
    from tercet.studies.reproduce.frame import check_study, run_study

    paper = check_study(paper, model)
    if output.exists() and not output.is_dir():
        raise ValueError(f"--output needs a folder, and {output} is a file")
    output.mkdir(parents=True, exist_ok=True)
    check_writable(output / f"{paper}-data.csv")
    figures = importlib.util.find_spec("matplotlib") is not None
    if not figures:
        print(
            "tercet: note: no figures without matplotlib: pip install matplotlib", file=sys.stderr
        )

    study = run_study(paper, model, _progress(paper))
    files = write_reproduction(output, study, figures=figures)
    if as_json:
        print(json_text(reproduction_document(study, files)))
    else:
        print(f"{claims_text(study)}\nWrote {len(files)} files to {output}.")


def _progress(paper: str) -> Callable[[int, int], None]:
    """One line that is rewritten on a terminal, and a line now and then in a log."""
    terminal = sys.stderr.isatty()
    start = shown = time.monotonic()

    def show(done: int, total: int) -> None:
        nonlocal shown
        now = time.monotonic()
        if now - shown >= (0.2 if terminal else 10):
            shown = now
            line = f"{paper}: {done} of {total} after {now - start:.0f} s"
            print(line, end="\r" if terminal else "\n", file=sys.stderr, flush=True)
        if terminal and done == total:
            print("\x1b[K", end="", file=sys.stderr, flush=True)

    return show
