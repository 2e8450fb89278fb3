import pytest

from tercet.launch.cores import patience, share_threads, usable_cores
from tercet.runtime import limits

V1 = ("4:cpuset:/\n3:cpu,cpuacct:/pod/box\n0::/\n", "cgroup cgroup rw,cpu,cpuacct")
V2 = ("0::/pod/box\n", "cgroup2 cgroup2 rw")


@pytest.mark.parametrize(
    ("version", "root", "files", "quota"),
    [
        (V2, "/", {"pod/box/cpu.max": "250000 100000"}, 2.5),
        (V2, "/", {"pod/box/cpu.max": "max 100000"}, None),
        (V2, "/", {"pod/cpu.max": "50000 100000", "pod/box/cpu.max": "400000 100000"}, 0.5),
        (V1, "/", {"pod/box/cpu.cfs_quota_us": "-1", "pod/box/cpu.cfs_period_us": "1000"}, None),
        (V1, "/pod/box", {"cpu.cfs_quota_us": "3000", "cpu.cfs_period_us": "1000"}, 3),
    ],
)
def test_the_quota_is_the_tightest_above_this_process(tmp_path, version, root, files, quota):
    (tmp_path / "tree/pod/box").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "tree" / name).write_text(text + "\n")
    (tmp_path / "cgroup").write_text(version[0])
    (tmp_path / "mountinfo").write_text(
        f"2 1 0:2 / /proc rw - proc proc rw\n3 1 0:3 {root} {tmp_path}/tree rw - {version[1]}\n"
    )
    assert limits.cpu_quota(str(tmp_path)) == quota


@pytest.mark.parametrize(
    ("cgroup", "kind", "names"),
    [
        ("0::/pod", "cgroup2 cgroup2 rw", ("max", "current")),
        ("3:memory:/pod", "cgroup cgroup rw,memory", ("limit_in_bytes", "usage_in_bytes")),
    ],
)
def test_cached_files_count_as_available_memory(tmp_path, cgroup, kind, names):
    (tmp_path / "pod").mkdir()
    texts = ("9000", "5000", "anon 4700\nactive_file 100\ninactive_file 200")
    for name, text in zip((*names, "stat"), texts, strict=True):
        (tmp_path / "pod" / f"memory.{name}").write_text(text + "\n")
    (tmp_path / "cgroup").write_text(cgroup)
    (tmp_path / "mountinfo").write_text(f"3 1 0:3 / {tmp_path} rw - {kind}\n")
    assert limits.available_memory(str(tmp_path)) == 4300


@pytest.mark.parametrize(("quota", "cores"), [(None, 8), (2.5, 2), (0.5, 1), (64, 8)])
def test_usable_cores_respect_affinity_and_quota(monkeypatch, quota, cores):
    monkeypatch.setattr(limits, "cpu_quota", lambda: quota)
    assert usable_cores(range(8)) == cores


@pytest.mark.parametrize(("ranks", "factor"), [(1, 1), (32, 1), (512, 16)])
def test_waits_grow_only_on_crowded_cores(monkeypatch, ranks, factor):
    monkeypatch.setattr("tercet.launch.cores.usable_cores", lambda: 2)
    assert patience(ranks) == factor


def test_a_nested_job_shares_out_its_ranks_share_but_never_the_users_choice():
    outer = share_threads({}, 2, 16)
    assert outer["OMP_NUM_THREADS"] == "8"
    assert share_threads(outer, 4, 16)["OMP_NUM_THREADS"] == "2"
    assert share_threads({**outer, "OMP_NUM_THREADS": "5"}, 4, 16)["OMP_NUM_THREADS"] == "5"
    assert share_threads({}, 9, 2)["OMP_NUM_THREADS"] == "1"
