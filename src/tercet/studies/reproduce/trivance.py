"""The evaluation of Trivance: Juerss, Addanki and Schmid, arXiv 2602.17254."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tercet._units import format_size
from tercet.algorithms.registry import schedule
from tercet.networks.network import Network
from tercet.studies.reproduce.frame import Figure, Grid, Lines, Progress, Reproduction
from tercet.studies.reproduce.trivance_claims import RULE, judge_claims
from tercet.studies.reproduce.trivance_results import (
    BANDWIDTHS,
    CUBES,
    FAMILIES,
    PLANES,
    RINGS,
    SETTINGS,
    SHAPES,
    SIZES,
    TRIVANCE,
    Results,
    Setting,
)
from tercet.studies.simulating import Simulator
from tercet.studies.sweeps import Run, race

Row = Mapping[str, Any]

# Small sizes gain over 1000% on Bucket, which would flatten every other curve.
_HIGHEST_DRAWN = 250

_SET_UP = (
    "Allreduce from 32 B to 128 MiB on 800 Gb/s links (torus:32x32 also at 200 to 3200 Gb/s), with "
    "200 ns a hop, 8 KiB packets, free reductions and half-way ties sent upward. A step costs "
    "1.6 us: the paper's 1.5 us, and 0.1 us because a path of h links passes h + 1 routers. Each "
    "algorithm counts at the better of its variants. A gain is (other - Trivance) / Trivance, over "
    "the fastest other algorithm unless the claim names one."
)


def run(model: str | None, progress: Progress) -> Reproduction:
    model = model or "packet"
    return summarise(measure(SETTINGS, SIZES, model, progress), model)


def measure(
    settings: Iterable[Setting], sizes: Sequence[int], model: str, progress: Progress
) -> list[Row]:
    """A row for each run. One that is `skipped` has no time, and cannot beat its sibling."""
    contests: list[tuple[Setting, str, list[Run]]] = []
    for setting in settings:
        network = Network(
            setting.topology,
            bandwidth=f"{setting.gbit_per_s}Gb/s",
            step_delay="1.6us",
            ties="positive",
        )
        for family in (TRIVANCE, *setting.rivals):
            variants = [
                Simulator(schedule("allreduce", name, network.shape), network, model)
                for name in FAMILIES[family]
            ]
            contests += [(setting, family, [Run(v, size) for v in variants]) for size in sizes]
    race([runs for _, _, runs in contests], lambda fraction: progress(int(100 * fraction), 100))
    return [_row(setting, family, each) for setting, family, runs in contests for each in runs]


def _row(setting: Setting, family: str, each: Run) -> Row:
    return {
        "topology": setting.topology,
        "bandwidth_gbit_per_s": setting.gbit_per_s,
        "family": family,
        "algorithm": each.simulator.name,
        "size_bytes": each.size,
        "model": each.simulator.model,
        "time_us": each.result and each.result.time_us,
        "skipped": each.result is None,
        "link_bound_us": each.link_bound_us,
        "analytic_time_us": each.analytic_us,
        "steps": each.simulator.schedule.steps,
        "packets": each.result and each.result.packets,
    }


def summarise(rows: Sequence[Row], model: str) -> Reproduction:
    results = Results(rows)
    notes = [_SET_UP, RULE]
    if model == "packet":
        notes.append(
            f"Of {len(rows)} runs, {sum(row['skipped'] for row in rows)} were skipped because "
            "their busiest link alone needs longer than the other variant took. The rest have "
            f"{sum(row['packets'] or 0 for row in rows) / 1e9:.2f} billion packets."
        )
    scope = f"({model} model; gains above {_HIGHEST_DRAWN}% are not drawn)"
    figures = [
        _overview(results, model),
        *(
            Figure(name, f"{title} {scope}", [_panel(results, s) for s in settings])
            for name, title, settings in (
                ("rings", "Allreduce on rings", RINGS),
                ("2d", "Allreduce on 2D tori", PLANES),
                ("3d", "Allreduce on 3D tori", CUBES),
                ("bandwidths", "Allreduce on torus:32x32, by link bandwidth", BANDWIDTHS),
            )
        ),
    ]
    claims = judge_claims(rows, model)
    return Reproduction("trivance", "Trivance, reproduced", notes, claims, rows, figures)


def _panel(results: Results, setting: Setting) -> Lines:
    lines = {}
    for rival in setting.rivals:
        points = ((size, results.gain(setting, size, (rival,))) for size in SIZES)
        lines[rival] = [(size, gain) for size, gain in points if gain <= _HIGHEST_DRAWN]
    title = f"{setting.topology} at {setting.gbit_per_s} Gb/s"
    return Lines(title, "Trivance's gain (%)", lines, baseline=0)


def _overview(results: Results, model: str) -> Figure:
    grids = [
        Grid(
            title,
            "size",
            [format_size(size) for size in SIZES],
            y_label,
            labels[::-1],
            [[results.ratio(setting, size) for size in SIZES] for setting in settings[::-1]],
        )
        for title, y_label, labels, settings in (
            ("800 Gb/s", "shape", [s.topology.partition(":")[2] for s in SHAPES], SHAPES),
            ("torus:32x32", "Gb/s", [str(s.gbit_per_s) for s in BANDWIDTHS], BANDWIDTHS),
        )
    ]
    title = f"The fastest other algorithm's time / Trivance's time ({model} model)"
    return Figure("overview", title, grids)
