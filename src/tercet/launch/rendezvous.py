"""Forming a group with no launcher of ours, from any way to exchange a few bytes.

There are three exchanges. Each also carries any member's error, so that all fail together.

1. Every member listens at a random local address, and publishes it with a secret token.
2. Every member tries the addresses in rank order, and publishes the first that it reaches: its
   *leader*. So members share a machine if they can talk, whatever their host names say.
3. Each leader makes shared memory and hands it to those who show its token. All attach, and say so.

A group that spans machines also needs a connection between them.
"""

from __future__ import annotations

import hmac
import json
import os
import secrets
import selectors
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from tercet import _core
from tercet._errors import Error, MismatchError, PeerLostError, TimeoutError, name_ranks
from tercet._inputs import is_switched_on
from tercet.launch import descriptions, lifecycle, linux, profiles, segments, waits
from tercet.launch.cores import usable_cores
from tercet.launch.failures import one_line
from tercet.runtime.context import Connection, Context, attach
from tercet.runtime.diagnose import leaving

Allgather = Callable[[bytes], list[bytes]]

# Makes ranks act as if every so many of them were a machine: to try a cluster's paths on one.
_PRETEND = "TERCET_RANKS_PER_MACHINE"


def form_group(
    rank: int,
    size: int,
    allgather: Allgather,
    *,
    timeout: float = 30.0,
    connect: Callable[[], Connection] | None = None,
    machine: int = 0,
    name: str = "world",
    is_whole_job: bool = False,
) -> Context:
    """Join the `size` processes that make this call, each with its own `rank`.

    `allgather` takes this member's bytes and returns every member's, in rank order. It is called
    from this thread only, must be private to the job, and needs a deadline of its own. `timeout`
    bounds each of the waits between its calls. Every member calls `connect` if they span machines.
    Members that pass different numbers as `machine` are known to be on different ones. A group that
    is the whole job, as "world" is, must be on the hosts that TERCET_NETWORK describes.
    """
    if not 0 <= rank < size:
        raise ValueError(f"rank must be from 0 to size - 1, but rank is {rank} and size is {size}")
    if not 0 < timeout < float("inf"):
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout}")
    with ExitStack() as sockets:
        member = _Member(rank, size, allgather, timeout, sockets)
        try:
            cards = member.exchange(lambda: member.listen(machine))
            if others := [r for r in range(size) if cards[r]["layout"] != cards[0]["layout"]]:
                raise Error(f"rank 0 has another version of Tercet than {name_ranks(others)}")
            descriptions.compare(cards)
            leaders = member.exchange(lambda: member.find_leader(cards))
            if strays := [each for each, to in enumerate(leaders) if leaders[to] != to]:
                raise Error(f"{name_ranks(strays)} can reach only some members on their machine")
            hosts = descriptions.hosts_of(cards, leaders, rank, is_whole_job or name == "world")
            connection = None
            if len(set(leaders)) > 1:
                if connect is None:
                    raise Error("the members are on several machines, and nothing joins those")
                connection = connect()
            member.exchange(lambda: member.attach(cards, leaders, connection, name))
        except BaseException as error:
            if member.context is not None:
                leaving.leave(member.context, one_line(error))
            raise
    assert member.context is not None
    if hosts:
        member.context.engine.cluster, member.context.engine.hosts = descriptions.own(), hosts
    if connection is not None:
        engine = member.context.engine
        engine.connection = connection
        connection.start(engine)
        engine.start_progress()
    lifecycle.leave_at_exit(member.context)
    return member.context


def _pretended_machine(rank: int) -> int:
    text = os.environ.get(_PRETEND, "").strip()
    if text and not (text.isdecimal() and int(text) > 0):
        raise ValueError(f"{_PRETEND} must be a number of ranks from 1 up, not {text!r}")
    return rank // int(text) if text else 0


