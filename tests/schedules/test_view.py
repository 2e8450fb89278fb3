from collections import Counter

import pytest
from naive_schedules import expanded

from tercet import schedule
from tercet.algorithms.registry import names
from tercet.schedules.builder import assemble
from tercet.schedules.collectives import Collective
from tercet.schedules.model import OUTPUT
from tercet.schedules.view import Part, RankStep, footprint, rank_view, widest_exchange

ALL = [(collective.value, name) for collective in Collective for name in names(collective)]


def counted_bounds(built):
    widest = touched = sums = 0
    for rank in range(built.ranks):
        slots = set()
        for sends, receives in rank_view(built, rank):
            read = sends + [part for part in receives if part.peer == rank]
            slots |= {(p.lane, s, b) for p in read for s in p.sources for b in p.blocks}
            slots |= {(p.lane, p.target, b) for p in receives for b in p.blocks}
            widest = max([widest, *Counter(p.peer for p in sends for _ in p.blocks).values()])
            sums = max(sums, sum(len(p.blocks) for p in read if len(p.sources) > 1))
        touched = max(touched, len(slots))
    return widest, touched + sums


@pytest.mark.parametrize(("collective", "name"), ALL)
def test_views_and_bounds_match_the_expanded_form(collective, name):
    for shape in [1, 2, 7, 8, (2, 4)]:
        built = schedule(collective, name, shape)
        explicit = expanded(built)
        for rank in range(built.ranks):
            assert rank_view(built, rank) == rank_view(explicit, rank)
        widest, held = counted_bounds(built)
        assert (widest_exchange(explicit), footprint(explicit), footprint(built)) == (
            widest,
            held,
            held,
        )
        if len({lane.symmetry for lane in built.lanes}) == 1:
            assert widest_exchange(built) == widest
        else:  # Each of the two symmetries is bounded apart.
            assert widest <= widest_exchange(built) <= 2 * widest


def test_a_step_of_the_ring():
    assert rank_view(schedule("allreduce", "ring", 4), 2)[0] == RankStep(
        sends=[Part(0, 3, (OUTPUT,), OUTPUT, True, [1])],
        receives=[Part(0, 1, (OUTPUT,), OUTPUT, True, [0])],
    )


def test_lanes_of_different_kinds_and_lengths():
    lanes = [schedule("allreduce", name, 5).lanes[0] for name in ("trivance-latency", "tree")]
    built = assemble("allreduce", "mixed", (5,), lanes)
    assert len(rank_view(built, 4)) == 6
    assert rank_view(built, 3)[2] == RankStep([], [])
    widest, held = counted_bounds(built)
    assert widest_exchange(built) >= widest
    assert footprint(built) == held


def test_a_rank_out_of_range():
    with pytest.raises(ValueError, match="rank 4 is outside 0 to 3"):
        rank_view(schedule("allreduce", "ring", 4), 4)
