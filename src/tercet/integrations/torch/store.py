"""An allgather of bytes over torch's store, with which a group forms."""

import secrets
import time
from datetime import timedelta

from torch.distributed import PrefixStore, Store

from tercet._errors import TimeoutError, name_ranks

_LONGEST_PAUSE = 0.05


class Meeting:
    """The members of one group, with keys that no earlier group has used.

    A store outlives `destroy_process_group` and torchrun's restarts, and torch gives the next
    group the same prefix. So each member posts a random greeting, and rank 0 answers under that
    key with a fresh prefix. Answering a stale greeting does no harm.
    """

    def __init__(self, store: Store, rank: int, size: int, timeout: float) -> None:
        self._rank, self._size, self._timeout = rank, size, timeout
        self._rounds = 0
        self.store = self._lead(store) if rank == 0 else self._follow(store)

    def allgather(self, own: bytes) -> list[bytes]:
        self._rounds += 1
        keys = {rank: f"{self._rounds}/{rank}" for rank in range(self._size)}
        self.store.set(keys[self._rank], own)
        self._wait(self.store, keys)
        return [self.store.get(key) for key in keys.values()]

    def _lead(self, store: Store) -> Store:
        prefix = secrets.token_hex(8)
        fresh = PrefixStore(prefix, store)
        deadline, pause = time.monotonic() + self._timeout, 0.001
        missing = list(range(1, self._size))
        answered: set[bytes] = set()
        while missing := [rank for rank in missing if not fresh.check([f"here/{rank}"])]:
            if time.monotonic() > deadline:
                raise self._absence(missing)
            for key in (f"greeting/{rank}" for rank in missing):
                if store.check([key]) and (greeting := store.get(key)) not in answered:
                    store.set(f"answer/{greeting.decode()}", prefix)
                    answered.add(greeting)
                    pause = 0.001
            time.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE)
        return fresh

    def _follow(self, store: Store) -> Store:
        greeting = secrets.token_hex(8)
        store.set(f"greeting/{self._rank}", greeting)
        self._wait(store, {0: f"answer/{greeting}"})
        fresh = PrefixStore(store.get(f"answer/{greeting}").decode(), store)
        fresh.set(f"here/{self._rank}", "yes")
        return fresh

    def _wait(self, store: Store, keys: dict[int, str]) -> None:
        deadline = time.monotonic() + self._timeout
        try:
            store.wait(list(keys.values()), timedelta(seconds=self._timeout))
        except RuntimeError:  # Each kind of store has its own error for a timeout.
            if time.monotonic() < deadline - 0.01:
                raise
            missing = [rank for rank, key in keys.items() if not store.check([key])]
            if missing:
                raise self._absence(missing) from None

    def _absence(self, ranks: list[int]) -> TimeoutError:
        return TimeoutError(
            f"{name_ranks(ranks)} did not join the process group of {self._size} "
            f"within {self._timeout:g} s"
        )
