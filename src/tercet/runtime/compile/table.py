"""A lowered schedule: one rank's work as a flat table, for any size and any transport.

An executor runs the whole table on one slice of every block at a time. A *place* holds one slice
of one block. Places are numbered: the input's blocks, the result's blocks, scratch, and then the
parts of the messages that have just arrived. A table can be paused before any row, provided that
a run of RECEIVE rows is taken up again from its first.
"""

from enum import IntEnum
from typing import NamedTuple


class Code(IntEnum):
    """What a row does. A *part* is two operands: a block, and the place that holds it."""

    # Send the parts to peer `subject` as one message. If `detail` is set, their places stay
    # unchanged until a SETTLE names this row or the table ends, so they need not be copied.
    SEND = 0
    # Wait until peer `subject` has read what row `detail` sent.
    SETTLE = 1
    # Wait for a message from peer `subject`, and let the places point at its parts. `detail` is
    # the first RECEIVE of the run. There is at most one message from each peer in a step.
    RECEIVE = 2
    # Combine the operand places, from left to right, into place `subject`. One operand makes a
    # copy. `detail` is the block.
    FOLD = 3
    # Be done with the message from peer `subject`. The operands are those of its RECEIVE.
    RELEASE = 4


class Row(NamedTuple):
    code: Code
    subject: int
    detail: int
    first: int  # Where its operands start.
    length: int  # How many parts, or for FOLD how many places.
    # A FOLD whose result no later row reads. Or a RECEIVE whose parts are only copied to their
    # result places, which its sender may therefore write itself.
    is_final: bool = False
    # For a FOLD, a SEND of nothing but its result, with only RELEASE rows between the two. An
    # executor may do both in one pass. `is_final` does not count that SEND as a reader.
    forward: int = 0


class Table(NamedTuple):
    rows: list[Row]
    operands: list[int]
    blocks: list[tuple[int, int]]  # The (lane, block id) for which each block number stands.
    inputs: list[int]  # The block in each input place.
    outputs: list[int]  # The block in each result place.
    scratch_places: int
    places: int
    # The positions in `operands` of those that a FOLD puts on the left of its running value, to
    # keep rank order. An operation that commutes can ignore this.
    on_left: frozenset[int] = frozenset()
