"""``join=``: the columns of a second table, such as a sample sheet, matched to rows by an id."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.label_text import spelled_twice
from oblong.core.rows.labels import Labels
from oblong.tables.read.beside import Beside, split_at
from oblong.tables.read.cells import Annotations, Cells, Chunk, InputTable
from oblong.tables.read.header import Header
from oblong.tables.read.spelling import LITERAL, Spelling, number_types_of, parse_numbers
from oblong.tables.read.typed import PolarsTable, locate_row


@dataclass(frozen=True)
class Sheet:
    """The joined columns, with an empty last row for the ids that they lack.

    ``rows`` has the row of each id, and ``on`` is the name of the ids.
    """

    table: PolarsTable
    on: str
    rows: Mapping[str, int]
    are_codes: bool
    _read: dict[object, Cells] = field(default_factory=dict)

    def rows_of(self, ids: Labels) -> Array:
        ids, absent = ids.spelled(self.are_codes), len(self.table.rows) - 1
        found = [self.rows.get(name, absent) for name in ids.names.to_list()]
        return np.array([*found, absent])[ids.codes]

    def read(self, numbers: Mapping[str, int], labels: Mapping[str, int]) -> Cells:
        if not (numbers or labels):
            locate = partial(locate_row, self.table.name, 0)
            return Cells(len(self.table.rows), {}, {}, locate, gap="")
        asked = tuple(numbers.items()), tuple(labels.items())
        if asked not in self._read:
            cells = self.table.read(numbers, labels)
            self._read[asked] = replace(cells, n_rows=len(self.table.rows))
        return self._read[asked]


def read_sheet(table: InputTable, on: str) -> Sheet:
    """All of a table, in memory. An id that comes twice is an error."""
    key = id_position(Header(table), on)
    others = [k for k in range(len(table.headings)) if k != key and table.headings[k].strip()]
    if not others:
        raise InputError(f"{table.name} has no column besides its ids, so it adds nothing.")
    frames, ids = [], []
    for chunk in table.chunks([key, *others]):
        frames.append(chunk.verbatim({str(k): k for k in others}))
        ids.append(chunk.read({}, {on: key}).labels[on])
    if not frames:
        raise InputError(f"{table.name} has no rows of data.")
    are_codes = bool(spelled_twice(pl.concat([part.spelled(True).names for part in ids])))
    rows: dict[str, int] = {}
    for row, name in enumerate(name for part in ids for name in _text(part.spelled(are_codes))):
        if name and rows.setdefault(name, row) != row:
            raise _repeated(table.name, on, name)
    frame = pl.concat([*frames, frames[0].clear(1)])
    units = {j: unit for j, k in enumerate(others) if (unit := table.spelling.units.get(k))}
    columns = PolarsTable.of(
        table.name, frame, replace(table.spelling, units=units), table.annotations
    )
    headings = [table.headings[k] for k in others]
    return Sheet(replace(columns, headings=headings, remarks=[*table.remarks]), on, rows, are_codes)


def _text(labels: Labels) -> list[str]:
    return labels.text().tolist()


def _repeated(table: str, on: str, name: str) -> InputError:
    return InputError(
        f"{table} has the {on} {name!r} more than once, so {option('join')} cannot tell which is "
        "meant. Remove or rename one."
    )


def id_position(header: Header, on: str) -> int:
    """The column of that name or, failing that, the one that names the rows."""
    if not header.matches(on) and len(row_names := header.row_names & {*header.names}) == 1:
        return header.position(row_names.pop())
    return header.position(on)


def shared_name(data: Header, sheet: Header) -> str:
    """What to join on, when that is not said and cannot be in doubt."""
    shared = [name for name in sheet.names if name not in sheet.unnamed and data.matches(name)]
    if len(shared) != 1:
        raise InputError(
            f"Name the column of ids with {option('on')}. {sheet.table} has "
            f"{quote_names(sheet.names)}."
        )
    return shared[0]


@dataclass(frozen=True)
class _SheetRows:
    """The sheet's row for each row of a chunk, whose table has this ``spelling``."""

    sheet: Sheet
    rows: Array
    spelling: Spelling

    def read(self, numbers: Mapping[str, int], labels: Mapping[str, int]) -> Cells:
        return self.sheet.read(numbers, labels).select(self.rows)

    def kinds(self, columns: Mapping[str, int]) -> dict[str, bool]:
        return self.sheet.table.kinds(columns)

    def verbatim(self, columns: Mapping[str, int]) -> pl.DataFrame:
        frame, own = self.sheet.table.verbatim(columns), self.sheet.table.spelling
        is_alike = self.spelling.is_text and (own.decimal == ",") == (self.spelling.decimal == ",")
        if own.is_text and not is_alike:
            frame = pl.DataFrame([_typed(column, own) for column in frame])
        return frame[self.rows]


def _typed(column: pl.Series, spelling: Spelling) -> pl.Series:
    """Text as numbers or words, since the other table's spelling would misread it."""
    if column.dtype != pl.String:
        return column
    dtype = number_types_of(column.to_frame(), spelling.decimal).get(column.name)
    if dtype == pl.Float64:
        return pl.Series(column.name, parse_numbers(column, spelling.decimal)[0], nan_to_null=True)
    if dtype == pl.Int64:
        return column.str.strip_chars().cast(dtype, strict=False)
    return column.replace(spelling.gaps, None).str.strip_prefix(LITERAL)


