"""Tables that have a variable in each row, as gene expression does."""

from dataclasses import replace

import polars as pl

from oblong.core.errors import InputError
from oblong.tables.read.cells import Annotations, InputTable
from oblong.tables.read.layout import numbered_headings
from oblong.tables.read.spelling import LITERAL, numbers_as_text
from oblong.tables.read.totals import columns_to_add, without_totals
from oblong.tables.read.typed import PolarsTable


def transposed(table: InputTable, has_header: bool) -> PolarsTable:
    """The table turned, in memory. Its row names, or else its first column, become the headings."""
    headings, spelling = list(table.headings), replace(table.spelling, is_text=True, units={})
    named = [k for k, name in enumerate(headings) if name in table.annotations.row_names]
    first = named[0] if named else 0
    order = [first, *(k for k in range(len(headings)) if k != first)]
    columns = {str(k): k for k in order}
    pieces = [chunk.verbatim(columns) for chunk in table.chunks(order)]
    if not pieces or len(order) < 2:
        raise InputError(
            f"{table.name} needs a column of names and one of values to be transposed."
        )
    text = _as_text(pl.concat(pieces), spelling.decimal)
    text = text.filter(pl.any_horizontal(pl.all().is_not_null()))
    names = text.drop_in_place(str(first)).fill_null("").str.strip_prefix(LITERAL).to_list()
    frame, row_names = text.transpose(), frozenset[str]()
    labels = [headings[k] for k in order[1:]]
    added = {frame.columns[k]: k for k in columns_to_add(range(frame.width))}
    values, name = spelling.parse(frame, added)[0].T, f"{table.name}, transposed"
    rows, skipped = without_totals(values, range(len(labels)), name, lambda k: [labels[k]])
    if has_header:
        frame.insert_column(0, pl.Series("labels", labels, pl.String))
        names, row_names = [headings[first], *names], frozenset([headings[first]])
    turned = PolarsTable.of(name, frame[rows.start : rows.stop], spelling, Annotations(row_names))
    return replace(turned, headings=names, remarks=[*table.remarks, *skipped])


def _as_text(frame: pl.DataFrame, decimal: str | None) -> pl.DataFrame:
    return pl.DataFrame(
        [
            numbers_as_text(column, decimal) if column.dtype.is_float() else column.cast(pl.String)
            for column in frame
        ]
    )


def turn(text: pl.DataFrame, corner: str | None) -> pl.DataFrame:
    """Undo ``transposed``. ``corner`` names the column that was the header, if there was one."""
    headings = numbered_headings(text.height + 1)
    if corner is not None:
        headings = [corner, *text[corner].fill_null("").str.strip_prefix(LITERAL)]
        text = text.drop(corner)
    return text.transpose(include_header=True, header_name=headings[0], column_names=headings[1:])
