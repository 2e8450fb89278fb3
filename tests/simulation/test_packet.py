import csv
import os
import random
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

from tercet.algorithms.registry import names, schedule
from tercet.networks.circuits import Circuits, Wiring
from tercet.networks.network import Network
from tercet.networks.routing import UnreachableError
from tercet.schedules.collectives import Collective
from tercet.simulation import packet, packet_engine
from tercet.simulation.analytic import analyse
from tercet.simulation.bounds import lower_bound
from tercet.simulation.packet import (
    TooLargeError,
    check_packets,
    simulate_packets,
)
from tercet.simulation.packet_graph import Kind, OperationGraph, simulate_graph
from tercet.simulation.slices import count_slices
from tercet.simulation.traffic import traffic

with Path(__file__).with_name("merlin.csv").open(newline="") as file:
    MERLIN = list(csv.DictReader(file))

TOPOLOGIES = (
    *("ring:2", "ring:7", "ring:8", "ring:16", "torus:4x4", "torus:2x3x4", "torus:1x6x5"),
    *("mesh:3x4", "switch:6", "fattree:3x4", "optical:9"),
)


def run(collective, algorithm, topology, size, circuits=None, **options):
    network = Network(topology, **options)
    return simulate_packets(schedule(collective, algorithm, network.shape), network, size, circuits)


def as_merlin(row, **options):
    case = row["collective"], row["algorithm"], row["topology"], int(row["size_bytes"])
    return run(*case, step_delay="1.6us", ties="positive", **options)


def random_case(seed, folder=None, topologies=TOPOLOGIES, down=True):
    rng = random.Random(seed)
    options = {
        "bandwidth": rng.choice(["100Gb/s", "800Gb/s", "2400Gb/s"]),
        # 81.92 ns is one packet's time, which makes ties common.
        "hop_latency": rng.choice(["0ns", "10ns", "81.92ns", "200ns", "1us"]),
        "step_delay": rng.choice(["0ns", "81.92ns", "1.5us", "20us"]),
        "packet_size": rng.choice([1000, 4096, 8192]),
        "ties": rng.choice(["split", "positive"]),
        "reduction_rate": rng.choice([None, None, "50GB/s"]),
    }
    topology = rng.choice(topologies)
    if folder and rng.random() < 0.25:
        n = rng.randint(5, 12)
        order = rng.sample(range(n), n)
        edges = {frozenset((order[i - 1], order[i])) for i in range(n)}
        edges |= {frozenset(rng.sample(range(n), 2)) for _ in range(rng.randint(0, 3))}
        (folder / "graph.txt").write_text("".join(f"{a} {b}\n" for a, b in edges))
        topology = f"graph:{folder / 'graph.txt'}"
    links = Network(topology)._links
    one, other = (f"{links.source[i]}-{links.target[i]}" for i in (0, rng.randrange(len(links))))
    if (fault := rng.random()) < 0.25:
        options["slow_links"] = {other: "50Gb/s"}
    elif fault < 0.5 and down and topology.startswith(("torus", "mesh", "ring:8")):
        options["down_links"] = [one]
    if seed % 3 == 0 and not topology.startswith("optical"):
        options["slice_size"] = 10_000
    network = Network(topology, **options)
    collective = rng.choice([Collective.ALLREDUCE] * 8 + list(Collective))
    built = schedule(collective, rng.choice(names(collective)), network.shape)
    return (
        built,
        network,
        rng.choice([0, 1, rng.randrange(50_000), rng.randrange(600_000), 1 << 19]),
    )


def test_agrees_with_merlin():
    results = [as_merlin(row) for row in MERLIN]
    for row, result in zip(MERLIN, results, strict=True):
        assert result.time_ns == pytest.approx(float(row["time_ns"]), rel=0.01), row
        assert result.packets == int(row["packets"]), row


def test_small_buffers_agree_with_merlin():
    column = "time_ns_64kib_buffers"
    for row in MERLIN:
        if row[column]:
            time = as_merlin(row, buffer="64KiB").time_ns
            assert time == pytest.approx(float(row[column]), rel=0.01), row


