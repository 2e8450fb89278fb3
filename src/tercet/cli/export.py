"""`tercet export`: write a schedule in the format of another tool."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tercet.cli import network_options as net
from tercet.cli.outputs import check_outputs, print_note

if TYPE_CHECKING:
    from tercet.networks.network import Network

_FORMATS = ("json", "goal", "msccl", "rccl", "chakra")
_SUFFIXES = {".json": "json", ".goal": "goal", ".xml": "msccl"}
_SIZED = ("goal", "chakra")
_DEFAULT_SIZE = "1MiB"


def export(
    context: typer.Context,
    subject: Annotated[
        str,
        typer.Argument(
            metavar="COLLECTIVE|FILE", help="A collective, such as allreduce, or a schedule file."
        ),
    ],
    path: Annotated[
        str,  # A Path would drop the slash that marks a folder.
        typer.Option(
            "--output", metavar="PATH", help="The file. Chakra writes PATH.0.et, PATH.1.et, ..."
        ),
    ],
    algorithm: Annotated[
        str | None, typer.Option(metavar="A", help="A full name, or a schedule file.")
    ] = None,
    topology: Annotated[
        str | None, typer.Option(metavar="T", help="Such as ring:27 or torus:9x9.")
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(metavar="S", help="GOAL and Chakra hold byte counts.  [default: 1MiB]"),
    ] = None,
    form: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="json, goal, msccl, rccl or chakra.  [default: by suffix]",
        ),
    ] = None,
    calibration: net.Calibration = None,
    step_delay: net.StepDelay = None,
    reduction_rate: net.ReductionRate = None,
    bandwidth: net.Bandwidth = None,
    hop_latency: net.HopLatency = None,
    routing: net.Routing = None,
    ties: net.Ties = None,
    one_way: net.OneWay = False,
    reconfig_delay: net.ReconfigDelay = None,
    reconfigure: net.Reconfigure = None,
) -> None:
    """Write a schedule as JSON, or for LogGOPSim (goal), MSCCL, RCCL or ASTRA-sim (chakra).

    A schedule file is proved first. GOAL holds the step delay and the time to reduce. The other
    network options only decide whether an optical network would be rewired, which GOAL and Chakra
    cannot express.

    \b
    Examples:
      tercet export allreduce --algorithm ring --topology ring:8 --size 1MiB --output ring.goal
      tercet export alltoall --algorithm retri --topology ring:9 --format chakra --output retri
      tercet export my-schedule.json --output my-schedule.xml
    """
    from tercet._units import format_size, parse_size
    from tercet.schedules.shapes import format_shape
    from tercet.studies.entrants import choose_entrants, read_subject
    from tercet.studies.exporting import build_proved, export_chakra, export_goal, export_msccl

    output = Path(path)
    if path.endswith(os.sep) and not output.is_dir():
        raise ValueError(f"cannot write into {path}: there is no such folder")
    form = _choose_format(form, output)
    collective, own = read_subject(subject)
    if (own is None) == (algorithm is None):
        raise ValueError("export needs a collective and --algorithm, or else a schedule file alone")
    entrant, *others = choose_entrants(collective, [] if algorithm is None else [algorithm], own)
    if others:
        names = ", ".join(each.name for each in (entrant, *others))
        raise ValueError(f"export takes one algorithm, but {algorithm!r} stands for {names}")
    if topology is None:
        if entrant.schedule is None:
            raise ValueError(f"export {collective} needs --topology, such as ring:27 or torus:9x9")
        topology = format_shape(entrant.schedule.shape)
    network, *swept = net.read_networks([topology], context.params)
    if swept:
        raise ValueError("export takes one network, not a list or a range")
    amount = parse_size(_DEFAULT_SIZE if size is None else size)
    if form != "chakra":
        inputs = [entrant.path, *net.input_files([network], context.params)]
        check_outputs({"--output": output}, inputs)

    schedule = build_proved(collective, entrant, network)
    sized = form in _SIZED and collective != "barrier"
    written = str(output)
    if form == "json":
        schedule.save(output)
    elif form in ("msccl", "rccl"):
        if not export_msccl(schedule, output, form):
            print_note("RCCL would not load this file; for RCCL, give --format rccl")
    elif form == "goal":
        export_goal(schedule, network, amount * sized, output)
    else:
        prefix = output / collective.value if output.is_dir() else output
        paths = export_chakra(schedule, network, amount * sized, prefix)
        written = " to ".join(map(str, dict.fromkeys((paths[0], paths[-1]))))
        if (older := Path(f"{prefix}.{len(paths)}.et")).exists():
            print_note(f"{older} is left from a larger trace; remove the ranks from there on")

    # On stderr, as the file itself may have gone to stdout.
    what = f"{collective} of {format_size(amount)}" if sized else collective
    print(f"wrote {what} by {schedule.name} on {network.topology}: {written}", file=sys.stderr)
    unused = _unused_options(form, network, context.params)
    unused += ["size"] * (size is not None and not sized)
    if unused:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in unused)
        print_note(f"this export does not depend on {flags}")


def _choose_format(given: str | None, output: Path) -> str:
    form = _SUFFIXES.get(output.suffix.lower()) if given is None else given.lower()
    if form is None:
        raise ValueError(f"{output} does not tell the format; give --format {'|'.join(_FORMATS)}")
    if form not in _FORMATS:
        raise ValueError(f"--format must be one of {', '.join(_FORMATS)}, not {given!r}")
    return form


def _unused_options(form: str, network: "Network", typed: Mapping[str, Any]) -> list[str]:
    if form in _SIZED and network.kind == "optical":
        return []
    used = {"calibration", "step_delay", "reduction_rate"} if form == "goal" else set()
    return sorted({name for name in net.NAMES if typed.get(name)} - used)
