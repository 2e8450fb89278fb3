"""What starting a job needs of Linux: prctl, /proc and abstract sockets.

The keeper imports this file before any rank can start, so it loads little, not even `typing`.
"""

from __future__ import annotations

import os

from tercet._inputs import read_kernel_file as _read

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    from collections.abc import Iterator

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    import ctypes

    # A sandbox may refuse. Both options are a second line of defence, so the job goes on.
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def signal_on_parent_death(number: int) -> None:
    """Have the kernel send this process a signal when its parent dies. This survives exec."""
    _prctl(_PR_SET_PDEATHSIG, number)


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent dies."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


class Process:
    def __init__(self, pid: int, parent: int, group: int, session: int) -> None:
        self.pid, self.parent, self.group, self.session = pid, parent, group, session


def processes() -> Iterator[Process]:
    """Every process that has not ended."""
    for name in filter(str.isdigit, os.listdir("/proc")):
        # The command's name comes first, and may itself hold spaces and brackets.
        fields = _read(f"/proc/{name}/stat").rpartition(")")[2].split()
        if fields and (fields[0] != "Z" or int(fields[17]) > 1):  # A zombie's threads may live.
            yield Process(int(name), *map(int, fields[1:4]))


def descendants(*ancestors: int, stop_at: str | None = None) -> Iterator[Process]:
    """But for the descendants of a process whose command line holds `stop_at`."""
    children: dict[int, list[Process]] = {}
    for process in processes():
        children.setdefault(process.parent, []).append(process)
    pending = [child for pid in ancestors for child in children.pop(pid, [])]
    while pending:
        yield (process := pending.pop())
        if not (stop_at and stop_at in _read(f"/proc/{process.pid}/cmdline")):
            pending += children.pop(process.pid, [])


def try_signal(pid: int, number: int) -> None:
    """Signal a process, unless it has ended or is not ours to signal."""
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return


def kernel_id() -> str:
    """A text that processes share if and only if they run on one host."""
    return _read("/proc/sys/kernel/random/boot_id").strip() or os.uname().nodename


def is_own_process(pid: int) -> bool:
    """Whether a process exists and belongs to this user."""
    try:
        return os.stat(f"/proc/{pid}").st_uid == os.geteuid()
    except OSError:
        return False


def is_stopped(pid: int) -> bool:
    """Whether a signal or a debugger has suspended a process."""
    return _read(f"/proc/{pid}/stat").rpartition(")")[2].split()[:1] in (["T"], ["t"])


def command_line(pid: int) -> list[str]:
    """A process's arguments, fit to print. There are none if it has ended."""
    raw = os.fsencode(_read(f"/proc/{pid}/cmdline"))
    return raw.decode(errors="replace").split("\0")[:-1]


def variable(pid: int, name: str) -> str:
    """Its value when the process began to run its program, or nothing."""
    return f"\0{_read(f'/proc/{pid}/environ')}".partition(f"\0{name}=")[2].partition("\0")[0]


def own_tcp_socket(port: int, to_port: int) -> int | None:
    """The inode of the socket that connects these ports, if it is this user's."""
    ends = f":{port:04X}", f":{to_port:04X}"
    for fields in map(str.split, _read("/proc/net/tcp").splitlines()):
        if (fields[1][-5:], fields[2][-5:]) == ends and fields[3] == "01":  # Established.
            return int(fields[9]) if int(fields[7]) == os.geteuid() else None
    return None


def has_socket(pid: int, inode: int) -> bool:
    folder = f"/proc/{pid}/fd"
    try:
        paths = [os.path.realpath(f"{folder}/{name}") for name in os.listdir(folder)]
    except OSError:
        return False
    return any(path.endswith(f"/socket:[{inode}]") for path in paths)


def mpi_libraries() -> set[str]:
    """The paths of those that this process has loaded."""
    if "/libmpi" not in (maps := _read("/proc/self/maps")):
        return set()
    return {line.split(None, 5)[5] for line in maps.splitlines() if "/libmpi" in line}


def has_started_mpi() -> bool:
    """Whether this process has loaded an MPI library, and initialized it."""
    for path in mpi_libraries():
        import ctypes

        started = ctypes.c_int()
        try:
            ctypes.CDLL(path, os.RTLD_NOLOAD).MPI_Initialized(ctypes.byref(started))
        except (OSError, AttributeError):
            continue
        if started:
            return True
    return False


def open_anonymous_file(pid: int, fd: int, name: str) -> int:
    """Our own descriptor of another process's anonymous file, which must have this name."""
    path = f"/proc/{pid}/fd/{fd}"
    if os.readlink(path) != f"/memfd:{name} (deleted)":  # The number has been used again.
        raise FileNotFoundError(path)
    return os.open(path, os.O_RDWR)


def local_socket() -> socket.socket:
    """A socket for whole messages between processes of this machine."""
    import socket

    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def local_address(name: str) -> str:
    """An address that is no file, and vanishes with the socket that is bound to it."""
    return f"\0tercet-{name}"


def is_same_user(connection: socket.socket) -> bool:
    """Whether the kernel vouches that the other end belongs to this process's user."""
    import socket
    import struct

    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


def send_descriptor(connection: socket.socket, message: bytes, fd: int) -> None:
    """With no SIGPIPE if the other end has gone. `socket.send_fds` ignores its flags."""
    import socket
    import struct

    rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", fd)
    connection.sendmsg([message], [rights], socket.MSG_NOSIGNAL)


def receive_descriptor(connection: socket.socket) -> int | None:
    """The descriptor in the next message, closed on exec from the first moment."""
    import socket
    import struct

    _, extras, _, _ = connection.recvmsg(1, socket.CMSG_LEN(4), socket.MSG_CMSG_CLOEXEC)
    return int(struct.unpack("i", extras[0][2])[0]) if extras else None
