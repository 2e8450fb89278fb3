"""A bad argument to a message or nonblocking call raises at once; nothing is sent or consumed."""

import numpy as np
import pytest
from layouts import read_only

import tercet
from tercet import ANY

X = np.arange(3.0)

# The call, given a way to spell its name; the exception; and a pattern that its message holds.
BAD = {
    "negative dest": (lambda f: f("send")(X, -1), ValueError, "-1.*; for none"),
    "dest too high": (lambda f: f("ssend")(X, 2), ValueError, "2"),
    "huge dest": (lambda f: f("send")(X, 2**70), ValueError, str(2**70)),
    "float dest": (lambda f: f("send")(X, 1.0), TypeError, "1.0"),
    "dest ANY": (lambda f: f("send")(X, ANY), (TypeError, ValueError), "ANY"),
    "negative source": (lambda f: f("recv")(-1), ValueError, "-1"),
    "source too high": (lambda f: f("recv_object")(7), ValueError, "7"),
    "text source": (lambda f: f("recv")("0"), TypeError, "'0'"),
    "negative tag": (lambda f: f("send")(X, 0, -1), ValueError, "-1"),
    "negative tag to receive": (lambda f: f("recv")(0, -1), ValueError, "-1"),
    "huge tag": (lambda f: f("send_object")(X, 0, 2**63), ValueError, str(2**63)),
    "text tag": (lambda f: f("send")(X, 0, "halo"), TypeError, "halo"),
    "tag ANY": (lambda f: f("send")(X, 0, ANY), (TypeError, ValueError), "ANY"),
    "bad tag to nobody": (lambda f: f("send")(X, None, -4), ValueError, "-4"),
    "an object": (lambda f: f("send")({1, 2}, 0), TypeError, "set"),
    "array of objects": (lambda f: f("send")(np.array([None]), 0), TypeError, "object"),
    "unpicklable": (lambda f: f("send_object")((k for k in X), 0), TypeError, "generator"),
    "read-only out": (lambda f: f("recv")(out=read_only(X)), ValueError, "read-only|writable"),
    "list as out": (lambda f: f("recv")(out=[0.0] * 3), TypeError, "list"),
    "out overlaps itself": (
        lambda f: f("recv")(out=np.ndarray(3, float, bytearray(8), strides=[0])),
        ValueError,
        "overlap",
    ),
    "sendrecv's source": (lambda f: f("sendrecv")(X, 0, 9), ValueError, "9"),
    "sendrecv's dest": (lambda f: f("sendrecv")(X, 9, ANY), ValueError, "9"),
    "sendrecv's out": (lambda f: f("sendrecv")(X, 0, 0, out=read_only(X)), ValueError, "out"),
    "op": (lambda f: f("allreduce")(X, "total"), ValueError, "total"),
    "root": (lambda f: f("gather")(X, 5), ValueError, "5"),
    "object's root": (lambda f: f("broadcast_object")(X, 5), ValueError, "5"),
    "counts": (lambda f: f("alltoallv")(X, [1, 1]), ValueError, "counts"),
    "out's shape": (lambda f: f("allreduce")(X, out=np.ones(4)), ValueError, "4"),
    "algorithm": (lambda f: f("allreduce")(X, algorithm="magic"), ValueError, "magic"),
    "grid": (lambda f: f("cart")((3, 5)), ValueError, "3"),
}


@pytest.mark.ranks(2)
@pytest.mark.parametrize("prefix", ["", "i"], ids=["blocking", "nonblocking"])
@pytest.mark.parametrize("mistake", BAD)
def test_a_bad_argument(comm, mistake, prefix):
    call, error, pattern = BAD[mistake]
    comm.send(X + comm.rank, comm.rank)
    with pytest.raises(error, match=pattern):
        call(lambda name: getattr(comm, prefix + name))
    assert comm.allreduce(1) == 2
    assert (comm.recv(timeout=5) == X + comm.rank).all()
    assert comm.iprobe(ANY, ANY) is None


@pytest.mark.ranks(2)
def test_bad_timeouts_statuses_and_requests(comm):
    request = comm.irecv(comm.rank, 1)
    for timeout, error in [(-1, ValueError), (float("nan"), ValueError), ("1", TypeError)]:
        for call in (comm.recv, request.wait, lambda timeout: comm.send(X, 0, timeout=timeout)):
            with pytest.raises(error, match="timeout"):
                call(timeout=timeout)
    for start in (comm.irecv, comm.ibarrier, lambda timeout: comm.isend(X, 0, timeout=timeout)):
        with pytest.raises(TypeError, match="timeout"):
            start(timeout=1)
    with pytest.raises(TypeError, match="Status"):
        comm.recv(status={})
    for probe in (comm.probe, comm.iprobe):
        with pytest.raises(ValueError, match="-1"):
            probe(-1, 0)
    for wait in (tercet.wait_all, tercet.wait_any):
        with pytest.raises(TypeError, match=r"[Rr]equest"):
            wait([request, 5])
    with pytest.raises(ValueError):
        tercet.wait_any([])
    assert request.cancel()


def test_any_is_not_an_integer():
    assert not isinstance(ANY, int)
    assert "ANY" in repr(ANY)
    with pytest.raises(TypeError):
        [0, 1][ANY]
