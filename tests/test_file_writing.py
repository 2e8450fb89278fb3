import errno
import os
from pathlib import Path

import pytest

from tercet._files import check_writable, write_file


def test_replacing_keeps_the_link_and_the_mode(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_bytes(b"old")
    target.chmod(0o640)
    link.symlink_to(target)
    write_file(link, b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o640)
    assert sorted(tmp_path.iterdir()) == [link, target]


def test_full_disk_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "rows.csv"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"rows\.csv: No space left"):
        write_file(path, b"new")
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(pipe, b"rows")
        assert reader.read() == b"rows"
    assert pipe.is_fifo()


def test_redirected_stdout_keeps_what_was_printed(capfd):
    print("table")
    write_file(Path("/dev/stdout"), b"rows\n")
    assert capfd.readouterr().out == "table\nrows\n"


def test_bad_destination(tmp_path):
    with pytest.raises(ValueError, match="it is a folder"):
        check_writable(tmp_path)
    with pytest.raises(ValueError, match=r"there is no folder .*missing"):
        check_writable(tmp_path / "missing" / "rows.csv")
