"""The steps of a user's op on threads, over a transport that buffers nothing."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from threading import Event

import numpy as np
import pytest

import tercet
from tercet.algorithms import registry
from tercet.runtime.compile.ordering import choose_for
from tercet.runtime.steps.user_ops import reduce
from tercet.schedules.collectives import MOVING, Collective, contributors, result_blocks

JOIN = tercet.Op(lambda a, b: np.char.add(a, b).astype(a.dtype))
ADD = tercet.Op(np.add, commutative=True)
REDUCING = [each for each in Collective if each not in (*MOVING, Collective.BARRIER)]


def transfer(queues, rank, reads, sends, receives):
    """A send completes only once its receiver has read it, straight from the sender's memory."""
    for peer, arrays in sends:
        reads.append(read := Event())
        queues[rank, peer].put((arrays, read))
    for peer, arrays in receives:
        sent, read = queues[peer, rank].get(timeout=10)
        for target, source in zip(arrays, sent, strict=True):
            target[...] = source
        read.set()
    assert receives or all(read.wait(10) for read in reads)


def check(op, schedule, root, term, total):
    n, collective = schedule.ranks, schedule.collective
    queues = defaultdict(SimpleQueue, {(a, b): SimpleQueue() for a in range(n) for b in range(n)})
    is_dealt = collective == Collective.REDUCE_SCATTER

    def work(rank):
        shares = [[term(rank, share)] for share in range(n if is_dealt else 1)]
        reads = []
        for messages in reduce(op, schedule, rank, root, shares, result := []):
            transfer(queues, rank, reads, *messages)
        return result

    with ThreadPoolExecutor(n) as pool:
        results = list(pool.map(work, range(n)))
    for rank, result in enumerate(results):
        terms = [term(r, rank * is_dealt).item() for r in contributors(collective, n, rank, 0)]
        wanted = [total(terms)] if result_blocks(collective, n, (rank - root) % n, 1) else []
        assert [each.item() for each in result] == wanted, (schedule.name, rank)
    assert all(queue.empty() for queue in queues.values())


@pytest.mark.parametrize("collective", REDUCING)
@pytest.mark.parametrize("shape", [(1,), (2,), (3,), (6,), (8,), (2, 3)], ids=str)
def test_every_algorithm_keeps_order_or_refuses(collective, shape):
    for algorithm in ("auto", *registry.names(collective)):
        for root in {0, shape[0] // 2} if collective == Collective.REDUCE else {0}:
            schedule = choose_for(ADD, collective, shape, 8, algorithm).schedule
            check(ADD, schedule, root, lambda r, share: np.array(10**r * (share + 1)), sum)
            if tercet.verify(schedule).rank_order:
                assert choose_for(JOIN, collective, shape, 8, algorithm).schedule is schedule
                check(JOIN, schedule, root, lambda r, s: np.array(f"{r}{s} ", "U32"), "".join)
            else:
                with pytest.raises(ValueError, match=f"'{algorithm}' does not keep rank order"):
                    choose_for(JOIN, collective, shape, 8, algorithm)


@pytest.mark.parametrize("collective", REDUCING)
def test_auto_keeps_order_and_bits_at_any_size(collective):
    for n in [*range(1, 20), 27, 33, 64]:
        report = tercet.verify(choose_for(JOIN, collective, (n,), 8, "auto").schedule)
        assert report.rank_order
        assert report.identical_bits


def test_a_family_gives_its_variant_that_keeps_order():
    choice = choose_for(JOIN, Collective.ALLREDUCE, (6,), 1 << 20, "swing")
    assert choice.schedule.name == "swing-latency"
