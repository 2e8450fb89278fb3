"""64-bit fingerprints of sums, which tell whether ranks add in the same order.

The kernels commute bit for bit but do not associate. So a + b and b + a get one fingerprint, and
(a + b) + c and a + (b + c) get two, but for a chance of about 2^-63. Only `identical_bits` rests
on fingerprints; who is counted in a sum is tracked exactly.
"""

import numpy as np
from numpy.typing import NDArray

from tercet.schedules.symmetry import Ints

Words = NDArray[np.uint64]


def of_inputs(ranks: Ints) -> Words:
    return _scramble(ranks.astype(np.uint64) + np.uint64(1))


def of_sum(a: Words, b: Words) -> Words:
    return _scramble(a + b)


def _scramble(x: Words) -> Words:
    """The finaliser of SplitMix64, with the top bit set so that 0 can mean "no value"."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (x ^ (x >> np.uint64(31))) | np.uint64(1 << 63)
