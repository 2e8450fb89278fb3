import codecs
import random

import pytest

from tercet.algorithms import registry
from tercet.formats import goal_reading
from tercet.formats.goal_reading import is_goal, read_goal
from tercet.networks.network import Network
from tercet.schedules.collectives import Collective
from tercet.simulation.packet import simulate_packets
from tercet.studies.exporting import export_goal
from tercet.studies.goal_timing import time_goal

# With the default links, 1000 B take 10 ns to leave and 200 ns more for each hop.
CLEAN = """num_ranks 2
rank 0 {
a: calc 100
b: send 1000b to 1 tag 3
b requires a
}
rank 1 {
a: recv 1000b from 0 tag 3
b: calc 7
b requires a
}
"""


@pytest.fixture
def time_ns(tmp_path):
    def run(text, topology="ring:2", **options):
        path = tmp_path / "in.goal"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        (row,), _ = time_goal(str(path), [Network(topology, **options)])
        assert row["lower_bound_us"] <= row["time_us"]
        return round(row["time_us"] * 1000, 3)

    return run


def goal(*ranks):
    blocks = (f"rank {r} {{\n{text.replace('; ', chr(10))}\n}}\n" for r, text in enumerate(ranks))
    return f"num_ranks {len(ranks)}\n{''.join(blocks)}"


@pytest.mark.parametrize(
    ("topology", "size", "options"),
    [
        ("ring:9", 200_003, {}),
        ("torus:2x4", 32, {"step_delay": "0"}),
        ("fattree:2x3", 100_000, {"reduction_rate": "20GB/s"}),
        ("mesh:2x2", 300_000, {"buffer": "16KiB"}),
    ],
)
def test_the_catalogue_reads_back_with_the_same_time(tmp_path, topology, size, options):
    network, path, tried = Network(topology, **options), tmp_path / "out.goal", 0
    for collective in Collective:
        for name in registry.names(collective):
            try:
                schedule = registry.build(collective, name, network.shape)
            except ValueError:
                continue
            export_goal(schedule, network, size, path)
            (row,), _ = time_goal(str(path), [network])
            direct = simulate_packets(schedule, network, size)
            margin = 1e-3 if "reduction_rate" in options else 1e-12  # A calc is whole nanoseconds.
            assert row["time_us"] * 1000 == pytest.approx(direct.time_ns, rel=margin), schedule
            assert (row["packets"], row["bytes_sent"]) == (direct.packets, direct.bytes_sent)
            tried += 1
    assert tried > 30


@pytest.mark.parametrize("buffer", [None, "1MiB"])
@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        (["calc 100; calc 50"], 150),
        (["calc 100; calc 50 cpu 1", "calc 90"], 100),
        (["a: calc 100; b: calc 50 cpu 1; b requires a"], 150),
        (["z: calc 30; a: calc 100; b: calc 500 cpu 1; a requires z; b irequires a"], 530),
        # A send goes before a calc that is ready with it, but waits for one that has begun.
        (["calc 100; send 1000b to 1", "recv 1000b from 0"], 210),
        (["a: calc 100; b: send 1000b to 1; b irequires a", "recv 1000b from 0"], 310),
        (["a: calc 100; b: send 1000b to 1 cpu 1; b irequires a", "recv 1000b from 0"], 210),
        # The cpu goes to what is ready first, and not to what is listed first.
        (["send 1000b to 1", "r: recv 1000b from 0; a: calc 50; calc 1000; a requires r"], 1050),
        # A wildcard takes the message that comes first.
        (
            [
                "a: calc 900; b: send 1000b to 1; b requires a",
                "a: recv 1b from -1 tag -1; b: calc 2000; b requires a; recv 1b from -1",
                "send 1000b to 1 tag 5",
            ],
            2210,
        ),
        # Receives match in the order of their starts, and a short message does not overtake.
        (
            [
                "send 100000b to 1; send 1000b to 1",
                "late: recv 1b from 0; a: recv 1b from 0; b: calc 5000; late irequires a; "
                "b requires a",
            ],
            6200,
        ),
        (["a: send 1000b to 0; b: recv 1000b from 0; c: calc 5; c requires b"], 5),
    ],
)
def test_semantics(time_ns, ranks, expected, buffer):
    assert time_ns(goal(*ranks, *[""] * (3 - len(ranks))), "ring:3", buffer=buffer) == expected


