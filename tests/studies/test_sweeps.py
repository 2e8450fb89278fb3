import random

import pytest

import tercet
from tercet.schedules.collectives import Collective
from tercet.studies.entrants import choose_entrants
from tercet.studies.simulating import Simulator
from tercet.studies.sweeps import Run, race, run_sweep, sweep_rows

ALLREDUCE = Collective.ALLREDUCE
PAIRS = [
    ("trivance-latency", "trivance-bandwidth"),
    ("swing-latency", "swing-bandwidth"),
    ("bruck3-latency", "bruck3-bandwidth"),
    ("recursive-doubling", "rabenseifner"),
]


def contest(names, network, size):
    schedules = [tercet.schedule("allreduce", name, network.shape) for name in names]
    return [Run(Simulator(schedule, network, "packet"), size) for schedule in schedules]


@pytest.mark.parametrize("model", ["analytic", "packet"])
def test_a_sweep_gives_what_single_calls_give(model):
    networks = [tercet.Network("ring:9"), tercet.Network("torus:4x4")]
    entrants = choose_entrants(ALLREDUCE, ["trivance", "bucket"])
    runs, notes = run_sweep(ALLREDUCE, entrants, networks, [64, 1 << 20], model)
    rows = sweep_rows(runs)
    assert (len(rows), notes) == (12, [])
    for start in range(0, 12, 3):
        group = rows[start : start + 3]
        least = min(row["time_us"] for row in group)
        for row in group:
            assert row.pop("best") == (row["time_us"] == least)
            schedule = tercet.schedule("allreduce", row["algorithm"], row["topology"])
            alone = tercet.simulate(schedule, row["topology"], row["size_bytes"], model)
            assert row == alone.as_dict()


def test_skipping_changes_no_winner():
    rng = random.Random(4)
    contests = []
    for _ in range(60):
        network = tercet.Network(
            rng.choice(["ring:8", "ring:13", "ring:27", "torus:4x6", "mesh:3x4", "fattree:3x4"]),
            bandwidth=rng.choice(["100Gb/s", "800Gb/s"]),
            step_delay=rng.choice(["0ns", "1.6us"]),
            ties=rng.choice(["split", "positive"]),
        )
        contests.append(contest(rng.choice(PAIRS), network, int(2 ** rng.uniform(10, 22))))
    race(contests)
    skipped = [run for runs in contests for run in runs if run.result is None]
    assert 10 < len(skipped) < 60
    for runs in contests:
        plain = [run.simulator.run(run.size).time_us for run in runs]
        assert min(run.result.time_us for run in runs if run.result) == min(plain)
        for run, time in zip(runs, plain, strict=True):
            assert run.link_bound_us <= time
            assert run.result.time_us == time if run.result else time > min(plain)


def test_a_run_past_the_limit_is_refused_before_any_starts():
    network = tercet.Network("ring:27")
    contests = [contest(["bucket"], network, size) for size in (1024, 2**46)]
    with pytest.raises(ValueError, match=r"bucket.*limit.*analytic"):
        race(contests)
    assert contests[0][0].result is None


def test_an_algorithm_that_cannot_serve_is_noted_under_all_and_an_error_if_named():
    networks = [tercet.Network("torus:64x64")]
    everything = choose_entrants(ALLREDUCE, ["all"])
    entrants = [each for each in everything if each.name in ("direct-latency", "bucket")]
    runs, (note,) = run_sweep(ALLREDUCE, entrants, networks, [1024])
    assert [row["algorithm"] for row in sweep_rows(runs)] == ["bucket"]
    assert "direct-latency on torus:64x64" in note
    for names in (["all", "direct-latency"], ["direct-latency", "all"]):
        named = [each for each in choose_entrants(ALLREDUCE, names) if not each.optional]
        with pytest.raises(ValueError, match="cannot serve"):
            run_sweep(ALLREDUCE, named, networks, [1024])
