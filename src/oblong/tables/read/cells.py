"""What every kind of table gives: chunks of rows, read as numbers and as labels."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import polars as pl

from oblong.core.options import check_choice
from oblong.core.records import Array
from oblong.core.rows.labels import Labels


@dataclass(frozen=True)
class ReadOptions:
    """How the cells of a file are spelled. ``decimal`` is None to tell it from the numbers."""

    encoding: str = "utf-8"
    decimal: str | None = None
    missing: tuple[str, ...] = ()
    sheet: str | None = None

    @classmethod
    def of(cls, **given: Any) -> "ReadOptions":
        """From a user's keywords. One code for a missing value may stand alone, and be a number."""
        missing = given.get("missing", ())
        codes = (
            missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
        )
        check_choice("decimal", given.get("decimal"), (None, ".", ","))
        given["missing"] = tuple(str(code) for code in codes if code is not None)
        return cls(**given)


@dataclass(frozen=True)
class Cells:
    """Some columns of consecutive rows. A missing number is NaN.

    ``locate`` names the file and line of a row of the chunk as it was read, and ``rows`` holds
    those row numbers once some rows are left out. ``blank`` marks the rows with no cell filled.
    """

    n_rows: int
    numbers: Mapping[str, Array]
    labels: Mapping[str, Labels]
    locate: Callable[[int], str]
    blank: Array | None = None
    rows: Array | range | None = None

    @property
    def n_bytes(self) -> int:
        """About how much memory the cells take."""
        return 8 * self.n_rows * (len(self.numbers) + len(self.labels))

    def __sizeof__(self) -> int:
        return self.n_bytes  # Dask goes by this to place cells, and to spill them.

    def where(self, row: int) -> str:
        return self.locate(int(row if self.rows is None else self.rows[row]))

    def select(self, rows: slice | Array) -> "Cells":
        """A range of rows, or the rows at some positions."""
        before = range(self.n_rows) if self.rows is None else self.rows
        if isinstance(rows, slice):
            after = before[rows]
        else:
            after = rows + before.start if isinstance(before, range) else before[rows]
        numbers = {name: column[rows] for name, column in self.numbers.items()}
        labels = {name: it.select(rows) for name, it in self.labels.items()}
        return Cells(len(after), numbers, labels, self.locate, rows=after)

    def is_missing(self, name: str) -> Array:
        return (
            self.labels[name].is_missing() if name in self.labels else np.isnan(self.numbers[name])
        )


class Chunk(Protocol):
    """Rows that are not yet parsed. Columns are asked for as ``{name: position}``."""

    @property
    def share(self) -> float:
        """The fraction of its table that this is, for progress bars."""

    def read(self, numbers: Mapping[str, int], labels: Mapping[str, int]) -> Cells:
        """Parse some columns. Text in a column of numbers is an error."""

    def kinds(self, columns: Mapping[str, int]) -> dict[str, bool]:
        """Whether each column holds numbers, leaving out those with no value to tell by."""

    def verbatim(self, columns: Mapping[str, int]) -> pl.DataFrame:
        """Some columns as the table has them, to copy to an output."""


class InputTable(Protocol):
    """One file or frame. A column without a heading has an empty name."""

    @property
    def name(self) -> str: ...

    @property
    def headings(self) -> Sequence[str]: ...

    @property
    def missing(self) -> tuple[str, ...]: ...

    def chunks(self, positions: Collection[int], *, small: bool = False) -> Iterator[Chunk]:
        """The rows in order, for reading the columns at ``positions``; ``small`` for a glance."""

    def split(self) -> Sequence["InputTable"]:
        """The table as consecutive parts that separate machines can read."""


def columns_of(frame: pl.DataFrame) -> dict[str, Array]:
    """The columns of a numeric frame, with NaN for nulls."""
    if frame.width > frame.height:  # One call, rather than one for each of many short columns.
        return dict(zip(frame.columns, frame.to_numpy(order="fortran").T, strict=True))
    return {column.name: column.to_numpy() for column in frame}
