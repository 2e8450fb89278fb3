"""Every algorithm is right at every size, and costs what its definition says."""

import random
from math import ceil, log2, prod

import pytest
from naive_schedules import expanded, judge, play, terms

from tercet import ScheduleError, schedule, verify
from tercet.algorithms.hops import reduce_scatter_over
from tercet.algorithms.registry import names
from tercet.schedules.collectives import Collective
from tercet.schedules.model import OUTPUT
from tercet.schedules.symmetry import shift
from tercet.schedules.view import rank_view, widest_exchange

ALL = [(collective.value, name) for collective in Collective for name in names(collective)]
TORI = [(1, 1), (2, 2), (3, 4), (1, 5, 2), (7, 8), (25, 2), (2, 3, 1, 5)]


def log3(n):
    return next(s for s in range(n) if 3**s >= n)


@pytest.mark.parametrize(("collective", "name"), ALL)
def test_proved_on_rings_and_tori(collective, name):
    sample = random.Random(collective + name).sample(range(18, 101), 4)
    for shape in [(n,) for n in [*range(1, 18), *sample]] + TORI:
        report = verify(schedule(collective, name, shape))
        assert report.ranks == prod(shape)
        assert (report.steps == 0) == (report.ranks == 1)


@pytest.mark.parametrize(("collective", "name"), ALL)
def test_naive_interpreter_and_expanded_form_agree(collective, name):
    for shape in [*range(1, 10), (3, 4), (2, 1, 5)]:
        built = schedule(collective, name, shape)
        report = verify(built)
        assert judge(built) is report.identical_bits
        assert verify(expanded(built)) == report


@pytest.mark.parametrize(
    "name", ["ring", "bucket", "bruck", "bruck3-bandwidth", "direct", "trivance-bandwidth"]
)
def test_least_possible_volume(name):
    for shape in [(2,), (7,), (27,), (50,), (4, 5), (3, 1, 8)]:
        n = prod(shape)
        assert verify(schedule("allreduce", name, shape)).volume == 2 * (n - 1) / n


def test_trivance_is_native_at_every_size():
    for n in [*range(1, 101), 242, 243, 244, *random.Random(0).sample(range(101, 801), 8)]:
        latency = verify(schedule("allreduce", "trivance-latency", n))
        bandwidth = verify(schedule("allreduce", "trivance-bandwidth", n))
        assert (latency.steps, bandwidth.steps) == (log3(n), 2 * log3(n))
        assert bandwidth.volume == 2 * (n - 1) / n
        assert max(latency.max_messages_per_step, bandwidth.max_messages_per_step) <= 2
        assert widest_exchange(schedule("allreduce", "trivance-latency", n)) <= 3


def test_trivance_takes_the_sum_of_its_sides_steps_on_a_torus():
    for shape in [*TORI, (9, 9), (26, 25, 4)]:
        steps = sum(map(log3, shape))
        assert verify(schedule("allreduce", "trivance-latency", shape)).steps == steps
        assert verify(schedule("allreduce", "trivance-bandwidth", shape)).steps == 2 * steps


def test_trivance_latency_needs_extra_vectors_only_at_a_few_sizes():
    def most_vectors(n):
        steps = rank_view(schedule("allreduce", "trivance-latency", n), 0)
        return max(len(step.sends) for step in steps)

    assert [n for n in range(2, 82) if most_vectors(n) > 2] == [25, 26, 65, 70, 71, *range(73, 81)]


def sends(name, shape, rank=0, collective="allreduce"):
    steps = rank_view(schedule(collective, name, shape), rank)
    return [[(part.peer, len(part.blocks)) for part in step.sends] for step in steps]


def test_trivance_hops():
    assert [sorted(step) for step in sends("trivance-latency", 27)] == [
        [(1, 1), (26, 1)],
        [(3, 1), (24, 1)],
        [(9, 1), (18, 1)],
    ]
    assert sends("trivance-bandwidth", 64)[:4] == [
        [(1, 19), (63, 18)],
        [(3, 9), (61, 9)],
        [(9, 3), (55, 3)],
        [(19, 1), (45, 1)],
    ]


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("trivance-latency", (9, 9)),
        ("trivance-bandwidth", (9, 9)),
        ("swing-bandwidth", (8, 8)),
        ("bucket", (5, 5)),
    ],
)
def test_lanes_use_all_four_ports_of_a_square_torus(name, shape):
    assert all(len({peer for peer, _ in step}) == 4 for step in sends(name, shape))


def test_swing_hops():
    assert sends("swing-latency", 32) == [[(hop % 32, 1)] for hop in (1, -1, 3, -5, 11)]
    assert sends("swing-latency", 32, 7) == [[((7 - hop) % 32, 1)] for hop in (1, -1, 3, -5, 11)]


def test_ring_always_sends_one_block_upward():
    assert sends("ring", 5, rank=2) == [[(3, 1)]] * 8


