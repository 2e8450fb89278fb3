"""Runs a lowered table in Python, over any transport that can start and await messages.

A place holds a *piece*: the arrays that make up one block, of which there may be none. Nothing is
ever overwritten here, as a fold or a receive puts a new piece in its place. So a piece can be sent
from where it lies, and the caller may write results over inputs once the run is over.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tercet.runtime.operands import Array
from tercet.runtime.table import Code, Row, Table

Piece = list[Array]  # Each is C-contiguous.


class Transport(Protocol):
    """A message is the bytes of its arrays end to end. Those of one pair of ranks keep order."""

    def isend(self, arrays: list[Array], peer: int) -> Any: ...
    def irecv(self, arrays: list[Array], peer: int) -> Any: ...
    def wait(self, handles: list[Any]) -> None: ...


def execute(
    table: Table,
    transport: Transport,
    inputs: Sequence[Piece],
    allocate: Callable[[int], Piece],
    combine: Callable[[Piece, Piece], Piece],
) -> list[Piece]:
    """The pieces in the table's result places, given those in its input places.

    `allocate` makes room for a block, given its number in the table. `combine` makes a new piece
    of a left and a right one.
    """
    places = dict(enumerate(inputs))
    sending: dict[int, list[Any]] = {}  # By row.
    receiving: list[Any] = []

    def parts(row: Row) -> list[tuple[int, int]]:
        numbers = table.operands[row.first : row.first + 2 * row.length]
        return list(zip(numbers[::2], numbers[1::2], strict=True))

    def memory(row: Row) -> list[Array]:
        return [array for _, place in parts(row) for array in places[place]]

    for index, row in enumerate(table.rows):
        if receiving and row.code != Code.RECEIVE:
            transport.wait(receiving)
            receiving = []
        match row.code:
            case Code.SEND:
                sending[index] = start(transport.isend, memory(row), row.subject)
            case Code.SETTLE:
                transport.wait(sending.pop(row.detail, []))
            case Code.RECEIVE:
                places.update((place, allocate(block)) for block, place in parts(row))
                receiving += start(transport.irecv, memory(row), row.subject)
            case Code.FOLD:
                total = places[table.operands[row.first]]
                for position in range(row.first + 1, row.first + row.length):
                    piece = places[table.operands[position]]
                    on_left = position in table.on_left
                    total = combine(piece, total) if on_left else combine(total, piece)
                places[row.subject] = total
            case Code.RELEASE:
                for _, place in parts(row):
                    del places[place]
    transport.wait([handle for handles in sending.values() for handle in handles])
    return [places[len(table.inputs) + index] for index in range(len(table.outputs))]


def start(begin: Callable[[list[Array], int], Any], arrays: Piece, peer: int) -> list[Any]:
    """The handles of a send or a receive: none if it is empty, which both of its ends know."""
    filled = [array.reshape(-1).view(np.uint8) for array in arrays if array.nbytes]
    return [begin(filled, peer)] if filled else []
