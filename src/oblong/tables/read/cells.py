"""What every kind of table gives: chunks of rows, read as numbers and as labels."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Protocol

import numpy as np
import polars as pl

from oblong.core.errors import Caution, InputError
from oblong.core.option_names import option
from oblong.core.options import check_choice
from oblong.core.records import Array
from oblong.core.rows.labels import Labels
from oblong.core.threads import map_columns
from oblong.tables.read.sparse import SparseNumbers
from oblong.tables.read.spelling import Spelling

_PLAIN_NUMBERS = (pl.Int64, pl.Int32, pl.Float32)
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "\\s+": " "}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. ``decimal`` and ``separator`` are None to tell them from the file.

    ``header`` is "auto", "none", or the number of its line or row, counted from 1. ``join`` is a
    second table, whose rows are matched by the ids in the column ``on``.
    """

    encoding: str = "utf-8"
    decimal: str | None = None
    missing: tuple[str, ...] = ()
    sheet: str | None = None
    not_missing: tuple[str, ...] = ()
    separator: str | None = None
    header: int | str = "auto"
    transpose: bool = False
    join: Any = None
    on: str | None = None

    @classmethod
    def of(cls, **given: Any) -> "ReadOptions":
        """From a user's keywords. One code for a missing value may stand alone, and be a number."""
        for name in ("missing", "not_missing"):
            codes = given.get(name, ())
            codes = codes if isinstance(codes, Iterable) and not isinstance(codes, str) else [codes]
            given[name] = tuple(_as_word(code) for code in codes if code is not None)
        check_choice("decimal", given.get("decimal"), (None, ".", ","))
        check_choice("transpose", given.get("transpose", False), (True, False))
        try:
            "".encode(given.get("encoding", cls.encoding))
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"{given['encoding']!r} is not a known encoding.") from error
        if (on := given.get("on")) is not None and given.get("join") is None:
            raise InputError(f"{option('on')} names the ids of a table in {option('join')}.")
        if not isinstance(on, str | None):
            raise InputError(f"{option('on')} must be the name of one column, not {on!r}.")
        given["separator"] = _checked_separator(given.get("separator"))
        given["header"] = _checked_header(given.get("header", cls.header))
        return cls(**given)

    @property
    def spelling(self) -> Spelling:
        return Spelling(self.missing, self.not_missing, self.decimal)


def _as_word(code: object) -> str:
    return str(code) if isinstance(code, str) else str(code).removesuffix(".0")


def _checked_separator(given: object) -> str | None:
    mark = _SEPARATOR_NAMES.get(str(given), str(given))
    if given is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
        raise InputError(
            f"{option('separator')} must be one ASCII character, 'tab' or 'space', not {given!r}."
        )
    return None if given is None else mark


def _checked_header(given: object) -> int | str:
    word = "none" if given is False else str(given).lower()
    if word in ("auto", "none"):
        return word
    if not word.isdecimal() or int(word) < 1:
        raise InputError(
            f"{option('header')} must be 'none' or a row's number, counted from 1, not {given!r}."
        )
    return int(word)


@dataclass(frozen=True)
class Annotations:
    """What a file records about its columns besides their cells, each by its heading.

    ``row_names`` are a stored index, ``categories`` declare their levels in order, and ``schema``
    is an Arrow file's own. Stata and SPSS give labels to codes, descriptions, and
    ``formats`` to dates. pandas' periods and intervals are read as text, and ``originals`` has the
    value behind each. ``matrix`` has the positions of an expression matrix's columns.
    """

    row_names: frozenset[str] = frozenset()
    categories: Mapping[str, pl.Series] = field(default_factory=dict)
    value_labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    descriptions: Mapping[str, str] = field(default_factory=dict)
    schema: Any = None
    formats: Mapping[str, str] = field(default_factory=dict)
    originals: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    periods: frozenset[str] = frozenset()
    matrix: range = range(0)


NO_ANNOTATIONS = Annotations()