class _Member:
    def __init__(
        self, rank: int, size: int, allgather: Allgather, timeout: float, sockets: ExitStack
    ) -> None:
        self.context: Context | None = None
        self._rank = rank
        self._size = size
        self._allgather = allgather
        self._timeout = timeout
        self._sockets = sockets
        # Any user can list the addresses in use, so the token is a separate secret.
        self._token = secrets.token_hex(16)

    def exchange(self, step: Callable[[], object]) -> list[Any]:
        """Take a step, and return every member's outcome, or raise if any of them failed."""
        value = failure = None
        try:
            value = step()
        except Exception as error:
            failure = error
        own = [self._rank, self._size, failure and one_line(failure), value]
        replies = self._allgather(json.dumps(own).encode())
        if failure is not None:
            raise failure
        try:
            ranks, sizes, errors, values = zip(*map(json.loads, replies), strict=True)
        except (ValueError, TypeError):
            raise ValueError(
                f"allgather must return each member's bytes unchanged, but gave {replies!r:.200}"
            ) from None
        if ranks != tuple(range(len(ranks))) or set(sizes) != {len(ranks)}:
            raise MismatchError(
                f"the {len(ranks)} members that allgather reaches must have the ranks from 0 in "
                f"order, and that size, but have ranks {list(ranks)} and sizes {list(sizes)}"
            )
        for rank, problem in enumerate(errors):
            if problem is not None:
                raise PeerLostError(f"rank {rank} could not join the group: {problem}")
        return list(values)

    def listen(self, machine: int) -> dict[str, Any]:
        name = secrets.token_hex(16)
        self._listener = self._sockets.enter_context(linux.local_socket())
        self._listener.bind(linux.local_address(name))
        self._listener.listen(max(self._size, socket.SOMAXCONN))
        return {
            "name": name,
            "token": self._token,
            "machine": [machine, _pretended_machine(self._rank)],
            "hostname": socket.gethostname(),
            "kernel": linux.kernel_id(),
            "cores": sorted(os.sched_getaffinity(0)),
            "layout": _core.LAYOUT,
            **descriptions.card(),
        }

    def find_leader(self, cards: list[dict[str, Any]]) -> int:
        for rank, card in enumerate(cards[: self._rank]):
            if card["machine"] != cards[self._rank]["machine"]:
                continue
            with ExitStack() as attempt:
                connection = attempt.enter_context(linux.local_socket())
                connection.settimeout(self._timeout)
                try:
                    connection.connect(linux.local_address(card["name"]))
                except (ConnectionRefusedError, PermissionError):
                    continue
                if linux.is_same_user(connection):
                    connection.send(f"{card['token']} {self._rank}".encode(), socket.MSG_NOSIGNAL)
                    self._to_leader = connection
                    self._sockets.push(attempt.pop_all())
                    return rank
        return self._rank

    def attach(
        self,
        cards: list[dict[str, Any]],
        leaders: list[int],
        connection: Connection | None,
        name: str,
    ) -> None:
        own = self._rank
        # Containers on one host share its cores. A launcher may have pinned each member to one.
        rivals = [card for card in cards if card["kernel"] == cards[own]["kernel"]]
        crowded = len(rivals) > usable_cores({core for card in rivals for core in card["cores"]})
        leader, *followers = (rank for rank, to in enumerate(leaders) if to == leaders[own])
        strict = is_switched_on("TERCET_STRICT")
        waits.tell_when_long()
        if own == leader and not lifecycle.is_seated():  # Machines may not share their files.
            profiles.begin()
        fd = self._lead(followers) if own == leader else self._follow(leader)
        with ExitStack() as on_error:
            on_error.callback(os.close, fd)
            carrier = connection.carrier(self._size) if connection else None
            on_error.pop_all()
        machines = leaders if connection else []
        self.context = attach(
            fd, own, crowded=crowded, strict=strict, name=name, machines=machines, carrier=carrier
        )
        self.context.engine.watcher.join_group([card["hostname"] for card in cards])
        lifecycle.record(self.context)

    def _lead(self, followers: list[int]) -> int:
        with ExitStack() as on_error:
            on_error.callback(self._listener.close)  # Which wakes the followers.
            fd = segments.create_descriptor(1 + len(followers))
            on_error.callback(os.close, fd)
            self._hand_out(fd, set(followers))
            on_error.pop_all()
        return fd

    def _hand_out(self, fd: int, waiting: set[int]) -> None:
        deadline = time.monotonic() + self._timeout
        # All callers are served at once, so that a silent one holds up nobody.
        with selectors.PollSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ, self._listener)
            while waiting:
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError(
                        f"{name_ranks(waiting)} did not fetch the group's shared memory "
                        f"within {self._timeout:g} s"
                    )
                for key, _ in selector.select(left):
                    if key.data is self._listener:
                        caller = self._sockets.enter_context(self._listener.accept()[0])
                        if linux.is_same_user(caller):
                            selector.register(caller, selectors.EVENT_READ, caller)
                        else:
                            caller.close()
                    else:
                        selector.unregister(key.data)
                        with key.data as caller:
                            self._serve(caller, fd, waiting)

    def _serve(self, caller: socket.socket, fd: int, waiting: set[int]) -> None:
        token = number = b""
        with suppress(ConnectionError):
            token, _, number = caller.recv(64).partition(b" ")
        if not hmac.compare_digest(token, self._token.encode()) or not number.isdigit():
            return
        if (rank := int(number)) in waiting:
            waiting.remove(rank)
            try:
                linux.send_descriptor(caller, b".", fd)
            except ConnectionError:
                raise PeerLostError(f"rank {rank} left while the group was forming") from None

    def _follow(self, leader: int) -> int:
        fd = None
        try:
            with suppress(ConnectionError):
                fd = linux.receive_descriptor(self._to_leader)
        except socket.timeout:  # noqa: UP041 (TimeoutError is ours here)
            raise TimeoutError(
                f"rank {leader} did not send the group's shared memory within {self._timeout:g} s"
            ) from None
        if fd is None:
            raise PeerLostError(f"rank {leader} left before it sent the group's shared memory")
        return fd
