"""Puts the engine's faults into words: what happened, on which ranks, and what to do."""

import re
import signal
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tercet import _core
from tercet._core import Fault
from tercet._errors import (
    DeadlockError,
    Error,
    MismatchError,
    PeerLostError,
    TimeoutError,
    name_ranks,
)

# How long a report waits for ranks that are about to arrive, or for the launcher's word on a death.
_PATIENCE = 0.2
JOURNAL_LENGTH = 256


class _Entry(NamedTuple):
    """An operation in a rank's journal; cpp/engine/journal.hpp has the meaning of the fields."""

    sequence: int
    number: int
    chain: int
    description: str
    site: str
    state: int


class _Rank(NamedTuple):
    """What one member has published."""

    rank: int
    gone: bool
    finished: bool  # It left in good order.
    failure: str | None
    return_code: int | None
    abandoned: Fault | None
    entries: dict[int, _Entry]

    @property
    def latest(self) -> int:
        return max(self.entries, default=0)

    @property
    def is_out(self) -> bool:
        return self.gone or self.abandoned is not None

    @property
    def is_troubled(self) -> bool:
        return not self.finished or self.abandoned is not None

    @property
    def is_explained(self) -> bool:
        words = (self.failure, self.return_code, self.abandoned)
        return self.finished or any(word is not None for word in words)


def explain(context: _core.Context, fault: Fault | None, culprit: int) -> BaseException:
    """The exception for a fault, or with none, for a communicator that cannot be called."""
    if fault is None:
        return _refusal(context)
    if context.failure:  # Another thread's call, or the search for deadlocks, knows the cause.
        return _refusal(context)
    error: BaseException
    if fault == Fault.PEER_LOST and (deadlock := context.watcher.verdict(context)):
        error = deadlock
    elif fault == Fault.INTERRUPTED:
        error = Error(f"{_own_call(context)} was interrupted by a signal")
    elif fault == Fault.NO_MEMORY:
        error = MemoryError(f"no memory is left to stage {_own_call(context)}")
    elif fault == Fault.TIMEOUT:
        error = _timeout(context, context.members.index(culprit))
    else:
        # Ranks leave because of a disagreement, so look for one first.
        disagree = fault == Fault.MISMATCH or _first_disagreement(_survey(context))
        error = _mismatch(context) if disagree else _peer_lost(context, culprit)
    context.failure = (type(error), str(error))
    return error


def lost_message(context: _core.Context, member: int, call: str) -> BaseException:
    """The exception for a send or receive whose peer, the job's rank `member`, is lost."""
    if member == context.engine.rank:
        return _refusal(context)
    if deadlock := context.watcher.verdict(context):
        context.failure = context.failure or as_failure(deadlock)
        context.give_up(Fault.DEADLOCK)
        return deadlock
    rank = context.members.index(member)
    lost = _survey_until(context, lambda ranks: ranks[rank].is_explained)[rank]
    advice = "\nEvery send needs a receive, and every receive a send." * (not lost.is_troubled)
    return PeerLostError(
        f"{_label(context, rank)} {_fate(lost)} while this rank was in {call} "
        f"on {_name(context)}{advice}"
    )


def as_failure(error: BaseException) -> tuple[type[BaseException], str]:
    """What later calls on a communicator that `error` has broken will raise."""
    return (type(error), str(error)) if isinstance(error, Error) else (Error, repr(error))


def cause_of(error: BaseException) -> Fault:
    causes = {
        TimeoutError: Fault.TIMEOUT,
        PeerLostError: Fault.PEER_LOST,
        DeadlockError: Fault.DEADLOCK,
    }
    return next((cause for kind, cause in causes.items() if type(error) is kind), Fault.INTERRUPTED)


def describe_transfer(role: str, peer: int | None, tag: int, method: str = "") -> str:
    """As in "recv(source=1, tag=0)". The engine writes the wildcard as -1."""
    method = method or role.replace("receive", "recv")
    end = f"{'dest' if role == 'send' else 'source'}={'ANY' if peer == -1 else peer}"
    return f"{method}({end})" if tag < -1 else f"{method}({end}, tag={'ANY' if tag == -1 else tag})"


