"""Prove the whole catalogue at every size. The tests take only a sample of this.

Every algorithm is proved on 1 to 100 ranks and on a spread of tori. Trivance and ReTri are proved
up to 800 ranks, and their steps and volume are compared with the closed forms.
"""

import sys
import time
from math import prod

import tercet
from tercet.algorithms.registry import names
from tercet.schedules.collectives import Collective

TORI = [
    *((a, b) for a in range(1, 10) for b in range(1, 10)),
    *[(25, 2), (2, 26), (10, 13), (12, 14), (8, 16)],
    *[(1, 1, 1), (2, 2, 2), (3, 3, 3), (4, 4, 4), (1, 5, 2), (7, 1, 6), (2, 3, 4), (5, 3, 7)],
    *[(2, 2, 2, 2), (3, 3, 3, 3), (2, 3, 1, 5), (1, 1, 7, 1), (4, 2, 5, 3), (6, 1, 2, 8)],
]
# Each with its phases. A phase takes ceil(log3 side) steps for each side.
TERNARY = [
    ("allreduce", "trivance-latency", 1),
    ("allreduce", "trivance-bandwidth", 2),
    ("alltoall", "retri", 1),
]


def rings(longest):
    return [(n,) for n in range(1, longest + 1)]


def faults(collective, algorithm, shapes, phases=None):
    for shape in shapes:
        where, n = f"{collective} {algorithm} on {shape}", prod(shape)
        try:
            report = tercet.verify(tercet.schedule(collective, algorithm, shape))
        except (tercet.ScheduleError, ValueError) as error:
            yield f"{where}: {error}"
            continue
        steps = sum(next(s for s in range(side) if 3**s >= side) for side in shape)
        if phases and report.steps != phases * steps:
            yield f"{where}: {report.steps} steps, not {phases * steps}"
        if phases == 2 and report.volume != 2 * (n - 1) / n:
            yield f"{where}: a volume of {report.volume}, not {2 * (n - 1) / n}"


def main():
    cases = [(c, name, rings(100) + TORI, None) for c in Collective for name in names(c)]
    cases += [(c, name, rings(800) + TORI, phases) for c, name, phases in TERNARY]
    failed = 0
    for collective, algorithm, shapes, phases in cases:
        start = time.perf_counter()
        found = list(faults(collective, algorithm, shapes, phases))
        failed += len(found)
        print(
            f"{'FAILED' if found else 'proved'} {collective} {algorithm}: {len(shapes)} shapes"
            f"{', with their costs' if phases else ''} ({time.perf_counter() - start:.1f} s)",
            *found,
            sep="\n  ",
            flush=True,
        )
    print(f"\n{sum(len(shapes) for _, _, shapes, _ in cases)} schedules, {failed} faults")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