def test_bucket_finishes_one_dimension_before_the_next():
    upward_from_the_first = [step[0] for step in sends("bucket", (3, 4))]
    assert upward_from_the_first == [(4, 4)] * 2 + [(1, 1)] * 3 + [(3, 1)] * 3 + [(8, 4)] * 2


def test_bruck_always_sends_upward_and_gathers_over_the_longest_hop_first():
    assert sends("bruck", 8) == [[(1, 4)], [(2, 2)], [(4, 1)], [(4, 1)], [(2, 2)], [(1, 4)]]
    assert sends("bruck", 5, collective="allgather") == [[(4, 1)], [(2, 1)], [(1, 2)]]
    assert sends("bruck", 8, collective="alltoall") == [[(1, 4)], [(2, 4)], [(4, 4)]]
    assert sends("bruck-mirrored", 8, collective="alltoall")[1] == [(2, 4), (6, 4)]


def test_bruck3_hops():
    assert sends("bruck3-latency", 27) == [[(3**k, 1), (2 * 3**k, 1)] for k in range(3)]
    first, second = [(1, 3), (2, 3)], [(3, 1), (6, 1)]
    assert sends("bruck3-bandwidth", 9) == [first, second, second, first]


def test_rabenseifner_halves_and_doubles_back():
    halving = [[(5 ^ hop, 4 // hop), (-(-5 ^ hop) % 8, 4 // hop)] for hop in (1, 2, 4)]
    assert sends("rabenseifner", 8, rank=5) == halving + halving[::-1]


def test_retri_sends_a_third_each_way():
    assert sends("retri", 27, collective="alltoall") == [
        [(hop, 9), (27 - hop, 9)] for hop in (1, 3, 9)
    ]


@pytest.mark.parametrize(
    ("collective", "name", "phases"),
    [
        ("alltoall", "retri", 1),
        ("reduce-scatter", "trivance", 1),
        ("allgather", "trivance", 1),
        ("allreduce", "bruck3-latency", 1),
        ("allreduce", "bruck3-bandwidth", 2),
    ],
)
def test_radix_three_is_native_at_every_size(collective, name, phases):
    sizes = [*range(1, 30), 80, 81, 82, *random.Random(name).sample(range(83, 801), 6)]
    for shape in [(n,) for n in sizes] + TORI:
        assert verify(schedule(collective, name, shape)).steps == phases * sum(map(log3, shape))


@pytest.mark.parametrize(
    ("collective", "name"), [("reduce-scatter", "recursive-halving"), ("allgather", "swing")]
)
def test_folding_costs_two_steps_however_many_sides_are_folded(collective, name):
    for shape, core in [((5,), (4,)), ((3, 4), (2, 4)), ((3, 5, 3), (2, 4, 2))]:
        assert schedule(collective, name, shape).steps == log2(prod(core)) + 2


def test_rooted_costs():
    for n in range(3, 20):
        assert schedule("gather", "ternary", n).steps == log3(n)
        assert schedule("scatter", "chain", n).steps == n - 1
        chain = schedule("broadcast", "chain", n)
        assert chain.steps == n - 2 + chain.lanes[0].blocks
        assert (verify(chain).volume, widest_exchange(chain)) == (1, 1)
        assert verify(schedule("broadcast", "scatter-allgather", n)).volume == 2 * (n - 1) / n


def test_radix_two_step_counts():
    for n in range(2, 20):
        s = ceil(log2(n))
        folded = s if n == 2**s else s + 1
        assert schedule("allreduce", "recursive-doubling", n).steps == folded
        assert schedule("allreduce", "swing-latency", n).steps == folded
        assert schedule("allreduce", "tree", n).steps == 2 * s
        assert schedule("alltoall", "bruck", n).steps == s
        assert schedule("exscan", "recursive-doubling", n).steps == s
        assert schedule("barrier", "dissemination", n).steps == s


def test_only_whole_vector_swing_trivance_and_bruck3_give_different_bits():
    differing = {
        name
        for name in names(Collective.ALLREDUCE)
        for n in (7, 16, 27)
        if not verify(schedule("allreduce", name, n)).identical_bits
    }
    assert differing == {"swing-latency", "trivance-latency", "bruck3-latency"}


@pytest.mark.parametrize(
    ("collective", "name"),
    [
        ("allreduce", "recursive-doubling"),
        ("allreduce", "tree"),
        ("reduce", "binomial"),
        ("reduce", "ternary"),
        ("reduce", "chain"),
        ("reduce", "direct"),
        ("scan", "recursive-doubling"),
        ("exscan", "recursive-doubling"),
    ],
)
def test_rank_order_is_kept_if_lower_ranks_go_on_the_left(collective, name):
    for n in range(2, 12):
        state = play(schedule(collective, name, n))
        for rank in range(n):
            order = terms(state[rank, 0, OUTPUT, 0])
            assert order == sorted(order)


def test_hops_that_miss_a_rank_are_refused():
    with pytest.raises(ScheduleError, match="never lead from rank 0 to rank 4"):
        reduce_scatter_over(shift(5), [[1], [2]])
