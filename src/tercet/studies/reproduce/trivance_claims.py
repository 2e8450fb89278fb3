"""The claims of the Trivance paper, each judged by a rule that does not depend on the results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tercet._units import format_size
from tercet.algorithms.registry import schedule
from tercet.networks.network import Network
from tercet.studies.reproduce.frame import Claim
from tercet.studies.reproduce.trivance_results import (
    BANDWIDTHS,
    BRUCK,
    BUCKET,
    CUBES,
    DOUBLING,
    FAMILIES,
    FAMILY_NAMES,
    KIB,
    MIB,
    SETTINGS,
    SHAPES,
    SIZES,
    SWING,
    Results,
    Setting,
    crossing,
    sizes_between,
)
from tercet.studies.simulating import simulate

POINTS = 5
FACTOR = 2
TIE = 1  # Percent: the accuracy that is asked of the packet model.
RULE = (
    f"A percentage agrees if ours is within {POINTS} points of it: both ends of a range, the peak "
    'for "up to", the least for "over" (or anything higher), and every value for "about" and '
    f'"level". A size at which the lead changes agrees within a factor of {FACTOR}; ours is '
    'interpolated between the simulated sizes. "Ahead" and "best" allow no loss of more than '
    f"{TIE}%."
)

# The artifact's README shows a run whose collective takes 8.847 us of a simulated 13.518 us, and
# its plots use the latter. This only tests an explanation: no verdict uses it.
START_UP_US = 4.7

_LOGARITHMIC = (DOUBLING, SWING, BRUCK)
_OVERALL = "All shapes: gain up to 8 MiB"
_FAMILIES = "Best latency-optimal algorithm, each at its better variant"
_VARIANTS = "Best latency-optimal algorithm, latency variants up to 512 KiB"
_CUBES = "3D tori: gain up to 128 MiB"
# What is known about a claim, to be shown if it differs.
_FINDINGS = {
    _OVERALL: "The range does not span the paper's own results either: it has ring:8 and "
    "torus:8x8 overtaken by 4 MiB, and torus:27x27 over 50% ahead.",
    _FAMILIES: "Swing's hops are shorter, so its bandwidth variant loads the links less.",
    _VARIANTS: "Not found.",
    _CUBES: "In part, message sizes. On 16x16x16 the artifact sends 0.33^(k+1) of a lane in step "
    "k, which is less in all than any exact allreduce must send.",
}


class Verdict(NamedTuple):
    ours: str
    agrees: bool


Judge = Callable[[Results], Verdict]


class Cases(NamedTuple):
    """The gains that a claim is about. Its methods make a judge for each form of claim."""

    settings: Sequence[Setting]
    first: int = SIZES[0]
    last: int = SIZES[-1]
    among: Sequence[str] = FAMILY_NAMES

    def gains(self, results: Results) -> list[tuple[float, Setting, int]]:
        return sorted(
            (results.gain(setting, size, self.among), setting, size)
            for setting in self.settings
            for size in sizes_between(self.first, self.last)
        )

    def _judge(self, test: Callable[[float, float], bool]) -> Judge:
        def judge(results: Results) -> Verdict:
            gains = self.gains(results)
            low, high = gains[0][0], gains[-1][0]
            ends = dict.fromkeys((f"{round(low)}%", f"{round(high)}%"))
            return Verdict(" to ".join(ends), test(low, high))

        return judge

    def between(self, least: float, most: float) -> Judge:
        return self._judge(lambda low, high: max(abs(low - least), abs(high - most)) <= POINTS)

    def about(self, gain: float) -> Judge:
        return self.between(gain, gain)

    def up_to(self, gain: float) -> Judge:
        return self._judge(lambda low, high: abs(high - gain) <= POINTS)

    def over(self, gain: float) -> Judge:
        return self._judge(lambda low, high: low >= gain - POINTS)

    def ahead(self) -> Judge:
        def judge(results: Results) -> Verdict:
            gains = [gain for gain, _, _ in self.gains(results)]
            kept = sum(gain >= -TIE for gain in gains)
            text = f"in {kept} of {len(gains)} cases; at worst {round(gains[0])}%"
            return Verdict(text, kept == len(gains))

        return judge


def _near(size: float | None, reported: int) -> Verdict:
    if size is None:
        return Verdict(f"not by {format_size(SIZES[-1])}", False)
    text = f"{size / MIB:.1f} MiB" if size >= MIB else f"{size / KIB:.3g} KiB"
    return Verdict(text, reported / FACTOR <= size <= reported * FACTOR)


def _overtaken(setting: Setting, reported: int) -> Judge:
    return lambda results: _near(crossing([results.ratio(setting, s) for s in SIZES]), reported)


def _bucket_best(setting: Setting, reported: int) -> Judge:
    def judge(results: Results) -> Verdict:
        ratios = [
            results.time(setting, BUCKET, size)
            / min(results.time(setting, other, size) for other in FAMILY_NAMES if other != BUCKET)
            for size in SIZES
        ]
        return _near(crossing(ratios), reported)

    return judge


def _statements() -> Iterator[tuple[str, str, Cases, Judge]]:
    """Each claim, what the paper reports, the cases that it is about, and its judge."""
    ring8, ring64 = Setting("ring:8"), Setting("ring:64")
    small, large, odd = (Setting(f"torus:{n}x{n}") for n in (8, 32, 27))
    fast = [setting for setting in BANDWIDTHS if setting.gbit_per_s >= 2400]

    c = Cases(SHAPES, last=8 * MIB)
    yield _OVERALL, "5% to 30%", c, c.between(5, 30)
    c = Cases(fast, last=32 * MIB)
    yield "torus:32x32 from 2.4 Tb/s: ahead up to 32 MiB", "always", c, c.ahead()
    c = Cases(SETTINGS, among=_LOGARITHMIC)
    yield _FAMILIES, "always", c, c.ahead()

    c = Cases([ring8], last=8 * KIB, among=(DOUBLING, SWING))
    yield "ring:8: gain over Swing and recursive doubling up to 8 KiB", "over 20%", c, c.over(20)
    c = Cases([ring8], 512 * KIB, 512 * KIB, (SWING,))
    yield "ring:8: gain over Swing at 512 KiB", "level", c, c.about(0)
    yield "ring:8: Bucket is best from", "4 MiB", Cases([ring8]), _bucket_best(ring8, 4 * MIB)
    c = Cases([ring64], last=8 * KIB)
    yield "ring:64: gain up to 8 KiB", "about 10%", c, c.about(10)

    c = Cases([small], 32 * KIB, 2 * MIB)
    yield "torus:8x8: gain from 32 KiB to 2 MiB", "up to 25%", c, c.up_to(25)
    yield "torus:8x8: overtaken at", "4 MiB", Cases([small]), _overtaken(small, 4 * MIB)
    c = Cases([large], last=2 * MIB)
    yield "torus:32x32: gain up to 2 MiB", "6% to 14%", c, c.between(6, 14)
    for setting, size in [(large, 8 * MIB), *((each, 64 * MIB) for each in fast)]:
        judge = _overtaken(setting, size)
        yield f"{setting}: overtaken at", format_size(size), Cases([setting]), judge

    c = Cases([odd], 2 * MIB, among=(BRUCK,))
    yield "torus:27x27: gain over Bruck above 512 KiB", "over 50%", c, c.over(50)
    # The next claim has Bucket level at 128 MiB, so this one cannot mean to include that size.
    c = Cases([odd], 2 * MIB, 32 * MIB, (BUCKET,))
    yield "torus:27x27: gain over Bucket from 2 MiB to 32 MiB", "over 50%", c, c.over(50)
    c = Cases([odd], 128 * MIB, among=(BUCKET,))
    yield "torus:27x27: gain over Bucket at 128 MiB", "level", c, c.about(0)
    c = Cases(CUBES)
    yield _CUBES, "5% to 15%", c, c.between(5, 15)


def judge_claims(rows: Sequence[Mapping[str, Any]], model: str) -> list[Claim]:
    results, padded = Results(rows), Results(rows, START_UP_US)
    claims = []
    for claim, reported, cases, judge in _statements():
        ours, agrees = judge(results)
        cause = "" if agrees else _cause(claim, ours, judge(padded), _extremes(cases, results))
        claims.append(Claim(claim, reported, ours, agrees, cause, model))
    claims[3:3] = [_latency_variants(rows), _congestion()]
    return claims


def _cause(claim: str, ours: str, padded: Verdict, extremes: str) -> str:
    start_up = f"With the artifact's {START_UP_US} us of start-up added, ours is {padded.ours}"
    if padded.agrees:
        return f"{start_up}, which agrees."
    parts = [_FINDINGS.get(claim, "Not found."), extremes]
    if padded.ours != ours and "%" in ours and "cases" not in ours:
        parts.append(f"{start_up}.")
    return " ".join(filter(None, parts))


def _extremes(cases: Cases, results: Results) -> str:
    """Where Trivance first loses in one setting, or else where it does worst and best."""

    def place(setting: Setting, size: int) -> str:
        rival = results.best(setting, results.rival(setting, size, cases.among), size)
        where = f"{setting}, " * (len(cases.settings) > 1)
        return f"{where}{format_size(size)}, against {rival['algorithm']}"

    gains = cases.gains(results)
    losses = sorted((size, setting) for gain, setting, size in gains if gain < 0)
    if len(cases.settings) == 1 and losses:
        return f"First loss: {place(losses[0][1], losses[0][0])}."
    if len(gains) == 1:
        return ""
    return f"Lowest: {place(*gains[0][1:])}. Highest: {place(*gains[-1][1:])}."


def _latency_variants(rows: Sequence[Mapping[str, Any]]) -> Claim:
    """As far as the artifact runs them. The times are analytic, as some of these are skipped."""
    results = Results(
        {**row, "time_us": row["analytic_time_us"], "skipped": False}
        for row in rows
        if row["algorithm"] == FAMILIES[row["family"]][0]
    )
    cases = Cases(SETTINGS, last=512 * KIB, among=_LOGARITHMIC)
    ours, agrees = cases.ahead()(results)
    cause = "" if agrees else f"{_FINDINGS[_VARIANTS]} {_extremes(cases, results)}"
    return Claim(_VARIANTS, "always", ours, agrees, cause, "analytic")


def _congestion() -> Claim:
    """Congestion is the load on the busiest link of each step, so it needs no packets."""
    ours, theirs = (
        simulate(
            schedule("allreduce", name, 27),
            Network("optical:27", reconfigure="never", one_way=one_way),  # A plain ring.
            "1MiB",
        ).transmission_us
        or 0
        for name, one_way in (("trivance-latency", False), ("bruck3-latency", True))
    )
    claim = "Congestion against Bruck routed one way (ring of 27, latency variants)"
    agrees = abs(ours / theirs - 1 / 3) <= POINTS / 100
    return Claim(claim, "a third", f"{ours / theirs:.3f}", agrees, model="analytic")
