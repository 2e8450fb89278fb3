"""What this process's cgroups allow it."""

import math
import os
from collections.abc import Iterator

from tercet._inputs import read_kernel_file as _read


def cpu_quota(proc: str = "/proc/self") -> float | None:
    """How many cores' worth of time the tightest cgroup (v1 or v2) allows, if any limits it."""
    quotas = []
    for folder in _cgroups(proc, "cpu"):
        words = _read(f"{folder}/cpu.max").split() or [
            _read(f"{folder}/cpu.cfs_{name}_us").strip() for name in ("quota", "period")
        ]
        # No limit is spelled "max" in v2 and "-1" in v1.
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def available_memory(proc: str = "/proc/self") -> float:
    """The bytes that could still be allocated, within the machine's memory and every cgroup's."""
    machine = _figures("/proc/meminfo")
    rooms = [1024 * (machine.get("MemAvailable:", math.inf) + machine.get("SwapFree:", 0))]
    for folder in _cgroups(proc, "memory"):
        files = _figures(f"{folder}/memory.stat")
        cached = files.get("active_file", 0) + files.get("inactive_file", 0)
        for names in (("max", "current"), ("limit_in_bytes", "usage_in_bytes")):
            limit, used = (_read(f"{folder}/memory.{name}").strip() for name in names)
            if limit.isdigit() and used.isdigit():
                rooms.append(int(limit) - max(0, int(used) - cached))
    return min(rooms)


def _figures(path: str) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, _read(path).splitlines())}


def _cgroups(proc: str, name: str) -> Iterator[str]:
    """The folders of this process's cgroups for a controller, and of their ancestors."""
    paths = {}
    for line in _read(f"{proc}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or name in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = path
    for line in _read(f"{proc}/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, _, rest = filesystem.partition(" ")
        if kind not in paths or (kind == "cgroup" and name not in rest.split()[-1].split(",")):
            continue
        root, folder = mount.split()[3:5]
        yield folder
        # A container may have only its own part of the tree mounted.
        parts = os.path.relpath(paths[kind], root).split("/")
        if parts[0] not in (".", ".."):
            for part in parts:
                folder = f"{folder}/{part}"
                yield folder
