import pytest

from tercet.studies.reproduce import trivance
from tercet.studies.reproduce.trivance_claims import Cases
from tercet.studies.reproduce.trivance_results import (
    FAMILY_NAMES,
    SETTINGS,
    SIZES,
    Results,
    Setting,
    crossing,
)

RING = Setting("ring:8")


def results_with_gains(*gains):
    return Results(
        {
            "topology": "ring:8",
            "bandwidth_gbit_per_s": 800,
            "family": family,
            "size_bytes": size,
            "skipped": False,
            "time_us": {"Trivance": 100, "Swing": 100 + gain}.get(family, 1000),
        }
        for size, gain in zip(SIZES, gains, strict=False)
        for family in FAMILY_NAMES
    )


def test_the_rule_for_percentages():
    cases, results = Cases([RING], last=SIZES[1]), results_with_gains(10, 24)
    assert cases.between(6, 20)(results) == ("10% to 24%", True)
    agree = [cases.up_to(28), cases.over(14), cases.over(0), cases.ahead()]
    differ = [cases.between(4, 20), cases.up_to(30), cases.up_to(18), cases.over(16)]
    assert all(judge(results).agrees for judge in agree)
    assert not any(judge(results).agrees for judge in [*differ, cases.about(17)])
    assert not cases.ahead()(results_with_gains(10, -2)).agrees


def test_crossing_is_the_last_one_and_is_interpolated():
    assert crossing([2, 0.5, 2] + [0.5] * 9) == pytest.approx(1024)
    assert crossing([0.5] * 11 + [1.1]) is None
    assert crossing([0.5] * 12) == 32


def test_packet_rows_use_the_reference_flags_and_mark_skipped_runs():
    rows = trivance.measure([RING], [2048, 2 << 20], "packet", lambda done, total: None)
    found = {(row["algorithm"], row["size_bytes"]): row for row in rows}
    assert len(found) == 18
    # SST's Merlin takes 43,550.78 ns.
    assert found["bucket", 2 << 20]["time_us"] == pytest.approx(43.55078, rel=0.01)
    loser, winner = found["trivance-latency", 2 << 20], found["trivance-bandwidth", 2 << 20]
    assert (loser["skipped"], loser["time_us"], winner["skipped"]) == (True, None, False)
    assert loser["link_bound_us"] > winner["time_us"]


def test_the_whole_study_on_the_analytic_model():
    study = trivance.run("analytic", lambda done, total: None)
    assert len(SETTINGS) == 16
    assert len(study.rows) == 12 * (16 * 9 - 2)
    assert not any(row["skipped"] for row in study.rows)
    assert all(claim.cause for claim in study.claims if not claim.agrees)
    (congestion,) = (claim for claim in study.claims if claim.claim.startswith("Congestion"))
    assert congestion.ours == "0.333"
    assert [len(figure.panels) for figure in study.figures] == [2, 3, 6, 2, 6]
