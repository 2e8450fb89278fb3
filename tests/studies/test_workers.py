import threading
import time

import pytest

from tercet.studies.workers import Job, run_jobs


def test_longest_first_and_returned_jobs_run_too():
    order, shown = [], []

    def job(work, *later):
        return Job(lambda tick: order.append(work) or later, work)

    run_jobs([job(1), job(5, job(2)), job(3)], workers=1, progress=shown.append)
    assert order == [5, 3, 2, 1]
    assert shown[-1] == 1


def test_jobs_run_side_by_side():
    barrier = threading.Barrier(2, timeout=10)
    places = []
    run_jobs([Job(lambda tick: places.append(barrier.wait()) or ()) for _ in "ab"], workers=2)
    assert sorted(places) == [0, 1]


def test_memory_stays_within_the_budget_and_a_larger_job_runs_alone():
    held, seen = [], []

    def job(memory):
        def run(tick):
            held.append(memory)
            seen.append(list(held))
            time.sleep(0.01)
            held.remove(memory)
            return ()

        return Job(run, memory=memory)

    run_jobs([job(memory) for memory in (6, 4, 25, 6, 5, 3)], workers=4, memory=10)
    assert len(seen) == 6
    assert all(sum(together) <= 10 or together == [25] for together in seen)


def test_an_error_stops_the_running_jobs_and_starts_no_more():
    ended = []

    def endless(tick):
        try:
            for _ in range(10_000):
                tick(0)
                time.sleep(0.001)
            ended.append("late")
        finally:
            ended.append("endless")

    def broken(tick):
        raise ValueError("broken")

    jobs = [Job(endless, 3), Job(broken, 2), Job(lambda tick: ended.append("third") or (), 1)]
    with pytest.raises(ValueError, match="broken"):
        run_jobs(jobs, workers=2)
    assert ended == ["endless"]
