"""Ending a job by steps: time to finish, an interrupt, SIGTERM and then SIGKILL."""

import math
import signal
import time
from collections.abc import Callable

from tercet._errors import name_ranks, shorten
from tercet.launch import finding, linux

# How long ranks and their children have to end by themselves: after a failure or the last rank's
# end, after an abort, and after Ctrl-C or SIGTERM, be it the user's or ours.
_FAILURE_GRACE_SECONDS = 10.0
_ABORT_GRACE_SECONDS = 1.0
_SIGNAL_GRACE_SECONDS = 5.0
_NOTICE_SECONDS = 1.0  # After which we say what we wait for.
_TERMINATE_SECONDS = 0.3


class Stopper:
    """The deadlines of a job's end. Its launcher calls `escalate` by the time `due`."""

    keeper: int  # The process under which all others run.

    def __init__(
        self,
        running: set[int],
        *,
        patience: float,
        grace: float | None,
        send: Callable[[int], None],
        say: Callable[[str], None],
        on_interrupt: Callable[[], None],
    ) -> None:
        self.rank_pids: set[int] = set()
        self.signalled_at = math.inf
        self.failure_grace = _FAILURE_GRACE_SECONDS * patience if grace is None else grace
        self.abort_grace = min(self.failure_grace, _ABORT_GRACE_SECONDS * patience)
        self.signal_grace = _SIGNAL_GRACE_SECONDS * patience if grace is None else grace
        self._running, self._patience = running, patience
        self._send, self._say, self._on_interrupt = send, say, on_interrupt
        self._named: set[int] = set()  # The ranks' children that we have said we stop.
        self._notice_at = self._interrupt_at = self._terminate_at = self._kill_at = math.inf

    @property
    def due(self) -> float:
        return min(self._interrupt_at, self._terminate_at, self._kill_at)

    def allow(self, seconds: float) -> None:
        """Has whatever still runs interrupted that much later, unless it is being stopped."""
        now = time.monotonic()
        if now < self.signalled_at and now + seconds < self._interrupt_at:
            self._interrupt_at = now + seconds
            self._notice_at = now + _NOTICE_SECONDS * self._patience

    def stop(self, number: int, grace: float) -> None:
        """Signal the ranks, and end those that still run `grace` seconds later."""
        now = time.monotonic()
        self.signalled_at = min(self.signalled_at, now)
        self._interrupt_at = math.inf
        if number == signal.SIGKILL:
            self._name_children()
        self._send(number)
        if number == signal.SIGTERM:
            self._kill_at = min(self._kill_at, now + grace)
        else:
            self._terminate_at = min(self._terminate_at, now + grace)

    def escalate(self) -> None:
        now = time.monotonic()
        if now >= self._notice_at:
            self._notice_at = math.inf
            if self._interrupt_at < math.inf:
                self._give_notice(self._interrupt_at - now)
        if now >= self._interrupt_at:  # An exception lets `finally` and `with` run.
            self._on_interrupt()
            self._name_children(orphans_only=True)
            self.stop(signal.SIGINT, self.signal_grace)
        if now >= self._terminate_at:
            self._terminate_at = math.inf
            self._name_children()
            self.stop(signal.SIGTERM, _TERMINATE_SECONDS * self._patience)
        if now >= self._kill_at:
            self._kill_at = math.inf
            self._name_children()
            self._send(signal.SIGKILL)

    def _children(self, *, orphans_only: bool) -> dict[int, str]:
        """What the ranks have started, but for the helper that tidies up after multiprocessing."""
        found = {
            each.pid: finding.describe(each.pid)
            for each in linux.descendants(self.keeper)
            if each.pid not in self.rank_pids and (each.parent == self.keeper or not orphans_only)
        }
        return {
            pid: f"process {pid} ({shorten(command, 120)})"
            for pid, command in found.items()
            if "resource_tracker" not in command
        }

    def _give_notice(self, seconds: float) -> None:
        orphans = list(self._children(orphans_only=True).values())
        awaited = [name_ranks(self._running)] * bool(self._running) + orphans[:4]
        more = f" and {len(orphans) - 4} more" * (len(orphans) > 4)
        if awaited and seconds >= 1:
            self._say(
                f"waiting up to {seconds:.0f} s (--grace) for {', '.join(awaited)}{more} to end"
            )

    def _name_children(self, *, orphans_only: bool = False) -> None:
        for pid, text in self._children(orphans_only=orphans_only).items():
            if pid not in self._named:
                self._named.add(pid)
                self._say(f"stopped {text}, which a rank had started")
