"""Columns that lie apart in memory, as in a Polars frame or a pandas frame of mixed types."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from oblong.core.records import Array

# A kernel knows a type by its position here, and the floats come first.
KERNEL_TYPES = [np.dtype(code) for code in ("f8", "f4", "i8", "i4", "i2", "i1", "u1", "?")]


@dataclass(frozen=True)
class Segment:
    """Consecutive rows for which each column is one array."""

    arrays: Sequence[Array]

    @cached_property
    def layout(self) -> Array | None:
        """Each column's address, stride and type code, or None if a kernel cannot read one."""
        if any(a.dtype not in KERNEL_TYPES or not a.flags.aligned for a in self.arrays):
            return None
        return np.array(
            [(a.ctypes.data, a.strides[0], KERNEL_TYPES.index(a.dtype)) for a in self.arrays]
        )

    def __reduce__(self) -> Any:
        return Segment, (self.arrays,)  # Addresses mean nothing in a copy.


@dataclass(frozen=True)
class Columns:
    """Rows ``start`` to ``stop`` of stacked segments. Narrowing the range costs nothing."""

    segments: Sequence[Segment]
    edges: Array
    start: int
    stop: int

    @classmethod
    def of(cls, *pieces: Sequence[Array]) -> "Columns":
        """Stack pieces, each a list of equally long arrays."""
        edges = np.cumsum([0, *(len(arrays[0]) if arrays else 0 for arrays in pieces)])
        return cls([Segment(arrays) for arrays in pieces], edges, 0, int(edges[-1]))

    def __len__(self) -> int:
        return len(self.segments[0].arrays)

    def __getitem__(self, column: int) -> Array:
        runs = [segment.arrays[column][rows] for segment, rows in self.runs()]
        return runs[0] if len(runs) == 1 else np.concatenate(runs)

    def __iter__(self) -> Iterator[Array]:
        runs = [[array[rows] for array in segment.arrays] for segment, rows in self.runs()]
        return iter(runs[0]) if len(runs) == 1 else map(np.concatenate, zip(*runs, strict=True))

    def runs(self) -> Iterator[tuple[Segment, slice]]:
        """The segments in range, at least one, each with the part of it that is in range."""
        if len(self.segments) == 1:
            yield self.segments[0], slice(self.start, self.stop)
            return
        first = min(int(self.edges.searchsorted(self.start, "right")), len(self.segments)) - 1
        for k in range(first, max(first + 1, int(self.edges.searchsorted(self.stop)))):
            low, high = int(self.edges[k]), int(self.edges[k + 1])
            yield self.segments[k], slice(max(self.start - low, 0), min(self.stop, high) - low)

    def narrow(self, rows: range) -> "Columns":
        start = self.start + rows.start
        return Columns(self.segments, self.edges, start, start + len(rows))

    def take(self, rows: Array) -> Array:
        """A float64 copy of the rows at some positions."""
        rows = rows + self.start
        if len(self.segments) == 1 and len(self):
            return np.array([array[rows] for array in self.segments[0].arrays], dtype=np.float64).T
        taken = np.empty((len(self), len(rows)))
        owners = self.edges.searchsorted(rows, "right") - 1
        for k in np.unique(owners):
            places = np.flatnonzero(owners == k)
            local = rows[places] - self.edges[k]
            taken[:, places] = [array[local] for array in self.segments[k].arrays]
        return taken.T

    def to_numpy(self) -> Array:
        runs = [
            np.array([array[rows] for array in segment.arrays], dtype=np.float64)
            for segment, rows in self.runs()
        ]
        return (runs[0] if len(runs) == 1 else np.hstack(runs)).T
