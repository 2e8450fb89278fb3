"""`tercet algorithms`: list the algorithms with their costs."""

from typing import Annotated

import typer

from tercet.cli.network_options import graph_file, read_shape
from tercet.cli.outputs import Csv, Json, check_outputs


def algorithms(
    collective: Annotated[
        str | None,
        typer.Argument(metavar="[COLLECTIVE]", help="Such as allreduce. By default, all of them."),
    ] = None,
    topology: Annotated[
        str, typer.Option(metavar="T", help="A rank count, ring:27, torus:9x9, switch:64, ...")
    ] = "ring:27",
    as_json: Json = False,
    csv: Csv = None,
) -> None:
    """List the algorithms, with their steps, volume, ports, guarantees and restrictions.

    Every figure comes from building and proving the schedule on the topology. An algorithm that
    cannot serve the topology is listed with the reason.

    \b
    Examples:
      tercet algorithms
      tercet algorithms allreduce --topology torus:9x9
    """
    from tercet.report.catalogue import catalogue_table
    from tercet.report.records import json_text, write_csv
    from tercet.studies.catalogue import list_algorithms

    check_outputs({"--csv": csv}, [graph_file(topology)])
    rows = list_algorithms(collective, read_shape(topology))
    print(json_text(rows) if as_json else catalogue_table(rows), flush=True)
    if csv is not None:
        write_csv(csv, rows)
