"""Long jobs on all cores: the longest first, within a memory budget, and quick to stop.

The workers are threads, as the packet engine and NumPy release the GIL. They share schedules and
routes, which processes would each have to build, and none can outlive the program. They are
daemons and not a ThreadPoolExecutor's, which would make Ctrl-C wait for a job that never ticks.
"""

import heapq
import itertools
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from threading import Event, Thread

from tercet.launch.cores import usable_cores

# A job calls this now and then with the fraction of it that is done. It raises to stop the job.
Tick = Callable[[float], None]

MEMORY_BUDGET = 3 << 30
_REPORT_SECONDS = 0.25
_STOP_SECONDS = 1.0


@dataclass(eq=False)
class Job:
    """`run` does the work, and returns the jobs that had to wait for it."""

    run: Callable[[Tick], Iterable["Job"]]
    work: float = 1  # In any unit, but the same for all jobs.
    memory: int = 0
    later_work: float = 0  # A guess at the work of the jobs that it will return.
    fraction: float = 0


class _Stopped(Exception):
    """Unwinds a job whose result is no longer wanted."""


def run_jobs(
    jobs: Iterable[Job],
    *,
    workers: int | None = None,
    memory: int = MEMORY_BUDGET,
    progress: Callable[[float], None] | None = None,
) -> None:
    """Run the jobs and all that they return. An error or Ctrl-C stops the rest, and is raised.

    Jobs that run together stay within `memory`; a larger one runs alone. `progress` gets the
    fraction of the work that is done, in the caller's thread.
    """
    workers = workers or usable_cores()
    stop = Event()
    order = itertools.count()
    waiting: list[tuple[float, int, Job]] = []
    running: dict[Job, Thread] = {}
    outcomes: SimpleQueue[tuple[Job, list[Job] | BaseException]] = SimpleQueue()
    finished = unfinished = 0.0

    def add(new: Iterable[Job]) -> None:
        nonlocal unfinished
        for job in new:
            unfinished += job.work + job.later_work
            heapq.heappush(waiting, (-job.work - job.later_work, next(order), job))

    def perform(job: Job) -> None:
        def tick(fraction: float) -> None:
            if stop.is_set():
                raise _Stopped
            job.fraction = fraction

        try:
            outcomes.put((job, list(job.run(tick))))
        except BaseException as error:
            outcomes.put((job, error))

    def can_start(job: Job) -> bool:
        held = sum(each.memory for each in running)
        return not running or (len(running) < workers and held + job.memory <= memory)

    add(jobs)
    try:
        while waiting or running:
            while waiting and can_start(waiting[0][2]):
                job = heapq.heappop(waiting)[2]
                running[job] = Thread(target=perform, args=(job,), daemon=True)
                running[job].start()
            ended = None
            with suppress(Empty):
                ended = outcomes.get(timeout=_REPORT_SECONDS)
            if ended is not None:
                job, outcome = ended
                running.pop(job).join()
                if isinstance(outcome, BaseException):
                    raise outcome
                finished += job.work
                unfinished -= job.work + job.later_work
                add(outcome)
            if progress is not None:
                done = finished + sum(job.work * job.fraction for job in running)
                busy = (waiting or running) and finished + unfinished > 0
                progress(min(1, done / (finished + unfinished)) if busy else 1)
    finally:
        stop.set()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in running.values():
            if thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))
