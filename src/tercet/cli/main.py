"""The `tercet` command.

Each command is the function of its own name in the module of its own name. It imports its logic
inside that function, and its docstring ends with an example (a line holding only "\\b" keeps the
paragraph after it from being rewrapped). `errors.py` says how a command fails.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any

import typer

import tercet
from tercet.cli.errors import exit_status

# In the order of the help page, each with its settings for the parser.
COMMANDS: dict[str, dict[str, Any]] = {
    "run": {"allow_interspersed_args": False},  # Options after the script are the script's.
    "bench": {},
}


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"tercet {getattr(tercet, '__version__')}")  # noqa: B009 (it is made on demand)
        raise typer.Exit


def _root(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Collective communication: one schedule, proved, simulated and run.

    \b
    Example:
      tercet run -n 4 train.py
    """
    if context.invoked_subcommand is None:
        print(context.get_help())


def build_app(names: Sequence[str] = tuple(COMMANDS)) -> typer.Typer:
    """The Typer application, with the named commands."""
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_root)
    for name in names:
        function = getattr(import_module(f"tercet.cli.{name}"), name)
        app.command(name, context_settings=COMMANDS[name])(function)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line (by default `sys.argv`), and exit with its status."""
    words = list(sys.argv[1:] if arguments is None else arguments)

    def command() -> object:
        # A job's start should not wait for the other commands to load.
        app = build_app(words[:1]) if words and words[0] in COMMANDS else build_app()
        return typer.main.get_command(app).main(words, "tercet", standalone_mode=False)

    sys.exit(exit_status(command))
