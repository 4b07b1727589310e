"""An argsort of many floats by one plain sort, which NumPy does several times as fast."""

import numpy as np

from oblong.core.jit import kernel
from oblong.core.records import Array


@kernel
def _pack(bits: Array, mask: int, keys: Array) -> None:
    """Integers that are in the order of the floats, with each position in their last bits."""
    for i in range(len(bits)):
        keys[i] = (bits[i] ^ ((bits[i] >> 63) & (2**63 - 1))) & ~mask | i


def sort_with_order(values: Array) -> tuple[Array, Array]:
    """The values from the lowest up, and the position that each had."""
    values = np.ascontiguousarray(values, dtype=np.float64)
    order, mask = np.empty(len(values), np.int64), (1 << len(values).bit_length()) - 1
    _pack(values.view(np.int64), mask, order)
    order.sort()
    order &= mask
    values = values.take(order)
    # Only values that differ in those last bits alone can still be out of order.
    if (values[1:] < values[:-1]).any():
        again = values.argsort(kind="stable")
        return values.take(again), order.take(again)
    return values, order


def dense_ranks(values: Array) -> Array:
    """How many distinct values are below each."""
    ascending, order = sort_with_order(values)
    ranks = np.zeros(len(order), np.intp)
    ranks[order[1:]] = np.cumsum(ascending[1:] != ascending[:-1])
    return ranks