@pytest.mark.parametrize("seed", range(150))
def test_properties(seed, tmp_path):
    built, network, size = random_case(seed, tmp_path)
    result = simulate_packets(built, network, size)
    assert result == simulate_packets(built, network, size, shortcuts=False)
    assert result.packets >= check_packets(built, network, size).packets
    messages = traffic(built, size)
    rounded = messages.messages * count_slices(built, network, size)
    assert abs(result.bytes_sent - messages.total_bytes) <= rounded

    tight = network.replace(buffer=network.packet_size * (1 + seed % 2))
    slack = 1e-6  # The bounds are worked out in floating point.
    link_bound = analyse(built, network).at(size).link_bound
    buffered = simulate_packets(built, tight, size)
    assert buffered == simulate_packets(built, tight, size, shortcuts=False)
    adaptive = simulate_packets(built, tight.replace(routing="adaptive", ties=None), size)
    assert adaptive.bytes_received == result.bytes_sent
    assert adaptive.time_ns + slack >= lower_bound(built.collective, network, size)
    for timed in (result, buffered):
        assert timed.bytes_received == timed.bytes_sent == result.bytes_sent
        assert timed.time_ns + slack >= link_bound
        assert timed.time_ns + slack >= lower_bound(built.collective, network, size)


@pytest.mark.parametrize("seed", range(1000, 1080))
def test_buffers_that_never_fill_change_nothing(seed):
    """The two engines share no scheduling, so each checks the other to the tick."""
    built, network, size = random_case(seed, down=False)
    network = network.replace(routing="ordered")  # Other routes need more queues with buffers.
    roomy = network.replace(buffer="1GiB")
    assert simulate_packets(built, network, size) == simulate_packets(built, roomy, size)


@pytest.mark.parametrize("algorithm", ["bruck3-bandwidth", "trivance-latency", "rabenseifner"])
@pytest.mark.parametrize("topology", ["ring:16", "torus:8x4"])
@pytest.mark.parametrize("buffer", [None, "32KiB"])
def test_shortcuts_change_nothing_under_a_long_backlog(algorithm, topology, buffer):
    built, network = schedule("allreduce", algorithm, topology), Network(topology, buffer=buffer)
    plain = simulate_packets(built, network, 10_000_000, shortcuts=False)
    assert simulate_packets(built, network, 10_000_000) == plain


@pytest.mark.parametrize("seed", range(2000, 2030))
def test_the_engine_routes_a_torus_as_the_router_does(seed, monkeypatch):
    built, network, *rest = random_case(seed, topologies=TOPOLOGIES[:7], down=False)
    case = built, network.replace(routing="ordered"), *rest
    native = simulate_packets(*case)
    monkeypatch.setattr(packet_engine, "routes_itself", lambda network: False)
    supplied = simulate_packets(*case)
    assert supplied == native


@pytest.mark.parametrize("seed", range(24))
def test_agrees_with_the_analytic_model_where_nothing_contends(seed):
    rng = random.Random(seed)
    collective, algorithm, topology = [
        ("allreduce", "ring", f"ring:{rng.randint(3, 20)}"),
        ("allreduce", "bucket", "torus:5x5"),
        ("allgather", "ring", f"switch:{rng.randint(2, 9)}"),
        ("alltoall", "pairwise", f"switch:{rng.randint(2, 9)}"),
        ("allreduce", "recursive-doubling", "fattree:4x4"),
        ("allreduce", "trivance-latency", "ring:3"),
    ][seed % 6]
    network = Network(
        topology,
        routing="ordered",
        bandwidth=f"{rng.choice([200, 800, 3200])}Gb/s",
        hop_latency=f"{rng.randint(1, 999)}ns",
        reduction_rate=rng.choice([None, "20GB/s"]),
    )
    built, size = schedule(collective, algorithm, network.shape), 4000 * network.ranks * (seed + 1)
    expected = analyse(built, network).at(size).time
    assert simulate_packets(built, network, size).time_ns == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("step_delay", ["0", "1.5us"])
@pytest.mark.parametrize("buffer", [None, "64KiB"])
def test_a_tree_feeds_one_child_after_another(step_delay, buffer):
    options = {"step_delay": step_delay, "buffer": buffer}
    result = run("broadcast", "binomial", "switch:64", 1 << 22, **options)
    assert result.time_ns == pytest.approx(6 * (1 << 22) / 100, rel=0.05)


@pytest.mark.parametrize("buffer", [None, "64KiB"])
def test_adaptive_packets_use_the_routes_by_their_speed(buffer):
    # Each message has two routes, of which the slow link is on one: at its start, or further on.
    for slow in ("0>1", "1>2"):
        options = {"slow_links": {slow: "200Gb/s"}, "buffer": buffer}
        pair = OperationGraph([Kind.SEND, Kind.RECEIVE], [0, 2], [2, 0], [0, 0], [10**7, 0])
        spread, adaptive = (
            simulate_graph(pair, Network("ring:4", routing=routing, **options)).time_ns
            for routing in ("spread", "adaptive")
        )
        assert spread == pytest.approx(10**7 / 2 / 25, rel=0.02)
        assert adaptive == pytest.approx(10**7 / 125, rel=0.05)


