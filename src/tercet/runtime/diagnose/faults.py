"""Puts the engine's faults into words: what happened, on which ranks, and what to do."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tercet._core import Fault
from tercet._errors import (
    DeadlockError,
    Error,
    MismatchError,
    PeerLostError,
    TimeoutError,
    name_ranks,
    signal_name,
)
from tercet.runtime.diagnose.signatures import Signature, remedy

if TYPE_CHECKING:
    from tercet.runtime.context import Context

# How long a report waits for ranks that are about to arrive, or for the launcher's word on a death.
_PATIENCE = 0.2
JOURNAL_LENGTH = 256


class _Entry(NamedTuple):
    """An operation in a rank's journal; cpp/transport/journal.hpp has the meaning of the fields."""

    sequence: int
    number: int
    chain: int
    signature: str
    site: str
    state: int

    @property
    def description(self) -> str:
        return str(Signature.parse(self.signature) or "(no longer on record)")


class _Rank(NamedTuple):
    """What one member has published."""

    rank: int
    gone: bool
    finished: bool  # It left in good order.
    failure: str | None
    return_code: int | None
    abandoned: Fault | None
    entries: dict[int, _Entry]
    is_overwritten: bool  # Its journal has filled with other communicators' calls.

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


def explain(context: Context) -> BaseException:
    """The exception for a collective that has met the fault which broke its context."""
    if context.failure:  # Another call, or the search for deadlocks, knows the cause.
        return refusal(context)
    error = context.diagnosis or _diagnosis(context)
    context.failure, context.diagnosis = (type(error), str(error)), None
    return error


def diagnose(context: Context) -> None:
    """Reads the journals now, for a request that may be waited for much later."""
    if not (context.failure or context.diagnosis):
        context.diagnosis = _diagnosis(context)


def _diagnosis(context: Context) -> BaseException:
    assert context.fault is not None
    fault, culprit = context.fault
    if fault == Fault.PEER_LOST and (deadlock := context.engine.watcher.verdict(context)):
        return deadlock
    if fault == Fault.INTERRUPTED:
        return Error(f"{_own_call(context)} was interrupted by a signal")
    if fault == Fault.NO_MEMORY:
        return MemoryError(f"no memory is left to stage {_own_call(context)}")
    if fault == Fault.TIMEOUT:
        return _timeout(context, culprit)
    # Ranks leave because of a disagreement, so look for one first.
    disagree = fault == Fault.MISMATCH or _where_mismatched(_survey(context))
    return _mismatch(context) if disagree else _peer_lost(context, culprit)


def timed_out_in_queue(context: Context) -> Error:
    text = f"a collective on {_name(context)} timed out behind nonblocking ones"
    context.failure = (TimeoutError, f"{text} that were started before it")
    return TimeoutError(context.failure[1])


def note_failure(context: Context, error: BaseException) -> None:
    """For an exception between two stages of a call, as from a user's op."""
    cause = f"{_own_entry(context).description} failed with {type(error).__name__}: {error}"
    context.failure = context.failure or (Error, cause)


def lost_message(context: Context, member: int, call: str) -> BaseException:
    """The exception for a send or receive whose peer, the job's rank `member`, is lost."""
    if member == context.engine.rank:
        return refusal(context)
    if deadlock := context.engine.watcher.verdict(context):
        context.failure = context.failure or (DeadlockError, str(deadlock))
        context.give_up(Fault.DEADLOCK)
        return deadlock
    rank = context.members.index(member)
    lost = _survey_until(context, lambda ranks: ranks[rank].is_explained)[rank]
    advice = "\nEvery send needs a receive, and every receive a send." * (not lost.is_troubled)
    return PeerLostError(
        f"{_label(context, rank)} {_fate(lost)} while this rank was in {call} "
        f"on {_name(context)}{advice}"
    )


def from_journals(context: Context) -> Error | None:
    """How the members that have left differ, if their journals still show it."""
    ranks = [r for r in _survey(context, []) if not (r.is_troubled or r.is_overwritten)]
    if len(ranks) < 2:
        return None
    if _first_disagreement(ranks):
        return _mismatch(context)
    first, last = (pick(ranks, key=lambda each: each.latest) for pick in (min, max))
    if first.latest < last.latest:
        missed = last.entries.get(first.latest + 1, last.entries[last.latest])
        return PeerLostError(
            f"rank {first.rank} exited without making {_title(context, missed)}\n"
            f"  rank {last.rank}  {missed.description}  {missed.site}\n"
            "Every rank must make every collective call."
        )
    return None


def refusal(context: Context) -> BaseException:
    """Why a communicator cannot be called."""
    if context.engine.inherited:
        return Error(
            f"{_name(context)} belongs to the process that this one was forked from. "
            "A child is not a rank: pass its results to its parent."
        )
    if context.fault and context.fault[0] != Fault.INTERRUPTED and not context.failure:
        explain(context)  # A nonblocking call has met it, and nobody has waited for that yet.
    if context.failure:
        kind, message = context.failure
        return kind(f"{_name(context)} is broken by an earlier error: {message}")
    if context.fault:
        return Error(f"{_name(context)} is broken by an earlier error in the middle of a call")
    if context.engine.has_left:
        return Error(f"this rank has already left {_name(context)}")
    return Error(
        f"{_name(context)} is in the middle of another call, on another thread or under a signal"
    )


