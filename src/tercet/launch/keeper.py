"""The keeper: a small process between the launcher and the ranks, which leaves nothing behind.

A launcher that gets SIGKILL cannot tidy up, and the kernel's signal on a parent's death would
reach the ranks but not their pools and subprocesses. So the ranks are the keeper's children. It
adopts their orphans, and ends them all once the ranks or the launcher have gone.

It leads a session of its own. A terminal's Ctrl-C thus reaches only the launcher, and each rank
gets it once, from here. The ranks share that session, because Linux may schedule each session as a
group, and a waiting rank must be able to yield to its peers.

On its socket the keeper reads signal numbers, one byte each, and writes an EXIT for each rank.
"""

# Every rank waits for these imports. `contextlib` and the enums of `signal` would double them.
import os
import select
import struct
import sys
import time

from tercet.launch import linux

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

EXIT = struct.Struct("iid")  # The rank, its return code, and the time on the monotonic clock.

# What the ranks leave running gets time to end alone, and then to obey SIGTERM. That also lets
# multiprocessing's resource tracker, which ignores SIGTERM, remove a dead rank's semaphores.
_LINGER_SECONDS = 0.1
_TERMINATE_SECONDS = 0.3
_KILL_SECONDS = 5.0

# Any other signal goes to the ranks alone. It would kill their pools' workers and that tracker.
_FOR_CHILDREN_TOO = (signal.SIGINT, signal.SIGTERM, signal.SIGSTOP, signal.SIGCONT)


def main() -> None:
    """Arguments: the launcher's pid, our socket, each rank's descriptors, the ranks' command."""
    launcher, control = int(sys.argv[1]), int(sys.argv[2])
    seats = [[int(fd) for fd in seat.split(",")] for seat in sys.argv[3].split()]
    keeper = _Keeper(control)
    try:
        keeper.start(seats, sys.argv[4:])
        keeper.watch(launcher)
    except ConnectionError:  # The launcher has gone.
        pass
    finally:
        keeper.sweep()
    os._exit(0)  # The launcher is waiting, and there is nothing to finalise.


class _Keeper:
    def __init__(self, control: int) -> None:
        self._control = control
        self._ranks: dict[int, int] = {}  # By pid, for those not yet reaped.
        self._group = 0  # The ranks' process group, which the first of them founds.
        os.set_inheritable(control, False)
        self._wakeup, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # A scheduler may signal every process of a job. The keeper has to be the last to go.
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGCHLD})
        linux.adopt_orphans()
        linux.signal_on_parent_death(signal.SIGCHLD)

    def start(self, seats: list[list[int]], command: list[str]) -> None:
        """Start a rank for each seat: its stdout, its stderr, then descriptors that it keeps."""
        descriptors = {fd for seat in seats for fd in seat}
        for fd in descriptors:
            os.set_inheritable(fd, False)
        keeper = os.getpid()
        # Ranks wait until all are forked. If they ran, hundreds of them would starve this loop.
        gate, gate_holder = os.pipe()
        for rank, seat in enumerate(seats):
            pid = os.fork()
            if pid == 0:
                try:
                    os.close(gate_holder)
                    os.read(gate, 1)
                    self._become_rank(rank, seat, command, keeper)
                except OSError as error:
                    print(f"tercet: cannot start rank {rank}: {error}", file=sys.stderr)
                finally:
                    os._exit(127)
            self._ranks[pid] = rank
            self._group = self._group or pid
            os.setpgid(pid, self._group)
        for fd in (*descriptors, gate, gate_holder):
            os.close(fd)

    def _become_rank(self, rank: int, seat: list[int], command: list[str], keeper: int) -> None:
        linux.signal_on_parent_death(signal.SIGKILL)
        if os.getppid() != keeper:
            return
        stdout, stderr, *kept = seat
        if rank != 0:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        for fd in kept:
            os.set_inheritable(fd, True)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        # Ctrl-C stays blocked until the rank is ready to report it.
        signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGINT})
        os.execv(command[0], [*command, ",".join(map(str, [rank, *kept]))])

    def watch(self, launcher: int) -> None:
        """Pass signals down and exits up, until the ranks or the launcher have gone."""
        poller = select.poll()
        poller.register(self._control, select.POLLIN)
        poller.register(self._wakeup, select.POLLIN)
        while self._ranks and os.getppid() == launcher:
            for fd, _ in poller.poll():
                data = os.read(fd, 4096)
                if fd == self._control:
                    if not data:
                        return
                    for number in data:
                        self._signal_ranks(number)
            for record in self._reap()[0]:
                os.write(self._control, record)

    def _signal_ranks(self, number: int) -> None:
        # One call for the whole group, so that no rank sees a peer react before its own signal.
        grouped = set()
        if number in _FOR_CHILDREN_TOO:
            grouped = {pid for pid in self._ranks if os.getpgid(pid) == self._group}
        if grouped:
            os.killpg(self._group, number)
        for pid in self._ranks.keys() - grouped:
            os.kill(pid, number)

    def _reap(self) -> tuple[list[bytes], bool]:
        """The EXIT of each rank that has just ended, and whether any child is left."""
        records: list[bytes] = []
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return records, False
            if pid == 0:
                return records, True
            if pid in self._ranks:
                code = os.waitstatus_to_exitcode(status)
                records.append(EXIT.pack(self._ranks.pop(pid), code, time.monotonic()))

    def sweep(self) -> None:
        """End every descendant."""
        self._signal_ranks(signal.SIGKILL)
        if self._await_children(_LINGER_SECONDS):
            return
        _signal_descendants(signal.SIGTERM)
        _signal_descendants(signal.SIGCONT)
        if self._await_children(_TERMINATE_SECONDS):
            return
        deadline = time.monotonic() + _KILL_SECONDS
        while time.monotonic() < deadline:  # Repeated, since one may fork while we look.
            _signal_descendants(signal.SIGKILL)
            if self._await_children(0.1):
                return

    def _await_children(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        poller = select.poll()
        poller.register(self._wakeup, select.POLLIN)
        while self._reap()[1]:
            if not poller.poll(max(0.0, deadline - time.monotonic()) * 1000):
                return False
            os.read(self._wakeup, 4096)
        return True


def _signal_descendants(number: int) -> None:
    children: dict[int, list[int]] = {}
    for process in linux.processes():
        children.setdefault(process.parent, []).append(process.pid)
    pending = children.pop(os.getpid(), [])
    while pending:
        pid = pending.pop()
        pending += children.pop(pid, [])
        linux.try_signal(pid, number)
