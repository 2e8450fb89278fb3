"""`tercet calibrate`: fit a network's parameters to benchmark tables."""

from pathlib import Path
from typing import Annotated

import typer

from tercet.cli import network_options as net
from tercet.cli.network_options import option
from tercet.cli.outputs import Json, Plot, check_outputs


def calibrate(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...", help="Output of nccl-tests, OSU, IMB, tercet bench or simulate."
        ),
    ],
    ranks: Annotated[
        int | None, option("N", "How many ranks ran, if the file does not say.", "-n", "--ranks")
    ] = None,
    collective: Annotated[
        str | None, option("NAME", "If the file does not say.  [default: allreduce]")
    ] = None,
    algorithm: Annotated[
        list[str] | None,
        option(
            "NAMES",
            "If the file does not say. Of a comma list, a family or all, the fastest at each size."
            "  [default: a usual one, such as ring]",
        ),
    ] = None,
    topology: Annotated[
        str | None, option("T", "If the file does not say.  [default: switch:N]")
    ] = None,
    step_delay: Annotated[str | None, option("TIME", "Hold it at this value.")] = None,
    hop_latency: Annotated[str | None, option("TIME", "Hold it at this value.")] = None,
    bandwidth: Annotated[str | None, option("RATE", "Hold it at this value.")] = None,
    reduction_rate: net.ReductionRate = None,
    routing: net.Routing = None,
    ties: net.Ties = None,
    column: Annotated[str, option("NAME", "Which time to fit: time, in-place, or max.")] = "time",
    size: Annotated[
        str | None, option("SIZES", "Use only these: a comma list, or all within 1KiB..1MiB.")
    ] = None,
    hold_out: Annotated[
        str | None,
        option("SIZES", "Do not fit these, and report the error on them. Or: alternate."),
    ] = None,
    output: Annotated[
        Path | None, option("FILE", "Save the parameters, for --calibration.", "-o", "--output")
    ] = None,
    as_json: Json = False,
    csv: Annotated[Path | None, option("FILE", "Save the residuals as CSV.")] = None,
    plot: Plot = None,
) -> None:
    """Fit step delay, hop latency and bandwidth to measured times.

    It shows the error of the analytic model on each row, and says what the data leaves open.

    \b
    Examples:
      tercet calibrate all_reduce_perf.log --ranks 8 --output cluster.json
      tercet calibrate osu_allreduce.txt osu_alltoall.txt --topology torus:4x4 --algorithm all
      tercet calibrate bench.csv --hop-latency 50ns --hold-out alternate --plot fit.png
    """
    from tercet.networks.calibration_files import save_calibration
    from tercet.report.calibration import calibration_text, plot_calibration
    from tercet.report.records import json_text, write_csv
    from tercet.studies.calibrating import calibrate_network

    algorithms = net.split_list(algorithm or (), "--algorithm")
    inputs = [*files, *algorithms, net.graph_file(topology)]
    check_outputs({"--output": output, "--csv": csv, "--plot": plot}, inputs)
    document = calibrate_network(
        files,
        collective=collective,
        algorithms=algorithms,
        topology=topology,
        ranks=ranks,
        known={
            "step_delay": step_delay,
            "hop_latency": hop_latency,
            "bandwidth": bandwidth,
            "reduction_rate": reduction_rate,
            "routing": routing,
            "ties": ties,
        },
        column=column,
        sizes=size,
        hold_out=hold_out,
    )
    print(json_text(document) if as_json else calibration_text(document), flush=True)
    if output is not None:
        about = {key: document[key] for key in ("fitted", "held_out", "notes")}
        save_calibration(output, document["network"], {"files": files, **about})
    if csv is not None:
        write_csv(csv, document["rows"])
    if plot is not None:
        plot_calibration(plot, document)
