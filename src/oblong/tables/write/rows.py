"""Rows on their way to a file, and what every format does with them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from oblong.core.errors import InputError, quote_names
from oblong.core.records import Array
from oblong.tables.read.spelling import Spelling, stack, unstack


@dataclass(frozen=True)
class OutputRows:
    """Columns ``copied`` from a table that has this ``spelling``, and new ones to follow them."""

    copied: pl.DataFrame
    spelling: Spelling
    added: Sequence[pl.Series] = ()

    @property
    def spelled(self) -> list[str]:
        """The columns whose text may stand for numbers or gaps."""
        return names_of(self.copied, pl.String) if self.spelling.is_text else []

    def joined(self) -> pl.DataFrame:
        return pl.DataFrame([*self.copied.get_columns(), *self.added])


def names_of(frame: pl.DataFrame, *dtypes: object) -> list[str]:
    return [name for name, dtype in frame.schema.items() if dtype in dtypes]


def with_columns(frame: pl.DataFrame, new: Collection[pl.Series]) -> pl.DataFrame:
    """Replace columns, without planning a query over each of perhaps 50,000."""
    by_name = {column.name: column for column in new}
    return (
        pl.DataFrame([by_name.get(column.name, column) for column in frame]) if by_name else frame
    )


def changed(
    frame: pl.DataFrame, names: Sequence[str], change: Callable[[pl.Series], pl.Series]
) -> pl.DataFrame:
    """Change some columns of one type, in one operation however many there are."""
    if not names:
        return frame
    cells = stack(frame[list(names)])
    new = change(cells)
    return frame if new is cells else with_columns(frame, unstack(new, names).get_columns())


def spread_rows(values: Array, kept: Array | None, n_rows: int, name: str = "") -> pl.Series:
    """Values for the kept rows as a column of all rows, empty in the others."""
    column = pl.Series(
        name, values.tolist() if values.dtype == object else values, nan_to_null=True
    )
    if kept is None:
        return column
    positions = np.full(n_rows, len(kept))
    positions[kept] = np.arange(len(kept))
    return column.extend_constant(None, 1).gather(positions)


def check_new_names(new: Collection[str], copied: Sequence[str]) -> None:
    if taken := [name for name in copied if name in new]:
        raise InputError(
            f"The output would have two columns named {quote_names(taken)}. Rename one."
        )
