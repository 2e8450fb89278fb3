import pytest
from naive_schedules import judge

from tercet import ScheduleError, schedule, verify
from tercet.algorithms import swing, trivance
from tercet.algorithms.hops import reduce_scatter_over
from tercet.algorithms.windows import ring_allreduce
from tercet.schedules.builder import assemble
from tercet.schedules.compose import cut, expand, join, negate, reverse, there_and_back
from tercet.schedules.symmetry import mirror, shift
from tercet.schedules.torus import interleave, lift, lift_hops


def lane_of(collective, name, n):
    return schedule(collective, name, n).lanes[0]


def wrap(collective, lane):
    return assemble(collective, "composed", (lane.ranks,), [lane])


@pytest.mark.parametrize("form", [lambda lane: lane, expand])
def test_reverse_turns_reduce_scatter_into_allgather_and_back(form):
    hops = lift_hops((6, 4), [swing.hops(6), swing.hops(4)])
    lane = form(reduce_scatter_over(mirror(6, 4), hops))
    assert judge(wrap("allgather", reverse(lane)))
    again = reverse(reverse(lane), reduce=True)
    assert wrap("reduce-scatter", again) == wrap("reduce-scatter", lane)


def test_negate_mirrors_an_alltoall():
    lane = negate(lane_of("alltoall", "bruck", 7))
    assert lane.receiver.tolist() == [6, 5, 3]
    assert judge(wrap("alltoall", lane))


def test_cut_and_join_undo_each_other():
    lane = lane_of("allreduce", "trivance-latency", 25)
    assert wrap("allreduce", join(cut(lane, 0, 1), cut(lane, 1, 3))) == wrap("allreduce", lane)


def test_lanes_of_different_symmetries_join_explicitly():
    lane = join(*trivance.reduce_scatter((2, 3))[:1], lane_of("allgather", "ring", 6))
    assert lane.symmetry is None
    assert judge(wrap("allreduce", lane))


def test_dimensions_take_turns_or_finish_first():
    assert "".join(interleave(["a", "bcd", "ef"], 1)) == "beacfd"
    assert "".join(interleave(["a", "bcd", "ef"], 1, rotate=False)) == "bcdefa"


def test_neighbour_hops_lift_to_a_ring_through_each_dimension():
    hops = lift_hops((3, 4), [[[1]] * 2, [[1]] * 3], start=1, rotate=False)
    report = verify(wrap("allreduce", there_and_back(reduce_scatter_over(shift(3, 4), hops))))
    assert (report.steps, report.volume) == (10, 22 / 12)


def test_different_rules_lift_onto_one_torus():
    rings = [ring_allreduce(7), lane_of("allreduce", "swing-latency", 4), ring_allreduce(2)]
    for start in range(3):
        lane = lift(rings, start)
        assert lane.steps == 5
        assert judge(wrap("allreduce", lane)) is not None


@pytest.mark.parametrize(
    ("compose", "message"),
    [
        (lambda: reverse(ring_allreduce(7)), "uses scratch"),
        (lambda: negate(lane_of("reduce", "direct", 3)), "only a symmetric lane"),
        (lambda: join(ring_allreduce(3), ring_allreduce(4)), "cannot join a lane of 3 ranks"),
        (lambda: cut(ring_allreduce(3), 0, 2), "cannot cut steps 0 to 2"),
        (lambda: lift([lane_of("allreduce", "ring", 3)]), "one block"),
        (lambda: expand(*trivance.reduce_scatter((9000,))), "the limit is"),
    ],
)
def test_refusals(compose, message):
    with pytest.raises(ScheduleError, match=message):
        compose()
