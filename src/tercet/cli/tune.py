"""`tercet tune`: find the fastest algorithms on this machine, for "auto" to use."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from tercet.cli.outputs import Csv, Json


def tune(
    ranks: Annotated[
        int, typer.Option("-n", "--ranks", metavar="N", help="The number of ranks to tune for.")
    ],
    collectives: Annotated[
        list[str] | None,
        typer.Argument(metavar="[COLLECTIVE]...", help="By default, all that have a choice."),
    ] = None,
    size: Annotated[
        str, typer.Option(metavar="SIZES", help="The sizes to measure, as for `tercet bench`.")
    ] = "16B..16MiB",
    rounds: Annotated[int, typer.Option(metavar="N", help="Turns for each algorithm.")] = 7,
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The table to write. By default, the one that jobs read."
        ),
    ] = None,
    as_json: Json = False,
    csv: Csv = None,
) -> None:
    """Race the algorithms on N ranks of this machine, and save the winners for "auto".

    Jobs read the table in ~/.config/tercet/tuning.json, or the one that TERCET_TUNING names. What
    it holds for other rank counts, collectives and sizes is kept. Run this on an idle machine.

    \b
    Examples:
      tercet tune -n 4
      tercet tune -n 8 allreduce --size 1KiB..64MiB --output node.json
    """
    from tercet._files import check_writable
    from tercet._units import parse_sizes
    from tercet.report.records import Row, json_text, write_csv
    from tercet.report.tuning import tuning_table
    from tercet.runtime.compile import tuning
    from tercet.schedules.collectives import parse_collective
    from tercet.studies.tuning import open_table, plan_races, race, with_winners

    races = plan_races(list(map(parse_collective, collectives or [])), ranks, parse_sizes(size))
    table = open_table(output)
    rows: list[Row] = []
    if csv is not None:
        check_writable(csv)
        if csv.resolve() == Path(table.path).resolve():
            raise ValueError(f"--csv names the tuning table, {csv}")
    for bench in races:
        found = race(bench, rounds)
        print(f"tercet: raced {found[0]['collective']} on {ranks} ranks", file=sys.stderr)
        rows += found
        # Saved at once, so that an interrupt keeps it, and read anew, as the file may have changed.
        tuning.save(with_winners(open_table(output), found))
    print(json_text(rows) if as_json else tuning_table(rows), flush=True)
    if csv is not None:
        write_csv(csv, rows)
    use = f" To use it: export TERCET_TUNING={shlex.quote(table.path)}" if output else ""
    print(f"tercet: saved {table.path}.{use}", file=sys.stderr)
