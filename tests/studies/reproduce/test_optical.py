"""The ReTri and Bridge studies, on grids cut down to the points that their claims name."""

import pytest

from tercet.studies.reproduce import bridge, retri
from tercet.studies.reproduce.frame import Grid, run_study
from tercet.studies.reproduce.optical import Case, near, run_cases

KIB, MIB = 2**10, 2**20


def test_near_is_within_a_tenth_of_the_reported_number():
    assert [near(ours, 10) for ours in (8.9, 9.1, 10.9, 11.1)] == [False, True, True, False]


def test_each_distinct_case_runs_once_in_its_own_model():
    analytic = Case("alltoall", "bruck", 64, KIB, "800Gb/s", one_way=True)
    packet = Case("alltoall", "bruck", 64, KIB, "800Gb/s", one_way=True, model="packet")
    reports = []
    results = run_cases([analytic, packet, analytic], lambda *counts: reports.append(counts))
    assert [row["model"] for row in results.rows] == ["analytic", "packet"]
    assert results.time(analytic) == pytest.approx(34.27, rel=1e-3)
    assert results.time(analytic) != results.time(packet) == pytest.approx(34.27, rel=0.01)
    assert results.cuts(packet) == [3]
    assert reports[-1] == (2, 2)


def test_bridge(monkeypatch):
    monkeypatch.setattr(bridge, "SIZES", [KIB, 128 * MIB, 256 * MIB])
    monkeypatch.setattr(bridge, "DELAYS_US", (10, 5000))
    monkeypatch.setattr(bridge, "RANKS", (16,))
    monkeypatch.setattr(bridge, "HOPS_US", (1,))
    study = run_study("bridge", "analytic")
    claims = {claim.reported: claim for claim in study.claims}
    for cuts in ("3; 2, 4", "2; 1, 3", "4; 3, 5"):
        assert claims[cuts].ours == cuts
    for reported, ours in (("10.4x", "10.42x"), ("2.1x", "2.01x"), ("5.0x", "4.97x")):
        assert claims[reported].ours.startswith(ours)
        assert claims[reported].agrees
    assert claims["1.5x to 6.6x"].agrees is None
    assert {row["algorithm"] for row in study.rows} == {"bruck", "ring", "r-hd"}
    assert {row["reconfigure"] for row in study.rows} == {"bridge", "never", "always"}
    over_never = study.figures[0].panels[0]
    assert isinstance(over_never, Grid)
    assert over_never.values[0][0] == pytest.approx(73.52 / 34.27, rel=1e-3)
    assert over_never.values[1][0] == 1


def test_retri(monkeypatch):
    monkeypatch.setattr(retri, "SIZES", [256 * MIB])
    study = run_study("ReTri", "analytic")
    assert [claim.ours[:5] for claim in study.claims[:3]] == ["9.99x", "7.04x", "1.11x"]
    assert "7.58x" in study.claims[0].ours
    assert "unconfirmed" in study.notes[0]
    assert {row["ranks"] for row in study.rows} == {8, 9, 64, 81, 243, 256}


def test_a_claim_is_judged_and_not_assumed(monkeypatch):
    monkeypatch.setattr(retri, "SIZES", [256 * MIB])
    monkeypatch.setattr(retri, "BRUCK_RANKS", {9: 8, 81: 64})
    monkeypatch.setattr(retri, "_OVER_STATIC", {1: 20.0})
    monkeypatch.setattr(retri, "_OVER_BRUCK", (1.2, 4))
    assert [claim.agrees for claim in run_study("retri", "analytic").claims] == [False, False]
