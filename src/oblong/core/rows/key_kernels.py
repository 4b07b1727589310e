"""The loops of ``KeyIndex``. A table holds a position in each used slot, and -1 in the others."""

from typing import Any

import numpy as np

from oblong.core.jit import lean_kernel, subroutine
from oblong.core.records import Array
from oblong.core.rows.hashing import GOLDEN


@subroutine
def _slot(key: int, table: Array, low: int, bits: int, known: Array) -> Any:
    if not bits:
        return np.uint64(key - low)
    slot = (np.uint64(key) * GOLDEN) >> np.uint64(64 - bits)
    while table[slot] >= 0 and known[np.uint32(table[slot])] != key:
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
    return slot


@lean_kernel
def enter(
    ids: Array, table: Array, low: int, bits: int, known: Array, firsts: Array, codes: Array
) -> int:
    """Number the ids as they first appear, and count them, or give -1 if ``known`` is too short."""
    count = 0
    for i in range(len(ids)):
        slot = _slot(ids[i], table, low, bits, known)
        if table[slot] < 0:
            if count == len(known):
                return -1
            table[slot], known[count], firsts[count] = count, ids[i], i
            count += 1
        codes[i] = table[slot]
    return count


@lean_kernel
def find(
    ids: Array, table: Array, low: int, bits: int, known: Array, first: int, codes: Array
) -> bool:
    """Give each id its position plus ``first``, or else -1. Say whether all were found."""
    is_whole = True
    for i in range(len(ids)):
        position = -1
        if bits or np.uint64(ids[i] - low) < np.uint64(len(table)):
            position = table[_slot(ids[i], table, low, bits, known)]
        codes[i] = position + first if position >= 0 else -1
        is_whole &= position >= 0
    return is_whole
