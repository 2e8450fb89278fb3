"""Starting and ending, clocks, and what the library says of itself."""

import os
import re
import sys
import threading
import time
from contextlib import suppress
from functools import cache

from tercet._errors import PeerLostError
from tercet.integrations.mpi.communicators import COMM_SELF, COMM_WORLD
from tercet.integrations.mpi.constants import THREAD_MULTIPLE

__all__ = [
    "SUBVERSION",
    "VERSION",
    "Finalize",
    "Get_library_version",
    "Get_processor_name",
    "Get_version",
    "Init",
    "Init_thread",
    "Is_finalized",
    "Is_initialized",
    "Is_thread_main",
    "Pcontrol",
    "Query_thread",
    "Wtick",
    "Wtime",
    "get_vendor",
]

VERSION, SUBVERSION = 3, 1


class _Life:
    """Only what the program is told. The rank joins on import, and leaves after its last atexit."""

    is_initialized = bool(getattr(sys.modules.get("mpi4py.rc"), "initialize", True))
    is_finalized = False
    main_thread = threading.get_ident()


def Init() -> None:
    _Life.is_initialized, _Life.main_thread = True, threading.get_ident()


def Init_thread(required: int = THREAD_MULTIPLE) -> int:
    Init()
    return THREAD_MULTIPLE


def Finalize() -> None:
    COMM_SELF._delete_attributes()  # By this, MPI lets libraries clean up.
    # Programs rely on it to wait for all ranks. One that is failing must not hide its error.
    if not _Life.is_finalized and sys.exc_info()[1] is None:
        with suppress(PeerLostError):  # A rank may end without it.
            if not COMM_WORLD._context.fault:
                COMM_WORLD.Barrier()
    _Life.is_finalized = True


def Is_initialized() -> bool:
    return _Life.is_initialized


def Is_finalized() -> bool:
    return _Life.is_finalized


def Query_thread() -> int:
    return THREAD_MULTIPLE


def Is_thread_main() -> bool:
    return threading.get_ident() == _Life.main_thread


def Get_version() -> tuple[int, int]:
    return VERSION, SUBVERSION


def Get_library_version() -> str:
    from importlib import metadata  # Slow to import.

    try:
        return f"Tercet {metadata.version('tercet')}"
    except metadata.PackageNotFoundError:  # It runs from a source tree.
        return "Tercet 0"


@cache
def get_vendor() -> tuple[str, tuple[int, int, int]]:
    major, minor, patch, *_ = map(int, [*re.findall(r"\d+", Get_library_version()), 0, 0])
    return "Tercet", (major, minor, patch)


def Get_processor_name() -> str:
    return os.uname().nodename


Wtime = time.perf_counter


def Wtick() -> float:
    return time.get_clock_info("perf_counter").resolution


def Pcontrol(level: int) -> None:
    """A hint to profilers, which MPI lets a library ignore."""
