import pickle
import textwrap
from subprocess import run
from sys import executable

import numpy as np
import pytest

import tercet
from tercet import MPI

LARGE = 100_000  # Elements of a message that streams.


def world_and_peer():
    """A fresh communicator, and the other rank."""
    world = MPI.COMM_WORLD.Dup()
    return world, 1 - world.rank


def spelled_out(array):
    """A specification that only Python reads."""
    return [array, array.size, 0, array.dtype.char]


PATHS = pytest.mark.parametrize("given", [np.asarray, memoryview, spelled_out])


@pytest.mark.ranks(2)
@PATHS
@pytest.mark.parametrize("length", [0, 3, LARGE])
def test_a_buffer_may_be_longer_than_its_message(comm, given, length):
    world, other = world_and_peer()
    sent, status = given(np.arange(length) + 10.0 * world.rank), MPI.Status()

    def in_turn(into):
        if world.rank == 0:
            world.Send(sent, other, 7)
        world.Recv(into, status=status)
        if world.rank == 1:
            world.Send(sent, dest=other, tag=7)

    def together(into):
        world.Sendrecv(sent, other, 7, into, status=status)

    def nonblocking(into):
        MPI.Request.Waitall([world.Irecv(into), world.Isend(sent, other, 7)], [status])

    for exchange in (in_turn, together, nonblocking):
        into = np.full(length + 2, -1.0)
        status.Set_tag(0)
        exchange(given(into))
        assert np.array_equal(into, [*(np.arange(length) + 10 * other), -1, -1])
        assert (status.source, status.tag, status.Get_count(MPI.DOUBLE)) == (other, 7, length)


@pytest.mark.ranks(2)
@PATHS
@pytest.mark.parametrize("length", [3, LARGE])
def test_a_misfit_is_explained_and_used_up(comm, given, length):
    world, other = world_and_peer()
    for receive in (
        lambda into: world.Recv(into, other),
        lambda into: world.Irecv(into, other).Wait(),
        lambda into: world.Mprobe(other).Recv(into),
    ):
        sends = [world.Isend(np.full(length, value, "f"), other) for value in (1, 2, 3)]
        short, wrong, raw = np.zeros(2, "f"), np.zeros(length, "i"), np.zeros(length, "f")
        with pytest.raises(tercet.TruncationError, match=rf"{4 * length} bytes.*8 bytes") as raised:
            receive(given(short))
        assert raised.value.Get_error_class() == MPI.ERR_TRUNCATE
        with pytest.raises(tercet.MismatchError, match=r"float32.*int32") as raised:
            receive(given(wrong))
        assert raised.value.Get_error_class() == MPI.ERR_TYPE
        receive([raw, MPI.BYTE])
        assert (raw == 3).all() and not short.any() and not wrong.any()
        MPI.Request.Waitall(sends)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("rows", [4, 5000])
def test_derived_types_exchange_halos(comm, rows):
    world, other = world_and_peer()
    own, theirs = (np.arange(rows * 4.0).reshape(rows, 4) + r / 2 for r in (world.rank, other))
    column = MPI.DOUBLE.Create_vector(rows, 1, 4).Commit()
    irregular = MPI.DOUBLE.Create_indexed([1, 2], [3, 0]).Create_resized(0, 32).Commit()
    grid = own.copy()
    world.Sendrecv([grid[0, 1:], 1, column], other, 0, [grid, 1, column], other)
    assert np.array_equal(grid[:, 0], theirs[:, 1]) and np.array_equal(grid[:, 1:], own[:, 1:])
    grid, expected = own.copy(), own.copy()
    expected[:, [3, 0, 1]] = theirs[:, [3, 0, 1]]
    world.Sendrecv_replace([grid, irregular], other, source=other)
    assert np.array_equal(grid, expected)
    grid, expected = own.copy(), own.copy()
    expected[:2, 0] = -1
    world.Sendrecv(np.full(2, -1.0), other, 0, [grid, 1, column], other)
    assert np.array_equal(grid, expected)


@pytest.mark.ranks(2)
def test_objects_and_buffers_share_one_order(comm):
    world, other = world_and_peer()
    large = list(range(LARGE))
    sends = [
        world.isend({"rank": world.rank}, other),
        world.Isend(pickle.dumps("as bytes"), other),
        world.isend(large, other),
    ]
    status = MPI.Status()
    world.Probe(other, status=status)
    raw = bytearray(status.Get_count())
    world.Recv(raw, other)
    assert pickle.loads(raw) == {"rank": other}
    assert world.recv() == "as bytes"
    assert MPI.Request.waitall([*sends, world.irecv()]) == [None, None, None, large]
    assert world.sendrecv(world.rank, other) == other


@pytest.mark.ranks(2)
def test_a_matched_probe_takes_its_message_out_of_matching(comm):
    world, other = world_and_peer()
    sends = [world.isend(value, other, 5) for value in (bytes(LARGE), "second")]
    while not (message := world.improbe(other, 5)):
        pass
    assert world.recv(source=other, tag=5) == "second"
    assert not world.Iprobe()
    assert message.recv() == bytes(LARGE)
    with pytest.raises(MPI.Exception, match="received already"):
        message.recv()
    MPI.Request.Waitall(sends)


