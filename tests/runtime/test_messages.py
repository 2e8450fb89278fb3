"""send, ssend, recv, sendrecv and probe: what arrives, in which order, and who waits."""

import array
import threading
import time
import tracemalloc

import numpy as np
import pytest
from layouts import READABLE, WRITABLE, shared
from oracle import STAGING_BYTES, assert_same, data, noting

import tercet
from tercet import ANY

SMALL, LARGE = 6, 300_000
EAGER_BYTES = 16 << 10
LENGTHS = pytest.mark.parametrize("length", [SMALL, LARGE])


def ring(comm):
    """Where to send, and whom to receive from."""
    return (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size


def facts(status):
    return status.source, status.tag, status.shape, status.dtype, status.nbytes


@pytest.mark.ranks(2)
@pytest.mark.hosts("1+1")
@pytest.mark.parametrize("send", ["send", "ssend"])
def test_lengths_around_powers_of_two(comm, send):
    lengths = [2**power + step for power in range(21) for step in (-1, 0, 1)]
    for length in [*lengths, *range(20, 130, 7), 2 * STAGING_BYTES + 3]:
        for sender, out in [(0, None), (1, np.zeros(length, "uint8"))]:
            x = data(sender, (length,), "uint8", seed=length % 5)
            if comm.rank == sender:
                assert getattr(comm, send)(x, 1 - sender) is None
                x[...] = 0  # the buffer is the sender's again
            else:
                got = comm.recv(sender, out=out)
                assert out is None or got is out
                assert_same(got, x)
                assert got.flags.writeable


@pytest.mark.ranks(1, 2)
@pytest.mark.hosts("1+1")
def test_shapes_and_dtypes_travel_with_the_data(comm):
    dest, source = ring(comm)
    record = [("id", "i4"), ("place", "f8", (3,)), ("name", "S5")]
    wide = [(f"a_rather_long_field_name_{k}", "i2") for k in range(60)]
    dtypes = ["bool", "int8", "uint64", "float16", "bfloat16", "complex128", "S3", "U4", "M8[ms]"]
    for dtype in [*dtypes, record, wide]:
        for shape in [(), (0,), (3, 0, 2), (5,), (2, 3, 4), (1,) * 30, (70, 50)]:
            with noting(f"{str(dtype)[:50]}{shape}"):
                status, want = tercet.Status(), data(source, shape, dtype)
                got = comm.sendrecv(data(comm.rank, shape, dtype), dest, source, 7, status=status)
                assert_same(got, want)
                assert facts(status) == (source, 7, shape, want.dtype, want.nbytes)


@pytest.mark.ranks(1, 2)
def test_a_value_arrives_as_the_kind_that_was_sent(comm):
    def values(rank):
        numbers = [rank - 2**63, rank + 0.5, rank == 1, rank + 2j, np.float32(rank), np.int64(rank)]
        text = b"rank %d" % rank
        return [*numbers, np.array(rank), text, b"", bytearray(text), array.array("h", [rank, 7])]

    dest, source = ring(comm)
    for mine, want in zip(values(comm.rank), values(source), strict=True):
        comm.send(mine, dest)
        assert_same(comm.recv(source), want)
    assert_same(comm.sendrecv([comm.rank, 5], dest, source), np.array([source, 5]))
    out = bytearray(2)
    assert comm.sendrecv(bytes([comm.rank, 9]), dest, source, out=out) is out
    assert out == bytes([source, 9])


@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize("shape", [(), (3, 4), (150, 201)])
def test_any_layout_on_either_side(comm, shape):
    dest, source = ring(comm)
    x, want = data(comm.rank, shape), data(source, shape)
    for layout in [*READABLE, shared(comm)]:
        with noting(f"from {layout.__name__}"):
            assert_same(comm.sendrecv(layout(x), dest, source), want)
            for other in [*WRITABLE, shared(comm)]:
                sent, out = layout(x), other(np.zeros(shape))
                assert comm.sendrecv(sent, dest, source, out=out) is out
                assert np.array_equal(out, want), other.__name__
                assert np.array_equal(sent, x)


@pytest.mark.ranks(2)
@LENGTHS
def test_views_are_read_and_written_through(comm, length):
    dest, source = ring(comm)
    grid = np.full((length, 4), -1.0)
    row = np.broadcast_to(data(comm.rank, (2,)), (length, 2))
    comm.sendrecv(row, dest, source, out=grid[:, 1:3])
    assert (grid == [-1, *data(source, (2,)), -1]).all()


@pytest.mark.ranks(1, 2, 3)
@pytest.mark.hosts
@LENGTHS
def test_sendrecv_into_its_own_input(comm, length):
    dest, source = ring(comm)
    for into in (slice(0, length), slice(2, None), slice(length - 1, None, -1)):
        x = data(comm.rank, (length + 2,))
        comm.sendrecv(x[:length], dest, source, out=x[into])
        assert_same(x[into], data(source, (length,)))


@pytest.mark.ranks(3)
@LENGTHS
def test_sendrecv_along_a_line_with_its_own_tags(comm, length):
    r = comm.rank
    dest, source = r + 1 if r < 2 else None, r - 1 if r else None
    got = comm.sendrecv(data(r, (length,)), dest, source, tag=r + 1, recv_tag=r)
    assert_same(got, data(r - 1, (length,)) if r else None)
    dest, source = ring(comm)
    assert comm.sendrecv(r, dest, ANY, tag=r, recv_tag=ANY) == source


@pytest.mark.ranks(2)
@pytest.mark.hosts("1+1")
def test_tags_select_and_are_not_cut_short(comm):
    tags = [0, 1, 2**15, 2**16, 2**31, 2**32, 2**32 + 1, 2**62, 2**63 - 1, np.int16(9)]
    dest, source = ring(comm)
    for index, tag in enumerate(tags):
        comm.send(10 * index + comm.rank, np.int64(dest), tag)
    for index, tag in reversed(list(enumerate(tags))):
        status = tercet.Status()
        assert comm.recv(source, tag, status=status) == 10 * index + source
        assert status.tag == tag


@pytest.mark.ranks(2)
@pytest.mark.hosts("1+1")
@pytest.mark.parametrize("wanted", [(0, 3), (0, ANY), (ANY, 3), (ANY, ANY)], ids=repr)
def test_messages_do_not_overtake(comm, wanted):
    lengths = [LARGE, 1, 2048, 0, 2049, LARGE, 3, 3, 40_000, 1]
    messages = [data(0, (length,), seed=k) for k, length in enumerate(lengths)]
    if comm.rank == 0:
        requests = [comm.isend(x, 1, 3) for x in messages[:-1]]
        comm.send(messages[-1], 1, 3)
        tercet.wait_all(requests)
    else:
        for want in messages:
            assert_same(comm.recv(*wanted), want)


@pytest.mark.ranks(3, 4)
@pytest.mark.hosts
def test_wildcards_take_every_message_once_and_each_senders_in_order(comm):
    def message(rank, turn):
        return data(rank, (5000 if turn % 7 == 0 else 3,), seed=turn)

    if comm.rank:
        for turn in range(40):
            comm.send(message(comm.rank, turn), 0, tag=turn)
        return
    turns, status = dict.fromkeys(range(1, comm.size), 0), tercet.Status()
    for _ in range(40 * len(turns)):
        got = comm.recv(status=status)
        assert status.tag == turns[status.source]
        assert_same(got, message(status.source, status.tag))
        turns[status.source] += 1
    assert comm.iprobe(ANY, ANY) is None


@pytest.mark.ranks(3)
@LENGTHS
def test_messages_cross_neither_collectives_nor_communicators(comm, length):
    comms = [comm, comm.dup(), comm.split(0, key=-comm.rank)]
    sends = [
        each.isend(data(each.rank, (length,), seed=k), ring(each)[0])
        for k, each in enumerate(comms)
    ]
    for k, each in reversed(list(enumerate(comms))):
        assert each.allreduce(np.full(length, each.rank))[-1] == 3
        status = tercet.Status()
        assert_same(each.recv(status=status), data(ring(each)[1], (length,), seed=k))
        assert status.source == ring(each)[1]
        assert each.iprobe(ANY, ANY) is None
    tercet.wait_all(sends)


@pytest.mark.ranks(2)
@pytest.mark.hosts("1+1")
@LENGTHS
def test_probe_describes_and_consumes_nothing(comm, length):
    x = data(0, (length, 2), "int32")
    assert comm.iprobe(ANY, ANY) is None
    comm.barrier()
    if comm.rank == 0:
        comm.send(x, 1, 4)
        return
    while comm.iprobe(0, 4) is None:  # polling alone must be enough to see it
        time.sleep(0.001)
    for status in (comm.probe(0, 4), comm.probe(ANY, ANY), comm.iprobe(ANY, 4)):
        assert facts(status) == (0, 4, x.shape, x.dtype, x.nbytes)
    assert comm.iprobe(0, 5) is None
    assert comm.iprobe(1, 4) is None
    assert_same(comm.recv(0, 4, np.empty(status.shape, status.dtype)), x)
    assert comm.iprobe(ANY, ANY) is None


@pytest.mark.ranks(1, 2)
def test_no_neighbour(comm):
    out, status = np.arange(3), tercet.Status()
    for send in (comm.send, comm.ssend, comm.send_object):
        assert send(out, None) is None
    assert comm.recv(None) is None
    assert comm.recv_object(None) is None
    assert comm.recv(None, out=out, status=status) is out
    assert comm.sendrecv(1, None, None, out=out) is out
    assert comm.irecv(None, out=out).wait() is out
    assert comm.isend(out, None).test()
    assert out.tolist() == [0, 1, 2]
    assert status.source is comm.probe(None, ANY).source is None
    assert comm.iprobe(ANY, ANY) is None


@pytest.mark.ranks(1, 2)
def test_a_send_to_oneself_never_waits(comm):
    lengths = [SMALL, STAGING_BYTES // 4, *[2000] * 100]
    for turn, length in enumerate(lengths):
        x = data(comm.rank, (length,), seed=turn)
        comm.send(x, comm.rank, turn)
        x[...] = 0
    for turn, length in enumerate(lengths):
        assert_same(comm.recv(), data(comm.rank, (length,), seed=turn))
    request = comm.irecv(comm.rank)
    comm.ssend(2.5, comm.rank)
    assert request.wait() == 2.5


@pytest.mark.ranks(2)
@pytest.mark.hosts("1+1")
@LENGTHS
def test_a_receive_that_does_not_fit_leaves_the_message_queued(comm, length):
    x = data(0, (length, 2), "float32")
    if comm.rank == 0:
        comm.send(x, 1)
        comm.send(8, 1)
        return
    for shape, dtype, error, words in [
        ((length - 1, 2), "float32", tercet.TruncationError, [length, length - 1]),
        ((0,), "float32", tercet.TruncationError, [length, 0]),
        ((length + 1, 2), "float32", tercet.MismatchError, [length, length + 1]),
        ((2, length), "float32", tercet.MismatchError, [length]),
        ((2 * length,), "float32", tercet.MismatchError, [length, 2 * length]),
        ((length, 2), "int32", tercet.MismatchError, ["float32", "int32"]),
        ((length, 2), "float64", tercet.MismatchError, ["float32", "float64"]),
    ]:
        out = np.ones(shape, dtype)
        for receive in (comm.recv, lambda **options: comm.irecv(**options).wait()):
            with pytest.raises(error) as caught:
                receive(source=0, out=out)
            assert all(str(word) in str(caught.value) for word in words), caught.value
            assert (out == 1).all()
    assert_same(comm.recv(0), x)
    assert comm.recv(0) == 8


@pytest.mark.ranks(2)
@pytest.mark.hosts("1+1")
def test_small_messages_do_not_wait_for_their_receiver(comm):
    dest, source = ring(comm)
    for _ in range(4):  # the allowance comes back once they are received
        for turn in range(30):
            comm.send(data(comm.rank, (EAGER_BYTES,), "uint8", seed=turn), dest)
        for turn in range(30):
            assert_same(comm.recv(source), data(source, (EAGER_BYTES,), "uint8", seed=turn))
        comm.barrier()


@pytest.mark.ranks(2)
@pytest.mark.hosts("1+1")
@pytest.mark.parametrize("length", [0, SMALL, LARGE])
def test_ssend_waits_until_the_receive_and_a_probe_is_not_one(comm, length):
    if comm.rank == 0:
        comm.ssend(np.ones(length), 1)
        returned = time.monotonic()
        assert returned > comm.recv(1)
    else:
        comm.probe(0, ANY)
        time.sleep(0.03)
        began = time.monotonic()
        comm.recv(0)
        comm.send(began, 0)


@pytest.mark.ranks(2)
def test_a_large_message_is_copied_by_neither_side(comm):
    x = data(comm.rank, (2_000_000,))
    tracemalloc.start()
    comm.send(x, 1) if comm.rank == 0 else comm.recv(0, out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    assert_same(x, data(0, x.shape))


@pytest.mark.ranks(2)
@pytest.mark.parametrize(("length", "count"), [(1, 3000), (2000, 300), (LARGE, 8)])
def test_the_last_of_many_isends_can_be_received_first(comm, length, count):
    if comm.rank == 0:
        tercet.wait_all([comm.isend(np.arange(length) + tag, 1, tag) for tag in range(count)])
    else:
        for tag in [count - 1, count // 2, *range(count // 2), *range(count // 2 + 1, count - 1)]:
            assert_same(comm.recv(0, tag), np.arange(length) + tag)


@pytest.mark.ranks(2)
@pytest.mark.hosts("1+1")
@LENGTHS
def test_a_timeout_consumes_nothing_and_withdraws_a_send(comm, length):
    dest, source = ring(comm)
    out = np.zeros(length)
    for call in (
        lambda timeout: comm.recv(source, out=out, timeout=timeout),
        lambda timeout: comm.recv(timeout=timeout),
        lambda timeout: comm.recv_object(timeout=timeout),
        lambda timeout: comm.probe(source, 0, timeout=timeout),
        lambda timeout: comm.ssend(out, dest, timeout=timeout),
        lambda timeout: comm.send(np.ones(LARGE), dest, timeout=timeout),
        lambda timeout: comm.send_object(bytes(LARGE), dest, timeout=timeout),
    ):
        for timeout in (0, 0.01):
            start = time.monotonic()
            with pytest.raises(tercet.TimeoutError):
                call(timeout)
            assert timeout <= time.monotonic() - start < 2
        comm.barrier()
    assert comm.iprobe(ANY, ANY) is None
    comm.barrier()
    assert_same(comm.sendrecv(data(comm.rank, (length,)), dest, source), data(source, (length,)))
    assert not out.any()


@pytest.mark.ranks(2)
@pytest.mark.hosts("1+1")
@LENGTHS
def test_timeouts_that_race_with_the_match_lose_and_double_nothing(comm, length):
    rng, done = np.random.default_rng(comm.rank), []
    for turn in range(150):
        timeout = rng.uniform(0, 4e-4)
        try:
            if comm.rank == 0:
                comm.ssend(np.full(length, turn), 1, timeout=timeout)
                done.append(turn)
            else:
                got = comm.recv(0, timeout=timeout)
                assert (got == got[0]).all()
                done.append(int(got[0]))
        except tercet.TimeoutError:
            time.sleep(timeout)
    sent, received = comm.allgather_object(done)
    assert sent == received


@pytest.mark.ranks(2)
@pytest.mark.hosts("1+1")
@pytest.mark.parametrize("apart", ["communicators", "tags"])
def test_threads_exchange_at_once(comm, apart):
    dest, source = ring(comm)
    comms = [comm.dup() if apart == "communicators" else comm for _ in range(3)]
    right = []

    def exchange(k):
        for turn, length in enumerate([SMALL, 5000, 1, 50_000] * 10):
            got = comms[k].sendrecv(np.arange(length) * k + turn + comm.rank, dest, source, k)
            right.append(np.array_equal(got, np.arange(length) * k + turn + source))

    threads = [threading.Thread(target=exchange, args=(k,)) for k in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 120
