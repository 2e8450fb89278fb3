"""`tercet verify`: prove a named algorithm or a schedule file."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tercet.cli.errors import FAILED_CHECK
from tercet.cli.network_options import graph_file, read_shape
from tercet.cli.outputs import Json, check_outputs

if TYPE_CHECKING:
    from tercet.schedules.model import Schedule


def verify(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="COLLECTIVE|FILE", help="A collective, such as allreduce, or a schedule file."
        ),
    ],
    algorithm: Annotated[
        str | None, typer.Option(metavar="NAME", help="A full name, such as trivance-latency.")
    ] = None,
    topology: Annotated[
        str | None,
        typer.Option(metavar="T", help="A rank count, ring:27, torus:9x9, switch:64, ..."),
    ] = None,
    as_json: Json = False,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Save a row of CSV.")] = None,
) -> None:
    """Prove that a schedule computes its collective, or show a counterexample.

    The exit status is 0 if the schedule is correct, 1 if it is wrong, and 2 if it cannot be read
    or built.

    \b
    Examples:
      tercet verify allreduce --algorithm trivance-bandwidth --topology torus:9x9
      tercet verify my-schedule.json --json
    """
    from tercet.proof.verifier import examine
    from tercet.report.records import json_text, write_csv

    check_outputs({"--csv": csv}, [subject, graph_file(topology)])
    report = examine(_schedule(subject, algorithm, topology))
    print(json_text(report.as_dict()) if as_json else report, flush=True)
    if csv is not None:
        write_csv(csv, [report.as_dict()])
    if not report.correct:
        raise typer.Exit(FAILED_CHECK)


def _schedule(subject: str, algorithm: str | None, topology: str | None) -> "Schedule":
    from tercet.algorithms import registry
    from tercet.formats.loading import load_schedule
    from tercet.schedules.collectives import parse_collective

    has_options = algorithm is not None or topology is not None
    is_file = os.path.exists(subject) and not os.path.isdir(subject)
    if not has_options and (is_file or "." in subject or os.sep in subject):
        return load_schedule(subject)
    if algorithm is not None and algorithm.lower().endswith((".json", ".xml")):
        raise ValueError(f"to prove a schedule file, write: tercet verify {algorithm}")
    try:
        collective = parse_collective(subject)
    except ValueError as error:
        if is_file:
            raise ValueError(
                f"{subject} is a schedule file, which takes no --algorithm or --topology"
            ) from None
        raise ValueError(
            str(error) if has_options else f"no file is named {subject!r}, and it is an {error}"
        ) from None
    if algorithm is None:
        raise ValueError(
            f"verify {collective} needs --algorithm, one of: "
            + ", ".join(registry.names(collective))
        )
    registry.lookup(collective, algorithm)
    if topology is None:
        raise ValueError(f"verify {collective} needs --topology, such as ring:27 or torus:9x9")
    shape = read_shape(topology, bool(registry.levels(collective, algorithm)))
    return registry.schedule(collective, algorithm, shape)
