"""A sweep's rows as a table for each topology, and as a plot."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tercet._units import format_size
from tercet.report.plots import check_plottable, save_figure
from tercet.report.records import Row
from tercet.report.tables import Column, count_ranks, table_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS = 12
_MOST_TICKS = 6
_AXES = {
    "size_bytes": "size",
    "ranks": "ranks",
    "bandwidth_gbps": "Gb/s",
    "hop_latency_us": "µs a hop",
}
_MARKERS = "osD^v<>PX"  # Nine, so that they do not repeat in step with the ten colours.


def _time(key: str, title: str) -> Column:
    return Column(key, title, "us", "{:.3f}".format)


def _group(rows: Sequence[Row], key: str) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return groups


def _columns(rows: Sequence[Row]) -> list[Column]:
    """Only those that say something about these rows."""

    def used(key: str) -> bool:
        return any(row.get(key) for row in rows)

    columns = [
        Column("size_bytes", "size", show=format_size),
        Column("algorithm", "algorithm"),
        _time("time_us", "time"),
        Column("standing", "vs best"),
        _time("lower_bound_us", "bound"),
        Column("steps", "steps"),
        Column("max_messages_per_step", "ports"),
    ]
    if rows[0]["model"] == "analytic":
        columns += [_time(f"{part}_us", part) for part in ("delay", "distance", "transmission")]
        columns += [_time(f"{p}_us", p) for p in ("reduction", "rewiring") if used(f"{p}_us")]
    else:
        columns.append(Column("packets", "packets"))
    if used("reconfigure_before"):
        columns.append(Column("cuts", "rewire before"))
    return columns


def _shown(rows: Sequence[Row]) -> list[Row]:
    """The rows of one size, fastest first."""
    ordered = sorted(rows, key=lambda row: row["time_us"])
    best = ordered[0]["time_us"]
    return [
        {
            **row,
            "standing": "* best" if row["best"] else best and f"{row['time_us'] / best:.2f}x",
            "cuts": ",".join(map(str, row["reconfigure_before"])) or "-",
        }
        for row in ordered
    ]


def simulation_table(rows: Sequence[Row]) -> str:
    sections = []
    for topology, mine in _group(rows, "topology").items():
        sizes = [_shown(group) for group in _group(mine, "size_bytes").values()]
        lines = table_text(_columns(mine), [row for size in sizes for row in size]).split("\n")
        text = [
            f"{mine[0]['collective']} on {topology}, {mine[0]['model']} model, "
            f"{count_ranks(mine[0])}",
            "",
            *lines[:2],
        ]
        body = iter(lines[2:])
        for index, size in enumerate(sizes):
            text += [""] * (index > 0 and len(size) > 1) + [next(body) for _ in size]
        sections.append("\n".join(text))
    legend = (
        "bound: no algorithm can be faster on this network.\n"
        "ports: the most messages that one rank sends in a step."
    )
    return "\n\n".join([*sections, legend])


def check_panels(topologies: int, sizes: int) -> None:
    """Raise ValueError if such a sweep is too much for one plot. Call it before the sweep."""
    if min(topologies, sizes) > _MOST_PANELS:
        raise ValueError(
            f"a plot has at most {_MOST_PANELS} panels, too few for {topologies} topologies at "
            f"{sizes} sizes; take fewer of either"
        )


def plot_simulation(path: Path, rows: Sequence[Row]) -> None:
    """Time against size for each topology, or, if there are more of these, against what they
    differ in.
    """
    check_plottable(path)
    from matplotlib.figure import Figure

    topologies, sizes = _group(rows, "topology"), _group(rows, "size_bytes")
    by_size = len(sizes) >= len(topologies)
    varied = (key for key in _AXES if key != "size_bytes" and len(_group(rows, key)) > 1)
    key = "size_bytes" if by_size else next(varied, "ranks")
    panels = topologies if by_size else {format_size(size): mine for size, mine in sizes.items()}
    suffixes = dict.fromkeys(topologies, "") if by_size else _suffixes(topologies, key)
    columns = min(len(panels), 3)
    height = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(5.5 * columns + 2.2, 4.2 * height + 0.3), layout="constrained")
    figure.suptitle(f"{rows[0]['collective']}, {rows[0]['model']} model")
    styles: dict[str, int] = {}
    legend = {}
    for index, (title, mine) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(height, columns, index)
        axes.set_title(title, parse_math=False)
        lines = defaultdict(list)
        for row in mine:
            point = row[key], row["time_us"]
            lines[row["algorithm"] + suffixes[row["topology"]]].append(point)
        for label, points in lines.items():
            style = styles.setdefault(label, len(styles))
            (legend[label],) = axes.plot(
                *zip(*sorted(points), strict=True),
                color=f"C{style % 10}",
                linestyle=("-", "--", ":")[style // 10 % 3],
                marker=_MARKERS[style % len(_MARKERS)],
                markersize=4,
            )
        _label_axes(axes, [point for points in lines.values() for point in points], key)
    # A dollar sign in a file's name would start a formula.
    labels = [label.replace("$", r"\$") for label in legend]
    figure.legend(list(legend.values()), labels, loc="outside right center", fontsize=9)
    save_figure(path, figure, dpi=110)


def _suffixes(topologies: dict[str, list[Row]], key: str) -> dict[str, str]:
    """What tells lines apart. One joins networks of one kind, and never two at one place."""
    others = [each for each in _AXES if each not in ("size_bytes", key) and each != "ranks"]
    others = [x for x in others if len({rows[0][x] for rows in topologies.values()}) > 1]
    kinds = {
        name: ", ".join([name.partition(":")[0], *(f"{_AXES[x]} {rows[0][x]:g}" for x in others)])
        for name, rows in topologies.items()
    }
    if len({(kinds[name], rows[0][key]) for name, rows in topologies.items()}) < len(kinds):
        kinds = {name: name for name in topologies}
    several = len(set(kinds.values())) > 1
    return {name: f", {kind}" * several for name, kind in kinds.items()}


def _label_axes(axes: "Axes", points: Sequence[tuple[int, float]], key: str) -> None:
    xs = sorted({x for x, _ in points})
    if xs[0] > 0:
        axes.set_xscale("log", base=2)
    else:
        axes.set_xscale("symlog", base=2, linthresh=1)  # A log axis has no place for 0 bytes.
    ticks = xs[:: math.ceil(len(xs) / _MOST_TICKS)]
    axes.set_xticks(ticks, [format_size(x) if key == "size_bytes" else f"{x:g}" for x in ticks])
    axes.set_xticks([], minor=True)
    if all(time > 0 for _, time in points):
        axes.set_yscale("log")
    axes.set_xlabel(_AXES[key])
    axes.set_ylabel("time (µs)")
    axes.grid(alpha=0.3)
