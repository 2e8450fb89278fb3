"""The proofs of the schedules that this process runs, each made once."""

from functools import lru_cache
from typing import TYPE_CHECKING

from tercet.schedules.model import Schedule

if TYPE_CHECKING:
    from tercet.proof.verifier import Report


@lru_cache(maxsize=64)
def report(schedule: Schedule) -> "Report":
    """What the verifier proves of a schedule. Raises ScheduleError if it is wrong."""
    from tercet.proof.verifier import verify  # Kept off the start-up path.

    return verify(schedule)
