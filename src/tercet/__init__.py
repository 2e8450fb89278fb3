"""Collective communication: one schedule, proved, simulated and run."""

import os as _os

from tercet._errors import (
    DeadlockError,
    Error,
    MismatchError,
    PeerLostError,
    ScheduleError,
    TimeoutError,
    TruncationError,
)

TYPE_CHECKING = False  # Loading `typing` for it would hold up the start of every job.
if TYPE_CHECKING:
    from tercet import authoring as authoring
    from tercet.algorithms.registry import schedule
    from tercet.formats.loading import load_schedule
    from tercet.launch.joining import world
    from tercet.launch.spawning import spawn
    from tercet.networks.network import Network
    from tercet.proof.faults import CounterexampleError
    from tercet.proof.verifier import Report, verify
    from tercet.runtime.cartesian import Cartesian
    from tercet.runtime.communicator import Communicator
    from tercet.runtime.messages import ANY, Status
    from tercet.runtime.ops import Op
    from tercet.runtime.requests import Request, wait_all, wait_any
    from tercet.runtime.selection import Explanation
    from tercet.runtime.stats import Stats
    from tercet.schedules.model import Schedule
    from tercet.studies.planning import plan
    from tercet.studies.plans import Plan
    from tercet.studies.simulating import Simulation, simulate

    __version__: str

__all__ = [
    "ANY",
    "Cartesian",
    "Communicator",
    "CounterexampleError",
    "DeadlockError",
    "Error",
    "Explanation",
    "MismatchError",
    "Network",
    "Op",
    "PeerLostError",
    "Plan",
    "Report",
    "Request",
    "Schedule",
    "ScheduleError",
    "Simulation",
    "Stats",
    "Status",
    "TimeoutError",
    "TruncationError",
    "load_schedule",
    "plan",
    "schedule",
    "simulate",
    "spawn",
    "verify",
    "wait_all",
    "wait_any",
    "world",
]

_importer = _os.getpid()  # Any other process that has this module is a forked child.

# Loaded on first use, so that the launcher starts without NumPy.
_HOMES = {
    "ANY": "runtime.messages",
    "Cartesian": "runtime.cartesian",
    "Communicator": "runtime.communicator",
    "CounterexampleError": "proof.faults",
    "Explanation": "runtime.selection",
    "Network": "networks.network",
    "Op": "runtime.ops",
    "Plan": "studies.plans",
    "Report": "proof.verifier",
    "Request": "runtime.requests",
    "Schedule": "schedules.model",
    "Simulation": "studies.simulating",
    "Stats": "runtime.stats",
    "Status": "runtime.messages",
    "load_schedule": "formats.loading",
    "plan": "studies.planning",
    "schedule": "algorithms.registry",
    "simulate": "studies.simulating",
    "spawn": "launch.spawning",
    "verify": "proof.verifier",
    "wait_all": "runtime.requests",
    "wait_any": "runtime.requests",
    "world": "launch.joining",
}


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "__version__":
            return import_module("importlib.metadata").version("tercet")
        if name == "authoring":
            return import_module("tercet.authoring")
        if name not in _HOMES:
            raise AttributeError(f"module 'tercet' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"tercet.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__", "authoring"]
