import json
from pathlib import Path

import numpy as np
import pytest
from clusters import run_on_hosts
from commands import run_command
from jobs import spawn

from tercet.runtime.compile import tuning
from tercet.schedules.collectives import Collective
from tercet.studies.tuning import with_winners

SAMPLE = Path(__file__).with_name("files") / "tuning-v1.json"
TEXT = SAMPLE.read_text()


def test_auto_follows_the_table_and_explain_names_it(monkeypatch):
    def program(comm):
        arrays = [np.full(n, comm.rank, kind) for n, kind in [(2, "f8"), (20, "i8"), (20, "f8")]]
        assert all((comm.allreduce(x) == 3).all() for x in arrays)
        pair = comm.split(comm.rank // 2)
        found = [comm.explain("allreduce", x) for x in [*arrays, np.ones(1000)]]
        return [(each.algorithm, str(SAMPLE) in each.reason) for each in found], (
            pair.explain("broadcast", arrays[0]).algorithm
        )

    monkeypatch.setenv("TERCET_TUNING", str(SAMPLE))
    (choices, in_pair), *others = spawn(program, 3)
    assert all(theirs == choices for theirs, _ in others)
    assert choices[:2] == [("ring", True), ("trivance-latency", True)]
    # Floats never get different bits, and a size that no rule covers keeps its usual choice.
    assert choices[2][0] != "trivance-latency" and not choices[2][1] and not choices[3][1]
    assert in_pair == "chain"


def test_ranks_whose_environments_differ_use_one_table():
    source = f"""
        import os, numpy as np, tercet
        os.environ["TERCET_TUNING"] = "none" if os.environ["PMI_RANK"] != "0" else {str(SAMPLE)!r}
        comm = tercet.world()
        assert comm.explain("allreduce", np.ones(2)).algorithm == "ring"
        assert comm.allreduce(np.ones(2))[0] == 3
    """
    job = run_on_hosts(source, (3,))
    assert job.returncode == 0, job.stderr


def test_tune_writes_what_later_jobs_read_on_this_machine_only(capsys, monkeypatch, tmp_path):
    def reason(comm):
        return comm.explain("allreduce", np.ones(1024, np.float32)).reason

    monkeypatch.delenv("TERCET_TUNING")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    line = "tune -n 2 allreduce --size 64B,4KiB --rounds 2 --json"
    status, out, _ = run_command(capsys, line)
    rows, path = json.loads(out), tmp_path / "tercet" / "tuning.json"
    assert status == 0 and [row["size_bytes"] for row in rows] == [64, 4096]
    for row in rows:
        assert row["time_us"] <= 1.05 * min(row["candidates_us"].values())
        rule = tuning.load(str(path)).find(Collective.ALLREDUCE, 2, row["size_bytes"])
        assert rule.algorithm == row["algorithm"]
    assert all(str(path) in each for each in spawn(reason, 2))

    path.write_text(TEXT.replace('"ranks": 3', '"ranks": 2'))
    assert all("built-in" in each for each in spawn(reason, 2))
    status, _, err = run_command(capsys, line)
    assert status == 2 and "another machine" in err and "Some processor" in path.read_text()


def test_a_new_race_replaces_only_what_it_measured():
    winners = {100: "tree", 400: "tree", 1600: "direct"}
    rows = [
        {"collective": "allreduce", "ranks": 3, "size_bytes": size, "algorithm": name}
        for size, name in winners.items()
    ]
    assert sorted(rule[1:] for rule in with_winners(tuning.load(str(SAMPLE)), rows).rules) == [
        (2, 0, 512, "chain"),
        (3, 8, 49, "ring"),
        (3, 50, 800, "tree"),
        (3, 801, 3200, "direct"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_saved_on_windows_is_the_same(tmp_path, encoding):
    (path := tmp_path / "t.json").write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
    assert tuning.load(str(path)).rules == tuning.load(str(SAMPLE)).rules


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 2', "line 3, at $.version: the table is of version 2"),
        ("tercet-tuning", "tercet-schedule", "not a tuning table"),
        ('"ring"', '"rung"', "line 6, at $.rules[0].algorithm: 'rung' is no built-in"),
        ('"ring"', '"trivance"', "'trivance' is no built-in"),
        ('"broadcast"', '"shout"', "line 8"),
        ('"max_bytes": 64', '"max_bytes": 65', "line 7, at $.rules[1]: two rules cover"),
        ('"max_bytes": 64', '"max_bytes": "64"', 'max_bytes must be a whole number, not "64"'),
        ('"max_bytes": 64', '"max_bytes": 1', "min_bytes <= max_bytes"),
        ('"max_bytes": 64', f'"max_bytes": {"9" * 5000}', "line 6: this number is too long"),
        ('"ranks": 2, ', "", "line 8, at $.rules[2]: the key 'ranks' is missing"),
        ('"ranks": 2', '"rank": 2', "the key 'rank' is not one of"),
        ("  ]\n}", "", "may be cut off"),
        ("{", "[" * 10_000, "nest deeper"),
        ("{", " " * (1 << 20), "larger than the limit"),
    ],
    ids=range(14),
)
def test_a_damaged_table_stops_a_job_before_it_starts(
    capsys, monkeypatch, tmp_path, old, new, words
):
    (path := tmp_path / "t.json").write_text(TEXT.replace(old, new, 1))
    monkeypatch.setenv("TERCET_TUNING", str(path))
    status, _, err = run_command(capsys, "bench barrier -n 2")
    assert status == 2 and words in err and "TERCET_TUNING=none" in err
    assert run_command(capsys, "tune -n 2")[0] == 2
    assert path.read_text() == TEXT.replace(old, new, 1)


@pytest.mark.parametrize(
    ("line", "words"),
    [("-n 1", "at least 2 ranks"), ("-n 2 scan", "nothing to tune"), ("-n 2 --rounds 0", "rounds")],
)
def test_bad_usage(capsys, tmp_path, line, words):
    status, _, err = run_command(capsys, f"tune {line} --output {tmp_path / 't.json'}")
    assert status == 2 and words in err


def test_a_run_keeps_what_it_finished_and_what_others_saved_meanwhile(
    capsys, monkeypatch, tmp_path
):
    path = tmp_path / "t.json"
    other = tuning.load(str(SAMPLE)).rules[0]

    def race(bench, rounds):
        if bench.method != "barrier":
            raise ValueError("the second race fails")
        tuning.save(tuning.Table(str(path), tuning.this_machine(), (other,)))
        return [{"collective": "barrier", "ranks": 2, "size_bytes": 0, "algorithm": "direct"}]

    monkeypatch.setattr("tercet.studies.tuning.race", race)
    assert run_command(capsys, f"tune -n 2 barrier reduce --output {path}")[0] == 2
    assert set(tuning.load(str(path)).rules) == {other, ("barrier", 2, 0, 0, "direct")}
