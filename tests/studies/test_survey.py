import pytest

import tercet
from tercet.schedules.collectives import Collective
from tercet.studies.drawings import drawing
from tercet.studies.entrants import Entrant
from tercet.studies.network_sweeps import sweep_networks
from tercet.studies.survey import survey
from tercet.studies.sweeps import run_sweep


def surveyed(collective, algorithm, network):
    entrants = [Entrant(algorithm)]
    runs, _ = run_sweep(Collective(collective), entrants, [network], [4096], "analytic", print)
    found = survey(runs)
    return found["rows"][0], found["views"][0]


@pytest.mark.parametrize("algorithm", ["ring", "tree", "trivance-bandwidth"])
@pytest.mark.parametrize("topology", ["torus:3x5", "optical:27", "fattree:16x8"])
def test_the_frames_add_up_to_the_time(topology, algorithm):
    network = tercet.Network(topology, reduction_rate="50GB/s")
    row, view = surveyed("allreduce", algorithm, network)
    total = network.reconfig_delay * sum(rewire for *_, rewire in view["circuits"])
    for frame in view["frames"]:
        delay, distance, transmission, reduction = frame["costs"]
        steps = frame["last"] - frame["first"] + 1
        total += steps * (delay + distance + 4096 * (transmission + reduction))
        assert frame["profile"][0][0] == pytest.approx(transmission, rel=1e-6)
        assert sum(count for _, count in frame["profile"]) == len(network._links)
    assert total == pytest.approx(row["time"]) == sum(row["parts"])


def test_many_steps_are_sampled_from_first_to_last():
    row, view = surveyed("alltoall", "pairwise", tercet.Network("ring:200"))
    assert view["sampled"]
    assert len(view["frames"]) == 32
    assert (view["frames"][0]["first"], view["frames"][-1]["last"]) == (0, row["steps"] - 1)


@pytest.mark.parametrize(
    "topology", ["ring:4096", "torus:4x4x4x4x4x4", "switch:4096", "fattree:64x64", "graph:"]
)
def test_only_part_of_a_large_network_is_drawn(topology, tmp_path):
    path = tmp_path / "star.txt"
    path.write_text("".join(f"{rank} hub\n" for rank in range(300)))
    record = drawing(tercet.Network(topology + str(path) * (topology == "graph:"))).record
    assert not record["whole"]
    assert 0 in record["source"]
    assert len(record["nodes"]) <= 128
    assert set(record["source"]) == set(record["nodes"])


def test_a_network_of_a_sweep_is_drawn_once():
    networks = sweep_networks("ring:9", {"bandwidth": "100Gb/s,200Gb/s"})
    entrants = [Entrant("trivance-latency"), Entrant("ring")]
    runs, _ = run_sweep(Collective.ALLREDUCE, entrants, networks, [4096], "analytic", print)
    assert len(survey(runs)["drawings"]) == 2
