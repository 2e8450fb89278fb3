"""Synchronising the ranks of a window. Every wait is for a message, and so is diagnosed."""

import time
from collections.abc import Iterable
from typing import Any

from tercet import _core
from tercet._errors import PeerLostError
from tercet.integrations.mpi.connecting import processes_of
from tercet.integrations.mpi.constants import (
    ERR_GROUP,
    ERR_LOCKTYPE,
    ERR_PROC_ABORTED,
    ERR_RMA_SYNC,
    ERR_WIN,
    LOCK_EXCLUSIVE,
    LOCK_SHARED,
)
from tercet.integrations.mpi.errors import error, whole
from tercet.integrations.mpi.exchanges import Signal, channel, iexchange
from tercet.integrations.mpi.groups import Group
from tercet.integrations.mpi.handles import live, state_in
from tercet.integrations.mpi.requests import Request
from tercet.runtime.diagnose.faults import refusal

CLOSED, AWAITS_POST, STARTED, LOCKING, LOCKED = range(5)  # As in cpp/python/windows.cpp.
_PATIENCE = 0.01  # Of a reader behind a writer that waits for other readers.


class Window(_core.Window):
    started: list[int] | None = None  # The targets of Start.
    posted: Request | None = None  # The word from the origins of Post.

    def signal(self, ranks: Iterable[int], tag: int) -> None:
        channel(self.context).exchange([(rank, tag, None) for rank in ranks], ())

    def await_signal(self, rank: int, tag: int) -> None:
        channel(self.context).exchange((), [(rank, tag, None)])

    def ranks_of(self, group: Group) -> list[int]:
        ranks = {process: rank for rank, process in enumerate(processes_of(self.context))}
        if not ranks.keys() >= set(members := state_in(Group, group)):
            raise error(ERR_GROUP, "the group has a process that is not in the window", ValueError)
        return [ranks[each] for each in members]

    def check_closed(self, call: str) -> None:
        opened = {"Lock": self.locks, "Start": self.started is not None, "Post": self.posted}
        for name, is_open in opened.items():
            if is_open and (name != "Post" or call != "Start"):
                raise out_of_turn(f"{call} comes while this rank's {name} is still open")

    def post(self, origins: list[int]) -> None:
        if self.posted is not None:
            raise out_of_turn("Post comes before the Wait for the last one")
        awaited = [(rank, Signal.COMPLETED, None) for rank in origins]
        self.posted = iexchange(channel(self.context), (), awaited)
        self.signal(origins, Signal.POSTED)

    def start(self, targets: list[int]) -> None:
        """It waits for a target's Post only when it first reaches that."""
        self.check_closed("Start")
        self.started = targets
        for rank in targets:
            self.set_epoch(rank, AWAITS_POST)

    def complete(self) -> None:
        if (targets := self.started) is None:
            raise out_of_turn("Complete has no Start")
        for rank in targets:
            if self.epoch(rank) == AWAITS_POST:
                admit(self, rank, "Complete")
            self.set_epoch(rank, CLOSED)
        self.started = None
        self.signal(targets, Signal.COMPLETED)

    def end_post(self, *, waits: bool) -> bool:
        if self.posted is None:
            raise out_of_turn(f"{'Wait' if waits else 'Test'} has no Post")
        if is_over := self.posted.Wait() if waits else self.posted.Test():
            self.posted = None
        return is_over


def out_of_turn(text: str) -> Exception:
    return error(ERR_RMA_SYNC, text)


def window_of(win: Any) -> Window | None:
    """None if a real MPI has it."""
    window: Window | None = live(win).window
    win._mpi_window = window
    return window


def admit(window: Window, rank: int, call: str) -> None:
    if window.epoch(rank) != AWAITS_POST:
        raise out_of_turn(
            f"{call} reaches rank {rank} outside an epoch. First call Fence, Lock({rank}), "
            "Lock_all, or Start with a group that has that rank."
        )
    window.await_signal(rank, Signal.POSTED)
    window.set_epoch(rank, STARTED)


def await_lock(window: Window, rank: int, kind: int, blocker: int, will_tell: bool) -> None:
    since = time.monotonic()
    try:
        while blocker >= 0:
            window.await_signal(blocker, Signal.UNLOCKED - rank) if will_tell else time.sleep(0)
            blocker, will_tell = window.lock(rank, kind, time.monotonic() > since + _PATIENCE)
    except BaseException as raised:
        window.release(rank)
        if isinstance(raised, PeerLostError):
            text = f"rank {blocker} has ended or given up without Unlock({rank})"
            raise error(ERR_PROC_ABORTED, text, PeerLostError) from raised
        raise


def tell_waiters(window: Window, rank: int, waiters: list[int]) -> None:
    if not window.context.fault:
        window.signal(waiters, Signal.UNLOCKED - rank)


def check_lock_type(given: Any) -> int:
    if (kind := whole(given, "lock_type")) not in (LOCK_EXCLUSIVE, LOCK_SHARED):
        raise error(ERR_LOCKTYPE, f"{kind} is neither LOCK_EXCLUSIVE nor LOCK_SHARED", ValueError)
    return kind


def misuse(window: Window, action: str, rank: int) -> BaseException:
    if window.context.engine.inherited:
        return refusal(window.context)
    if action == "use":
        return error(ERR_WIN, "this window has been freed")
    if action == "unlock" and window.has_all_locks:
        return out_of_turn(f"Unlock({rank}) cannot end Lock_all; call Unlock_all, or Flush({rank})")
    if action == "lock":
        return out_of_turn(f"this rank already has an epoch open on rank {rank}")
    return out_of_turn(
        f"cannot {action}: this rank holds no lock" + f" on rank {rank}" * (rank >= 0)
    )
