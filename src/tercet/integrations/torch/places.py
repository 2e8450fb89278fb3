"""Where a job's ranks find their store."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from itertools import count
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import torch.distributed as dist

from tercet.launch import joining, lifecycle
from tercet.runtime.api.communicator import Communicator

_Place = tuple[dist.Store, int, int]  # With the rank and the size.
_starts = count()


def connect_again(store: Any, size: int) -> dist.Store:
    """For a rank that has started anew while rank 0 still served its old store on that port."""
    old = getattr(store, "_underlying_non_prefix_store", store)
    return dist.PrefixStore(
        "default_pg", dist.TCPStore(old.host, old.port, size, False, old.timeout)
    )


def find_place(
    from_environment: Callable[..., Iterator[_Place]], url: str, **options: Any
) -> Iterator[_Place]:
    """Under `tercet run` and `tercet.spawn` no port is opened, unless the user has named one."""
    seat = lifecycle.seat()
    if seat is None or os.environ.get("MASTER_PORT", seat.master_port) != seat.master_port:
        return from_environment(url, **options)
    world, given = joining.world(), dict(parse_qsl(urlsplit(url).query))
    for name, own in (("rank", world.rank), ("world_size", world.size)):
        if (asked := int(given.get(name) or os.environ.get(name.upper()) or own)) != own:
            raise ValueError(
                f"the process group is given {name}={asked}, but this process is rank "
                f"{world.rank} of {world.size} in Tercet's job. For a group of other processes, "
                "set MASTER_ADDR and MASTER_PORT, or pass an init_method."
            )
    store = dist.PrefixStore(str(next(_starts)), _nameless_store(world))
    return iter([(store, world.rank, world.size)])


@cache
def _nameless_store(world: Communicator) -> dist.Store:
    """A store in a file that is unlinked once all have opened it, so that nothing is left."""
    with ExitStack() as cleanup:
        path = None
        if world.rank == 0:
            path = cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="tercet-")).name
        descriptor = os.open(world.broadcast_object(path), os.O_RDWR)
        world.barrier()
    # The store opens its path anew for each operation, so the descriptor stays open for good.
    return dist.FileStore(f"/proc/self/fd/{descriptor}", world.size)
