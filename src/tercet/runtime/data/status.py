"""The peers and tags of messages, and the status that describes one."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from tercet.runtime.data import forms
from tercet.runtime.data.arguments import integer
from tercet.runtime.data.operands import brief


class Wildcard(Enum):
    ANY = "ANY"

    def __repr__(self) -> str:
        return "tercet.ANY"


ANY = Wildcard.ANY
"""Stands for any source or any tag in a receive or a probe."""


@dataclass
class Status:
    """Describes a message. An object has no `shape` or `dtype`, and a peer of None no `source`."""

    source: int | None = None
    tag: int | None = None
    shape: tuple[int, ...] | None = None
    dtype: np.dtype[Any] | None = None
    nbytes: int = 0


def fill(
    status: Status,
    source: int | None = None,
    tag: int | None = None,
    form: bytes = forms.OBJECT,
    size: int = 0,
) -> None:
    status.source, status.tag, status.nbytes = source, tag, size
    status.dtype, status.shape = (
        (None, None) if form == forms.OBJECT else forms.decode(form, size)[1:]
    )


def check_status(status: object) -> None:
    raise TypeError(f"status must be a tercet.Status() to fill, not {brief(status)}")


def check_peer(peer: object, size: int, sends: bool) -> int:
    name = "dest" if sends else "source"
    if not 0 <= (rank := integer(peer, name)) < size:
        anyone = "" if sends else "for any rank use tercet.ANY, and "
        hint = f"; {anyone}for none use None" if rank < 0 else ""
        raise ValueError(
            f"{name}={rank} is not a rank: this communicator has 0 to {size - 1}{hint}"
        )
    return rank


def check_tag(tag: object, sends: bool) -> int:
    if not 0 <= (number := integer(tag, "tag")) < 2**63:
        raise ValueError(f"tag={number} is outside 0 to 2**63 - 1")
    return number
