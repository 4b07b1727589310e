"""Parsing a chunk of delimited text. Polars takes the regular chunks, and misreads the others."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.labels import Labels
from oblong.tables.read.cells import Cells, columns_of
from oblong.tables.read.dialect import Dialect
from oblong.tables.read.fields import Line, is_blank
from oblong.tables.read.sample import clear_kinds
from oblong.tables.read.spelling import LITERAL, MISSING_LABELS, Spelling, stack, unguard, unstack
from oblong.tables.read.structure import count_bytes, has_empty_field, has_padded_number, is_regular
from oblong.tables.read.text import Text

_NEWLINE, _SPACE = b"\n "


def _single_spaced(data: bytes) -> bytes:
    codes = np.frombuffer(b"\n" + data.replace(b"\t", b" "), np.uint8)
    is_extra = (codes[1:] == _SPACE) & ((codes[:-1] == _SPACE) | (codes[:-1] == _NEWLINE))
    return codes[1:][~is_extra].tobytes().replace(b" \r", b"\r").replace(b" \n", b"\n")


def records(data: bytes, dialect: Dialect) -> list[Line]:
    """The rows in some data. With one column, an empty line is a missing value."""
    lines = dialect.splitter.split(data.decode())
    return [line for line in lines if line.fields or len(dialect.headings) == 1]


@dataclass(frozen=True)
class DelimitedChunk:
    """Whole rows of text. ``locate`` names the file and line of one."""

    text: Text
    dialect: Dialect
    data: bytes
    share: float
    locate: Callable[[int], str]

    @property
    def spelling(self) -> Spelling:
        return self.dialect.spelling

    def read(self, numbers: Mapping[str, int], labels: Mapping[str, int]) -> Cells:
        frame = self._parse_typed(numbers, labels)
        if frame is None and (words := self._unseen_gaps()):
            dialect = replace(self.dialect, common_missing=[*self.dialect.common_missing, *words])
            return replace(self, dialect=dialect).read(numbers, labels)
        cells = self._cells(frame, numbers, labels)
        if any(map(self._may_quote_gap, cells.labels.values())) and self._marked is not self:
            return self._marked.read(numbers, labels)
        return cells

    def _unseen_gaps(self) -> list[str]:
        """Words for a gap that start a field here, but that the table's first lines lack."""
        known, data = (*self.dialect.common_missing, *self.spelling.not_missing), self.data
        edges = (self.dialect.separator, "\n")
        return [
            word
            for word in MISSING_LABELS
            if word not in known and all(letter in data for letter in word.encode())
            if any((edge + word).encode() in data for edge in edges)
        ]

    def _may_quote_gap(self, labels: Labels) -> bool:
        """Whether some label was taken for a gap by a word that the chunk has in quotes."""
        if b'"' not in self.data or not labels.is_missing().any():
            return False
        words = {
            *self.dialect.common_missing,
            *labels.names.filter(labels.names.is_in(MISSING_LABELS)),
        }
        return any(f'"{word}"'.encode() in self.data for word in words)

    def _cells(
        self, frame: pl.DataFrame | None, numbers: Mapping[str, int], labels: Mapping[str, int]
    ) -> Cells:
        """From the typed ``frame``, or without one from the columns as text."""
        spelling, blank, null = self.spelling, None, None
        if frame is not None:
            typed = frame.drop(labels) if labels else frame
            values, null = spelling.without_codes(columns_of(typed)), self._null_spelling(frame)
        else:
            frame, blank = self._text({**numbers, **labels})
            values = spelling.read_numbers(frame, numbers, self.locate)
        coded = {
            name: spelling.read_labels(self._unguarded(frame[name]), self.locate) for name in labels
        }
        cells = Cells(frame.height, values, coded, self.locate, blank)
        if null is None:
            return cells
        only_nulls = {
            column.name
            for column in frame
            if np.count_nonzero(cells.is_missing(column.name)) == column.null_count()
        }
        gap = null if only_nulls >= numbers.keys() else None
        return replace(cells, gap=gap, label_gaps=dict.fromkeys(only_nulls & labels.keys(), null))

    def _null_spelling(self, frame: pl.DataFrame) -> str | None:
        """The spelling that Polars made its nulls of, if there are some and it can only be one."""
        seen = self.dialect.common_missing
        if len(seen) > 1 or not any(column.has_nulls() for column in frame):
            return None
        if not seen:
            return ""
        return None if has_empty_field(self.data, self.dialect.separator) else seen[0]

    def kinds(self, columns: Mapping[str, int]) -> dict[str, bool]:
        return self.spelling.tell_kinds(self._text(columns)[0], columns)

    def verbatim(self, columns: Mapping[str, int]) -> pl.DataFrame:
        frame = self._marked._text(columns)[0][list(columns)]
        is_guarded = columns and b"'" in self.data
        return unstack(unguard(stack(frame)), frame.columns) if is_guarded else frame

    def _unguarded(self, cells: pl.Series) -> pl.Series:
        may_be_guarded = cells.dtype == pl.String and b"'" in self.data
        return unguard(cells) if may_be_guarded and cells.str.starts_with("'").any() else cells

    @cached_property
    def _marked_data(self) -> bytes | None:
        words = [
            missing_label
            for missing_label in MISSING_LABELS
            if missing_label not in self.spelling.missing
        ]
        if self.dialect.quotes_all or b'"' not in self.data:
            return None
        edge = re.escape(self.dialect.separator) + r"\r\n "
        pattern = rf'"(?<![^{edge}]")({"|".join(map(re.escape, words))})"(?=[{edge}])'
        data, count = re.subn(pattern.encode(), rf'"{LITERAL}\1"'.encode(), self.data)
        return data if count else None

    @property
    def _marked(self) -> "DelimitedChunk":
        """The chunk with each quoted "NA" marked as text, since parsing forgets the quotes."""
        return self if self._marked_data is None else replace(self, data=self._marked_data)

    def _parse_typed(
        self, numbers: Mapping[str, int], labels: Mapping[str, int]
    ) -> pl.DataFrame | None:
        """Labels that are whole numbers are read as integers, unless 007 might pass for 7."""
        dialect, spelling, columns = self.dialect, self.spelling, {**numbers, **labels}
        # Polars takes a point for a decimal mark even when told that commas are.
        if (spelling.decimal == "," and b"." in self.data) or numbers.keys() & labels:
            return None
        if spelling.units.keys() & numbers.values():
            return None
        missing = [text for text in dialect.common_missing if text not in spelling.not_missing]
        dtypes: dict[str, Any] = dict.fromkeys(numbers, pl.Float64())
        dtypes |= {name: pl.Boolean() for name, k in numbers.items() if k in dialect.truth_values}
        whole = [name for name, position in labels.items() if position in dialect.whole]
        if whole and not has_padded_number(self.data, dialect.separator):
            frame = self._parse(columns, dtypes | dict.fromkeys(whole, pl.Int64()), missing)
            if frame is not None and not any(frame[name].lt(0).any() for name in whole):
                return frame
        return self._parse(columns, dtypes, missing)

    def _text(self, columns: Mapping[str, int]) -> tuple[pl.DataFrame, Array | None]:
        frame = self._parse(columns, {}, [])
        if frame is not None:
            return frame, None
        rows, blank = self._irregular_rows
        cells = {name: [fields[k] or None for fields in rows] for name, k in columns.items()}
        return pl.DataFrame(cells, schema=dict.fromkeys(columns, pl.String)), blank

    def _parse(
        self, columns: Mapping[str, int], dtypes: Mapping[str, Any], missing: list[str]
    ) -> pl.DataFrame | None:
        """Some columns, as text unless ``dtypes`` has them; None if Polars cannot be trusted."""
        dialect, data, text = self.dialect, self.data, pl.String()
        if dialect.splitter.cuts:
            return None
        if dialect.separator == " " and b'"' not in data:
            data = _single_spaced(data)
        width = len(dialect.headings)
        fields: list[tuple[str, Any]] = [(f"\0{k}", text) for k in range(width)]
        for name, position in columns.items():
            fields[position] = (name, dtypes.get(name, text))
        selection = sorted({*columns.values(), width - 1})
        try:
            frame = pl.read_csv(
                data,
                has_header=False,
                schema=dict(fields),
                columns=None if len(selection) == width else selection,
                separator=dialect.separator,
                decimal_comma=self.spelling.decimal == ",",
                null_values=missing or None,
            )
        except pl.exceptions.PolarsError:
            return None
        # A short row ends in a null. With none of those, a long row shows in the separators' count.
        last, n_separators = frame.to_series(-1), frame.height * (width - 1)
        has_blank = last.has_nulls() and (last.is_null() & frame.to_series(0).is_null()).any()
        if width - 1 not in columns.values():
            frame = frame.drop(last.name)
        if not last.has_nulls() and (len(dtypes) == width or b'"' not in data):
            is_checked = len(selection) == width  # Polars itself then refuses a long row.
            is_even = is_checked or count_bytes(data, dialect.separator) == n_separators
            return frame if is_even else None
        if has_blank:
            blank = re.compile(rb'\n[ "%b]*\r?\n' % re.escape(dialect.separator.encode()))
            if blank.match(b"\n" + data[: 4 * width]) or blank.search(data):
                return None
        is_even = is_regular(data, dialect.separator, width, frame.height, last.has_nulls())
        return frame if is_even else None

    @cached_property
    def _irregular_rows(self) -> tuple[list[list[str]], Array]:
        headings = self.dialect.headings
        width = len(headings)
        n_named = 1 + max((k for k, heading in enumerate(headings) if heading.strip()), default=0)
        with self.text.decoding():
            lines = records(self.data, self.dialect)
        rows = [line.fields for line in lines]
        blank = np.array(list(map(is_blank, rows)), dtype=bool)
        for row, fields in enumerate(rows):
            if lines[row].has_stray_quote:
                raise InputError(
                    f"{self.locate(row)}: a quote is never closed in its row. Delete it, or put "
                    "the cell in quotes and double those inside."
                )
            if len(fields) == width:
                continue
            if not blank[row] and (len(fields) < n_named or not is_blank(fields[width:])):
                raise InputError(
                    f"{self.locate(row)} has {len(fields):,} field(s) but the header has "
                    f"{n_named:,}. Correct or delete the line that starts {fields[0][:40]!r}, or "
                    f"check the {option('separator')} and {option('header')}."
                )
            fields += [""] * (width - len(fields))
        return rows, blank


@dataclass(frozen=True)
class SniffedChunk(DelimitedChunk):
    """No rows, but the ``sample`` of cells behind the dialect, which shows most columns' kinds."""

    sample: pl.Series

    def kinds(self, columns: Mapping[str, int]) -> dict[str, bool]:
        return clear_kinds(self.sample, len(self.dialect.headings), columns, self.spelling)