def test_wildcards_change_nothing_where_tags_are_unique(time_ns):
    rng = random.Random(3)
    ranks = [["l0: calc 1"] for _ in range(5)]
    for turn in range(1, 60):
        source, target = rng.sample(range(5), 2)
        ranks[source].append(f"l{turn}: send {rng.randrange(90_000)}b to {target} tag {turn}")
        ranks[target].append(f"l{turn}: recv 1b from SOURCE{source} tag {turn}")
        for lines in (ranks[source], ranks[target]):
            lines += [f"c{turn}: calc {rng.randrange(300)}", f"c{turn} requires l{turn}"]
        earlier = [line.split(":")[0] for line in ranks[source][:-3] if ":" in line]
        ranks[source].append(f"l{turn} requires {rng.choice(earlier)}")
    named = wild = goal(*map("; ".join, ranks))
    for rank in range(5):
        wild = wild.replace(f"SOURCE{rank}", "-1")
    assert time_ns(named.replace("SOURCE", ""), "ring:5") == time_ns(wild, "ring:5") > 3000


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(" to ", "\xa0to\xa0"),
        CLEAN.replace("b requires a\n", "").replace("{\n", "{\nb requires a\n"),
        b"// caf\xe9\n" + CLEAN.encode(),
        "My broadcast\n[INFO] written\n\n" + CLEAN.rstrip(),
        CLEAN.replace(" ", "\t ").replace("\n", "  // why\n\n"),
        CLEAN.replace("b requires a", "/* b requires\n nothing */ b requires /* // */ a"),
        CLEAN.replace(" {", "\n{").replace("\n}", " }"),
        CLEAN.replace("tag 3", "tag 5070042001 cpu 0 nic 1").replace("{\n", "{ "),
    ],
)
def test_files_as_people_save_them(time_ns, tmp_path, saved):
    assert time_ns(saved, "mesh:2") == 317
    assert is_goal(str((tmp_path / "in.goal").rename(tmp_path / "in.txt")))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("1000b to", "1kb to", r"line 4: cannot read 'b: send 1kb to 1 tag 3': expected 'l1: send"),
        ("calc 100", "calc 1.5", "line 3: .* whole nanoseconds"),
        ("calc 100", f"calc {2**63}", "line 3: .* past the limit"),
        ("calc 100", f"calc {2**60}", "past the packet model's limit .* time$"),
        ("to 1", "to 2", "line 4: there is no rank 2"),
        ("to 1 tag 3", "to 1 tag -1", "line 4: a send needs a tag"),
        ("b requires a", "b requires c", "line 5: rank 0 has no operation c"),
        ("b: calc", "a: calc", "line 9: rank 1 already has the label a, at line 8"),
        ("rank 1", "rank 0", "line 7: rank 0 already has a block, at line 2"),
        ("}\n", "", "line 6: a new block begins"),
        ("7\nb requires a\n}", "7", "line 7: the block of rank 1 is never closed"),
        ("num_ranks 2", "num_ranks 3", "no block for rank 2"),
        ("num_ranks 2", "num_ranks 99999999999", "line 1: num_ranks must be from 1 to"),
        ("num_ranks 2", "", "line 2: .* before any line such as 'num_ranks 4'"),
        ("rank 1", "/* rank 1", "line 7: this comment is never closed"),
        ("rank 1", "\0", "line 7: this is binary"),
        ("rank 1", "x" * 70_000, "line 7: the line is longer"),
        (CLEAN, "", "is not GOAL text"),
        ("0 tag 3", "0 tag 4", r"line 4 \(rank 0, b: send to 1\) is unmatched: with tag 3"),
        ("0 tag 3", "-1 tag 4", r"line 8 \(rank 1, a: recv from -1\) is unmatched"),
        ("b: calc 7", "b: recv 1b from 0 tag 3", r"line 9 \(rank 1, b: recv from 0\) is unmatched"),
        ("b requires a", "b irequires b", r"a cycle.*: line 4 [^>]*> back to the first"),
    ],
    ids=lambda value: value[:20].replace("\0", "NUL"),
)
def test_bad_files_are_refused_with_the_line(time_ns, old, new, reason):
    with pytest.raises(ValueError, match=reason):
        time_ns(CLEAN.replace(old, new, 1))


def test_a_cycle_through_messages_is_named_without_what_only_waits_for_it(time_ns):
    text = goal(
        "c: calc 1; r: recv 1b from 1; s: send 1b to 1; s requires r; c requires s",
        "r: recv 1b from -1; s: send 1b to 0; s requires r",
    )
    with pytest.raises(ValueError, match=r"next: line 5 .*> line 4 .*> line 11 .*> line 10 .*> ba"):
        time_ns(text)


def test_a_send_that_no_wildcard_takes(time_ns):
    with pytest.raises(ValueError, match=r"line 4 .* no receive is left"):
        time_ns(goal("send 1b to 1; send 1b to 1", "recv 1b from -1"))


def test_limits(tmp_path, monkeypatch):
    path = tmp_path / "big.goal"
    with path.open("wb") as file:
        file.truncate(goal_reading.MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 256 MiB"):
        read_goal(str(path))
    path.write_text(CLEAN)
    monkeypatch.setattr(goal_reading, "MAX_OPERATIONS", 3)
    with pytest.raises(ValueError, match="line 9: more operations than the limit of 3"):
        read_goal(str(path))
    monkeypatch.setattr(goal_reading, "MAX_FILE_BYTES", 500)
    with pytest.raises(ValueError, match=r"cannot write .* larger than the limit"):
        export_goal(registry.schedule("allreduce", "ring", 9), Network("ring:9"), 900, path)
    assert path.read_text() == CLEAN


def test_too_many_operations_are_refused_before_the_parse(time_ns, monkeypatch):
    monkeypatch.setattr(goal_reading, "MAX_OPERATIONS", 4)
    assert time_ns(f"{CLEAN}/*\ncalc 1\n*/\n// calc 1\n", "mesh:2") == 317
    with pytest.raises(ValueError, match="line 8: more operations"):
        time_ns(goal("unreadable" + "; calc 1" * 5), "ring:1")


@pytest.mark.parametrize(("size", "count"), [(8, 1), (100, 0), (200, 0)])
def test_a_receive_smaller_than_its_send_gets_a_note(tmp_path, size, count):
    path = tmp_path / "in.goal"
    path.write_text(goal("send 100b to 1; send 5b to 1", f"recv {size}b from 0; recv 5b from 0"))
    note = "line 7 (rank 1, recv from 0) takes 8 B, but line 3 sends 100 B; the send's size counts"
    assert time_goal(str(path), [Network("ring:2")])[1] == [note] * count


def test_too_many_lines_are_refused_before_the_parse(tmp_path):
    (path := tmp_path / "blank.goal").write_text("num_ranks 1" + "\n" * 17_000_000)
    with pytest.raises(ValueError, match="more lines than the limit of 16,777,216"):
        read_goal(str(path))
