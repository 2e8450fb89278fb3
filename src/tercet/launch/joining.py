"""Joining the world, under whichever launcher has started this process."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tercet.launch import foreign, lifecycle
from tercet.launch.lifecycle import is_seated as is_seated
from tercet.launch.lifecycle import release as release

if TYPE_CHECKING:
    from tercet.runtime.communicator import Communicator


def world() -> Communicator:
    """The communicator of all ranks of this job. Every call returns the same one.

    The job may come from `tercet run`, `tercet.spawn`, `mpiexec` or `srun`. Under the last two,
    the first call waits for every rank. Any other process is a world of one, as is a rank's child.
    """
    own = lifecycle.own
    with own.joining:
        if own.world is None:
            from tercet.runtime.communicator import attach

            if (seat := own.seat) is not None:
                own.world = _join(seat)
            elif (launcher := foreign.mpi_launcher()) is not None:
                from tercet.launch import mpi

                own.world = mpi.world(launcher)
            else:
                from tercet.launch.segments import create_descriptor

                own.world = attach(create_descriptor(1), 0, crowded=False)
            lifecycle.leave_at_exit(own.world)
        return own.world


def _join(seat: lifecycle.Seat) -> Communicator:
    from tercet.runtime.communicator import attach

    crowded, strict = "crowded" in seat.modes, "strict" in seat.modes
    if traced := "traced" in seat.modes:
        from tercet.runtime import profiling  # Before joining, or it would count as computing.
    comm = attach(seat.segment, seat.rank, crowded=crowded, strict=strict)
    if traced:
        lifecycle.own.recorder = profiling.Recorder(comm._group.engine)
    return comm
