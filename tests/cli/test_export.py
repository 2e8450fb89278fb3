import json
from dataclasses import replace
from pathlib import Path

import pytest
from commands import run_command

import tercet
from tercet.schedules.compose import cut

RING = "allreduce --algorithm trivance-bandwidth --topology ring:9"


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: run_command(capsys, line)


@pytest.mark.parametrize("model", ["", "--model packet"])
def test_goal_takes_the_schedules_time_whatever_it_is_called(cli, model):
    options = "--size 90kB --step-delay 3us"
    assert cli(f"export {RING} {options} --format goal --output saved")[:2] == (0, "")
    (direct,) = json.loads(cli(f"simulate {RING} {options} --model packet --json")[1])
    status, out, err = cli(f"simulate saved --topology ring:9 {model} --json --csv rows.csv")
    (row,) = json.loads(out)
    assert (status, err, row["model"], row["time_us"]) == (0, "", "packet", direct["time_us"])
    assert {"collective", "size_bytes", "steps", "reconfigure_before"} <= row.keys()
    assert 0 < row["lower_bound_us"] < row["time_us"]
    assert "time_us" in Path("rows.csv").read_text()
    _, out, err = cli(f"simulate saved --topology ring:9,switch:9 {options}")
    assert f"{direct['time_us']:.3f}" in out
    assert "--size is ignored" in err


def test_a_schedule_file_goes_to_every_format(cli):
    assert "does not depend on --size" in cli(f"export {RING} --size 1MB --output s.json")[2]
    assert tercet.load_schedule("s.json") == tercet.schedule("allreduce", "trivance-bandwidth", 9)
    assert cli("export allreduce --algorithm s.json --output s.goal")[0] == 0
    assert Path("s.goal").read_text().startswith("num_ranks 9\n")
    assert "s.0.et to s.8.et" in cli("export s.json --format chakra --output s")[2]
    assert cli("export s.json --output s.xml")[0] == 0
    assert cli("verify s.xml")[0] == 0
    assert "overwrite the input" in cli("export s.json --format goal --output s.json")[2]


def test_the_ranks_left_from_a_larger_trace_are_named_and_kept(cli):
    line = "export allreduce --algorithm ring --format chakra --output s --topology"
    assert "is left" not in cli(f"{line} 4")[2] + cli(f"{line} 6")[2]
    assert "s.4.et is left from a larger trace" in cli(f"{line} 4")[2]
    assert Path("s.5.et").exists()


def test_a_calibration_sets_the_delay(cli):
    parameters = {"step_delay": "2.5us", "bandwidth": "1GB/s"}
    saved = json.dumps({"format": "tercet-calibration", "version": 1, "parameters": parameters})
    Path("c.json").write_text(saved)
    line = f"export {RING} --calibration c.json"
    assert "note" not in cli(f"{line} --output a.goal")[2]
    assert "calc 2500\n" in Path("a.goal").read_text()
    cli(f"{line} --step-delay 7ns --output a.goal")
    assert "calc 7\n" in Path("a.goal").read_text()
    assert cli(f"{line} --output a.xml")[2].endswith("depend on --calibration\n")
    assert "overwrite the input" in cli(f"{line} --output c.json")[2]
    assert Path("c.json").read_text() == saved


def test_a_wrong_schedule_is_not_exported(cli):
    whole = tercet.schedule("allreduce", "ring", 4)
    replace(whole, lanes=[cut(lane, 0, 2) for lane in whole.lanes]).save("half.json")
    status, _, err = cli("export half.json --output half.goal")
    assert (status, Path("half.goal").exists()) == (1, False)
    assert "half.json is wrong" in err


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (f"export {RING} --output x", "give --format"),
        (f"export {RING} --output x --format yaml", "not 'yaml'"),
        (f"export {RING} --output no/x --format chakra", "no folder"),
        (f"export {RING} --output no/ --format chakra", "no such folder"),
        ("export allreduce --topology ring:9 --output old.goal", "--algorithm"),
        ("export allreduce --algorithm ring --output old.goal", "needs --topology"),
        ("export allreduce --algorithm trivance --topology 9 --output old.goal", "one algorithm"),
        ("export allreduce --algorithm ring --topology 1024 --output old.goal", "past the limit"),
        ("export alltoall --algorithm retri --topology optical:27 --size 1GB --output old.goal",
         "--reconfigure never"),
        ("export allreduce --algorithm ring --topology ring:4..8 --output old.goal", "one network"),
        ("simulate old.goal", "needs --topology"),
        ("simulate old.goal --topology ring:3", "has num_ranks 1, but ring:3 has 3"),
        ("simulate old.goal --topology ring:1 --model analytic", "use --model packet"),
        ("simulate old.goal --topology ring:1 --algorithm ring", "is a GOAL file"),
        ("simulate old.goal --topology ring:1 --csv old.goal", "overwrite the input"),
        ("simulate old.goal --topology ring:1", "old.goal: a cycle"),
        ("verify old.goal", "it can only be timed"),
        ("simulate gone.goal --topology ring:1", "No such file"),
    ],
)  # fmt: skip
def test_bad_usage(cli, line, reason):
    old = "num_ranks 1\nrank 0 {\na: calc 5\na requires a\n}\n"
    Path("old.goal").write_text(old)
    status, out, err = cli(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert reason in err
    assert Path("old.goal").read_text() == old
