"""Line plots against message size. matplotlib is optional, and loaded only to draw."""

import importlib.util
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tercet._files import check_writable, write_file
from tercet._units import format_size

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FORMATS = (".png", ".svg", ".pdf")
_MARKERS = "osD^v<>PX"  # Lines stay distinct in grey print.
_MOST_TICKS = 7


@dataclass(frozen=True)
class Panel:
    """One set of axes. `lines` maps each label to its points, (size in bytes, value)."""

    y_label: str
    lines: Mapping[str, Sequence[tuple[int, float]]]
    log_y: bool = False
    baseline: float | None = None


def check_plottable(path: Path) -> None:
    """Raise ValueError if no plot can be saved at `path`. Call it before work that takes long."""
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"cannot plot to {path}: the name must end in {', '.join(_FORMATS)}")
    if importlib.util.find_spec("matplotlib") is None:
        raise ValueError(f"cannot plot to {path} without matplotlib: pip install matplotlib")
    check_writable(path)


def write_plot(path: Path, title: str, panels: Sequence[Panel]) -> None:
    """Draw the panels side by side, in the format that the file's name ends in."""
    check_plottable(path)
    # A bare Figure needs no display, and leaves the caller's pyplot state alone.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6 * len(panels), 4.5), layout="constrained")
    figure.suptitle(title)
    for index, panel in enumerate(panels, start=1):
        _draw(figure.add_subplot(1, len(panels), index), panel)
    save_figure(path, figure, dpi=120)


def save_figure(path: Path, figure: "Figure", dpi: int) -> None:
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=dpi)
    write_file(path, image.getvalue())


def _draw(axes: "Axes", panel: Panel) -> None:
    for index, (label, points) in enumerate(panel.lines.items()):
        xs, ys = zip(*sorted(points), strict=True)
        axes.plot(xs, ys, label=label, marker=_MARKERS[index % len(_MARKERS)], markersize=4)
    sizes = sorted({size for points in panel.lines.values() for size, _ in points})
    if sizes[0] > 0:
        axes.set_xscale("log", base=2)
    else:
        axes.set_xscale("symlog", base=2, linthresh=1)  # A log axis has no place for 0 bytes.
    ticks = _spread(sizes)
    axes.set_xticks(ticks, [format_size(size) for size in ticks])
    axes.set_xticks([], minor=True)
    if panel.log_y:
        axes.set_yscale("log")
    else:
        axes.set_ylim(bottom=0)
    if panel.baseline is not None:
        axes.axhline(panel.baseline, color="black", linewidth=0.8, linestyle="--")
    axes.set_xlabel("size")
    axes.set_ylabel(panel.y_label)
    axes.grid(alpha=0.3)
    axes.legend()


def _spread(sizes: Sequence[int]) -> list[int]:
    """Some of the sorted sizes, far enough apart on a log axis that their labels do not touch."""
    gap = (max(sizes[-1], 1) / max(sizes[0], 1)) ** (1 / _MOST_TICKS)
    ticks = [sizes[0]]
    for size in sizes[1:]:
        if size >= max(ticks[-1], 1) * gap:
            ticks.append(size)
    return ticks
