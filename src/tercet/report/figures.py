"""A reproduction's figures: panels of curves, and grids of speed-ups."""

import io
import math
from pathlib import Path
from typing import TYPE_CHECKING

from tercet._files import write_file
from tercet._units import format_size
from tercet.report.plots import check_plottable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from tercet.studies.reproduce.frame import Figure, Grid, Lines

# Okabe and Ito's colours, and markers that keep the lines distinct in grey print.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
_MARKERS = "osD^v<>PX"
_PANEL_INCHES = (4.6, 3.3)
_MOST_TICKS = 7
_FULL_COLOUR = 16  # The speed-up, or slow-down, at which a grid's colour is deepest.


def write_figure(path: Path, figure: "Figure") -> None:
    """Save a PNG. A label has the same colour and marker in every panel."""
    check_plottable(path)
    import matplotlib.figure
    from PIL import Image  # matplotlib requires it.

    columns = min(figure.columns, len(figure.panels))
    rows = math.ceil(len(figure.panels) / columns)
    width, height = _PANEL_INCHES
    inches = (max(width * columns, 7), height * rows + 0.4)
    canvas = matplotlib.figure.Figure(figsize=inches, layout="constrained")
    canvas.suptitle(figure.title, fontsize=11)
    styles: dict[str, int] = {}
    for index, panel in enumerate(figure.panels, start=1):
        axes = canvas.add_subplot(rows, columns, index)
        axes.set_title(panel.title, fontsize=10)
        axes.set_xlabel(panel.x_label or "size", fontsize=9)
        axes.set_ylabel(panel.y_label, fontsize=9)
        axes.tick_params(labelsize=8)
        if hasattr(panel, "lines"):
            _draw_lines(axes, panel, styles)  # type: ignore[arg-type]
        else:
            _draw_grid(axes, panel)
    drawn, small = io.BytesIO(), io.BytesIO()
    canvas.savefig(drawn, format="png", dpi=90)
    # A palette makes the file a third of the size.
    with Image.open(drawn) as image:
        palette = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
        palette.save(small, "png", optimize=True)
    write_file(path, small.getvalue())


def _draw_lines(axes: "Axes", panel: "Lines", styles: dict[str, int]) -> None:
    lines = {label: sorted(points) for label, points in panel.lines.items() if points}
    for label, points in lines.items():
        style = styles.setdefault(label, len(styles))
        axes.plot(
            *zip(*points, strict=True),
            label=label,
            color=_COLOURS[style % len(_COLOURS)],
            marker=_MARKERS[style % len(_MARKERS)],
            markersize=3.5,
            linewidth=1.3,
            zorder=3 if style == 0 else 2,  # Others would hide the subject where equal.
        )
    xs = sorted({x for points in lines.values() for x, _ in points})
    ticks = xs[:1]
    for x in xs:  # Far enough apart that the labels do not touch.
        if x > ticks[-1] * (xs[-1] / xs[0]) ** (1 / _MOST_TICKS):
            ticks.append(x)
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{x:g}" if panel.x_label else format_size(int(x)) for x in ticks])
    axes.set_xticks([], minor=True)
    if panel.log_y:
        axes.set_yscale("log")
    if panel.baseline is not None:
        axes.axhline(panel.baseline, color="black", linewidth=0.8, linestyle="--")
    axes.grid(alpha=0.3)
    if lines:
        axes.legend(fontsize=8)


def _draw_grid(axes: "Axes", panel: "Grid") -> None:
    depths = [[math.log(value, _FULL_COLOUR) for value in row] for row in panel.values]
    axes.imshow(depths, cmap="RdBu", vmin=-1, vmax=1, aspect="auto", origin="lower")
    axes.set_xticks(range(len(panel.columns)), panel.columns, rotation=45, ha="right")
    axes.set_yticks(range(len(panel.rows)), panel.rows)
    for y, row in enumerate(panel.values):
        for x, value in enumerate(row):
            text = f"{value:.2f}" if value < 9.995 else f"{value:.1f}"
            colour = "white" if abs(depths[y][x]) > 0.6 else "black"
            axes.text(x, y, text, ha="center", va="center", fontsize=7.5, color=colour)
