"""Two sets of columns for the same rows, as one chunk."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import polars as pl

from oblong.tables.read.cells import Cells, Chunk
from oblong.tables.read.sparse import SparseNumbers
from oblong.tables.read.spelling import Spelling


class MoreColumns(Protocol):
    """A chunk's methods, with positions counted from its own first column."""

    def read(self, numbers: Mapping[str, int], labels: Mapping[str, int]) -> Cells: ...

    def kinds(self, columns: Mapping[str, int]) -> dict[str, bool]: ...

    def verbatim(self, columns: Mapping[str, int]) -> pl.DataFrame: ...


def split_at(width: int, columns: Mapping[str, int]) -> tuple[dict[str, int], dict[str, int]]:
    """The columns before a position, and the others counted from there."""
    return (
        {name: k for name, k in columns.items() if k < width},
        {name: k - width for name, k in columns.items() if k >= width},
    )


@dataclass(frozen=True)
class Beside:
    """``left`` has ``width`` columns, and says where each row lies and how it is spelled.

    ``joined`` names the table of ``right``, if that is another.
    """

    left: Chunk
    width: int
    right: MoreColumns
    joined: str = ""

    @property
    def share(self) -> float:
        return self.left.share

    @property
    def spelling(self) -> Spelling:
        return self.left.spelling

    def read(self, numbers: Mapping[str, int], labels: Mapping[str, int]) -> Cells:
        (own_numbers, more_numbers), (own_labels, more_labels) = (
            split_at(self.width, columns) for columns in (numbers, labels)
        )
        more = self.right.read(more_numbers, more_labels)
        own = self.left.read(own_numbers, own_labels) if own_numbers or own_labels else None
        if own is None:
            return more
        both: Mapping = {**own.numbers}
        if isinstance(more.numbers, SparseNumbers):
            both = replace(more.numbers, dense={**both, **more.numbers.dense})
        else:
            both = {**both, **more.numbers}
        gap = own.gap if own.gap == more.gap else None
        if self.joined:
            own = replace(own, joined=dict.fromkeys([*more_numbers, *more_labels], self.joined))
        return replace(own, numbers=both, labels={**own.labels, **more.labels}, gap=gap)

    def kinds(self, columns: Mapping[str, int]) -> dict[str, bool]:
        own, more = split_at(self.width, columns)
        return (self.left.kinds(own) if own else {}) | (self.right.kinds(more) if more else {})

    def verbatim(self, columns: Mapping[str, int]) -> pl.DataFrame:
        own, more = split_at(self.width, columns)
        found = {
            column.name: column
            for side, asked in ((self.left, own), (self.right, more))
            for column in (side.verbatim(asked) if asked else ())
        }
        return pl.DataFrame([found[name] for name in columns])
