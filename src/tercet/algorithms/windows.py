"""Whole-vector allreduce in radix 3 on a ring of any size, with no subtraction.

A rank's *window* is the span of ranks in its running sum. Each step adds two *pieces* (in
Trivance, one on either side), so the window can triple. Off powers of three, whole windows would
overlap and count ranks twice. So ranks keep some pieces apart, and send the sum of just a *run* of
adjacent pieces.

Where no choice of runs adds up to the ring, the last step asks for sums that cut through pieces.
The parts that it needs then travel as extra vectors in earlier messages, at most two in each.

Spans are ranges of offsets from the rank that holds them.
"""

from itertools import combinations
from typing import NamedTuple

from tercet.schedules.builder import LaneBuilder
from tercet.schedules.model import OUTPUT, SCRATCH, Lane
from tercet.schedules.shapes import ceil_log
from tercet.schedules.symmetry import shift

# How many choices the search for runs may try. It is a count and not a time, so that every rank
# finds the same plan. Rings of up to 81 ranks need fewer.
_SEARCH_LIMIT = 50_000

_OWN = range(1)


class Arrival(NamedTuple):
    """The sum over `span`, from the rank at offset `sender`."""

    sender: int
    span: range


Plan = list[list[Arrival]]  # The new pieces of each step.


def ring_allreduce(n: int) -> Lane:
    return follow(n, _plan_with_runs(n) or _plan_with_cuts(n))


def follow(n: int, plan: Plan) -> Lane:
    """The lane in which these pieces arrive, with whatever extra vectors they need."""
    extras, recipes = _trace_back(plan)
    kept = dict.fromkeys(span for recipe in recipes.values() for span in recipe)
    buffer = {span: SCRATCH + index for index, span in enumerate(kept)}

    lane = LaneBuilder(shift(n))
    pending: list[int] = []  # Pieces that arrived in scratch, and are not yet in OUTPUT.
    for step, pieces in enumerate(plan):
        lane.step()
        if step == 0 and _OWN in buffer:
            lane.copy(to=0, target=buffer[_OWN])
        if pending:
            lane.reduce(to=0, source=pending)
        window = [OUTPUT, *pending]
        for arrival in pieces + extras[step]:
            source = [buffer[span] for span in recipes[arrival]] if arrival in recipes else window
            if arrival.span in buffer:
                lane.copy(to=-arrival.sender % n, source=source, target=buffer[arrival.span])
            else:
                lane.reduce(to=-arrival.sender % n, source=source)
        pending = [buffer[piece.span] for piece in pieces if piece.span in buffer]
    return lane.build()


def _trace_back(plan: Plan) -> tuple[Plan, dict[Arrival, list[range]]]:
    """The extra vectors of each step, and what a sender adds up if not its whole window."""
    extras: Plan = [[] for _ in plan]
    recipes = {}
    for step in reversed(range(len(plan))):
        earlier = [(k, piece) for k in range(step) for piece in plan[k]]
        width = 1 + sum(len(piece.span) for _, piece in earlier)
        for arrival in plan[step] + extras[step]:
            if len(arrival.span) == width:
                continue
            start, stop = arrival.span.start - arrival.sender, arrival.span.stop - arrival.sender
            recipe = [_OWN] if start <= 0 < stop else []
            for k, (sender, span) in earlier:
                if part := range(max(start, span.start), min(stop, span.stop)):
                    recipe.append(part)
                    if part != span and Arrival(sender, part) not in extras[k]:
                        extras[k].append(Arrival(sender, part))
            recipes[arrival] = recipe
    return extras, recipes


def _plan_with_runs(n: int) -> Plan | None:
    """A plan with one vector in every message, and the shortest hops that the search finds."""
    best: Plan | None = None
    best_cost, tries = n * n, 0

    def grow(edges: list[int], steps: int, cost: int, plan: Plan) -> None:
        """Extend `plan`, whose pieces lie between `edges`. A step costs its longest hop."""
        nonlocal best, best_cost, tries
        low, high = edges[0], edges[-1]
        if high - low == n:
            best, best_cost = plan, cost
            return
        # For each width, the hop is shortest if the run is from the sender's far side.
        runs = list(combinations(edges, 2))
        left = {0: 0} | {stop - start: stop - low for start, stop in reversed(runs)}
        right = {0: 0} | {stop - start: high - start for start, stop in runs}
        widths = sorted(right, reverse=True)
        for a in widths:
            for b in widths if steps > 1 else [n - (high - low) - a]:
                tries += 1
                width = high - low + a + b
                if tries > _SEARCH_LIMIT or width * 3 ** (steps - 1) < n:
                    break
                if width > n or b not in left:
                    continue
                # No hop is shorter than the piece that it brings, which bounds the cost to come.
                spent = cost + max(right[a], left[b])
                if spent + (n - width + 1) // 2 < best_cost:
                    wider = sorted({low - b, *edges, high + a})
                    pieces = [
                        Arrival(-left[b], range(low - b, low)),
                        Arrival(right[a], range(high, high + a)),
                    ]
                    grow(wider, steps - 1, spent, [*plan, [p for p in pieces if p.span]])

    grow([0, 1], ceil_log(n, 3), 0, [])
    return best


def _plan_with_cuts(n: int) -> Plan:
    """Triple the window while it fits, then fetch half of what is left from each side."""
    plan, low, high = [], 0, 1
    while (width := high - low) < n:
        a, b = min(width, (n - width + 1) // 2), min(width, (n - width) // 2)
        pieces = [Arrival(-b, range(low - b, low)), Arrival(a, range(high, high + a))]
        plan.append([piece for piece in pieces if piece.span])
        low, high = low - b, high + a
    return plan
