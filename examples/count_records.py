"""Count the records in CSV files, with the files shared out among the ranks.

    tercet run -n 4 examples/count_records.py [FILE ...]

With no files it counts the made-up orders in examples/data: 12, 18, 9 and 21 records.
"""

import argparse
import csv
import sys
from pathlib import Path

from csv_records import count_records

import tercet


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    parser.add_argument("--no-header", action="store_true", help="the first row is a record too")
    options = parser.parse_args()
    files = options.files or sorted(Path(__file__).with_name("data").glob("*.csv"))
    if not files:
        parser.error("name the files to count: there is no data folder beside this script")

    comm = tercet.world()
    count, failures = 0, 0
    for path in files[comm.rank :: comm.size]:
        try:
            count += count_records(path, header=not options.no_header)
        except (OSError, ValueError, csv.Error) as error:
            print(f"{path}: {getattr(error, 'strerror', None) or error}", file=sys.stderr)
            failures += 1
    # All ranks stop together, so none prints a total that lacks a file.
    if comm.allreduce(failures):
        sys.exit(2)

    counts = comm.gather(count)  # Every rank's count on rank 0, and None elsewhere.
    total = comm.reduce(count)  # Their sum on rank 0, and None elsewhere.
    if comm.rank == 0:
        print(f"rank 0: gather: {counts.tolist()}")
        print(f"rank 0: reduce: {total}", flush=True)
    everywhere = comm.allreduce(count)  # Their sum on every rank.
    print(f"rank {comm.rank}: allreduce: {everywhere} records, {count} of them counted here")


if __name__ == "__main__":
    main()
