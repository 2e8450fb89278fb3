"""split, dup and cart."""

import numpy as np
import pytest
from jobs import spawn

import tercet
from tercet.algorithms import registry
from tercet.runtime.compile.selection import choose_on
from tercet.schedules.collectives import Collective


@pytest.mark.ranks(1, 2, 5)
@pytest.mark.hosts
def test_split_orders_by_key_and_then_rank(comm):
    rng = np.random.default_rng(5)
    for _ in range(20):
        colors, keys = rng.integers(0, 3, comm.size), rng.integers(-1, 1, comm.size)
        part = comm.split(colors[comm.rank] or None, keys[comm.rank])
        if not colors[comm.rank]:
            assert part is None
            continue
        members = sorted(np.flatnonzero(colors == colors[comm.rank]), key=lambda r: keys[r])
        assert (part.rank, part.size) == (members.index(comm.rank), len(members))
        assert part.allgather(comm.rank).tolist() == members
        assert part.split(True, -part.rank).allgather(comm.rank).tolist() == members[::-1]


@pytest.mark.ranks(2)
@pytest.mark.hosts("1+1")
def test_traffic_never_crosses(comm):
    copies = [comm, comm.dup(), comm.dup(), comm.split(0)]
    order = range(4) if comm.rank == 0 else reversed(range(4))
    assert all(copies[i].broadcast(i if comm.rank == 0 else None) == i for i in order)


@pytest.mark.ranks(2)
def test_thousands_of_communicators(comm):
    made = [comm]
    for index in range(2000):
        made.append(made[-1].split(0) if index % 2 else made[-1].dup())
    assert len({each._context.id for each in made}) == len(made)
    assert max(len(each._context.name) for each in made) <= 60
    assert made[-1].allreduce(1) == made[1].allreduce(1) == 2


@pytest.mark.ranks(6)
def test_a_grid(comm):
    grid, ranks = comm.cart((2, 3), (False, True)), np.arange(6).reshape(2, 3)
    i, j = divmod(comm.rank, 3)
    assert (grid.shape, grid.periodic, grid.coords) == ((2, 3), (False, True), (i, j))
    assert grid.shift(0) == [(None, ranks[1, j]), (ranks[0, j], None)][i]
    assert grid.shift(-1, by=-4) == (ranks[i, (j + 1) % 3], ranks[i, j - 1])
    assert [grid.rank_of(at) for at in [(1, 2), (1, -3), (2, 0), (-1, 0)]] == [5, 3, None, None]
    for axes, members in [(1, ranks[i]), ([0], ranks[:, j]), ((1, 0), ranks.T)]:
        part = grid.sub(axes)
        assert part.shape == members.shape
        assert part.allgather(comm.rank).tolist() == members.ravel().tolist()
    assert grid.sub(0).periodic == (False,)
    assert (grid.dup().shape, grid.dup().periodic) == (grid.shape, grid.periodic)
    assert type(grid.split(0)) is tercet.Communicator


@pytest.mark.ranks(6)
def test_a_grid_hands_its_shape_to_the_algorithms(comm):
    grid, x = comm.cart((2, 1, 3)), np.arange(50) * (comm.rank + 1)
    explained = grid.explain("allreduce", x, algorithm="bucket")
    assert explained.shape == (2, 3)
    assert explained.steps == 6 < comm.explain("allreduce", x, algorithm="bucket").steps
    for algorithm in registry.names(Collective.ALLREDUCE):
        assert np.array_equal(grid.allreduce(x, algorithm=algorithm), np.arange(50) * 21)
    assert grid.allgather(comm.rank, algorithm="trivance").tolist() == [*range(6)]
    for root in range(6):
        assert grid.broadcast(comm.rank, root, algorithm="scatter-allgather") == root


@pytest.mark.parametrize("shape", [(2, 2), (2, 3), (3, 4), (5, 5), (3, 3, 3), (2, 5, 4)], ids=str)
def test_auto_gives_identical_bits_on_a_torus(shape):
    for collective in Collective:
        for schedule in {
            choose_on(collective, shape, 4**k, "auto", False).schedule for k in range(14)
        }:
            assert tercet.verify(schedule).identical_bits


BAD = {
    "negative color": (lambda c: c.split(-1), ValueError, "None.*-1"),
    "float color": (lambda c: c.split(0.5), TypeError, "color.*0.5"),
    "huge key": (lambda c: c.split(0, 2**70), ValueError, "key"),
    "timeout": (lambda c: c.dup(timeout=-1), ValueError, "timeout"),
    "wrong product": (lambda c: c.cart((2, 2)), ValueError, "4 places.*2 ranks"),
    "negative sides": (lambda c: c.cart((-1, -2)), ValueError, "-1, -2"),
    "text shape": (lambda c: c.cart("2x1"), TypeError, "2x1"),
    "periodic length": (lambda c: c.cart(2, [True] * 3), ValueError, "3 entries"),
    "periodic text": (lambda c: c.cart(2, "no"), TypeError, "no"),
    "axis": (lambda c: c.cart(2).shift(1), ValueError, "axis=1"),
    "axis twice": (lambda c: c.cart((2, 1)).sub((0, -2)), ValueError, "each once"),
    "axes as flags": (lambda c: c.cart((2, 1)).sub((True, False)), TypeError, "flags"),
    "coords": (lambda c: c.cart(2).rank_of((0, 0)), ValueError, "0, 0"),
}


@pytest.mark.ranks(2)
@pytest.mark.parametrize("name", BAD)
def test_bad_arguments(comm, name):
    call, kind, message = BAD[name]
    with pytest.raises(kind, match=message):
        call(comm)


def disagree(world):
    r = world.rank
    for call, message in [
        (lambda c: c.cart((1, 2) if r else (2, 1)), "1x2"),
        (lambda c: c.cart(2, bool(r)), "periodic"),
        (lambda c: c.cart((1, 2)).sub(r), "axes"),
        (lambda c: c.dup() if r else c.barrier(), "dup"),
        (lambda c: c.split(0) if r else c.allgather_object(0), "split"),
        (lambda c: c.gather_object(0, r), "root"),
    ]:
        with pytest.raises(tercet.MismatchError, match=message):
            call(world.dup())
    return world.allreduce(1)


def test_ranks_that_disagree_break_only_that_communicator():
    assert spawn(disagree, 2) == [2, 2]
