"""Checks that a million mixed collectives leave memory flat, and that 64 ranks allreduce."""

import argparse
import gc
import os
import random
import sys
import time
from pathlib import Path

import numpy as np

import tercet

SECONDS = 1800
SAMPLES = 10
# The first half fills the caches. In the second, a leak of 32 bytes in every tenth call shows.
MOST_GROWTH = 1 << 20


def footprint(comm):
    """Private bytes, the bytes of the job's shared file, descriptors, threads and mappings."""
    gc.collect()
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return (
        int(status["RssAnon"].split()[0]) << 10,
        os.fstat(comm._context.engine.segment.fd).st_blocks * 512,
        len(os.listdir("/proc/self/fd")),
        int(status["Threads"]),
        len(Path("/proc/self/maps").read_text().splitlines()),
    )


def one_collective(comm, source, ones):
    """Makes one call and checks it. Every rank draws the same numbers from `source`."""
    size, root = comm.size, source.randrange(comm.size)
    # Most lengths repeat, as in a real program. The rest are so many that no cache may keep them.
    length = 1 << source.randrange(9) if source.random() < 0.995 else source.randrange(1, 30_000)
    x = source.choice(ones)[: size * length].reshape(size, length)
    background = source.random() < 0.02

    def call(name, *args, **options):
        if background:
            return getattr(comm, f"i{name}")(*args, **options).wait()
        return getattr(comm, name)(*args, **options)

    kind = source.choices(list(WEIGHTS), WEIGHTS.values())[0]
    match kind:
        case "allreduce" | "reduce_scatter":
            assert call(kind, x).flat[-1] == size
        case "allgather" | "alltoall":
            assert call(kind, x).flat[-1] == 1
        case "broadcast":
            assert call(kind, x if comm.rank == root else None, root=root).shape == x.shape
        case "reduce":
            total = call(kind, x, root=root)
            assert comm.rank != root or total.flat[-1] == size
        case "scan":
            assert call(kind, x).flat[-1] == comm.rank + 1
        case "barrier":
            call(kind)
        case "number":
            assert call("allreduce", length) == size * length
        case "shared":
            assert call("allreduce", x, out=comm.empty(x.shape, x.dtype)).flat[-1] == size
        case "allgatherv":
            counts = [source.randrange(length + 1) for _ in range(size)]
            assert call(kind, x[0, : counts[comm.rank]]).sum() == sum(counts)
        case "alltoallv":
            counts = [source.randrange(length + 1) for _ in range(size)]
            assert call(kind, x.ravel()[: sum(counts)], counts).sum() == size * counts[comm.rank]
        case "allgather_object":
            assert call(kind, {"length": length}) == [{"length": length}] * size


WEIGHTS = {
    **{"allreduce": 30, "reduce_scatter": 8, "allgather": 8, "alltoall": 8, "broadcast": 8},
    **{"reduce": 8, "scan": 4, "barrier": 10, "number": 10, "shared": 1},
    **{"allgatherv": 2, "alltoallv": 2, "allgather_object": 1},
}


def endure(world, calls):
    source, samples = random.Random(0), []
    ones = [np.ones(world.size * 30_000, dtype) for dtype in (np.float32, np.float64, np.int64)]
    for _ in range(SAMPLES):
        for index in range(calls // SAMPLES):
            if index % 1000 == 0:  # The old one is dropped. This one has the ranks in reverse.
                part = world.split(0, -world.rank)
            one_collective(part if index % 1000 < 50 else world, source, ones)
        world.barrier()
        samples.append(footprint(world))
        world.barrier()
    return samples


def memory_stays_flat(calls, ranks):
    start, flat = time.monotonic(), True
    everyone = tercet.spawn(endure, ranks, args=[calls], timeout=SECONDS)
    print(f"{calls} collectives on {ranks} ranks in {time.monotonic() - start:.0f} s")
    for rank, samples in enumerate(everyone):
        names = ["private MiB", "shared MiB", "descriptors", "threads", "mappings"]
        scales, limits = [1 << 20] * 2 + [1] * 3, [MOST_GROWTH] * 2 + [0, 2, 16]
        for name, scale, limit, *series in zip(names, scales, limits, *samples, strict=True):
            grows = series[-1] - max(series[: SAMPLES // 2]) > limit
            flat &= not grows
            if rank == 0 or grows:
                figures = " ".join(f"{value / scale:.4g}" for value in series)
                print(f"  rank {rank}, {name}: {figures}{' GROWS' * grows}")
    return flat


def allreduce_in_a_crowd(comm):
    for length in (1, 63, 1000, 100_003):
        rows = np.random.default_rng(length).integers(-100, 100, (2, length))
        x = rows[0] * comm.rank + rows[1]
        expected = rows[0] * sum(range(comm.size)) + rows[1] * comm.size
        for dtype in (np.int64, np.float32):  # The sums are small enough to be exact.
            assert np.array_equal(comm.allreduce(x.astype(dtype)), expected)
    return comm.rank


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--ranks", type=int, default=2, help="for those calls")
    parser.add_argument("--crowd", type=int, default=64, help="ranks for the allreduce")
    options = parser.parse_args()
    start, crowd = time.monotonic(), options.crowd
    assert tercet.spawn(allreduce_in_a_crowd, crowd, timeout=SECONDS) == list(range(crowd))
    print(f"{crowd} ranks started and allreduced correctly in {time.monotonic() - start:.0f} s")
    return not memory_stays_flat(options.calls, options.ranks)


if __name__ == "__main__":
    sys.exit(main())
