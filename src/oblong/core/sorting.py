"""An argsort of many floats by one plain sort, which NumPy does several times as fast."""

import numpy as np

from oblong.core.records import Array


def sort_with_order(values: Array) -> tuple[Array, Array]:
    """The values from the lowest up, and the position that each had.

    Ties keep their order. Under NumPy's own argsort, that depends on the processor.
    """
    values = np.ascontiguousarray(values, dtype=np.float64)
    bits, mask = values.view(np.int64), (1 << len(values).bit_length()) - 1
    # Integers that are in the order of the floats, with each position in their last bits.
    order = bits >> 63
    order &= 2**63 - 1
    order ^= bits
    order &= ~mask
    order |= np.arange(len(order))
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
