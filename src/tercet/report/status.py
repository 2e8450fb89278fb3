"""Running jobs, as a table of ranks for each."""

from collections.abc import Iterator, Sequence

from tercet._errors import spans
from tercet.report.records import Row
from tercet.report.tables import Column, table_text

_MOST_WAITS = 6  # Of one rank. It may have thousands of requests.
_LONGEST_COMMAND = 120

_COLUMNS = (
    Column("rank", "rank"),
    Column("pid", "pid"),
    Column("state", "state"),
    Column("seconds", "for", show="{:.1f} s".format),
    Column("peers", "waits for"),
    Column("site", "site"),
    Column("call", "call"),
)


def status_text(jobs: Sequence[Row]) -> str:
    return "\n\n".join(map(_job, jobs)) or "No Tercet job of yours is running."


def _job(job: Row) -> str:
    command = " ".join(job["command"].split())  # That of `python -c` may be a whole program.
    if len(command) > _LONGEST_COMMAND:
        command = f"{command[:_LONGEST_COMMAND]}..."
    lines = [f"job {job['pid']}: {command}"]
    if job["ranks"]:
        lines.append(table_text(_COLUMNS, [row for rank in job["ranks"] for row in _rows(rank)]))
    if job["summary"]:
        lines.append(job["summary"])
    return "\n".join(lines)


def _rows(rank: Row) -> Iterator[Row]:
    """A line for each thing that the rank waits for, after one for its state if that differs."""
    who = {key: rank[key] for key in ("rank", "pid", "state")}
    if rank["detail"]:
        yield who | {"call": rank["detail"]}
    elif rank["state"] != "waiting":
        if last := rank["last_collective"]:
            word = "after" if last["complete"] else "started"
            who |= {"site": last["site"], "call": f"{word} {last['call']}"}
        yield who
    waits = sorted(rank["waits"], key=lambda wait: wait["background"])
    for wait in waits[:_MOST_WAITS]:
        where = "" if wait["communicator"] == "world" else f' on "{wait["communicator"]}"'
        yield who | {
            "state": "request" if wait["background"] else "waiting",
            "seconds": wait["seconds"],
            "peers": ",".join(spans(wait["ranks"])) or None,
            "site": wait["site"],
            "call": wait["call"] + where,
        }
    if len(waits) > _MOST_WAITS:
        yield who | {"site": None, "call": f"and {len(waits) - _MOST_WAITS} more"}
