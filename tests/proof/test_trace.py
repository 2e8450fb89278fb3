from dataclasses import replace

import numpy as np
import pytest

import tercet
from tercet.algorithms import registry
from tercet.proof.trace import parse_values, trace_schedule
from tercet.proof.verifier import volume
from tercet.schedules.builder import LaneBuilder, assemble
from tercet.schedules.collectives import Collective
from tercet.schedules.compose import expand, select
from tercet.schedules.model import SCRATCH

UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def expected(collective, x, ufunc, blocks):
    """NumPy's result, as {(rank, block): value}."""
    ranks, whole = range(len(x)), range(blocks)
    total, running = ufunc.reduce(x), ufunc.accumulate(x)
    return {
        "allreduce": {(r, b): total for r in ranks for b in whole},
        "reduce": {(0, b): total for b in whole},
        "reduce-scatter": {(r, r): total for r in ranks},
        "scan": {(r, b): running[r] for r in ranks for b in whole},
        "exscan": {(r, b): running[r - 1] for r in ranks[1:] for b in whole},
        "broadcast": {(r, b): x[0] for r in ranks for b in whole},
        "scatter": {(r, r): x[r] for r in ranks},
        "gather": {(0, r): x[r] for r in ranks},
        "allgather": {(r, s): x[s] for r in ranks for s in ranks},
        "alltoall": {(r, s * len(x) + r): x[s] for r in ranks for s in ranks},
        "barrier": {(r, b): None for r in ranks for b in whole},
    }[collective]


@pytest.mark.parametrize("collective", Collective)
def test_the_catalogue_agrees_with_numpy(collective):
    random = np.random.default_rng(0)
    reduces = collective in ("allreduce", "reduce", "reduce-scatter", "scan", "exscan")
    cases = {1: "sum", 2: "min", 4: "max", 5: "prod", 8: "sum", "torus:2x3": "sum"}
    for name in registry.names(collective):
        for topology, op in cases.items():
            schedule = tercet.schedule(collective, name, topology)
            x = random.choice(np.arange(2, 999), schedule.ranks, replace=False)
            trace = trace_schedule(schedule, x.tolist(), op if reduces else None)
            assert trace["correct"], schedule
            for index, lane in enumerate(schedule.lanes):
                found = {
                    (each["rank"], block): each["value"]
                    for each in trace["outputs"]
                    for block in each["blocks"]
                    if each["lane"] == index
                }
                assert found == expected(collective, x, UFUNCS[op], lane.blocks), schedule
            if collective != "barrier":
                sent = np.zeros(schedule.ranks)
                for send in (send for step in trace["steps"] for send in step["sends"]):
                    sent[send["rank"]] += send["share"] * (send["to"] != send["rank"])
                assert sent.max() == pytest.approx(float(volume(schedule))), schedule


def test_every_value_on_the_way_is_the_sum_of_what_it_contains():
    schedule = tercet.schedule("allreduce", "trivance-latency", 25)
    trace = trace_schedule(schedule, [2**rank for rank in range(25)])
    holds = [each for step in trace["steps"] for each in step["holds"]]
    parts = [part for step in trace["steps"] for send in step["sends"] for part in send["parts"]]
    assert any(each["buffer"] >= SCRATCH for each in holds)
    for each in holds + parts:
        assert each["value"] == sum(2**rank for rank in each["contains"])


@pytest.mark.parametrize("collective", ["allreduce", "allgather", "alltoall"])
def test_a_dropped_or_doubled_move_is_judged_as_the_verifier_judges_it(collective):
    schedule = tercet.schedule(collective, "bruck", 4)
    lane = expand(schedule.lanes[0])
    moves = np.arange(lane.moves)
    for move in moves:
        for kept in (np.delete(moves, move), np.insert(moves, move, move)):
            broken = replace(schedule, lanes=(select(lane, kept),))
            with pytest.raises(tercet.ScheduleError):
                tercet.verify(broken)
            trace = trace_schedule(broken, [1, 2, 4, 8])
            assert not trace["correct"]
            assert len(trace["steps"]) == schedule.steps


def test_it_goes_on_after_faults():
    lane = LaneBuilder(3)
    lane.step()
    lane.copy(sender=1, to=2)
    lane.reduce(sender=0, to=1)
    trace = trace_schedule(assemble("broadcast", "early", (3,), [lane.build()]), [7, 8, 9])
    absent, no_operation, nothing_to_add_to = trace["steps"][0]["errors"]
    assert "broadcast only moves it" in no_operation
    assert "rank 1, block 0: a move reads" in absent
    assert "rank 1, block 0: a move reduces" in nothing_to_add_to
    found = [(each["value"], each["missing"]) for each in trace["outputs"]]
    assert found == [(7, []), (7, []), (None, [0])]


def test_a_huge_schedule_is_refused_before_it_is_played():
    schedule = assemble("allreduce", "huge", (2,), [LaneBuilder(2, blocks=2**20).build()])
    with pytest.raises(ValueError, match="the limit is 2000000"):
        trace_schedule(schedule, [1, 2])


def test_one_float_makes_all_values_floats():
    assert repr(parse_values("1, -2,+3")) == "[1, -2, 3]"
    assert repr(parse_values("1,2.5,1e3")) == "[1.0, 2.5, 1000.0]"
