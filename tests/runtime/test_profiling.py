"""`tercet run --profile`: the summary, and a timeline that keeps to the Trace Event Format."""

import json
import subprocess
import sys
import textwrap
from collections import Counter, defaultdict

import pytest

from tercet.launch.running import run_script
from tercet.runtime.diagnose.profiling import Timeline, chrome_trace


def slices(document):
    """Each track's (name, start, end) in ns, once it is checked that they nest as required."""
    events = json.loads(document)["traceEvents"]
    names = {
        (each["pid"], each["tid"]): each["args"]["name"]
        for each in events
        if each["name"] == "thread_name"
    }
    tracks = defaultdict(list)
    for each in events:
        if each["ph"] == "X":
            start, length = round(each["ts"] * 1000), round(each["dur"] * 1000)
            assert start >= 0 and length > 0
            tracks[names[each["pid"], each["tid"]]].append((each["name"], start, start + length))
    for track in tracks.values():
        ends = []
        for _, start, end in track:
            ends = [each for each in ends if each > start]
            assert all(end <= each for each in ends)
            ends.append(end)
    return tracks


def profile(folder, body, name="trace.json"):
    prelude = "import os, time, tercet\ncomm = tercet.world()\n"
    (folder / "job.py").write_text(prelude + textwrap.dedent(body))
    command = [sys.executable, "-m", "tercet", "run", "-n", "2", "--profile", name, "job.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=30)


def test_timeline_of_made_up_calls():
    events = [
        ('a "b".py:1', "recv", 11.0, 14.0, 2.0, 7, False),
        ("a.py:2", "barrier", 12.0, 13.0, 0.0, 7, False),  # From a signal handler.
        ("a.py:3", "send", 12.0, 15.0, 0.0, 8, False),
        ("a.py:4", "iallreduce", 10.5, 14.5, 0.0, 9, True),
    ]
    document = chrome_trace(
        {0: Timeline(50, 10.0, 16.0, False, events), 1: Timeline(51, 11.0, 12.0, False, [])}
    )
    seconds = {
        track: [(name, start / 1e9, end / 1e9) for name, start, end in each]
        for track, each in slices(document).items()
    }
    assert seconds == {
        "rank 0": [
            ("computing", 0, 1),
            ('recv a "b".py:1', 1, 4),
            ("waiting", 1, 3),
            ("moving", 3, 4),
            ("computing", 4, 6),
        ],
        "rank 0, thread 2": [("send a.py:3", 2, 5), ("moving", 2, 5)],
        "rank 1": [("computing", 1, 2)],
    }
    begin, end = (each for each in json.loads(document)["traceEvents"] if "id" in each)
    assert (begin["ph"], begin["ts"]) == ("b", 0.5e6)
    assert end == begin | {"ph": "e", "ts": 4.5e6}


def test_a_cut_timeline_does_not_pass_off_the_rest_as_computing():
    timeline = Timeline(50, 0.0, 9.0, True, [("a.py:1", "send", 0.0, 1.0, 0.0, 7, False)])
    assert max(end for *_, end in slices(chrome_trace({0: timeline}))["rank 0"]) == 1e9


def test_profile_of_a_job_with_a_straggler(tmp_path):
    body = """\
        for _ in range(4):
            time.sleep(0.15 * comm.rank)
            comm.allreduce(1.0)
        comm.iallreduce(1.0).wait()
        """
    done = profile(tmp_path, body)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "The straggler is rank 1" in done.stderr
    assert "job.py:5" in done.stderr
    tracks = slices((tmp_path / "trace.json").read_bytes())
    for rank, longest in enumerate(("waiting", "computing")):
        track, spent = tracks[f"rank {rank}"], Counter()
        for name, start, end in track:
            spent[name] += (end - start) / 1e9
        assert spent[longest] > 0.4
        assert max(("computing", "waiting", "moving"), key=spent.__getitem__) == longest
        assert [name for name, *_ in track].count("allreduce job.py:5") == 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["job.py", "trace.json"]


@pytest.mark.parametrize(
    ("ending", "status", "ranks"),
    [("1 / 0", 1, ["rank 0", "rank 1"]), ("os._exit(7)", 7, ["rank 0"])],
)
def test_profile_after_a_failure(tmp_path, ending, status, ranks):
    done = profile(tmp_path, f"comm.barrier()\nif comm.rank == 1: {ending}\ncomm.barrier()")
    assert done.returncode == status
    assert "where the time went" in done.stderr
    assert ("the timeline lacks rank 1" in done.stderr) == (len(ranks) == 1)
    assert done.stderr.splitlines()[-1].startswith("tercet: the job failed because rank 1")
    assert sorted(slices((tmp_path / "trace.json").read_bytes())) == ranks


def test_a_timeline_that_cannot_be_saved_fails_the_command(tmp_path):
    (tmp_path / "out").mkdir()
    done = profile(tmp_path, "if comm.rank == 0: os.rmdir('out')", "out/trace.json")
    assert done.returncode == 2
    assert "where the time went" in done.stderr
    assert "cannot write out/trace.json: there is no folder" in done.stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone/t.json", "no folder"), (".", "a folder"), ("train.py", "script"), ("job", "script")],
)
def test_a_bad_file_is_refused_before_the_job_starts(tmp_path, name, message):
    (tmp_path / "job").write_text("raise SystemExit(3)")
    with pytest.raises(ValueError, match=message):
        run_script([str(tmp_path / "job")], 1, profile=tmp_path / name)
    assert (tmp_path / "job").read_text() == "raise SystemExit(3)"