@pytest.mark.ranks(2)
def test_persistent_and_buffered_sends_take_the_data_of_the_moment(comm):
    world, other = world_and_peer()
    sent, got = np.zeros(LARGE), np.zeros(LARGE)
    requests = [world.Send_init(sent, other), world.Recv_init(got, other)]
    for value in (1, 2):
        sent[:] = value
        MPI.Prequest.Startall(requests)
        with pytest.raises(MPI.Exception, match="started already"):
            requests[0].Start()
        MPI.Request.Waitall(requests)
        assert all(requests) and (got == value).all()
    world.Bsend(sent, other)
    sent[:] = 3
    world.Barrier()
    world.Recv(got, other)
    assert (got == 2).all()


@pytest.mark.ranks(2)
@PATHS
def test_a_shift_along_a_line_leaves_its_end_alone(comm, given):
    world, _ = world_and_peer()
    dest, source = [(1, MPI.PROC_NULL), (MPI.PROC_NULL, 0)][world.rank]
    for status in (None, MPI.Status()):
        into = np.zeros(2)
        world.Sendrecv(given(np.ones(2)), dest, 0, given(into), source, status=status)
        assert into.tolist() == [world.rank] * 2
    assert status.source == source


@pytest.mark.ranks(2)
def test_requests(comm):
    world, _ = world_and_peer()
    requests, status = [world.irecv(source=world.rank, tag=tag) for tag in range(3)], MPI.Status()
    assert MPI.Request.testany(requests) == (MPI.UNDEFINED, False, None)
    world.ssend("one", world.rank, 1)
    assert requests[1].Get_status(status) and requests[1] and status.tag == 1
    assert MPI.Request.waitsome(requests) == ([1], ["one"])
    requests[0].Cancel()
    assert MPI.Request.Waitany(requests, status) == 0 and status.Is_cancelled()
    world.send("two", world.rank, 2)
    assert MPI.Request.testall(requests) == (True, [None, None, "two"])
    assert not any(requests) and MPI.Request.Waitsome(requests) is None
    world.Recv(None, MPI.PROC_NULL, status=status)
    assert (status.source, status.count) == (MPI.PROC_NULL, 0)


@pytest.mark.ranks(2)
def test_bad_addresses(comm):
    world, _ = world_and_peer()
    for mistake, error_class, words in [
        (lambda: world.Send(b"", 2), MPI.ERR_RANK, "dest=2"),
        (lambda: world.isend(1, MPI.ANY_SOURCE), MPI.ERR_RANK, "dest=-2"),
        (lambda: world.Recv_init(bytearray(1), 5), MPI.ERR_RANK, "source=5"),
        (lambda: world.send(1, 0, MPI.ANY_TAG), MPI.ERR_TAG, "tag=-1"),
        (lambda: MPI.COMM_NULL.Send(b"", 0), MPI.ERR_COMM, ""),
    ]:
        with pytest.raises(MPI.Exception, match=words or None) as raised:
            mistake()
        assert raised.value.Get_error_class() == error_class


def test_a_deadlock_names_the_users_lines(tmp_path):
    script = tmp_path / "stuck.py"
    script.write_text(
        textwrap.dedent("""\
            import tercet
            from tercet import MPI
            world = MPI.COMM_WORLD
            try:
                if world.rank == 0:
                    world.recv(source=1)
                else:
                    world.Irecv(bytearray(1), 0).Wait()
            except MPI.Exception as error:
                print(isinstance(error, tercet.DeadlockError), error)
        """)
    )
    command = [executable, "-m", "tercet", "run", "-n", "2", script]
    output = run(command, capture_output=True, text=True, timeout=60).stdout
    assert output.count("True") == 2
    assert "stuck.py:6" in output and "stuck.py:8" in output


@pytest.mark.ranks(2)
def test_partitioned_messages_match_only_each_other_in_the_order_made(comm):
    world, other = world_and_peer()
    got, status = np.zeros((2, 6)), MPI.Status()
    sends = [world.Psend_init(np.full(6, value), 3, other, 4) for value in (1.0, 2.0)]
    receives = [world.Precv_init(row, 2, other, 4) for row in got]
    world.send("ordinary", other, 4)
    MPI.Prequest.Startall([*receives, *sends])
    for send in reversed(sends):
        send.Pready_range(0, 1)
        assert not send.Test()
        with pytest.raises(MPI.Exception, match="partition 1"):
            send.Pready(1)
        send.Pready(2)
    MPI.Request.Waitall([*receives, *sends], [status])
    assert got.tolist() == [[1] * 6, [2] * 6] and (status.source, status.tag) == (other, 4)
    assert world.recv() == "ordinary"


def test_finalize_waits_for_the_other_ranks(tmp_path):
    (script := tmp_path / "late.py").write_text(
        textwrap.dedent("""
        import pathlib, time
        from tercet import MPI
        rank, mark = MPI.COMM_WORLD.rank, pathlib.Path(__file__).with_name("mark")
        if rank == 1:
            time.sleep(0.3)
            mark.touch()
        MPI.Finalize()
        assert mark.exists()
        """)
    )
    assert run([executable, "-m", "tercet", "run", "-n", "2", script], timeout=60).returncode == 0


def test_a_live_request_has_a_handle():
    request = MPI.COMM_SELF.Irecv(bytearray(1))
    number = request.handle
    assert MPI.Request.fromhandle(number) == request
    MPI.COMM_SELF.Send(b"x", 0)
    request.Wait()
    with pytest.raises(ValueError, match="not the handle of a live"):
        MPI.Request.fromhandle(number)
