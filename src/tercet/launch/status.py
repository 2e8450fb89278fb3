"""What each rank of a running job is doing, read from outside without disturbing it."""

import os
import shlex
import time
from typing import Any

from tercet import _core
from tercet._errors import name_ranks, signal_name
from tercet.launch import linux
from tercet.launch.finding import RunningJob, running_jobs
from tercet.runtime.diagnose.signatures import Signature
from tercet.runtime.diagnose.stats import read_stats, read_waits

Record = dict[str, Any]

_COMPLETE = -2  # The state of a finished call in a journal.


def survey_jobs(pid: int | None = None) -> list[Record]:
    """This user's jobs, or those in which `pid` is the launcher or a rank.

    A rank must not call this: closing a second descriptor of its job's memory would drop the lock
    by which the others know that it lives.
    """
    records = []
    for job in running_jobs():
        wanted = pid is None or pid in (job.launcher, job.keeper, *job.pids.values())
        if wanted and (record := _survey(job)) is not None:
            records.append(record)
    if pid is not None and not records:
        if not any(process.pid == pid for process in linux.processes()):
            raise ValueError(f"there is no process {pid}")
        if not linux.is_own_process(pid):
            raise ValueError(f"process {pid} belongs to another user")
        raise ValueError(f"process {pid} is neither the launcher nor a rank of a running job")
    return records


def _survey(job: RunningJob) -> Record | None:
    record: Record = {"pid": job.launcher, "command": shlex.join(job.command)}
    try:
        segment = _open_segment(job)
    except (FileNotFoundError, ProcessLookupError):  # It has just ended.
        return None
    except (OSError, ValueError) as error:  # One job that cannot be read must not hide the others.
        problem = f"cannot read this job: {getattr(error, 'strerror', None) or error}"
        return record | {"ranks": [], "waiting_for": [], "straggler": None, "summary": problem}
    try:
        stats = read_stats(segment, range(segment.ranks))
        ranks = [
            _rank(segment, each.rank, job.pids.get(each.rank))
            | {name: getattr(each, name) for name in ("computing_s", "waiting_s", "moving_s")}
            for each in stats.ranks
        ]
    finally:
        segment.close()
    blocked = {each["rank"]: each["waiting_for"] for each in ranks if each["state"] == "waiting"}
    # Following the waits from rank to rank ends at those that are not themselves waiting.
    awaited = sorted({peer for peers in blocked.values() for peer in peers} - blocked.keys())
    summary = ""
    if awaited:
        verb = "waits" if len(blocked) == 1 else "wait"
        summary = f"{name_ranks(blocked)} {verb} for {name_ranks(awaited)}"
    return record | {
        "ranks": ranks,
        "waiting_for": awaited,
        "straggler": stats.straggler,
        "summary": summary,
    }


def _open_segment(job: RunningJob) -> _core.Segment:
    fd = linux.open_anonymous_file(job.launcher, job.segment, "tercet")
    try:
        return _core.Segment(fd)
    except ValueError:
        os.close(fd)
        raise ValueError("it runs another version of Tercet") from None


def _rank(segment: _core.Segment, rank: int, started_as: int | None) -> Record:
    gone, finished, failure, code, _ = segment.vitals(rank, 0)
    joined_as = segment.process_id(rank)
    pid = joined_as or started_as
    now = time.monotonic()
    waits: list[Record] = [
        {key: wait[key] for key in ("call", "site", "communicator", "ranks", "background")}
        | {"seconds": max(0.0, now - wait["since"])}
        for wait in ([] if gone else read_waits(segment, rank))
    ]
    blocking = [wait for wait in waits if not wait["background"]]
    detail = None
    if code is not None and code < 0:
        state, detail = "failed", f"killed by {signal_name(-code)}"
    elif failure is not None or code:
        state, detail = "failed", failure or f"exited with status {code}"
    elif finished or code == 0:
        state = "finished"
    elif joined_as and gone:
        state, detail = "failed", "ended without leaving the job"
    elif pid and linux.is_stopped(pid):
        state, detail = "stopped", "by a signal or a debugger"
    elif not joined_as:
        state, detail = "starting", "has not called tercet.world()"
    else:
        state = "waiting" if blocking else "running"
    last = None
    if journal := segment.journal(rank, 0):
        *_, call, site, progress = journal[-1]
        last = {
            "call": str(Signature.parse(call) or ""),
            "site": site,
            "complete": progress == _COMPLETE,
        }
    return {
        "rank": rank,
        "pid": pid,
        "state": state,
        "detail": detail,
        "waiting_for": sorted({peer for wait in blocking for peer in wait["ranks"]}),
        "waits": waits,
        "last_collective": last,
    }