@dataclass(frozen=True)
class Cells:
    """Some columns of consecutive rows. A missing number is NaN.

    ``locate`` names the file and line of a row of the chunk as it was read, and ``rows`` holds
    those row numbers once some rows are left out. ``blank`` marks the rows with no cell filled.
    ``gap`` is how every missing number is spelled, if that is known, and ``label_gaps`` has the
    same for each column of labels. ``joined`` has the name of the table behind each column that was
    joined to these rows.
    """

    n_rows: int
    numbers: Mapping[str, Array]
    labels: Mapping[str, Labels]
    locate: Callable[[int], str]
    blank: Array | None = None
    rows: Array | range | None = None
    gap: str | None = None
    joined: Mapping[str, str] = field(default_factory=dict)
    label_gaps: Mapping[str, str] = field(default_factory=dict)

    @property
    def n_bytes(self) -> int:
        """About how much memory the cells take."""
        return 8 * self.n_rows * (len(self.numbers) + len(self.labels))

    def __sizeof__(self) -> int:
        return self.n_bytes  # Dask goes by this to place cells, and to spill them.

    def where(self, row: int, *columns: str) -> str:
        """The place of a row, or of its cells in some columns."""
        place = self.locate(int(row if self.rows is None else self.rows[row]))
        if columns and all(name in self.joined for name in columns):
            return f"{self.joined[columns[0]]}, in the row joined to {place}"
        return place

    def select(self, rows: slice | Array) -> "Cells":
        """A range of rows, or the rows at some positions."""
        before = range(self.n_rows) if self.rows is None else self.rows
        if isinstance(rows, slice):
            after = before[rows]
        else:
            after = rows + before.start if isinstance(before, range) else before[rows]
        numbers: Mapping[str, Array]
        if isinstance(self.numbers, SparseNumbers):
            numbers = self.numbers.select(rows)
        else:
            n_copied = 0 if isinstance(rows, slice) else len(rows)
            columns = map_columns(itemgetter(rows), self.numbers.values(), n_copied)
            numbers = dict(zip(self.numbers, columns, strict=True))
        labels = {name: label.select(rows) for name, label in self.labels.items()}
        return Cells(len(after), numbers, labels, self.locate, rows=after, joined=self.joined)

    def is_missing(self, name: str) -> Array:
        return (
            self.labels[name].is_missing() if name in self.labels else np.isnan(self.numbers[name])
        )


class Chunk(Protocol):
    """Rows that are not yet parsed. Columns are asked for as ``{name: position}``."""

    @property
    def share(self) -> float:
        """The fraction of its table that this is, for progress bars."""

    @property
    def spelling(self) -> Spelling: ...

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
    def spelling(self) -> Spelling: ...

    @property
    def annotations(self) -> Annotations: ...

    @property
    def remarks(self) -> Collection[Caution]:
        """What the reader chose or skipped, once the table has been read to its end."""

    def other_types(self, columns: Mapping[str, int]) -> Collection[str]:
        """Those of some columns that hold neither numbers nor text, such as dates."""

    def chunks(self, positions: Collection[int], *, small: bool = False) -> Iterator[Chunk]:
        """The rows in order, for reading the columns at ``positions``; ``small`` for a glance."""

    def split(self) -> Sequence["InputTable"]:
        """The table as consecutive parts that separate machines can read."""


def columns_of(frame: pl.DataFrame) -> dict[str, Array]:
    """The columns of a numeric frame as floats, with NaN for nulls."""
    if frame.width > frame.height:  # One call, rather than one for each of many short columns.
        frame = frame if {*frame.dtypes} == {pl.Float64} else frame.cast(pl.Float64)
        return dict(zip(frame.columns, frame.to_numpy(order="fortran").T, strict=True))
    return {column.name: _as_floats(column) for column in frame}


def _as_floats(column: pl.Series) -> Array:
    """Each of Polars' pieces is converted into place, where a cast would make a second copy."""
    if column.dtype == pl.Float64 or column.has_nulls() or column.dtype not in _PLAIN_NUMBERS:
        return column.cast(pl.Float64).to_numpy()
    return np.concatenate([piece.to_numpy() for piece in column.get_chunks()], dtype=np.float64)
