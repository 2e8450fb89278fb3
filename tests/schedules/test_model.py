import pickle
from dataclasses import FrozenInstanceError, replace
from fractions import Fraction

import numpy as np
import pytest
from naive_schedules import duty

from tercet import ScheduleError, schedule
from tercet.schedules.builder import LaneBuilder, assemble
from tercet.schedules.collectives import (
    Collective,
    input_blocks,
    required_blocks,
    result_blocks,
)
from tercet.schedules.model import INPUT, Schedule
from tercet.schedules.symmetry import Symmetry, mirror, shift, xor


def test_a_pickled_schedule_is_equal_and_frozen():
    original = schedule("allreduce", "swing-bandwidth", "torus:4x2")
    copy = pickle.loads(pickle.dumps(original))
    assert copy == original
    assert hash(copy) == hash(original) == hash(replace(copy))
    with pytest.raises(FrozenInstanceError):
        copy.name = "other"
    with pytest.raises(ValueError, match="read-only"):
        copy.lanes[0].receiver[0] = 3


def test_the_digest_follows_the_content_and_not_the_name():
    built = schedule("allreduce", "ring", 4)
    (lane,) = built.lanes
    edits = [
        {},
        {"receiver": lane.receiver + 1},
        {"block_ids": lane.block_ids[::-1]},
        {"reduce": ~lane.reduce},
        {"source_lists": ((INPUT,),)},
        {"symmetry": xor(4)},
        {"symmetry": None},
    ]
    digests = {replace(built, lanes=(replace(lane, **edit),)).digest for edit in edits}
    assert len(digests) == len(edits)
    assert replace(built, name="other").digest == built.digest


@pytest.mark.parametrize(
    ("move", "message"),
    [
        ({"to": 4}, "receiver 4, outside 0 to 3"),
        ({"to": 1, "blocks": -1}, "block -1, outside 0 to 3"),
        ({"to": 1, "target": INPUT}, "writes to buffer 0"),
        ({"to": 1, "target": 10**9}, "buffer 1000000000"),
        ({"to": 1, "source": ()}, "needs source buffers"),
        ({"to": 1, "sender": 2}, "only what rank 0 sends"),
    ],
)
def test_malformed_moves(move, message):
    lane = LaneBuilder(shift(4), blocks=4)
    lane.step()
    lane.copy(**move)
    with pytest.raises(ScheduleError, match=message):
        lane.build()


def test_misuse_of_the_builder():
    lane = LaneBuilder(4)
    with pytest.raises(ScheduleError, match=r"call step\(\)"):
        lane.copy(to=1)
    lane.step()
    with pytest.raises(TypeError, match=r"not 1\.5"):
        lane.copy(to=1.5)


@pytest.mark.parametrize(
    ("collective", "lane", "message"),
    [
        ("allreduce", LaneBuilder(3), "for 3 ranks, not 4"),
        ("alltoall", LaneBuilder(4, blocks=4), "has 4 blocks, but alltoall on 4 ranks has 16"),
        ("allreduce", LaneBuilder(shift(4), blocks=2), "needs 1 or 4 blocks"),
        ("reduce", LaneBuilder(shift(4)), "treats ranks differently"),
    ],
)
def test_lanes_must_suit_the_collective(collective, lane, message):
    with pytest.raises(ScheduleError, match=message):
        assemble(collective, "mine", (4,), [lane.build()])


def test_shares():
    lane = LaneBuilder(2).build()
    built = assemble("allreduce", "mine", (2,), [lane, replace(lane, share=2)])
    assert [lane.share for lane in built.lanes] == [Fraction(1, 3), Fraction(2, 3)]
    with pytest.raises(ScheduleError, match="sum to 1, not 2"):
        Schedule("allreduce", "mine", (2,), (lane, lane))


@pytest.mark.parametrize("collective", Collective)
def test_who_starts_and_ends_with_each_block(collective):
    blocks = required_blocks(collective, 3) or 5
    duties = list(enumerate(duty(collective, 3, block) for block in range(blocks)))
    for rank in range(3):
        for side, function in enumerate((input_blocks, result_blocks)):
            expected = [block for block, holders in duties if rank in holders[side]]
            assert list(function(collective, 3, rank, blocks)) == expected


def test_symmetries_follow_their_definitions():
    for r in range(8):
        for x in range(8):
            assert shift(8).place(r, x) == (r + x) % 8
            assert xor(8).place(r, x) == r ^ x
            assert mirror(8).place(r, x) == (r - x if r % 2 else r + x) % 8
    assert shift(3, 4).place(1 * 4 + 3, 2 * 4 + 2) == 0 * 4 + 1


def test_a_product_of_symmetries_is_a_group():
    group = Symmetry((3, 2, 6), ("shift", "xor", "mirror"))
    x = np.arange(group.ranks)
    a, b = x[:, None, None], x[:, None]
    assert (group.place(group.place(a, b), x) == group.place(a, group.place(b, x))).all()
    assert (group.place(x, 0) == x).all()
    assert not group.place(group.inverse(x), x).any()


@pytest.mark.parametrize(("kind", "side"), [(xor, 6), (mirror, 5)])
def test_a_symmetry_must_fit_its_side(kind, side):
    with pytest.raises(ScheduleError, match=f"not.* {side}"):
        kind(side)
