"""Runs the ranks of a job as threads of this process, and checks their results.

The thread sanitizer sees one process, so only here can it check the order of what ranks write to
each other. sanitize.py runs this on its build, whose one_process.cpp lets threads be ranks.

The GIL orders whatever two ranks do while they hold it. It hides nothing from a rank that is
already waiting, nor in a large call, so the programs have many of both.
"""

import faulthandler
import os
import queue
import resource
import sys
import tempfile
import threading
import traceback
from pathlib import Path

os.environ |= {"TERCET_TEST_RANKS_AS_THREADS": "1", "TERCET_TUNING": "none"}
sys.path.insert(0, str(Path(__file__).parents[1] / "helpers"))

import numpy as np
import random_programs_runner as runner
from random_programs import generate
from random_programs_model import check

from tercet import Communicator
from tercet.launch.relay import Relay
from tercet.launch.segments import create_descriptor
from tercet.runtime.context import attach
from tercet.runtime.diagnose import leaving

SECONDS_PER_JOB = 300
FILE_BYTES = 256 << 20  # one_process.cpp maps this much of each job's memory.
MACHINES = [[0, 0], [0, 0, 0], [0, 0, 0, 0], [0, 0, 1]]  # Each rank's, in each job.


class Wire:
    def __init__(self, rank, queues):
        self.rank, self.queues = rank, queues

    def send(self, peer, message):
        self.queues[self.rank][peer].put(message.copy())

    def receive(self, peer):
        return self.queues[peer][self.rank].get()


def join(machines):
    """A communicator for each rank. A relay joins those on different machines."""
    files = {machine: create_descriptor(machines.count(machine)) for machine in set(machines)}
    queues = [[queue.SimpleQueue() for _ in machines] for _ in machines]
    comms = []
    for rank, machine in enumerate(machines):
        fd, crowded = os.dup(files[machine]), len(machines) > 2
        if len(files) == 1:
            comms.append(attach(fd, rank, crowded=crowded))
            continue
        relay = Relay(Wire(rank, queues))
        carrier = relay.carrier(len(machines))
        comms.append(attach(fd, rank, crowded=crowded, machines=machines, carrier=carrier))
        engine = comms[-1].engine
        engine.connection = relay
        relay.start(engine)
        engine.start_progress()
    return list(map(Communicator._of, comms))


def run(machines, work, *args):
    def be_a_rank(comm):
        try:
            work(comm, *args)
            leaving.leave(comm._context, None)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    faulthandler.dump_traceback_later(SECONDS_PER_JOB, exit=True)
    threads = [threading.Thread(target=be_a_rank, args=[comm]) for comm in join(machines)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    faulthandler.cancel_dump_traceback_later()


def stream(comm):
    """Wraps every ring several times within one call, and reads and writes shared arrays."""
    rank, size = comm.rank, comm.size
    after, before = (rank + 1) % size, (rank - 1) % size
    for length in (1, 300, 20_000, 200_000):
        base = np.arange(size * length, dtype=np.float64).reshape(size, length)
        for empty in (np.empty, comm.empty):
            x, out = empty(base.shape, base.dtype), empty(base.shape, base.dtype)
            for root in range(2):
                x[...] = base + rank
                total = size * base + sum(range(size))
                assert np.array_equal(comm.allreduce(x, out=out), total)
                assert np.array_equal(comm.reduce_scatter(x, out=out[0]), total[rank])
                column = np.arange(size)[:, None]
                assert np.array_equal(comm.alltoall(x, out=out), base[rank] + column)
                assert np.array_equal(comm.allgather(x[0], out=out), base[0] + column)
                assert np.array_equal(comm.broadcast(x, root=root, out=out), base + root)
                assert np.array_equal(comm.sendrecv(x, after, before, out=out), base + before)
                assert np.array_equal(comm.allreduce(x, out=x), total)


def random_program(machines, seed):
    program = generate(seed, len(machines), 300)
    outcome = runner.Outcome([{} for _ in machines], {}, None)
    with tempfile.TemporaryDirectory() as folder:
        run(machines, runner.play, program.steps, Path(folder))
        runner.read_notes(Path(folder), outcome)
    check(program, outcome)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_FSIZE, (FILE_BYTES, FILE_BYTES))
    for seed, machines in enumerate(MACHINES):
        run(machines, stream)
        random_program(machines, seed)
        print(f"ranks as threads, on machines {machines}: right results", flush=True)
