"""Numbering the distinct ids of a key, without sorting them."""

from dataclasses import dataclass

import numpy as np

from oblong.core.records import Array
from oblong.core.rows import key_kernels
from oblong.core.rows.matrix import read_only

# A slot for every id in the range beats hashing until most of the time goes to clearing slots.
_MOST_SLOTS_PER_ID = 16
_CACHED_SLOTS = 2**16


@dataclass(frozen=True)
class KeyIndex:
    """Distinct int64 ``ids`` in order of first appearance, and the rows where each did so.

    An id's slot in ``table`` is its distance from ``low``, or a hash if ``bits`` is not zero.
    """

    ids: Array
    firsts: Array
    table: Array
    low: int
    bits: int

    @classmethod
    def of(
        cls, ids: Array, bound: int | None = None, *, are_hashes: bool = False
    ) -> tuple["KeyIndex", Array]:
        """The index of some ids, and each one's position in it. Codes may give their ``bound``."""
        low, size = 0, 2**64 if are_hashes else bound or 1
        if len(ids) and not are_hashes and (bound is None or bound > len(ids)):
            low = int(ids.min())
            size = int(ids.max()) - low + 1
        sizes = [size]
        if is_hashed := size > _MOST_SLOTS_PER_ID * max(len(ids), 64):
            # Most keys have few levels, so a table that stays in cache is tried first.
            sizes = [1 << n.bit_length() for n in (min(16 * len(ids), _CACHED_SLOTS), 2 * len(ids))]
        codes = np.empty(len(ids), dtype=np.int64)
        for size in sizes:
            bits, table = is_hashed * (size.bit_length() - 1), np.full(size, -1, dtype=np.int32)
            known, firsts = np.empty((2, min(size >> is_hashed, len(ids))), dtype=np.int64)
            count = key_kernels.enter(_plain(ids), table, low, bits, known, firsts, codes)
            if count >= 0:
                break
        return cls(known[:count].copy(), firsts[:count].copy(), table, low, bits), codes

    def find(self, ids: Array, out: Array, first: int = 0) -> bool:
        """Fill ``out`` with each id's position plus ``first``, or -1. Say if all were found."""
        return key_kernels.find(_plain(ids), self.table, self.low, self.bits, self.ids, first, out)


def _plain(ids: Array) -> Array:
    return read_only(np.ascontiguousarray(ids, dtype=np.int64))