def _survey(context: Context, asked: Sequence[int] | None = None) -> list[_Rank]:
    """Ranks on other machines are seen as they last were, unless `asked`: by default all are."""
    engine, ranks = context.engine, []
    engine.refresh(context.members if asked is None else asked, _PATIENCE)
    for rank, member in enumerate(context.members):
        vitals = engine.segment.vitals(member, context.id)
        entries = {entry[0]: _Entry(*entry) for entry in engine.segment.journal(member, context.id)}
        is_full = not entries and len(engine.segment.journal(member, 0)) == JOURNAL_LENGTH
        ranks.append(_Rank(rank, *vitals, entries, is_full))
    return ranks


def _survey_until(context: Context, enough: Callable[[list[_Rank]], bool]) -> list[_Rank]:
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


def _where_mismatched(ranks: list[_Rank]) -> int | None:
    """Types that do not match show in no chain, but only to the rank that has received one."""
    refusals = (rank.latest for rank in ranks if rank.abandoned == Fault.MISMATCH)
    return _first_disagreement(ranks) or min(refusals, default=None)


def _mismatch(context: Context) -> MismatchError:
    def where(ranks: list[_Rank]) -> int:
        return _where_mismatched(ranks) or context.sequence

    def all_there(ranks: list[_Rank]) -> bool:
        sequence = where(ranks)
        return all(rank.is_out or rank.latest >= sequence for rank in ranks)

    ranks = _survey_until(context, all_there)
    sequence = where(ranks)
    entries = [rank.entries[sequence] for rank in ranks if sequence in rank.entries]
    entries = entries or [_own_entry(context)]
    advice = remedy([each for entry in entries if (each := Signature.parse(entry.signature))])
    return MismatchError(
        f"ranks disagree on {_title(context, entries[0])}\n"
        f"{_who_called(context, ranks, sequence)}\n{advice}"
    )


def _peer_lost(context: Context, culprit: int) -> PeerLostError:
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
    advice = "\nEvery rank must make every collective call." if lost.finished else ""
    return PeerLostError(
        f"{_label(context, lost.rank)} {_fate(lost)} {when} {_title(context, own)}\n"
        f"{_who_called(context, ranks, own.sequence)}{'' if lost.abandoned else advice}"
    )


def _label(context: Context, rank: int) -> str:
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
        return f"was killed by {signal_name(-rank.return_code)}"
    if rank.return_code:
        return f"exited with status {rank.return_code}"
    return "exited" if rank.finished or rank.return_code == 0 else "died"


def _timeout(context: Context, awaited: int) -> TimeoutError:
    silence = context.engine.watcher.questions.silence(context.members)
    ranks, own = _survey(context, []), _own_entry(context)
    late = [rank.rank for rank in ranks if rank.latest < own.sequence]
    late = late or [context.members.index(awaited) if awaited >= 0 else context.rank]
    return TimeoutError(
        f"{_title(context, own)} timed out waiting for {name_ranks(late)}\n"
        f"{_who_called(context, ranks, own.sequence)}{silence}\n"
        "The communicator cannot be used again. Raise the timeout or find what holds that up."
    )


def _own_entry(context: Context) -> _Entry:
    entries = context.engine.segment.journal(context.engine.rank, context.id)
    return _Entry(*entries[-1]) if entries else _Entry(context.sequence, 0, 0, "", "", 0)


def _own_call(context: Context) -> str:
    entry = _own_entry(context)
    return f"{entry.description} at {entry.site}"


def _title(context: Context, entry: _Entry) -> str:
    return (
        f"{f'collective #{entry.number}' if entry.number else 'a collective'} of {_name(context)}"
    )


def _name(context: Context) -> str:
    return f'communicator "{context.name}"'


def _who_called(context: Context, ranks: list[_Rank], sequence: int) -> str:
    """A line for each set of ranks that made the same call from the same place."""
    sides: dict[tuple[str, str], list[int]] = {}
    for rank in ranks:
        if entry := rank.entries.get(sequence):
            side = (entry.description, entry.site)
        elif rank.latest > sequence or (rank.is_overwritten and ranks[context.rank].is_overwritten):
            side = ("(no longer on record)", "")
        else:
            side = ("never made the call" if rank.is_out else "not there yet", "")
        sides.setdefault(side, []).append(rank.rank)
    return table([(name_ranks(members), *side) for side, members in sides.items()])


def table(rows: Sequence[Sequence[str]], indent: str = "  ", text_columns: int = 99) -> str:
    """Lines with their columns aligned: the first so many to the left, the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = [f"{{:{'<' if at < text_columns else '>'}{width}}}" for at, width in enumerate(widths)]
    return "\n".join((indent + "  ".join(cells).format(*row)).rstrip() for row in rows)
