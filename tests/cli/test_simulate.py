import csv
import json
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from commands import run_command

import tercet
from tercet.algorithms import registry
from tercet.algorithms.hops import whole_vector
from tercet.schedules.builder import assemble
from tercet.schedules.collectives import Collective
from tercet.schedules.symmetry import shift

RING = "allreduce --topology ring:9 --size 1MiB"
GUIDE = Path(__file__).parents[2] / "docs" / "simulating.md"


@pytest.fixture
def simulate(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tercet.schedule("allreduce", "bucket", 9).save("mine.json")
    return lambda line: run_command(capsys, f"simulate {line}")


@pytest.fixture
def rows(simulate):
    def run(line):
        status, out, err = simulate(f"{line} --json")
        assert status == 0, err
        return json.loads(out)

    return run


def test_the_table_marks_the_winner_at_each_size(simulate):
    status, out, err = simulate(
        "AllReduce --topology ring:27 --size 2048,1769472 --algorithm trivance,bucket"
    )
    assert (status, err) == (0, "")
    winners = [line.split()[2:4] for line in out.splitlines() if "* best" in line]
    assert winners == [["trivance-latency", "7.366"], ["trivance-bandwidth", "49.589"]]


@pytest.mark.parametrize("collective", list(Collective))
def test_every_algorithm_is_the_default(rows, collective):
    for topology in ("torus:2x3", "optical:6", "1"):
        found = rows(f"{collective} --topology {topology} --size 6KiB")
        assert [row["algorithm"] for row in found] == list(registry.names(collective))
        assert all(row["time_us"] >= row["lower_bound_us"] * (1 - 1e-9) for row in found)


def test_network_options_reach_the_model(rows):
    line = "allreduce --topology ring:4 --size 4000 --algorithm ring"
    (row,) = rows(f"{line} --bandwidth 1GB/s --hop-latency 1us --step-delay 2us")
    assert row["time_us"] == pytest.approx(6 * (2 + 1 + 1))
    (row,) = rows(f"{line} --slow-links 2-3=1GB/s --slow-links 0-1=2GB/s --reduction-rate 1GB/s")
    assert (row["transmission_us"], row["reduction_us"]) == pytest.approx((6, 3))
    assert (row["busiest_link"]["source"], row["busiest_link"]["target"]) == (2, 3)
    (row,) = rows(f"{line} --down-links 0-1")
    assert row["distance_us"] == pytest.approx(6 * 3 * 0.2)
    (row,) = rows(f"{line} --model packet --packet-size 100 --buffer 400")
    assert row["packets"] == 6 * 4 * 10


def test_optical_options_go_to_the_optical_networks_of_a_list(rows):
    optical, ring = rows(
        "alltoall --topology optical:64,ring:64 --size 1KiB --algorithm bruck --one-way "
        "--hop-latency 1us --step-delay 1.7us --reconfigure always"
    )
    assert optical["time_us"] == pytest.approx(66.23, abs=0.01)
    assert (optical["reconfigure_before"], ring["reconfigure_before"]) == ([1, 2, 3, 4, 5], [])


def test_files_alone_and_among_names(rows):
    named, saved = rows(f"{RING} --algorithm bucket,mine.json,./mine.json")
    assert (named["algorithm"], saved["algorithm"]) == ("bucket", "./mine.json")
    assert named["time_us"] == saved["time_us"]
    assert rows("mine.json") == [named]
    assert rows("mine.json --topology switch:9 --size 1KiB")[0]["topology"] == "switch:9"


def test_a_wrong_file_fails_its_proof(simulate):
    assemble("allreduce", "short", (9,), [whole_vector(shift(9), [[1, 8]])]).save("wrong.json")
    status, out, err = simulate("wrong.json --topology ring:9")
    assert (status, out) == (1, "")
    assert "wrong.json is wrong" in err


def test_csv_and_both_kinds_of_plot(rows):
    pytest.importorskip("matplotlib")
    line = "allreduce --algorithm trivance --csv out.csv --plot out.svg"
    for sweep, axis in [
        ("--topology ring:9 --size 0,1KiB..16KiB", "size"),
        ("--topology ring:3,ring:9,switch:9 --size 1KiB", "ranks"),
    ]:
        found = rows(f"{line} {sweep}")
        saved = csv.DictReader(Path("out.csv").read_text().splitlines())
        assert [float(row["time_us"]) for row in saved] == [row["time_us"] for row in found]
        assert f"<!-- {axis} -->" in Path("out.svg").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("allreduce --size 1", "needs --topology"),
        ("allreduce --topology ring:9", "needs --size"),
        ("allredcue --topology ring:9 --size 1", "Did you mean 'allreduce'"),
        ("gone.json --topology ring:9", "gone.json"),
        ("mine.json --topology ring:8", "mine.json is a schedule for 9 ranks"),
        ("mine.json --csv mine.json", "would overwrite"),
        ("alltoall --topology 9 --size 1 --algorithm mine.json", "allreduce, not alltoall"),
        ("allreduce --topology ring:9, --size 1", "empty item"),
        ("allreduce --topology ring:9 --size -1", "'-1' is negative"),
        ("allreduce --topology ring:9 --size 1e40", "10^18"),
        (f"{RING} --algorithm trivanse", "Did you mean"),
        (f"{RING} --bandwidth -1Gb/s", "bandwidth"),
        (f"{RING} --hop-latency nan", "hop latency"),
        (f"{RING} --step-delay 3parsecs", "step delay"),
        (f"{RING} --model fluid", "'fluid'"),
        (f"{RING} --buffer 64KiB", "--buffer"),
        (f"{RING} --packet-size 4KiB", "--packet-size"),
        (f"{RING} --one-way", "--one-way"),
        (f"{RING} --reconfig-delay 1us", "--reconfig-delay"),
        (f"{RING} --down-links 0-1,4-5", "rank"),
        (f"{RING} --topology optical:9 --links out.csv", "--links needs fixed links"),
        (f"{RING} --plot out.bmp", "out.bmp"),
        (f"{RING} --csv no/out.csv", "no folder"),
        (f"{RING},100TiB --model packet", "analytic model"),
    ],
)
def test_bad_input(simulate, line, message):
    status, out, err = simulate(line)
    assert (status, out) == (2, "")
    assert message in err
    assert len(err.splitlines()) <= 2


