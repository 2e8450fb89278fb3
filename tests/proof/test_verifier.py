import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
from naive_schedules import expanded, judge, play, terms

from tercet import ScheduleError, schedule, verify
from tercet.algorithms.hops import whole_vector
from tercet.algorithms.registry import names
from tercet.proof import blockwise
from tercet.schedules.builder import LaneBuilder, assemble
from tercet.schedules.collectives import Collective
from tercet.schedules.compose import expand, select
from tercet.schedules.model import INPUT, OUTPUT, SCRATCH
from tercet.schedules.symmetry import mirror, shift, xor

ALL = [(collective.value, name) for collective in Collective for name in names(collective)]


def verdict(built):
    try:
        return verify(built).identical_bits
    except ScheduleError:
        return None


def counterexample(lane, collective="allreduce"):
    with pytest.raises(ScheduleError) as caught:
        verify(assemble(collective, "broken", (lane.ranks,), [lane]))
    return caught.value


def mutants(lane, move, rng):
    moves = np.arange(lane.moves)
    receiver = lane.receiver.copy()
    receiver[move] = (receiver[move] + rng.randrange(1, lane.ranks)) % lane.ranks
    return {
        "dropped": select(lane, np.delete(moves, move)),
        "doubled": select(lane, np.insert(moves, move, move)),
        "redirected": replace(lane, receiver=receiver),
    }


@pytest.mark.parametrize(("collective", "name"), ALL)
def test_one_damaged_move_is_caught(collective, name):
    rng = random.Random(collective + name)
    built = schedule(collective, name, rng.choice([(7,), (8,), (2, 3)]))
    for form in (built, expanded(built)):
        *others, lane = form.lanes
        for move in rng.sample(range(lane.moves), min(lane.moves, 4)):
            for damage, mutant in mutants(lane, move, rng).items():
                damaged = replace(form, lanes=(*others, mutant))
                result = verdict(damaged)
                assert result is judge(damaged)
                # A barrier may have messages to spare, and a block may find another route.
                if collective != "barrier" and damage != "redirected":
                    assert result is None


def random_edit(lane, rng):
    """The lane with one field of one move changed, which now and then leaves it correct."""
    field, choices = rng.choice(
        [
            ("receiver", range(lane.ranks)),
            ("target", (OUTPUT, SCRATCH)),
            ("reduce", (False, True)),
            ("source", range(len(lane.source_lists) + 2)),
            ("block_ids", range(lane.blocks)),
        ]
    )
    values = getattr(lane, field).copy()
    values[rng.randrange(len(values))] = rng.choice(choices)
    source_lists = (*lane.source_lists, (INPUT,), (OUTPUT, SCRATCH))
    return replace(lane, source_lists=source_lists, **{field: values})


def test_shortcuts_agree_with_the_expanded_form_and_the_naive_interpreter():
    rng = random.Random(1)
    verdicts = []
    for _ in range(400):
        built = schedule(*rng.choice(ALL), rng.choice([(4,), (5,), (6,), (2, 4)]))
        edited = replace(built, lanes=(random_edit(built.lanes[0], rng), *built.lanes[1:]))
        verdicts.append(verdict(edited))
        assert verdicts[-1] is verdict(expanded(edited)) is judge(edited)
    assert set(verdicts) == {None, False, True}


@pytest.mark.parametrize("form", [lambda lane: lane, expand])
class TestCounterexamples:
    def test_overlapping_windows_count_ranks_twice(self, form):
        error = counterexample(form(whole_vector(shift(8), [[1, 7], [3, 5], []])))
        assert (error.step, error.rank, error.block) == (1, 0, 0)
        assert (error.missing, error.twice) == ((), (4,))
        assert "step 1, rank 0, block 0: the result counts rank 4 twice" in str(error)

    def test_the_first_doubling_is_blamed(self, form):
        error = counterexample(form(whole_vector(xor(8), [[1], [1], [2], [4]])))
        assert (error.step, error.twice) == (1, tuple(range(8)))

    def test_missing_ranks(self, form):
        error = counterexample(form(whole_vector(mirror(8), [[1], [7]])))
        assert (error.rank, error.missing, error.twice) == (0, (2, 3, 4, 5), ())
        assert "lacks ranks 2-5" in str(error)
        assert pickle.loads(pickle.dumps(error)).missing == error.missing

    @pytest.mark.parametrize("blocks", [1, 3])
    @pytest.mark.parametrize(
        ("second", "message"),
        [
            ({"reduce": False}, "overwrites an earlier write"),
            ({"reduce": True, "source": SCRATCH}, "reads the block from scratch buffer 2"),
            ({"reduce": True, "target": SCRATCH}, "reduces into scratch buffer 2"),
        ],
    )
    def test_illegal_moves(self, form, blocks, second, message):
        lane = LaneBuilder(shift(3), blocks)
        lane.step()
        lane.reduce(to=1)
        lane.move(to=2, **second)
        error = counterexample(form(lane.build()))
        assert error.step == 0
        assert message in str(error)


def test_a_counterexample_describes_the_real_state():
    (lane,) = schedule("allreduce", "trivance-bandwidth", 70).lanes
    for mutant in mutants(lane, 2, random.Random(0)).values():
        error = counterexample(mutant)
        state = play(assemble("allreduce", "broken", (70,), [mutant]))
        counted = terms(state[error.rank, 0, OUTPUT, error.block])
        assert error.missing == tuple(r for r in range(70) if r not in counted)
        assert error.twice == tuple(r for r in range(70) if counted.count(r) > 1)


def test_a_block_that_never_arrives():
    (lane,) = schedule("gather", "direct", 4).lanes
    error = counterexample(select(lane, np.array([0, 2])), "gather")
    assert (error.step, error.rank, error.block, error.missing) == (None, 0, 2, (2,))


def test_a_scan_must_not_count_later_ranks():
    error = counterexample(expand(whole_vector(xor(2), [[1]])), "scan")
    assert (error.rank, error.extra) == (0, (1,))


def test_blocks_are_followed_in_batches(monkeypatch):
    monkeypatch.setattr(blockwise, "_STATE_BYTES", 1000)
    (lane,) = expanded(schedule("allreduce", "direct", 7)).lanes
    assert verify(assemble("allreduce", "whole", (7,), [lane])).identical_bits
    for move in (0, 20, lane.moves - 1):
        damaged = select(lane, np.delete(np.arange(lane.moves), move))
        assert counterexample(damaged).block == lane.block_ids[move]


@pytest.mark.parametrize(
    ("collective", "name", "topology", "expected"),
    [
        ("allreduce", "ring", 4, (6, 1.5, 1)),
        ("allreduce", "trivance-latency", "torus:9x9", (4, 8, 4)),
        ("allreduce", "direct-latency", 5, (1, 4, 4)),
        ("alltoall", "bruck", 8, (3, 1.5, 1)),
        ("scatter", "direct", 4, (1, 0.75, 3)),
        ("broadcast", "binomial", 8, (3, 3, 1)),
        ("allreduce", "swing-bandwidth", "torus:16x16x16", (24, 2 * 4095 / 4096, 6)),
    ],
)
def test_costs(collective, name, topology, expected):
    report = verify(schedule(collective, name, topology))
    assert (report.steps, report.volume, report.max_messages_per_step) == expected


def test_only_schedules_can_be_verified():
    with pytest.raises(TypeError, match="not 'ring'"):
        verify("ring")
