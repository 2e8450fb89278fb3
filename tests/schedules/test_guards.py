"""Input that could be misread, or could use up the memory, is refused with its cause."""

import numpy as np
import pytest

import tercet
from tercet.authoring import LaneBuilder, shift
from tercet.schedules import jsontext


def test_blocks_for_each_peer_are_not_flattened():
    lane = LaneBuilder(shift(3), blocks=3)
    lane.step()
    with pytest.raises(ValueError, match="one flat list"):
        lane.reduce(to=[1, 2], blocks=[[1], [2]])


def test_a_topology_is_never_read_from_bytes():
    with pytest.raises(TypeError, match="b'9'"):
        tercet.schedule("allreduce", "ring", b"9")
    assert tercet.schedule("allreduce", "ring", np.array([3, 3])).shape == (3, 3)


def test_a_file_of_too_many_lists_is_refused_unparsed(tmp_path, monkeypatch):
    monkeypatch.setattr(jsontext, "MAX_BRACKETS", 100)
    path = tmp_path / "lists.json"
    path.write_text('{"lanes": [' + "[]," * 200 + "oops")
    with pytest.raises(tercet.ScheduleError, match="202 lists and objects"):
        tercet.load_schedule(path)
