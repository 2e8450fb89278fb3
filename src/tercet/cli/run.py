"""`tercet run`: start a script on several ranks."""

from typing import Annotated

import typer


def run(
    command: Annotated[
        list[str],
        typer.Argument(metavar="SCRIPT", help="A Python script, then its arguments."),
    ],
    ranks: Annotated[
        int, typer.Option("-n", "--ranks", metavar="N", help="How many processes to start.")
    ],
    module: Annotated[
        bool, typer.Option("-m", help="SCRIPT is the name of a module, as in python -m.")
    ] = False,
    tag_output: Annotated[
        bool, typer.Option("--tag-output", help="Start each line with the rank that wrote it.")
    ] = False,
    grace: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="How long ranks may take to end once one has failed (by default 1), "
            "or after Ctrl-C or SIGTERM (by default 5).",
        ),
    ] = None,
) -> None:
    """Run a Python script on N ranks of this machine.

    In the script, tercet.world() is the communicator of all N. Everything after the script's name
    goes to the script. The exit status is that of the first rank to fail.

    \b
    Examples:
      tercet run -n 4 train.py --epochs 3
      tercet run -n 2 --tag-output -m package.module
    """
    from tercet.runtime.launch.running import run_script

    raise typer.Exit(run_script(command, ranks, module=module, tag_output=tag_output, grace=grace))