@dataclass(frozen=True)
class JoinedTable:
    """A table, whose column at ``key`` holds ids, and then the sheet's columns."""

    table: InputTable
    key: int
    sheet: Sheet

    @classmethod
    def of(cls, table: InputTable, sheet: Sheet) -> "JoinedTable":
        header = Header(table)
        key = id_position(header, sheet.on)
        own = {name for k, name in enumerate(header.names) if k != key}
        if both := [name for name in Header(sheet.table).names if name in own]:
            raise InputError(
                f"{table.name} and {sheet.table.name} both have {quote_names(both)}. Rename or "
                "remove one of each."
            )
        return cls(table, key, sheet)

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def spelling(self) -> Spelling:
        return self.table.spelling

    @property
    def headings(self) -> Sequence[str]:
        own = list(self.table.headings)
        if not Header(self.table).matches(self.sheet.on):
            own[self.key] = self.sheet.on
        return [*own, *self.sheet.table.headings]

    @property
    def annotations(self) -> Annotations:
        """The ids name rows, so they are used only if a fit names them."""
        own, more = self.table.annotations, self.sheet.table.annotations
        return replace(
            own,
            row_names=own.row_names | {self.headings[self.key]},
            periods=own.periods | more.periods,
            **{
                kind: {**getattr(more, kind), **getattr(own, kind)}  # type: ignore[arg-type]
                for kind in ("categories", "value_labels", "descriptions", "formats", "originals")
            },
        )

    @property
    def remarks(self) -> list[Caution]:
        return [*self.table.remarks, *self.sheet.table.remarks]

    @property
    def tables(self) -> list["JoinedTable"]:
        """One for each file, if the table is several."""
        return [replace(self, table=file) for file in getattr(self.table, "tables", [self.table])]

    def other_types(self, columns: Mapping[str, int]) -> Collection[str]:
        own, more = split_at(len(self.table.headings), columns)
        return {*self.table.other_types(own), *self.sheet.table.other_types(more)}

    def ids(self, chunk: Chunk) -> Cells:
        return chunk.read({}, {self.sheet.on: self.key})

    def chunks(self, positions: Collection[int], *, small: bool = False) -> Iterator[Chunk]:
        width = len(self.table.headings)
        if small:  # A glance is for the kinds of columns, and so needs no ids.
            own = {k for k in positions if k < width}
            for chunk in self.table.chunks({*own, self.key}, small=True):
                yield Beside(chunk, width, self.sheet.table)
            return
        for chunk in self.table.chunks({*(k for k in positions if k < width), self.key}):
            rows = self.sheet.rows_of(self.ids(chunk).labels[self.sheet.on])
            more = _SheetRows(self.sheet, rows, chunk.spelling)
            yield Beside(chunk, width, more, self.sheet.table.name)

    def split(self) -> Sequence["JoinedTable"]:
        return [replace(self, table=part) for part in self.table.split()]


def count_matches(tables: Iterator[JoinedTable], name: str, are_row_names: bool) -> list[Caution]:
    """What each side lacks, from a pass over the ids. Only the names of rows may not repeat."""
    seen: set[str] = set()
    lacking: dict[str, None] = {}
    n_rows = n_lacking = 0
    for table in tables:
        sheet = table.sheet
        for chunk in table.table.chunks([table.key]):
            cells = table.ids(chunk)
            ids = cells.labels[sheet.on].spelled(sheet.are_codes)
            ids = ids if cells.blank is None else ids.select(np.flatnonzero(~cells.blank))
            for each in _text(ids) if are_row_names else ids.used_names().to_list():
                if are_row_names and each in seen:
                    raise _repeated(name, sheet.on, each)
                seen.add(each)
            absent = np.flatnonzero(sheet.rows_of(ids) == len(sheet.table.rows) - 1)
            n_rows, n_lacking = n_rows + len(ids.codes), n_lacking + len(absent)
            lacking |= dict.fromkeys(_text(ids.select(absent[:100])))
    if n_lacking == n_rows > 0:
        raise InputError(
            f"No {sheet.on} is in both tables. {name} has {quote_names(list(lacking), 3)}, and "
            f"{sheet.table.name} has {quote_names(list(sheet.rows), 3)}."
        )
    unused = [each for each in sheet.rows if each not in seen]
    said = (
        f"Joined {sheet.table.name} on {sheet.on}: {n_rows - n_lacking:,} of {n_rows:,} rows match."
    )
    if n_lacking:
        said += (
            f" It lacks the {sheet.on} of {n_lacking:,} row(s), whose cells from it are missing: "
            f"{quote_names(list(lacking)[:4])}{'...' if len(lacking) > 4 else ''}."
        )
    if unused:
        said += f" {len(unused):,} of its ids match no row: {quote_names(unused, 4)}."
    return [Caution("data" if n_lacking else "note", said)]
