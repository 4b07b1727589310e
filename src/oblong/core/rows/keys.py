"""Keys: the groups that rows belong to, with ids that mean the same in every block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from oblong.core.records import Array

if TYPE_CHECKING:
    import polars as pl

    from oblong.core.rows.labels import Labels

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio: Fibonacci hashing.


@dataclass(frozen=True)
class Keys:
    """One group for each row: a column of labels, or the combination of several.

    Text and combinations are hashed to 64 bits, and the hash may change with Polars' version.
    So ``ids`` serve one fit, and a saved model keeps the ``names``.

    An absorbed category may have ``slopes``: columns whose slope is each level's own.
    """

    ids: Array
    parts: tuple["Labels", ...]
    slopes: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, parts: Sequence["Labels"]) -> "Keys":
        return cls(combine_ids([part.ids() for part in parts]), tuple(parts))

    def select(self, rows: slice | Array) -> "Keys":
        slopes = {name: column[rows] for name, column in self.slopes.items()}
        return Keys(self.ids[rows], tuple(part.select(rows) for part in self.parts), slopes)

    def names_at(self, rows: Array) -> list["pl.Series"]:
        """The labels of some rows, as one column of text for each part."""
        return [part.names_at(rows) for part in self.parts]


def stack_keys(keys: Sequence[Keys]) -> Keys:
    """The keys of consecutive blocks as one."""
    from oblong.core.rows.labels import stack_labels

    parts = tuple(map(stack_labels, zip(*(key.parts for key in keys), strict=True)))
    slopes = {name: np.concatenate([key.slopes[name] for key in keys]) for name in keys[0].slopes}
    return Keys(np.concatenate([key.ids for key in keys]), parts, slopes)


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
