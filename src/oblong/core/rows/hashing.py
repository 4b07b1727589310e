"""Hashes of 64-bit ids."""

from collections.abc import Sequence

import numpy as np

from oblong.core.records import Array

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio: Fibonacci hashing.


def combine_ids(columns: Sequence[Array]) -> Array:
    """An id for each row's combination of several."""
    ids = columns[0]
    for column in columns[1:]:
        ids = scrambled(ids) + column
    return ids


def scrambled(ids: Array) -> Array:
    """SplitMix64's finaliser, a bijection that spreads neighbouring ids over all 64 bits."""
    z = ids.view(np.uint64) + GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (z ^ (z >> np.uint64(31))).view(np.int64)


def equal_rows(ids: Array) -> Array:
    """For each row, one with the same id, which is the same one for all of them.

    Rows are written into a hash table, and those whose slot another id took go into the next.
    """
    bits = len(ids).bit_length() + 1
    slots = ids.view(np.uint64) * GOLDEN
    slots >>= np.uint64(64 - bits)
    table = np.empty(2**bits, dtype=np.intp)
    table[slots.view(np.intp)] = np.arange(len(ids))
    peers = table.take(slots.view(np.intp))
    if len(clashing := np.flatnonzero(ids.take(peers) != ids)):
        peers[clashing] = clashing[equal_rows(scrambled(ids[clashing]))]
    return peers