def test_a_long_sweep_shows_progress_and_stops_on_ctrl_c():
    line = "simulate allreduce --topology torus:27x27 --size 2GiB,4GiB --model packet --json"
    command = [sys.executable, "-m", "tercet", *line.split(), "--algorithm", "bruck3-bandwidth"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            assert select.select([process.stderr], [], [], 30)[0]
            assert "% after" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=10)
        finally:
            process.kill()
    assert (process.returncode, out, err) == (130, "", "")


def test_the_guide_has_every_key(rows):
    guide = GUIDE.read_text()
    keys = {*rows(RING)[0], *rows(f"{RING} --algorithm ring --model packet")[0]}
    assert [word for word in keys if f"`{word}" not in guide] == []


def test_the_baseline_r_hd_has_a_name():
    command = "simulate allreduce --topology optical:8 --size 64MiB --algorithm r-hd --json"
    done = subprocess.run(
        [sys.executable, "-m", "tercet", *command.split()], capture_output=True, timeout=60
    )
    (row,) = json.loads(done.stdout)
    assert (row["algorithm"], row["steps"], row["max_messages_per_step"]) == ("r-hd", 6, 1)


def test_a_graph_under_the_home_folder_is_not_overwritten(simulate, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("net.csv").write_text("0,1\n")
    status, _, err = simulate("allreduce --topology graph:~/net.csv --size 1 --csv net.csv")
    assert (status, Path("net.csv").read_text()) == (2, "0,1\n")
    assert "would overwrite" in err
