"""Puts the engine's faults into words: what happened, on which ranks, and what to do."""

import re
import signal
import time
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import NamedTuple

from tercet import _core
from tercet._core import Fault
from tercet._errors import Error, MismatchError, PeerLostError, TimeoutError

_NAME = 'communicator "world"'
# How long a report waits for ranks that are about to arrive, or for the launcher's word on a death.
_PATIENCE = 0.2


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


def explain(context: _core.Context, fault: Fault | None, culprit: int) -> BaseException:
    """The exception for a fault, or with none, for a communicator that cannot be called."""
    if fault is None:
        return _refusal(context)
    error: BaseException
    if fault == Fault.INTERRUPTED:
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


def check_at_exit(context: _core.Context) -> None:
    """Raises for a disagreement that no call has exposed. Call it after this rank has left.

    Each rank compares itself with those that finished before it, so no pair is missed.
    """
    if context.broken:
        return
    ranks = [each for each in _survey(context) if each.finished and each.abandoned is None]
    if _first_disagreement(ranks):
        raise _mismatch(context)
    first, last = (pick(ranks, key=lambda each: each.latest) for pick in (min, max))
    if first.latest < last.latest:
        missed = last.entries.get(first.latest + 1, last.entries[last.latest])
        raise PeerLostError(
            f"rank {first.rank} exited without making {_title(missed)}\n"
            f"  rank {last.rank}  {missed.description}  {missed.site}\n"
            "Every rank must make every collective call."
        )


def _refusal(context: _core.Context) -> BaseException:
    if context.engine.inherited:
        return Error(
            f"{_NAME} belongs to the process that this one was forked from. "
            "A child is not a rank: pass its results to its parent."
        )
    if context.failure:
        kind, message = context.failure
        return kind(f"{_NAME} is broken by an earlier error: {message}")
    if context.broken:
        return Error(f"{_NAME} is broken by an earlier error in the middle of a call")
    if context.engine.has_left:
        return Error(f"this rank has already left {_NAME}")
    return Error(f"{_NAME} is in the middle of another call, on another thread or under a signal")


def _survey(context: _core.Context) -> list[_Rank]:
    engine, ranks = context.engine, []
    for rank, member in enumerate(context.members):
        vitals = engine.vitals(member, context.id)
        entries = (_Entry(*entry) for entry in engine.journal(member, context.id))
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
        f"ranks disagree on {_title(entries[0])}\n{_who_called(ranks, sequence)}\n{remedy}"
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
        troubled = [rank for rank in lost if not rank.finished or rank.abandoned]
        early = [rank for rank in lost if rank.latest < context.sequence]
        return troubled or early or [ranks[context.members.index(culprit)]]

    def is_explained(rank: _Rank) -> bool:
        return rank.finished or any(
            word is not None for word in (rank.failure, rank.return_code, rank.abandoned)
        )

    ranks = _survey_until(context, lambda ranks: all(map(is_explained, causes(ranks))))
    lost = causes(ranks)[0]
    own = _own_entry(context)
    when = "before making" if lost.latest < own.sequence else "during"
    remedy = "\nEvery rank must make every collective call." if lost.finished else ""
    return PeerLostError(
        f"rank {lost.rank} {_fate(lost)} {when} {_title(own)}\n"
        f"{_who_called(ranks, own.sequence)}{'' if lost.abandoned else remedy}"
    )


def _fate(rank: _Rank) -> str:
    if rank.abandoned is not None:
        reasons = {
            Fault.TIMEOUT: "a timeout",
            Fault.INTERRUPTED: "an interruption",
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
        f"{_title(own)} timed out waiting for {_rank_list(late)}\n"
        f"{_who_called(ranks, own.sequence)}\n"
        "The communicator cannot be used again. Allow more time, or find what holds that up."
    )


def _own_entry(context: _core.Context) -> _Entry:
    entries = context.engine.journal(context.engine.rank, context.id)
    return _Entry(*entries[-1]) if entries else _Entry(context.sequence, 0, 0, "a call", "", 0)


def _own_call(context: _core.Context) -> str:
    entry = _own_entry(context)
    return f"{entry.description} at {entry.site}"


def _title(entry: _Entry) -> str:
    return f"collective #{entry.number} of {_NAME}"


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
    rows = [(_rank_list(members), *side) for side, members in sides.items()]
    who, what = (max(len(row[column]) for row in rows) for column in (0, 1))
    return "\n".join(f"  {a:{who}}  {b:{what}}  {site}".rstrip() for a, b, site in rows)


def _rank_list(ranks: Iterable[int]) -> str:
    """As in "rank 3" or "ranks 0-2, 5"."""
    runs = [
        [rank for _, rank in run] for _, run in groupby(enumerate(ranks), lambda p: p[1] - p[0])
    ]
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"rank {text}" if text.isdigit() else f"ranks {text}"