def test_a_rewiring_pauses_all_ranks():
    # Every message travels one hop, so nothing contends.
    circuits = Circuits.from_wirings(Wiring(1 << step) for step in range(6))
    options = {"one_way": True, "hop_latency": "1us", "step_delay": "1.7us"}
    result = run("alltoall", "bruck", "optical:64", 1 << 22, circuits, **options)
    step = 1700 + 1000 + (1 << 21) / 100
    assert result.time_ns == pytest.approx(6 * step + 5 * 10_000)
    # Only the first wiring has this circuit, and everyone waits for the rank behind it.
    options["slow_links"] = {"0>1": "400Gb/s"}
    slow = run("alltoall", "bruck", "optical:64", 1 << 22, circuits, **options)
    assert slow.time_ns == pytest.approx(result.time_ns + (1 << 21) / 100)


def test_a_fabric_that_never_rewires_is_a_ring():
    case = "allreduce", "bruck3-bandwidth"
    assert run(*case, "optical:27", 1 << 21, Circuits()) == run(*case, "ring:27", 1 << 21)


def test_a_wiring_must_reach_every_peer():
    with pytest.raises(UnreachableError, match="rank 1 is unreachable from rank 0"):
        run("alltoall", "bruck", "optical:8", 64, Circuits.from_wirings([Wiring(2)]))


def test_one_rank_takes_no_time():
    assert run("allreduce", "ring", "ring:1", 1024) == packet.PacketResult(0, 0, 0, 0)


@pytest.mark.parametrize("size", [-1, float("nan"), float("inf")])
def test_a_bad_size_is_refused(size):
    with pytest.raises(ValueError, match=f"the size {size}"):
        run("allreduce", "ring", "ring:4", size)


def test_a_schedule_for_another_network_is_refused():
    with pytest.raises(ValueError, match="is for 4 ranks, but ring:5 has 5"):
        simulate_packets(schedule("allreduce", "ring", 4), Network(5), 64)


@pytest.mark.parametrize(
    ("case", "options", "reason"),
    [
        (("allreduce", "bucket", "torus:32x32", 1 << 40), {}, r"about 2\.7e\+11 events"),
        (("alltoall", "direct", "ring:4096", 4096), {}, "GiB of memory"),
        (("allreduce", "ring", "ring:4", 1 << 44), {"buffer": "64KiB"}, "events"),
        (("allreduce", "ring", "ring:4", 64), {"hop_latency": "20000s"}, "latency of a link"),
        (("allreduce", "ring", "ring:4", 64), {"step_delay": "5000s"}, "10,000 s"),
        (("allreduce", "ring", "ring:4", 1 << 32), {"bandwidth": "1Mb/s"}, "10,000 s"),
    ],
)
def test_a_run_past_a_limit_is_refused(case, options, reason):
    with pytest.raises(TooLargeError, match=f"{reason}.*analytic model"):
        run(*case, **options)


def test_limits_can_be_checked_without_a_run():
    built, network = schedule("allreduce", "ring", 4096), Network(4096)
    assert check_packets(built, network, np.int64(1 << 20)).packets == 2 * 4095 * 4096
    with pytest.raises(TooLargeError):
        check_packets(built, network, 1 << 40)


def test_queues_that_outgrow_the_memory_limit_end_the_run(monkeypatch):
    monkeypatch.setattr(packet_engine.Estimate, "check", lambda *_: None)
    monkeypatch.setattr(packet_engine, "MAX_MEMORY", 1 << 20)
    with pytest.raises(TooLargeError, match="limit of 1 MiB of memory"):
        run("allreduce", "trivance-latency", "ring:27", 1 << 27)


def long_run(buffer=None, **options):
    built, network = schedule("allreduce", "ring", 8), Network(8, buffer=buffer)
    return simulate_packets(built, network, 1 << (37 if buffer else 42), shortcuts=False, **options)


@pytest.mark.parametrize("buffer", [None, "64KiB"])
def test_another_thread_can_stop_a_run(buffer):
    stop, reports = threading.Event(), []

    def progress(done, total):
        if stop.is_set():
            raise InterruptedError
        reports.append((done, total))

    timer = threading.Timer(0.25, stop.set)
    timer.start()
    with pytest.raises(InterruptedError):
        long_run(buffer, progress=progress)
    timer.join()
    assert reports == sorted(reports)
    assert all(done < total for done, total in reports)


def test_ctrl_c_stops_a_run():
    def interrupt(done, total):
        if done and not timer.ident:
            timer.start()

    timer = threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        long_run(progress=interrupt)
