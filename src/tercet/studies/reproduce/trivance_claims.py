"""The claims of the Trivance paper, each judged by a rule that does not depend on the results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tercet._units import format_size
from tercet.studies.reproduce.frame import Claim
from tercet.studies.reproduce.trivance_results import (
    BANDWIDTHS,
    BRUCK,
    BUCKET,
    CUBES,
    DOUBLING,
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
    yield "All shapes: gain up to 8 MiB", "5% to 30%", c, c.between(5, 30)
    c = Cases(fast, last=32 * MIB)
    yield "torus:32x32 from 2.4 Tb/s: ahead up to 32 MiB", "always", c, c.ahead()
    c = Cases(SETTINGS, among=(DOUBLING, SWING, BRUCK))
    yield "Best of the algorithms with logarithmic steps (all but Bucket)", "always", c, c.ahead()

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
    yield "3D tori: gain up to 128 MiB", "5% to 15%", c, c.between(5, 15)


def judge_claims(rows: Sequence[Mapping[str, Any]], model: str) -> list[Claim]:
    results, padded = Results(rows), Results(rows, START_UP_US)
    claims = []
    for claim, reported, cases, judge in _statements():
        ours, agrees = judge(results)
        cause = "" if agrees else _cause(cases, results, judge(padded))
        claims.append(Claim(claim, reported, ours, agrees, cause, model))
    return claims


def _cause(cases: Cases, results: Results, padded: Verdict) -> str:
    if padded.agrees:
        return f"The artifact's start-up time: with {START_UP_US} us added, ours is {padded.ours}."
    return "Not found."
