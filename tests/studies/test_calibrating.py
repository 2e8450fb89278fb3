import json

import numpy as np
import pytest

import tercet
from tercet.studies.calibrating import calibrate_network
from tercet.studies.entrants import choose_entrants, read_subject
from tercet.studies.fitting import solve
from tercet.studies.sweeps import run_sweep, sweep_rows

SIZES = [8 * 4**k for k in range(13)]
TRUTH = {"step_delay": "2us", "hop_latency": "500ns", "bandwidth": "25GB/s"}


def simulated(collective, topology, algorithms, sizes=SIZES, truth=TRUTH):
    kind, _ = read_subject(collective)
    network = tercet.Network(topology, **truth)
    runs, _ = run_sweep(kind, choose_entrants(kind, algorithms.split()), [network], sizes)
    return sweep_rows(runs)


@pytest.fixture
def calibrate(tmp_path):
    def run(rows, noise=0.0, seed=0, **options):
        rng = np.random.default_rng(seed)
        rows = [row | {"time_us": row["time_us"] * rng.lognormal(0, noise)} for row in rows]
        (tmp_path / "rows.json").write_text(json.dumps(rows))
        return calibrate_network([str(tmp_path / "rows.json")], **options)

    return run


def column(document, key="value"):
    return [each[key] for each in document["parameters"]]


@pytest.mark.parametrize(
    ("collective", "topology", "algorithms", "values"),
    [
        ("allreduce", "ring:27", "ring trivance direct", (1.5, 0.2, 100)),
        ("allreduce", "torus:8x8", "bucket swing direct", (2, 0.5, 25)),
        ("alltoall", "ring:32", "bruck pairwise direct", (10, 1, 1.25)),
        ("allgather", "mesh:4x4", "all", (0.3, 0.1, 400)),
    ],
)
def test_noisy_tables_give_the_parameters_within_5_percent(
    calibrate, collective, topology, algorithms, values
):
    truth = dict(zip(TRUTH, map("{}{}".format, values, ("us", "us", "GB/s")), strict=True))
    rows = simulated(collective, topology, algorithms, truth=truth)
    for seed in range(5):
        document = calibrate(rows, 0.03, seed)
        assert column(document) == pytest.approx(values, rel=0.05)
        assert column(document, "status") == ["fitted"] * 3
        assert not document["notes"]


def test_standard_errors_match_the_scatter_of_repeated_fits():
    rng = np.random.default_rng(0)
    terms = np.array([(4, hops, size) for hops in (4, 40) for size in SIZES])
    times = terms @ (2000, 500, 0.04)
    noisy = times * rng.lognormal(0, 0.03, (150, len(times)))
    fits = [solve(terms / each[:, None], np.ones(len(each)), {}) for each in noisy]
    claimed = np.mean([each.errors for each in fits], axis=0)
    assert claimed == pytest.approx(np.std([each.values for each in fits], axis=0), rel=0.2)


def test_one_algorithm_on_one_shape_cannot_part_the_latencies(calibrate):
    rows = simulated("allreduce", "switch:8", "ring")
    document = calibrate(rows, 0.02)
    assert column(document) == pytest.approx([2 + 2 * 0.5, 0, 25], rel=0.05)
    assert column(document, "status") == ["fitted", "assumed", "fitted"]
    assert "cannot tell step delay and hop latency apart" in document["notes"][0]

    for known in ("hop_latency", "step_delay"):
        document = calibrate(rows, 0.02, known={known: TRUTH[known]})
        assert column(document) == pytest.approx([2, 0.5, 25], rel=0.1)
        assert not document["notes"]


def test_noise_can_hide_a_small_difference_in_hops(calibrate):
    rows = simulated("allreduce", "ring:16", "tree rabenseifner swing-latency")
    assert column(calibrate(rows), "status") == ["fitted"] * 3
    assert "cannot tell step delay and hop" in calibrate(rows[:12], 0.2)["notes"][0]


