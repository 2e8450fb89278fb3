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
_VARIANTS = "Best latency-optimal algorithm, latency variants up to 512 KiB"

# What is known about why a claim differs. docs/reproduced/trivance.md has the arithmetic.
_UNKNOWN = "Not found."
_OWN_EXCEPTIONS = (
    "The range does not span the paper's own results either: it has ring:8 and torus:8x8 "
    "overtaken by 4 MiB, and torus:27x27 over 50% ahead."
)
_SWING_IS_LIGHTER = (
    "Swing loads the links less, so it leads once bytes outweigh steps. Why the paper differs was "
    "not found."
)
_START_UP = "In part, the start-up time in the paper's figures. The rest was not found."
_BLOCKS = (
    "In part, the artifact's choice of blocks, which loads the links 8% less on 32x32. The rest "
    "was not found: our crossing grows in proportion to the bandwidth, and the paper's faster."
)
_FIXED_SIZES = (
    "In part, message sizes: on 16x16x16 the artifact sends 0.33^(k+1) of a lane each way in "
    "step k, which is less in all than an exact allreduce needs."
)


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


class Statement(NamedTuple):
    claim: str
    reported: str
    cases: Cases
    judge: Judge
    finding: str = _UNKNOWN


def _statements() -> Iterator[Statement]:
    ring8, ring64 = Setting("ring:8"), Setting("ring:64")
    small, large, odd = (Setting(f"torus:{n}x{n}") for n in (8, 32, 27))
    fast = [setting for setting in BANDWIDTHS if setting.gbit_per_s >= 2400]

    c = Cases(SHAPES, last=8 * MIB)
    claim = "All shapes: gain up to 8 MiB"
    yield Statement(claim, "5% to 30%", c, c.between(5, 30), _OWN_EXCEPTIONS)
    c = Cases(fast, last=32 * MIB)
    claim = "torus:32x32 from 2.4 Tb/s: ahead up to 32 MiB"
    yield Statement(claim, "always", c, c.ahead(), _BLOCKS)
    c = Cases(SETTINGS, among=_LOGARITHMIC)
    claim = "Best latency-optimal algorithm, each at its better variant"
    yield Statement(claim, "always", c, c.ahead(), _SWING_IS_LIGHTER)

    c = Cases([ring8], last=8 * KIB, among=(DOUBLING, SWING))
    claim = "ring:8: gain over Swing and recursive doubling up to 8 KiB"
    yield Statement(claim, "over 20%", c, c.over(20))
    c = Cases([ring8], 512 * KIB, 512 * KIB, (SWING,))
    yield Statement("ring:8: gain over Swing at 512 KiB", "level", c, c.about(0), _START_UP)
    c = Cases([ring8])
    yield Statement("ring:8: Bucket is best from", "4 MiB", c, _bucket_best(ring8, 4 * MIB))
    c = Cases([ring64], last=8 * KIB)
    yield Statement("ring:64: gain up to 8 KiB", "about 10%", c, c.about(10), _START_UP)

    c = Cases([small], 32 * KIB, 2 * MIB)
    yield Statement("torus:8x8: gain from 32 KiB to 2 MiB", "up to 25%", c, c.up_to(25))
    yield Statement("torus:8x8: overtaken at", "4 MiB", Cases([small]), _overtaken(small, 4 * MIB))
    c = Cases([large], last=2 * MIB)
    yield Statement("torus:32x32: gain up to 2 MiB", "6% to 14%", c, c.between(6, 14), _START_UP)
    for setting, size in [(large, 8 * MIB), *((each, 64 * MIB) for each in fast)]:
        claim, judge = f"{setting}: overtaken at", _overtaken(setting, size)
        yield Statement(claim, format_size(size), Cases([setting]), judge, _BLOCKS)

    c = Cases([odd], 2 * MIB, among=(BRUCK,))
    yield Statement("torus:27x27: gain over Bruck above 512 KiB", "over 50%", c, c.over(50))
    # The next claim has Bucket level at 128 MiB, so this one cannot mean to include that size.
    c = Cases([odd], 2 * MIB, 32 * MIB, (BUCKET,))
    yield Statement("torus:27x27: gain over Bucket from 2 to 32 MiB", "over 50%", c, c.over(50))
    c = Cases([odd], 128 * MIB, among=(BUCKET,))
    yield Statement("torus:27x27: gain over Bucket at 128 MiB", "level", c, c.about(0))
    c = Cases(CUBES)
    yield Statement("3D tori: gain up to 128 MiB", "5% to 15%", c, c.between(5, 15), _FIXED_SIZES)


def judge_claims(rows: Sequence[Mapping[str, Any]], model: str) -> list[Claim]:
    results, padded = Results(rows), Results(rows, START_UP_US)
    claims = []
    for claim, reported, cases, judge, finding in _statements():
        ours, agrees = judge(results)
        if finding is _START_UP:
            detail = f"With {START_UP_US} us added to every time, ours is {judge(padded).ours}."
        else:
            detail = _extremes(cases, results)
        cause = "" if agrees else f"{finding} {detail}".strip()
        claims.append(Claim(claim, reported, ours, agrees, cause, model))
    claims[3:3] = [_latency_variants(rows), _congestion()]
    return claims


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
    cause = "" if agrees else f"{_SWING_IS_LIGHTER} {_extremes(cases, results)}"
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
