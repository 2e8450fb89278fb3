import pytest

import tercet
from tercet.simulation.traffic import traffic


@pytest.mark.parametrize(
    ("collective", "algorithm", "sent", "reduced"),
    [
        ("allreduce", "trivance-bandwidth", 2 * 11, 11),
        ("allreduce", "bucket", 2 * 11, 11),
        ("allreduce", "tree", 2 * 11, 11),
        ("reduce-scatter", "ring", 11, 11),
        ("allgather", "bruck", 11, 0),
        ("alltoall", "direct", 11, 0),
        ("broadcast", "binomial", 11, 0),
        ("reduce", "binomial", 11, 11),
        ("gather", "direct", 11 / 12, 0),
        ("barrier", "dissemination", 0, 0),
    ],
)
def test_totals_on_twelve_ranks(collective, algorithm, sent, reduced):
    messages = traffic(tercet.schedule(collective, algorithm, "torus:3x4"), 1200)
    lanes = [lane.expanded() for lane in messages.lanes]
    assert messages.total_bytes == pytest.approx(1200 * sent)
    assert sum(lane.bytes.sum() for lane in lanes) == pytest.approx(1200 * sent)
    assert sum(lane.reduced.sum() for lane in lanes) == pytest.approx(1200 * reduced)
    assert sum(map(len, lanes)) == messages.messages > 0
    for lane in lanes:
        assert len(set(zip(lane.step, lane.sender, lane.receiver, strict=True))) == len(lane)


@pytest.mark.parametrize("algorithm", ["trivance-latency", "swing-bandwidth", "tree", "direct"])
@pytest.mark.parametrize("ranks", [7, 25])
def test_messages_per_step_match_the_verifier(algorithm, ranks):
    schedule = tercet.schedule("allreduce", algorithm, ranks)
    expected = tercet.verify(schedule).max_messages_per_step
    assert traffic(schedule).max_messages_per_step == expected


def test_sums_kept_in_scratch_are_charged():
    (lane,) = traffic(tercet.schedule("allreduce", "trivance-latency", 8)).lanes
    assert lane.reduced.sum() >= len(lane)  # Every arrival is added at least once.
