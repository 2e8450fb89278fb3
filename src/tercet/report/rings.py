"""A trace as a picture: the ranks round a ring, with one panel for each step."""

import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from tercet.report.plots import check_plottable, save_figure
from tercet.report.records import Row
from tercet.report.trace import format_share, trace_title

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PANELS = 64

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#f0e442")
_DIRECTIONS = ("clockwise", "anticlockwise", "straight across")
_PANEL_INCHES = 2.7
_MOST_LABELLED = 16  # With more ranks, there is no room for their values.

Messages = dict[tuple[int, int, int], float]  # The share sent, by lane, sender and receiver.


def plot_trace(path: Path, trace: Row) -> None:
    """Arrows are as wide as the share sent. They are coloured by lane, or else by direction."""
    check_plottable(path)
    steps = trace["steps"] or [{"step": None, "sends": [], "holds": trace["inputs"]}]
    if len(steps) > MAX_PANELS:
        raise ValueError(f"a plot shows at most {MAX_PANELS} steps, not {len(steps)}")
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    rows = math.ceil(len(steps) / (4 if len(steps) <= 24 else 8))
    columns = math.ceil(len(steps) / rows)
    inches = _PANEL_INCHES * max(1, min(trace["ranks"] / 13, 1.8))
    figure = Figure(figsize=(max(columns, 2) * inches, rows * inches + 0.9), layout="constrained")
    figure.suptitle(trace_title(trace), fontsize=11, parse_math=False)
    messages = [_messages(step) for step in steps]
    widest = max((share for each in messages for share in each.values()), default=1)
    for index, (step, sent) in enumerate(zip(steps, messages, strict=True), start=1):
        axes = figure.add_subplot(rows, columns, index)
        axes.set_title(_caption(trace, step, sent), fontsize=9)
        _draw_ranks(axes, trace, step)
        _draw_arrows(axes, trace, sent, widest)
    if kinds := sorted({_kind(trace, *message) for each in messages for message in each}):
        figure.legend(
            [Line2D([], [], color=_colour(kind), linewidth=2.5) for kind in kinds],
            [f"lane {kind}" if len(trace["lanes"]) > 1 else _DIRECTIONS[kind] for kind in kinds],
            loc="outside lower center",
            ncols=min(len(kinds), 6),
            frameon=False,
            fontsize=9,
            title="beside each rank: its value after the step" if _labelled(trace) else None,
            title_fontsize=8,
        )
    save_figure(path, figure, dpi=100)


def _messages(step: Row) -> Messages:
    messages: Messages = defaultdict(float)
    for send in step["sends"]:
        if send["rank"] != send["to"]:
            messages[send["lane"], send["rank"], send["to"]] += send["share"]
    return messages


def _caption(trace: Row, step: Row, sent: Messages) -> str:
    if step["step"] is None:
        return "nothing to send"
    if not sent or trace["collective"] == "barrier":
        return f"step {step['step']}"
    verbs = {"reduce" if send["reduce"] else "copy" for send in step["sends"]}
    shares = dict.fromkeys(format_share(pick(sent.values())) for pick in (min, max))
    amount = "all" if [*shares] == ["1"] else " to ".join(shares)
    return f"step {step['step']}: {' and '.join(sorted(verbs))} {amount}"


def _kind(trace: Row, lane: int, sender: int, receiver: int) -> int:
    if len(trace["lanes"]) > 1:
        return lane
    twice_the_hop = 2 * ((receiver - sender) % trace["ranks"])
    return 2 if twice_the_hop == trace["ranks"] else int(twice_the_hop > trace["ranks"])


def _colour(kind: int) -> str:
    return _COLOURS[kind % len(_COLOURS)]


def _place(rank: int, ranks: int, radius: float = 1) -> tuple[float, float]:
    angle = 2 * math.pi * rank / ranks
    return radius * math.sin(angle), radius * math.cos(angle)


def _node_points(ranks: int) -> float:
    return 15 if ranks <= 12 else 11


def _labelled(trace: Row) -> bool:
    """A value is written beside a rank only where one number says all that it holds."""
    return bool(
        trace["ranks"] <= _MOST_LABELLED
        and [lane["blocks"] for lane in trace["lanes"]] == [1]
        and trace["collective"] != "barrier"
    )


def _draw_ranks(axes: "Axes", trace: Row, step: Row) -> None:
    from matplotlib.patches import Circle

    n, size = trace["ranks"], _node_points(trace["ranks"])
    labelled = _labelled(trace)
    reach = 1.45 if labelled else 1.2
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    axes.set_axis_off()
    axes.add_patch(Circle((0, 0), 1, fill=False, color="0.88", linewidth=1))
    for rank in range(n):
        x, y = _place(rank, n)
        axes.plot(x, y, "o", markersize=size, color="white", markeredgecolor="0.3", zorder=3)
        axes.text(x, y, str(rank), ha="center", va="center_baseline", fontsize=size * 0.56)
    for holding in step["holds"] if labelled else ():
        if holding["buffer"] == 1:  # The result so far, and not scratch.
            axes.text(
                *_place(holding["rank"], n, 1.31),
                f"{holding['value']:g}",
                ha="center",
                va="center",
                fontsize=8,
                color="black" if holding["new"] else "0.55",
            )


def _draw_arrows(axes: "Axes", trace: Row, sent: Messages, widest: float) -> None:
    from matplotlib.patches import FancyArrowPatch

    n = trace["ranks"]
    gap = _node_points(n) / 2 + 1
    thickest = 2.4 if len(sent) <= 16 else 1.7
    drawn: Counter[tuple[int, int]] = Counter()
    for (lane, sender, receiver), share in sent.items():
        # Every arrow bends to its left, which parts it from the one that comes back. Further
        # lanes between the same two ranks bend more.
        hop = min((receiver - sender) % n, (sender - receiver) % n)
        bend = (0.3 if hop == 1 and n > 2 else 0.1) * (1 + 1.4 * drawn[sender, receiver])
        drawn[sender, receiver] += 1
        width = max(0.5, thickest * share / widest)
        arrow = FancyArrowPatch(
            _place(sender, n),
            _place(receiver, n),
            arrowstyle="-|>",
            connectionstyle=f"arc3,rad={-bend}",
            mutation_scale=7 + width,
            linewidth=width,
            joinstyle="miter",
            capstyle="butt",
            color=_colour(_kind(trace, lane, sender, receiver)),
            shrinkA=gap,
            shrinkB=gap,
        )
        axes.add_artist(arrow)
