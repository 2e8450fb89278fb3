"""Counterexamples: where a schedule goes wrong, and how."""

from collections.abc import Sequence
from typing import Any

from tercet._errors import ScheduleError, name_ranks
from tercet.schedules.model import INPUT, OUTPUT


class CounterexampleError(ScheduleError):
    """A ScheduleError with the place of the fault.

    For a wrong result, `step` is the step that first counted a rank twice, or else the last that
    wrote the block, or None if none did. `missing` and `twice` are the ranks whose inputs the
    result lacks, and has more than once. `extra` are those that it should not have at all.
    Where it is clear, `lost_step` is the first step in which `lost_rank` could have passed on
    missing inputs that went no further.
    """

    kind: str
    lane: int
    step: int | None
    rank: int
    block: int
    missing: tuple[int, ...]
    twice: tuple[int, ...]
    extra: tuple[int, ...]
    lost_step: int | None = None
    lost_rank: int | None = None

    def as_dict(self) -> dict[str, Any]:
        place = ("kind", "lane", "step", "rank", "block", "lost_step", "lost_rank")
        return {
            "message": str(self),
            **{name: getattr(self, name) for name in place},
            **{name: list(getattr(self, name)) for name in ("missing", "twice", "extra")},
        }


CounterexampleError.__module__ = "tercet"  # For tracebacks and pickles, like the other errors.


def _fault(
    kind: str,
    what: str,
    place: tuple[int, int | None, int, int],
    missing: Sequence[int] = (),
    twice: Sequence[int] = (),
    extra: Sequence[int] = (),
) -> CounterexampleError:
    lane, step, rank, block = place
    when = "at the end" if step is None else f"step {step}"
    error = CounterexampleError(f"lane {lane}, {when}, rank {rank}, block {block}: {what}")
    error.kind = kind
    error.lane, error.step, error.rank, error.block = place
    error.missing, error.twice, error.extra = tuple(missing), tuple(twice), tuple(extra)
    return error


def absent(lane: int, step: int, rank: int, block: int, buffer: int) -> CounterexampleError:
    what = f"a move reads the block from {_buffer_name(buffer)}, where it is not yet"
    return _fault("absent", what, (lane, step, rank, block))


def nothing_to_add_to(
    lane: int, step: int, rank: int, block: int, buffer: int
) -> CounterexampleError:
    what = f"a move reduces into {_buffer_name(buffer)}, where the block is not yet; copy it first"
    return _fault("absent", what, (lane, step, rank, block))


def conflict(lane: int, step: int, rank: int, block: int, buffer: int) -> CounterexampleError:
    what = f"a copy into {_buffer_name(buffer)} overwrites an earlier write of the same step"
    return _fault("conflict", what, (lane, step, rank, block))


def no_operation(
    lane: int, step: int, rank: int, block: int, collective: str
) -> CounterexampleError:
    what = f"a move adds data, but {collective} only moves it; copy from one buffer instead"
    return _fault("no-operation", what, (lane, step, rank, block))


def wrong_result(
    lane: int,
    step: int,
    rank: int,
    block: int,
    wanted: range,
    seen: list[int],
    twice: list[int],
    loss: tuple[int, int] | None = None,
) -> CounterexampleError:
    """The result holds the inputs of the ranks `seen`. A negative `step` means never written."""
    missing = sorted(set(wanted).difference(seen))
    extra = [source for source in seen if source not in wanted]
    complaints = [
        text.format(name_ranks(ranks, most_spans=12))
        for text, ranks in (
            ("lacks {}", missing),
            ("counts {} twice or more", twice),
            ("should not count {}", extra),
        )
        if ranks
    ]
    place = (lane, step if step >= 0 else None, rank, block)
    what = f"the result {' and '.join(complaints)}"
    if loss is not None:
        what += (
            f"; the input of rank {missing[0]} was left behind on rank {loss[1]}, "
            f"which could have passed it on from step {loss[0]}"
        )
    error = _fault("wrong-result", what, place, missing, twice, extra)
    error.lost_step, error.lost_rank = loss or (None, None)
    return error


def _buffer_name(buffer: int) -> str:
    return {INPUT: "INPUT", OUTPUT: "OUTPUT"}.get(buffer, f"scratch buffer {buffer}")
