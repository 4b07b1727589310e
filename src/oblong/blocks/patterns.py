"""The layout of a table's gaps: rows that lack the same columns, and the converse."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import iadd

import numpy as np

from oblong.core.linalg.scaling import Scaling
from oblong.core.records import Array

_PART_CELLS = 2**20  # 8 MB.
_MIN_PART, _MAX_PART = 256, 2048  # Enough rows to outweigh a call, and few enough to share out.


def spans(length: int, breadth: int) -> list[slice]:
    """Even ranges of rows (or columns) of ``breadth`` cells each, sized for one thread's cache."""
    longest = min(max(_PART_CELLS // max(breadth, 1), _MIN_PART), _MAX_PART)
    count = max(1, -(-length // longest))
    return [slice(length * k // count, length * (k + 1) // count) for k in range(count)]


@dataclass(frozen=True)
class Part:
    """A range of rows, their distinct patterns, and each row's place among those.

    A range of columns and their groups is described in the same way.
    """

    span: slice
    classes: Array
    which: Array


def _parts(labels: Array, breadth: int) -> list[Part]:
    return [
        Part(span, *np.unique(labels[span], return_inverse=True))
        for span in spans(len(labels), breadth)
    ]


def column_bits(flags: Array) -> Array:
    """Each column of a boolean matrix as a row of bits; ``np.packbits`` is slow down columns."""
    bits = np.zeros((-(-len(flags) // 8), flags.shape[1]), dtype=np.uint8)
    for k in range(8):
        rows = flags[k::8]
        bits[: len(rows)] |= rows * np.uint8(1 << k)
    return np.ascontiguousarray(bits.T)


def distinct_rows(bits: Array) -> tuple[Array, Array]:
    """The first row of each kind in a row-major matrix of bytes, and the kind of every row."""
    keys = bits.view(f"V{bits.shape[1]}").ravel()
    _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
    return first, kind


@dataclass(frozen=True)
class Layout:
    """Each row's pattern and each column's group. ``seen`` is patterns × groups."""

    missing: Array
    pattern: Array
    group: Array
    seen: Array

    @classmethod
    def of(cls, missing: Array) -> "Layout":
        first_rows, pattern = distinct_rows(np.packbits(missing, axis=1))
        by_pattern = missing[first_rows]
        first_columns, group = distinct_rows(column_bits(by_pattern))
        return cls(missing, pattern, group, ~by_pattern.take(first_columns, axis=1))

    @cached_property
    def pattern_rows(self) -> Array:
        """How many rows have each pattern."""
        return np.bincount(self.pattern)

    @cached_property
    def pattern_columns(self) -> Array:
        """How many columns each pattern has."""
        return np.einsum("pg,g->p", self.seen, np.bincount(self.group))

    @cached_property
    def group_rows(self) -> Array:
        """How many rows have each group."""
        return np.einsum("pg,p->g", self.seen, self.pattern_rows)

    @cached_property
    def complete_rows(self) -> Array:
        return np.flatnonzero(self.pattern_columns[self.pattern] == len(self.group))

    @cached_property
    def row_parts(self) -> list[Part]:
        return _parts(self.pattern, len(self.group))

    @cached_property
    def column_parts(self) -> list[Part]:
        return _parts(self.group, len(self.pattern))

    def pattern_sums(self, part: Part, by_group: Array) -> Array:
        """For each pattern of some rows, the sum over the groups that it has."""
        return reduce(iadd, (seen @ by_group[span] for span, seen in self._tiles(part)))

    def group_sums(self, part: Part, by_pattern: Array) -> Array:
        """For each group, the sum over those patterns of some rows that have it."""
        by_group = np.empty((self.seen.shape[1], by_pattern.shape[1]))
        for span, seen in self._tiles(part):
            np.matmul(seen.T, by_pattern, out=by_group[span])
        return by_group

    def _tiles(self, part: Part) -> Iterator[tuple[slice, Array]]:
        for span in spans(self.seen.shape[1], len(part.classes)):
            yield span, self.seen[part.classes, span].astype(np.float64)

    def unlinked_columns(self) -> Array:
        """The columns that no chain of shared rows links to the first column."""
        linked = np.arange(self.seen.shape[1]) == self.group[0]
        while not linked.all():
            reached = linked | self.seen[(self.seen & linked).any(axis=1)].any(axis=0)
            if (reached == linked).all():
                break
            linked = reached
        return np.flatnonzero(~linked[self.group])


def standardise(X: Array, scaling: Scaling, columns: Array) -> tuple[Array, Layout]:
    """A row-major copy of some columns in standard units, zero in its gaps, and their layout."""
    chosen = slice(None) if len(columns) == X.shape[1] else columns
    own = Scaling(scaling.mean[chosen], scaling.scale[chosen], scaling.constant[chosen])
    Z = own.apply(X[:, chosen], order="C")
    missing = np.isnan(Z)
    np.copyto(Z, 0.0, where=missing)
    return Z, Layout.of(missing)