@pytest.mark.parametrize(
    ("sizes", "found", "note"),
    [
        (
            [8, 12, 16, 24, 32, 48, 64],
            0,
            "does not constrain the bandwidth, except that it is above",
        ),
        ([2**k for k in range(30, 37)], 2, "does not constrain the step delay"),
        ([8], 0, "cannot tell step delay and bandwidth apart"),
        ([2**32], 2, "cannot tell step delay and bandwidth apart"),
    ],
)
def test_too_narrow_a_range_of_sizes(calibrate, sizes, found, note):
    document = calibrate(simulated("allreduce", "switch:8", "ring", sizes), 0.02)
    assert any(note in each for each in document["notes"])
    assert column(document)[found] == pytest.approx([3, 0, 25][found], rel=0.05)
    assert column(document, "status").count("assumed") == 2


def test_a_barrier_says_nothing_of_bandwidth(calibrate):
    document = calibrate(simulated("barrier", "ring:16", "all", [0]))
    assert column(document) == pytest.approx([2, 0.5, 100])
    assert "does not constrain the bandwidth. It is assumed" in document["notes"][0]


def test_a_value_never_goes_below_zero(calibrate):
    document = calibrate(simulated("allreduce", "switch:8", "ring"), known={"hop_latency": "2us"})
    assert column(document)[0] == 0
    assert "the step delay stopped at 0, as it may not be negative" in document["notes"]


def test_the_fastest_of_several_algorithms_is_found_at_each_size(calibrate):
    best = [row for row in simulated("allreduce", "ring:27", "trivance bucket") if row["best"]]
    document = calibrate([r | {"algorithm": None} for r in best], algorithms=["trivance", "bucket"])
    assert [row["algorithm"] for row in document["rows"]] == [row["algorithm"] for row in best]
    assert column(document) == pytest.approx([2, 0.5, 25])


def test_held_out_rows_do_not_move_the_fit(calibrate):
    rows = simulated("allreduce", "ring:9", "ring direct")
    rows = [row | {"time_us": row["time_us"] * (1 + (row["size_bytes"] == 32))} for row in rows]
    document = calibrate(rows, hold_out="alternate")
    assert column(document) == pytest.approx([2, 0.5, 25])
    assert (document["fitted"]["rows"], document["held_out"]["rows"]) == (14, 12)
    assert document["held_out"]["worst_error"] == pytest.approx(0.5)


def test_a_known_reduction_rate_is_taken_out(calibrate):
    known = {"reduction_rate": "10GB/s"}
    rows = simulated("allreduce", "ring:9", "ring direct", truth=TRUTH | known)
    document = calibrate(rows, known=known)
    assert column(document) == pytest.approx([2, 0.5, 25])
    assert document["network"]["reduction_rate"] == "10GB/s"
    assert "give --reduction-rate" in calibrate(rows)["notes"][0]


@pytest.mark.parametrize("which", ["time", "in-place"])
def test_unnamed_nccl_tables_in_one_file_are_told_apart_by_busbw(tmp_path, which):
    header = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
    rows = [f"1000000 250000 float sum -1 100.0 10.00 {bus} 0 " for bus in ("17.50", "8.75")]
    (path := tmp_path / "log").write_text("".join(f"{header}{r}90.0 1 1 0\n" for r in rows))
    document = calibrate_network([str(path)], ranks=8, column=which)
    assert [row["collective"] for row in document["rows"]] == ["allreduce", "reduce-scatter"]


def test_a_bandwidth_from_a_slight_trend_is_not_trusted(calibrate):
    times = {8: 30.0, 16: 30.1, 32: 30.2, 64: 30.5}
    rows = [{"size_bytes": size, "time_us": time} for size, time in times.items()]
    assert "do not rely on the bandwidth" in " ".join(calibrate(rows, ranks=8)["notes"])
    assert "do not rely" not in " ".join(calibrate(simulated("allreduce", 8, "ring"))["notes"])


def test_small_sizes_above_a_repeated_header_go_with_the_rest(tmp_path):
    header = "# size count type redop root time algbw busbw\n"
    rows = ["8 2 float sum -1 10.0 0.00 0.00\n", "1000000 250000 float sum -1 100.0 10.00 8.75\n"]
    (path := tmp_path / "log").write_text("".join(header + row for row in rows))
    rows = calibrate_network([str(path)], ranks=8)["rows"]
    assert {row["collective"] for row in rows} == {"reduce-scatter"}
