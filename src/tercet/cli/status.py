"""`tercet status`: show what the ranks of running jobs are doing."""

from typing import Annotated

import typer

from tercet.cli.outputs import Json


def status(
    pid: Annotated[
        int | None,
        typer.Argument(
            metavar="[PID]", help="A job's launcher or one of its ranks. By default, all your jobs."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show what each rank of a running job is doing, and whom it waits for.

    The job needs no option for this, and is not disturbed.

    \b
    Examples:
      tercet status
      tercet status 4711 --json
    """
    from tercet.launch.status import survey_jobs
    from tercet.report.records import json_text
    from tercet.report.status import status_text

    jobs = survey_jobs(pid)
    print(json_text(jobs) if as_json else status_text(jobs))
