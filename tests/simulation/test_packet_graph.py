import pytest

from tercet import DeadlockError
from tercet.algorithms.registry import schedule
from tercet.networks.network import Network
from tercet.simulation.packet import simulate_packets
from tercet.simulation.packet_graph import Kind, OperationGraph, simulate_graph
from tercet.simulation.traffic import traffic

SEND, RECEIVE, DELAY = Kind


def graph(*operations, **edges):
    return OperationGraph(*zip(*operations, strict=True), **edges)


def message(source, target, size, tag=0):
    return (SEND, source, target, tag, size), (RECEIVE, target, source, tag, 0)


@pytest.fixture(params=[None, "1MiB"])
def buffer(request):
    return request.param


@pytest.mark.parametrize("size", [0, 1, 8192, 100_000])
@pytest.mark.parametrize("hops", [1, 4])
def test_one_message(size, hops, buffer):
    network = Network("ring:9", bandwidth="3200Gb/s", buffer=buffer)
    result = simulate_graph(graph(*message(7, (7 + hops) % 9, size)), network)
    assert list(result.ends_ns) == pytest.approx([size / 400, 200 * hops + size / 400], abs=1e-4)


def test_a_half_way_tie_splits_or_goes_up(buffer):
    for ties, transmission in (("split", 500.01), ("positive", 1000.01)):
        network = Network("ring:8", ties=ties, buffer=buffer)
        result = simulate_graph(graph(*message(0, 4, 100_001)), network)
        assert result.time_ns == pytest.approx(800 + transmission)
        assert result.bytes_received == 100_001


@pytest.mark.parametrize("slow", ["0-1", "1-2"])
def test_a_packet_does_not_outrun_its_tail(slow, buffer):
    network = Network("ring:9", slow_links={slow: "80Gb/s"}, buffer=buffer)
    assert simulate_graph(graph(*message(0, 3, 8000)), network).time_ns == pytest.approx(600 + 800)


def test_a_port_serves_its_messages_in_order_and_those_of_a_step_in_turn(buffer):
    network = Network("ring:5", packet_size=1000, buffer=buffer)
    both = *message(0, 1, 10_000), *message(0, 1, 2000, tag=1)
    assert list(simulate_graph(graph(*both), network).ends_ns) == [100, 300, 120, 320]
    step = graph(*both, (DELAY, 0, 0, 0, 0), after_end=[(4, 0), (4, 2)])
    assert list(simulate_graph(step, network).ends_ns) == [120, 320, 40, 240, 0]


def test_edges_wait_for_ends_or_for_starts(buffer):
    delays = [(DELAY, 0, 0, 0, length) for length in (100, 50, 7, 9)]
    operations = graph(
        *delays,
        *message(0, 1, 1000),
        (DELAY, 1, 0, 0, 5000),
        *message(0, 0, 1000),
        after_end=[(0, 1), (1, 2), (3, 4), (6, 5), (4, 7)],
        after_start=[(1, 3)],
    )
    result = simulate_graph(operations, Network("ring:3", buffer=buffer))
    assert list(result.ends_ns) == [100, 150, 157, 109, 119, 5000, 5000, 119, 119]


def test_messages_match_by_tag_and_then_in_order():
    sends = [(SEND, 0, 1, tag, 1000) for tag in (5, 6, 5)]
    receives = [(RECEIVE, 1, 0, tag, 0) for tag in (6, 5, 5)]
    result = simulate_graph(graph(*sends, *receives), Network("ring:3"))
    assert list(result.ends_ns[3:]) == [220, 210, 230]


@pytest.mark.parametrize(
    ("collective", "algorithm", "topology"),
    [
        ("allreduce", "bruck3-bandwidth", "ring:9"),
        ("allreduce", "swing-bandwidth", "torus:4x4"),
        ("allreduce", "tree", "fattree:3x4"),
        ("alltoall", "direct", "mesh:3x3"),
    ],
)
def test_a_schedule_written_out_takes_the_same_time(collective, algorithm, topology):
    network, size = Network(topology), 9 * 16 * 4000
    built = schedule(collective, algorithm, network.shape)
    lanes = [lane.expanded() for lane in traffic(built, size).lanes]
    operations, edges = [], []
    earlier = {rank: [] for rank in range(network.ranks)}
    for step in range(built.steps):
        delay, received = {}, []
        for lane in lanes:
            for i in (lane.step == step).nonzero()[0]:
                source, target = int(lane.sender[i]), int(lane.receiver[i])
                if source not in delay:
                    delay[source] = len(operations)
                    edges += [(before, delay[source]) for before in earlier[source]]
                    earlier[source].append(delay[source])
                    operations.append((DELAY, source, 0, 0, network.step_delay))
                edges.append((delay[source], len(operations)))
                received.append((target, len(operations) + 1))
                operations += message(source, target, lane.bytes[i])
        for target, receive in received:
            earlier[target].append(receive)
    written_out = simulate_graph(graph(*operations, after_end=edges), network)
    lazy = simulate_packets(built, network, size)
    assert (written_out.time_ns, written_out.packets) == (lazy.time_ns, lazy.packets)


def test_a_cycle_is_reported(buffer):
    crossed = graph(*message(0, 1, 8), *message(1, 0, 8), after_end=[(3, 0), (1, 2)])
    with pytest.raises(DeadlockError, match="operation 0 -> operation 3 -> operation 2 -> "):
        simulate_graph(crossed, Network("ring:3", buffer=buffer))


def test_an_empty_graph_takes_no_time():
    assert simulate_graph(OperationGraph([], [], [], [], []), Network("mesh:2x2")).time_ns == 0


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (graph(*message(0, 3, 8)), "operation 1 has the rank 3"),
        (graph((7, 0, 0, 0, 0)), "operation 0 has the kind 7"),
        (graph(*message(0, 1, -8)), "operation 0 has the amount -8"),
        (graph((DELAY, 0, 0, 0, float("nan"))), "amount nan"),
        (graph((SEND, 0, 1, 4, 8)), "operation 0 is unmatched: with tag 4, rank 0 sends 1"),
        (graph(*message(0, 1, 8), after_end=[(0, 2)]), "after_end names operation 2"),
        (graph(*message(0, 1, 8), after_start=[0, 1]), "rows of two"),
        (OperationGraph([2], [0, 0], [0], [0], [0]), "one entry per operation"),
        (graph(*message(0, 1, 1e18)), r"past the packet model's limit of \S+$"),
    ],
)
def test_a_bad_graph_is_refused(bad, reason):
    with pytest.raises(ValueError, match=reason):
        simulate_graph(bad, Network("ring:3"))
