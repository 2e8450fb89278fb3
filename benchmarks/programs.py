"""Race small whole mpi4py programs, unchanged, on Tercet, Open MPI, MPICH and Intel MPI.

    python benchmarks/programs.py
    python benchmarks/programs.py --programs stencil -n 6 --contestants tercet-mpi4py,openmpi

The programs are in programs/, and each also runs by itself. Contestants take turns as in peers.py,
one solve to a turn, after one that is not timed. A time is the median over the rounds of the
slowest rank's solve. Where ranks outnumber cores, each MPI races under its settings for crowding.
A setting whose first solve misses the deadline is ended. The exit status is 1 if a result is wrong
or a program is slower on Tercet than on the fastest MPI.
"""

import argparse
import sys
from pathlib import Path

from peers_jobs import (
    TooSlowError,
    choose,
    compare,
    cores_for,
    require_positive,
    show_table,
    show_verdicts,
    started,
    take_turns,
    verdict,
)
from peers_libraries import MPIS, TERCET_MPI4PY
from programs_worker import FOLDER

from tercet.report.records import write_json
from tercet.report.tables import Column

CONTESTANTS = (TERCET_MPI4PY, *MPIS)
PROGRAMS = sorted(path.stem for path in FOLDER.glob("*.py"))


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--programs", default="", help=f"a list of parts of names, from: {', '.join(PROGRAMS)}")
    add("-n", "--ranks", type=int, nargs="+", default=[2, 6], help="default: 2 6")
    names = ",".join(each.name for each in CONTESTANTS)
    add("--contestants", default=names, help="default: %(default)s")
    add("--rounds", type=int, default=9, help="default: %(default)s")
    add("--deadline", type=float, default=5, help="seconds for a first solve (default: 5)")
    add("--json", type=Path, metavar="FILE", help="save the figures, with every round's time")
    options = parser.parse_args()

    require_positive(parser, options, "rounds", "deadline")
    if min(options.ranks) < 1:
        parser.error(f"--ranks must be above 0, not {min(options.ranks)}")
    options.libraries = choose(parser, options.contestants, CONTESTANTS)
    parts = options.programs.split(",")
    if unknown := [part for part in parts if not any(part in name for name in PROGRAMS)]:
        parser.error(f"no program has {unknown[0]!r} in its name: {', '.join(PROGRAMS)}")
    options.programs = [name for name in PROGRAMS if any(part in name for part in parts)]
    return options


def race(options, ranks):
    names = list(options.programs)
    while names:
        # A setting that was ended for one program gets a new job for the next.
        with started(
            options.libraries, "programs_worker.py", ranks=ranks, cores=cores_for(ranks)
        ) as jobs:
            ready = jobs
            while names and ready == jobs:
                name = names.pop(0)
                print(f"racing {name} on {ranks} ranks", file=sys.stderr)
                ready = [job for job in jobs if prepare(job, name, options.deadline)]
                times = take_turns(ready, options.rounds, name)
                samples = {str(job): rounds for job, rounds in times.items()}
                yield {"program": name, "ranks": ranks, **compare(times), "samples": samples}


def prepare(job, name, deadline):
    try:
        job.ask("prepare", name, deadline=deadline)
    except TooSlowError as error:
        if not job.library.is_mpi:
            raise
        print(f"left out: {error}", file=sys.stderr)
        return False
    return True


def main():
    options = parse_arguments()
    try:
        rows = [row for ranks in options.ranks for row in race(options, ranks)]
    except RuntimeError as error:
        sys.exit(f"programs.py: {error}")

    print(f"Whole programs, median of {options.rounds} rounds", end="\n\n")
    show_table([Column("program", "program"), Column("ranks", "ranks")], rows, options.libraries)
    verdicts = [
        verdict(f"{row['program']} on {row['ranks']} ranks at least as fast as any MPI", ratio, 1)
        for row in rows
        for ratio in row["ratio"].values()
    ]
    show_verdicts(verdicts)
    if options.json:
        write_json(options.json, {"rows": rows, "targets": verdicts})
    return 0 if all(each["met"] for each in verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
