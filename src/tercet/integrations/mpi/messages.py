"""The point-to-point methods of MPI.Comm. A ready send is an ordinary one, as MPI allows."""

from typing import Any

from tercet.integrations.mpi import partitioned
from tercet.integrations.mpi.attached import Attachment
from tercet.integrations.mpi.base import Base
from tercet.integrations.mpi.constants import ANY_SOURCE, ANY_TAG
from tercet.integrations.mpi.matched import Message
from tercet.integrations.mpi.requests import later_forms, nonblocking
from tercet.integrations.mpi.status import Status
from tercet.runtime.api.methods import native

_Status = Status | None


class PointToPoint(Base, Attachment):
    @native
    def Send(self, buf: Any, dest: int, tag: int = 0) -> None:
        """Returns once the buffer may be changed. It may wait for the receiver."""

    @native
    def Ssend(self, buf: Any, dest: int, tag: int = 0) -> None:
        """Returns once a receive has matched it."""

    @native
    def Bsend(self, buf: Any, dest: int, tag: int = 0) -> None:
        """Sends from a copy, and so never waits."""

    @native
    def Recv(
        self, buf: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: _Status = None
    ) -> None:
        """Takes the oldest message that matches, which may be shorter than the buffer."""

    @native
    def Sendrecv(
        self,
        sendbuf: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: _Status = None,
    ) -> None:
        """Sends and receives at once, so that neither waits for the other."""

    @native
    def Sendrecv_replace(
        self,
        buf: Any,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: _Status = None,
    ) -> None:
        """The same, with one buffer for both."""

    Isend, Send_init = later_forms(Send)
    Issend, Ssend_init = later_forms(Ssend)
    Ibsend, Bsend_init = later_forms(Bsend)
    Irecv, Recv_init = later_forms(Recv)
    Isendrecv, Isendrecv_replace = nonblocking(Sendrecv), nonblocking(Sendrecv_replace)
    Rsend, Irsend, Rsend_init = Send, Isend, Send_init

    def Psend_init(
        self, buf: Any, partitions: int, dest: int, tag: int = 0, info: object = None
    ) -> partitioned.PartitionedRequest:
        return partitioned.request(self, buf, partitions, dest, tag, sends=True)

    def Precv_init(
        self, buf: Any, partitions: int, source: int, tag: int = 0, info: object = None
    ) -> partitioned.PartitionedRequest:
        return partitioned.request(self, buf, partitions, source, tag, sends=False)

    @native
    def Probe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: _Status = None) -> bool:
        """Waits for a message that matches, and describes it without taking it."""

    @native
    def Iprobe(self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: _Status = None) -> bool:
        """Says at once whether there is one."""

    @native
    def Mprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: _Status = None
    ) -> Message:
        """Waits for a message that matches, and keeps it from every other receive."""

    @native
    def Improbe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: _Status = None
    ) -> Message | None:
        """The same, but gives None at once if there is none."""

    probe, iprobe, mprobe, improbe = Probe, Iprobe, Mprobe, Improbe

    @native
    def send(self, obj: Any, dest: int, tag: int = 0) -> None:
        """Sends any value that can be pickled."""

    @native
    def ssend(self, obj: Any, dest: int, tag: int = 0) -> None:
        """Returns once a receive has matched it."""

    @native
    def bsend(self, obj: Any, dest: int, tag: int = 0) -> None:
        """Never waits."""

    @native
    def recv(
        self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: _Status = None
    ) -> Any:
        """`buf`, which mpi4py's irecv needs for a large object, is not used: any size will do."""

    @native
    def sendrecv(
        self,
        sendobj: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: _Status = None,
    ) -> Any:
        """Sends one object and receives another."""

    isend, issend, ibsend, irecv = map(nonblocking, (send, ssend, bsend, recv))