def check_at_exit(context: _core.Context) -> None:
    """Raises for a disagreement that no call has exposed. Call it after this rank has left.

    Each rank compares itself with those that finished before it, so no pair is missed. Under MPI
    all have finished by now, and across machines a comparison with the next rank is enough.
    """
    if context.broken:
        return
    members = context.members
    successor = members[(members.index(context.engine.rank) + 1) % len(members)]
    ranks = [r for r in _survey(context, [successor]) if r.finished and r.abandoned is None]
    # A rank whose journal has since filled with other communicators' calls tells us nothing.
    segment = context.engine.segment
    ranks = [
        each
        for each in ranks
        if each.entries or len(segment.journal(context.members[each.rank], 0)) < JOURNAL_LENGTH
    ]
    if len(ranks) < 2:
        return
    if _first_disagreement(ranks):
        raise _mismatch(context)
    first, last = (pick(ranks, key=lambda each: each.latest) for pick in (min, max))
    if first.latest < last.latest:
        missed = last.entries.get(first.latest + 1, last.entries[last.latest])
        raise PeerLostError(
            f"rank {first.rank} exited without making {_title(context, missed)}\n"
            f"  rank {last.rank}  {missed.description}  {missed.site}\n"
            "Every rank must make every collective call."
        )


def _refusal(context: _core.Context) -> BaseException:
    if context.engine.inherited:
        return Error(
            f"{_name(context)} belongs to the process that this one was forked from. "
            "A child is not a rank: pass its results to its parent."
        )
    # The thread that has just given the communicator up may still be finding out why.
    cause = context.engine.segment.vitals(context.engine.rank, context.id)[-1]
    deadline = time.monotonic() + 5 * _PATIENCE
    while (
        cause not in (None, Fault.INTERRUPTED)
        and not context.failure
        and time.monotonic() < deadline
    ):
        time.sleep(0.005)
    if context.failure:
        kind, message = context.failure
        return kind(f"{_name(context)} is broken by an earlier error: {message}")
    if context.broken:
        return Error(f"{_name(context)} is broken by an earlier error in the middle of a call")
    if context.engine.has_left:
        return Error(f"this rank has already left {_name(context)}")
    return Error(
        f"{_name(context)} is in the middle of another call, on another thread or under a signal"
    )


def _survey(context: _core.Context, asked: Sequence[int] | None = None) -> list[_Rank]:
    """Ranks on other machines are seen as they last were, unless `asked`: by default all are."""
    engine, ranks = context.engine, []
    engine.refresh(context.members if asked is None else asked, _PATIENCE)
    for rank, member in enumerate(context.members):
        vitals = engine.segment.vitals(member, context.id)
        entries = (_Entry(*entry) for entry in engine.segment.journal(member, context.id))
        ranks.append(_Rank(rank, *vitals, {entry.sequence: entry for entry in entries}))
    return ranks


def _survey_until(context: _core.Context, enough: Callable[[list[_Rank]], bool]) -> list[_Rank]:
    deadline = time.monotonic() + _PATIENCE
    while not enough(ranks := _survey(context)) and time.monotonic() < deadline:
        time.sleep(0.005)
    return ranks


def _first_disagreement(ranks: list[_Rank]) -> int | None:
    chains: dict[int, set[int]] = {}
    for rank in ranks:
        for entry in rank.entries.values():
            chains.setdefault(entry.sequence, set()).add(entry.chain)
    return min((sequence for sequence, seen in chains.items() if len(seen) > 1), default=None)


def _mismatch(context: _core.Context) -> MismatchError:
    def where(ranks: list[_Rank]) -> int:
        return _first_disagreement(ranks) or context.sequence

    def all_there(ranks: list[_Rank]) -> bool:
        sequence = where(ranks)
        return all(rank.is_out or rank.latest >= sequence for rank in ranks)

    ranks = _survey_until(context, all_there)
    sequence = where(ranks)
    entries = [rank.entries[sequence] for rank in ranks if sequence in rank.entries]
    remedy = _remedy([entry.description for entry in entries])
    return MismatchError(
        f"ranks disagree on {_title(context, entries[0])}\n{_who_called(ranks, sequence)}\n{remedy}"
    )


def _remedy(descriptions: list[str]) -> str:
    def differ(pattern: str) -> bool:
        known = (text for text in descriptions if pattern.startswith("^") or "(None" not in text)
        return len({tuple(re.findall(pattern, text)) for text in known}) > 1

    if differ(r"^\w+"):
        return "Every rank must make the same collective calls, in the same order."
    for option in ("root", "op", "algorithm"):
        if differ(rf"^.*\b{option}=([^,)]*)"):
            return f"Every rank must pass the same {option}."
    if descriptions[0].startswith(("cart(", "sub(")) and differ(r"\(.*"):
        return "Every rank must describe the same grid."
    if differ(r"reproducible="):
        return "Either every rank passes reproducible=True, or none does."
    if differ(r"weight="):
        return "Either every rank passes a weight, or none does."
    if any("({" in text for text in descriptions):
        return "Every rank must pass a dict with the same keys, dtypes and shapes."
    if differ(r"\(number"):
        return "Either every rank passes a Python number, or every rank passes an array."
    if differ(r"\((.*?)\[[\d*, ]*\]"):
        return "Every rank must pass the same dtype. Convert with astype; an empty list is float64."
    if differ(r"counts=\[.*\]"):
        return "Every rank must pass the same counts."
    if descriptions[0].split("(")[0].endswith("v"):
        return "The pieces may differ in length along axis 0 only."
    if differ(r"\[[\d, ]*\]"):
        return "Every rank must pass the same shape. For pieces of different length use allgatherv."
    return "They disagreed at an earlier call, which is no longer on record."


