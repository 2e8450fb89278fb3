"""`tercet simulate`: time algorithms on networks."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tercet.cli import network_options as net
from tercet.cli.outputs import Csv, Html, Json, Plot, check_outputs, print_note, show_progress

if TYPE_CHECKING:
    from tercet.networks.network import Network

_FILE_SIZE = "1MiB"


def simulate(
    context: typer.Context,
    subject: Annotated[
        str,
        typer.Argument(
            metavar="COLLECTIVE|FILE",
            help="A collective, or a schedule, workload, profile, GOAL or Chakra file.",
        ),
    ],
    topology: net.Topologies = None,
    size: net.Sizes = None,
    algorithm: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES", help="A comma list of names, families and files.  [default: all]"
        ),
    ] = None,
    model: net.Model = "analytic",
    calibration: net.Calibration = None,
    bandwidth: net.Bandwidth = None,
    hop_latency: net.HopLatency = None,
    step_delay: net.StepDelay = None,
    routing: net.Routing = None,
    ties: net.Ties = None,
    reduction_rate: net.ReductionRate = None,
    slow_links: net.SlowLinks = None,
    down_links: net.DownLinks = None,
    link_classes: net.LinkClasses = None,
    placement: net.Placement = None,
    packet_size: net.PacketSize = None,
    buffer: net.Buffer = None,
    slice_size: net.SliceSize = None,
    one_way: net.OneWay = False,
    reconfig_delay: net.ReconfigDelay = None,
    reconfigure: net.Reconfigure = None,
    as_json: Json = False,
    csv: Csv = None,
    links: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the load on every link as CSV.")
    ] = None,
    plot: Plot = None,
    html: Html = None,
    timeline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save a workload's timeline, for Perfetto.")
    ] = None,
) -> None:
    """Time algorithms on a network, and mark the fastest at each size.

    A schedule file is proved first, and the exit status is 1 if it is wrong. A workload, the
    profile of a run, Chakra traces and GOAL files are timed with the packet model only.

    \b
    Examples:
      tercet simulate allreduce --topology torus:9x9 --size 32B..128MiB --plot times.png
      tercet simulate allreduce --topology ring:27 --size 1MiB --algorithm trivance --model packet
      tercet simulate alltoall --topology optical:27,optical:81 --size 4MiB --reconfig-delay 100us
      tercet simulate my-schedule.json --topology switch:64 --size 1MiB
      tercet simulate examples/two_jobs.yaml --topology dragonfly:9x4x2 --timeline timeline.json
    """
    from tercet._units import parse_sizes
    from tercet.report.page.document import write_page
    from tercet.report.records import json_text, write_csv
    from tercet.report.simulation import check_panels, plot_simulation, simulation_table
    from tercet.schedules.shapes import format_shape
    from tercet.studies.entrants import choose_entrants, read_subject
    from tercet.studies.goal_timing import names_goal_file
    from tercet.studies.survey import survey
    from tercet.studies.sweeps import link_rows, run_sweep, sweep_rows
    from tercet.studies.workloads.files import is_workload

    topologies = net.split_list(topology or (), "--topology")
    if is_workload(subject):
        return _simulate_workload(context, subject, topologies, csv, timeline)
    if timeline is not None:
        raise ValueError(f"--timeline is for workloads, and {subject} is none")
    if names_goal_file(subject):
        return _simulate_goal(context, subject, topologies, csv)
    collective, own = read_subject(subject)
    if own is None:
        entrants = choose_entrants(collective, net.split_list(algorithm or ["all"], "--algorithm"))
    else:
        entrants = choose_entrants(collective, net.split_list(algorithm or (), "--algorithm"), own)
        topologies = topologies or [format_shape(own[1].shape)]
    if not topologies:
        raise ValueError(f"simulate {collective} needs --topology, such as ring:27 or torus:9x9")
    networks = net.read_networks(topologies, context.params)
    if not size and collective != "barrier" and own is None:
        raise ValueError(f"simulate {collective} needs --size, such as 1MiB or 32B..128MiB")
    sizes = parse_sizes(",".join(size or [_FILE_SIZE]))
    if collective == "barrier":
        sizes = [0]
        if size:
            print_note("a barrier has no size")

    inputs = [*(each.path for each in entrants), *net.input_files(networks, context.params)]
    check_outputs({"--csv": csv, "--links": links, "--plot": plot, "--html": html}, inputs)
    if links is not None and any(each.kind == "optical" for each in networks):
        raise ValueError("--links needs fixed links, and those of an optical network come and go")
    if plot is not None:
        check_panels(len(networks), len(sizes))

    with show_progress() as progress:
        runs, notes = run_sweep(collective, entrants, networks, sizes, model, progress)
    rows = sweep_rows(runs)
    print(json_text(rows) if as_json else simulation_table(rows), flush=True)
    for note in notes:
        print_note(note)
    if csv is not None:
        write_csv(csv, rows)
    if links is not None:
        write_csv(links, link_rows(runs))
    if plot is not None:
        plot_simulation(plot, rows)
    if html is not None:
        with show_progress() as progress:
            write_page(html, survey(runs, notes, progress))


def _packet_networks(
    context: typer.Context, path: str, what: str, topologies: Sequence[str]
) -> list["Network"]:
    """For a file that is no schedule."""
    given = context.params
    for name in ("algorithm", "links", "plot", "html"):
        if given[name]:
            raise ValueError(f"--{name} is for schedules, and {path} is {what}")
    if not topologies:
        raise ValueError(f"simulate {path} needs --topology: {what} names no network")
    networks = net.read_networks(topologies, given)
    source = context.get_parameter_source("model")
    if source and source.name != "DEFAULT" and given["model"].lower() != "packet":
        networks[0]._check_model(given["model"])
        raise ValueError(f"the analytic model needs steps, and {path} has none; use --model packet")
    return networks


def _simulate_workload(
    context: typer.Context,
    path: str,
    topologies: Sequence[str],
    csv: Path | None,
    timeline: Path | None,
) -> None:
    from tercet.report.records import json_text, write_csv
    from tercet.report.workload import job_rows, workload_table
    from tercet.studies.workloads.files import read_workload
    from tercet.studies.workloads.timing import time_jobs

    if context.params["size"]:
        raise ValueError(f"--size is for schedules, and {path} is a workload")
    networks = _packet_networks(context, path, "a workload", topologies)
    if timeline is not None and len(networks) > 1:
        raise ValueError(f"--timeline shows one network, and {len(networks)} are given")
    workload, sources = read_workload(Path(path))
    inputs = [*map(str, sources), *net.input_files(networks, context.params)]
    check_outputs({"--csv": csv, "--timeline": timeline}, inputs)
    with show_progress() as progress:
        results = [time_jobs(workload.jobs, each, progress) for each in networks]
    rows = job_rows(records := [each.as_dict() for each in results])
    print(
        json_text(records) if context.params["as_json"] else workload_table(path, rows), flush=True
    )
    for note in dict.fromkeys(note for each in results for note in each.notes):
        print_note(note)
    if csv is not None:
        write_csv(csv, rows)
    if timeline is not None:
        results[0].save_timeline(timeline)


def _simulate_goal(
    context: typer.Context, path: str, topologies: Sequence[str], csv: Path | None
) -> None:
    from tercet._units import parse_sizes
    from tercet.formats.msccl_custom import is_custom
    from tercet.report.goal import goal_table
    from tercet.report.records import json_text, write_csv
    from tercet.studies.goal_timing import time_custom, time_goal

    given, custom = context.params, is_custom(path)
    what = "a custom MSCCL program" if custom else "a GOAL file"
    networks = _packet_networks(context, path, what, topologies)
    check_outputs({"--csv": csv}, [path, *net.input_files(networks, given)])

    with show_progress() as progress:
        if custom:
            sizes = parse_sizes(",".join(given["size"] or [_FILE_SIZE]))
            rows, notes = time_custom(path, networks, sizes, progress), list[str]()
        else:
            rows, notes = time_goal(path, networks, progress)
    print(json_text(rows) if given["as_json"] else goal_table(rows), flush=True)
    unused = "size", "slice_size", "step_delay", "reduction_rate", "reconfigure", "reconfig_delay"
    for name in unused:
        if given[name] and not (custom and name == "size"):
            reason = "a GOAL file has its own sizes and delays, and no rewiring"
            reason = f"{what} has no steps" if custom else reason
            notes.append(f"--{name.replace('_', '-')} is ignored: {reason}")
    for note in notes:
        print_note(note)
    if csv is not None:
        write_csv(csv, rows)
