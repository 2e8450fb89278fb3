"""Workload files and Chakra traces, from Python and from the command line."""

import gzip
import json
from functools import partial
from pathlib import Path

import pytest
from commands import run_command
from pytest import approx

import tercet
from tercet.formats.chakra_writing import _attribute, _bytes, _integer, _varint

LINKS = {"bandwidth": "8Gb/s", "hop_latency": "1us", "step_delay": "1us"}
RING = tercet.Network("ring:4", **LINKS)
SAMPLE = Path(__file__).with_name("workload-v1.yaml")


def load(folder, operations):
    (folder / "w.yaml").write_text(f"jobs:\n- ranks: 4\n  operations: [{operations}]")
    return tercet.load_workload(folder / "w.yaml")


def test_a_file_from_the_command_line(tmp_path, capsys):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in LINKS.items()]
    (sample := tmp_path / "jobs").write_bytes(SAMPLE.read_bytes())
    run = partial(run_command, capsys, "simulate --topology ring:4", sample, *flags)
    (result,) = json.loads(run("--json", f"--timeline={tmp_path}/t.json")[1])
    times = {job["name"]: job["time_us"] for job in result["jobs"]}
    # The straggler's own piece comes early, so only its last one is waited for in full.
    assert times == approx({"train": 2 * (100 + 101) + 100 + 102, "copy": 52})
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert "604.000" in run()[1]
    assert run("--model=analytic")[0] == run(f"--timeline={sample}")[0] == 2


def test_no_output_replaces_a_file_that_the_workload_names(tmp_path, capsys):
    tercet.schedule("allreduce", "ring", 2).save(tmp_path / "mine.json")
    run_command(capsys, "export --format chakra", tmp_path / "mine.json", f"--output={tmp_path}/t")
    (workload := tmp_path / "w.yaml").write_text(
        "jobs:\n- replay: t\n"
        "- {ranks: 2, operations: [{collective: allreduce, size: 8, algorithm: mine.json}]}"
    )
    run = partial(run_command, capsys, "simulate --topology ring:4", workload)
    assert run(f"--timeline={tmp_path}/new.json")[0] == 0
    for name in ("mine.json", "t.1.et"):
        assert "would overwrite" in run(f"--timeline={tmp_path}/{name}")[2]


@pytest.mark.parametrize(
    ("operations", "message"),
    [
        (
            "{name: a, compute: 1us, after: b}, {name: b, collective: barrier, after: a}",
            "a cycle, in which each waits for the next: a on rank 0 -> b on rank 0 -> back",
        ),
        ("{compute: 1us, after: b}", "compute 1 is after 'b', which names no operation"),
        ("{compute: 1us, name: a}, {compute: 1us, name: a}", "two operations are named 'a'"),
        ("{compute: 1us, compute: 2us}", "line 3: a key comes twice"),
        ("{compute: 1us, size: 8}", "operation 1: compute takes no size"),
        ("{collective: allreduce}", "allreduce 1: allreduce needs a size"),
        ("{compute: 5}", "compute 1: the time 5 has no unit"),
        ("{comptue: 1us}", "unknown field `comptue`"),
        ("{compute: 1us", "line 3"),
        ("&a {compute: 1us}, *a", "line 3: aliases"),
    ],
)
def test_mistakes_in_a_file(tmp_path, operations, message):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, operations).simulate(RING)


def node(number, kind, after=(), micros=0, caller=None, **attributes):
    fields = [_integer(1, number), _bytes(2, b"n"), _integer(3, kind), _integer(7, micros)]
    fields += [_integer(5, each) for each in after]
    fields += [_integer(4, caller)] if caller else []
    for key, value in attributes.items():
        is_text = isinstance(value, str)
        text = _bytes(10, _bytes(1, key.encode()) + _bytes(29, str(value).encode()))
        fields.append(text if is_text else _attribute(key, 9, value))
    return _varint(len(record := b"".join(fields))) + record


def replay(folder, *traces):
    for rank, nodes in enumerate(traces):
        (folder / f"t.{rank}.et").write_bytes(gzip.compress(b"\0" + b"".join(nodes)))
    return tercet.load_workload(folder / "t").simulate(RING)


def test_chakra_collectives_on_groups_overlap_the_device_but_not_the_host(tmp_path):
    def trace(group):
        gather = node(1, 7, [0], comm_type=2, comm_size=100_000, pg_name=group)
        host = node(3, 4, micros=125, is_cpu_op=1)
        return [gather, node(0, 4, micros=20), node(2, 4, micros=30), host]

    (job,) = replay(tmp_path, trace("1"), trace("1"), trace("2"), trace("2")).jobs
    assert (job.time_us, job.computing_us, job.exposed_us) == approx((125, 50, 20 + 102 - 50))


def test_one_pytorch_trace_serves_all_ranks_and_its_call_stack_orders_nothing(tmp_path):
    inner = node(0, 4, micros=7, rf_id=1, caller=1)
    replay(tmp_path, [inner, node(1, 7, [0], comm_type=2, comm_size=100_000)])
    (tmp_path / "w.json").write_text('{"jobs": [{"replay": "t.0.et", "ranks": 2}]}')
    assert tercet.load_workload(tmp_path / "w.json").simulate(RING).time_us == approx(7 + 102)


def test_our_own_chakra_export_takes_the_time_of_its_schedule(tmp_path, capsys):
    words = ["allreduce", "--algorithm=ring", "--topology=ring:4", "--size=1MiB", "--format=chakra"]
    assert run_command(capsys, "export", *words, f"--output={tmp_path}")[0] == 0
    alone = tercet.simulate(tercet.schedule("allreduce", "ring", 4), RING, "1MiB", "packet")
    assert tercet.load_workload(tmp_path).simulate(RING).time_us == approx(alone.time_us)


def total(number=0, after=(), **changes):
    return node(number, 7, after, **{"comm_type": 0, "comm_size": 8} | changes)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([total()], [total(comm_size=9)], r"n #0 \(allreduce of 8 B\), but rank 1 n #0 .* 9 B"),
        ([total()], [total(comm_type=6)], "but rank 1 n #0 .alltoall"),
        ([total(), total(1)], [total()], "collective 2 of all ranks: .* rank 1 has no more"),
        ([total()], [total(pg_name="x")], "rank 1 has no more"),
        (
            [total(pg_name="x"), total(1, [0], pg_name="y")],
            [total(pg_name="y"), total(1, [0], pg_name="x")],
            "a cycle.*#0 on rank 1 -> n #1 on rank 1 -> n #1 on rank 0 -> n #0 on rank 0",
        ),
        ([node(0, 4, [1]), node(1, 4, [0])], [], "a cycle.*#0 on rank 0 -> n #1"),
        ([node(0, 5, comm_dst=1, comm_size=1)], [], "n #0 on rank 0 is unmatched"),
        ([node(0, 5, comm_dst=2, comm_size=1)], [], "needs a comm_dst from 0 to 1"),
        ([node(0, 4, [7])], [], "depends on 7, which is absent"),
        ([total()[:-3]], [], "damaged in the record at byte 1"),
    ],
)
def test_chakra_traces_that_are_wrong(tmp_path, first, second, message):
    with pytest.raises(ValueError, match=message):
        replay(tmp_path, first, second)


def test_slowdown_names_single_ranks(tmp_path):
    (tmp_path / "w.yaml").write_text("jobs: [{ranks: 4, slowdown: {0-1: 2}}]")
    with pytest.raises(ValueError, match="each key of slowdown is one rank, such as 5, not '0-1'"):
        tercet.load_workload(tmp_path / "w.yaml")