def _peer_lost(context: _core.Context, culprit: int) -> PeerLostError:
    def causes(ranks: list[_Rank]) -> list[_Rank]:
        """The lost ranks that did not merely follow another."""
        lost = [rank for rank in ranks if rank.is_out and rank.abandoned != Fault.PEER_LOST]
        troubled = [rank for rank in lost if rank.is_troubled]
        early = [rank for rank in lost if rank.latest < context.sequence]
        return troubled or early or [ranks[context.members.index(culprit)]]

    def is_complete(ranks: list[_Rank]) -> bool:
        arrived = all(rank.is_out or rank.latest >= context.sequence for rank in ranks)
        return arrived and all(rank.is_explained for rank in causes(ranks))

    ranks = _survey_until(context, is_complete)
    lost = causes(ranks)[0]
    own = _own_entry(context)
    when = "before making" if lost.latest < own.sequence else "during"
    remedy = "\nEvery rank must make every collective call." if lost.finished else ""
    return PeerLostError(
        f"{_label(context, lost.rank)} {_fate(lost)} {when} {_title(context, own)}\n"
        f"{_who_called(ranks, own.sequence)}{'' if lost.abandoned else remedy}"
    )


def _label(context: _core.Context, rank: int) -> str:
    member = context.members[rank]
    return f"rank {rank}" if member == rank else f"rank {rank} (rank {member} of the job)"


def _fate(rank: _Rank) -> str:
    if rank.abandoned is not None:
        reasons = {
            Fault.TIMEOUT: "a timeout",
            Fault.INTERRUPTED: "an exception",
            Fault.DEADLOCK: "a deadlock",
            Fault.NO_MEMORY: "running out of memory",
        }
        return f"gave up after {reasons.get(rank.abandoned, 'an error')}"
    if rank.failure is not None:
        return f"failed with {rank.failure}"
    if rank.return_code is not None and rank.return_code < 0:
        names = {each.value: each.name for each in signal.Signals}
        return f"was killed by {names.get(-rank.return_code, f'signal {-rank.return_code}')}"
    if rank.return_code:
        return f"exited with status {rank.return_code}"
    return "exited" if rank.finished or rank.return_code == 0 else "died"


def _timeout(context: _core.Context, awaited: int) -> TimeoutError:
    ranks, own = _survey(context), _own_entry(context)
    late = [rank.rank for rank in ranks if rank.latest < own.sequence] or [awaited]
    return TimeoutError(
        f"{_title(context, own)} timed out waiting for {name_ranks(late)}\n"
        f"{_who_called(ranks, own.sequence)}\n"
        "The communicator cannot be used again. Allow more time, or find what holds that up."
    )


def _own_entry(context: _core.Context) -> _Entry:
    entries = context.engine.segment.journal(context.engine.rank, context.id)
    return _Entry(*entries[-1]) if entries else _Entry(context.sequence, 0, 0, "a call", "", 0)


def _own_call(context: _core.Context) -> str:
    entry = _own_entry(context)
    return f"{entry.description} at {entry.site}"


def _title(context: _core.Context, entry: _Entry) -> str:
    return f"collective #{entry.number} of {_name(context)}"


def _name(context: _core.Context) -> str:
    return f'communicator "{context.name}"'


def _who_called(ranks: list[_Rank], sequence: int) -> str:
    """A line for each set of ranks that made the same call from the same place."""
    sides: dict[tuple[str, str], list[int]] = {}
    for rank in ranks:
        if entry := rank.entries.get(sequence):
            side = (entry.description or "(no longer on record)", entry.site)
        elif rank.latest > sequence:
            side = ("(no longer on record)", "")
        else:
            side = ("never made the call" if rank.is_out else "not there yet", "")
        sides.setdefault(side, []).append(rank.rank)
    return table([(name_ranks(members), *side) for side, members in sides.items()])


def table(rows: Sequence[Sequence[str]]) -> str:
    """Indented lines, with their columns aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)) for row in rows)
    return "\n".join(f"  {line}".rstrip() for line in lines)
