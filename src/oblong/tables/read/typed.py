"""Tables whose columns have types: Parquet and Arrow files, and frames in memory."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import call
from typing import Any

import numpy as np
import polars as pl

from oblong.core.errors import Caution, InputError
from oblong.core.files import Stamp
from oblong.core.forking import require_polars
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.labels import Labels, encode_labels, is_dictionary
from oblong.core.threads import map_columns
from oblong.tables.read.cells import NO_ANNOTATIONS, Annotations, Cells, columns_of
from oblong.tables.read.spelling import Spelling, as_category

CHUNK_CELLS = 2**20
PART_ROWS = 2**21
_MIN_CHUNK_ROWS = 2048
_GLANCE = 100
_FEW_COLUMNS = 32  # Fetching so few costs less than listing the type of every column.


@contextmanager
def explaining(task: str, *others: type[Exception]) -> Iterator[None]:
    kinds: Any = (pl.exceptions.PolarsError, pl.exceptions.PanicException, *others)
    try:
        yield
    except kinds as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{task}: {reason}") from error


def locate_row(name: str, first_row: int, row: int) -> str:
    return f"{name}, row {first_row + row + 1:,}"


def _not_numbers(table: str, column: str, dtype: object) -> InputError:
    return InputError(
        f"{table}: column {column!r} holds {dtype} values. Convert them to numbers, leave the "
        f"column out with {option('drop')}, or code it with {as_category()}."
    )


def _is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)


@dataclass(frozen=True)
class PolarsTable:
    """A Polars frame, which is its own chunk, or a file that Polars scans in batches.

    ``rows`` numbers its rows within the whole table. ``keys`` are the frame's names for its
    columns, which unlike the ``headings`` are all different.
    """

    name: str
    frame: Any
    keys: Sequence[str]
    headings: Sequence[str]
    dtypes: Sequence[pl.DataType]
    rows: range
    spelling: Spelling
    annotations: Annotations
    remarks: Sequence[Caution] = ()
    blank: Array | None = None
    stamp: Stamp | None = None
    share: float = 1.0

    @classmethod
    def of(
        cls,
        name: str,
        frame: Any,
        spelling: Spelling,
        annotations: Annotations = NO_ANNOTATIONS,
        n_rows: int | None = None,
    ) -> "PolarsTable":
        schema, rows = frame.collect_schema(), range(len(frame) if n_rows is None else n_rows)
        keys = schema.names()
        return cls(name, frame, keys, keys, schema.dtypes(), rows, spelling, annotations)

    @property
    def expected_rows(self) -> int:
        return len(self.rows)

    def chunks(self, positions: Collection[int], *, small: bool = False) -> Iterator["PolarsTable"]:
        is_typed = not (
            self.spelling.is_text and any(self.dtypes[k] == pl.String for k in positions)
        )
        if (small and is_typed) or isinstance(self.frame, pl.DataFrame):
            yield self
            return
        size, start = max(_MIN_CHUNK_ROWS, CHUNK_CELLS // max(len(positions), 8)), 0
        watching = self.stamp.unchanged() if self.stamp else nullcontext()
        with watching, explaining(f"Cannot read {self.name}"):
            query = self.frame.select(pl.nth(sorted(positions)))
            is_short = 0 < len(self.rows) <= size  # Batches take half a millisecond to set up.
            for batch in [query.collect()] if is_short else query.collect_batches(chunk_size=size):
                if self.stamp:
                    self.stamp.check()
                rows = self.rows[start : (start := start + len(batch))]
                yield replace(self, frame=batch, rows=rows, share=len(rows) / (len(self.rows) or 1))

    def split(self) -> Sequence["PolarsTable"]:
        if self.blank is not None:
            return [self]
        return [
            replace(self, frame=self.frame.slice(k, PART_ROWS), rows=self.rows[k : k + PART_ROWS])
            for k in range(0, len(self.rows), PART_ROWS)
        ]

    def other_types(self, columns: Mapping[str, int]) -> Collection[str]:
        words = (pl.String, pl.Categorical, pl.Enum)
        dtypes = {name: self.dtypes[k] for name, k in columns.items()}
        others = {name for name, kind in dtypes.items() if not (_is_number(kind) or kind in words)}
        periods = self.annotations.periods
        return others | {name for name, k in columns.items() if self.headings[k] in periods}

    def kinds(self, columns: Mapping[str, int]) -> dict[str, bool]:
        kinds, texts = {}, {}
        for name, k in columns.items():
            if self.spelling.is_text and self.dtypes[k] == pl.String:
                texts[name] = k
            else:  # Dates count as numbers so that reading refuses them, and makes no dummies.
                is_quantity = _is_number(self.dtypes[k]) or self.dtypes[k].is_temporal()
                is_quantity |= self.headings[k] in self.annotations.periods
                kinds[name] = is_quantity and self.headings[k] not in self.annotations.categories
        return kinds | (self.spelling.tell_kinds(self.verbatim(texts), texts) if texts else {})

    def verbatim(self, columns: Mapping[str, int]) -> pl.DataFrame:
        frame = self.frame[[self.keys[position] for position in columns.values()]]
        frame.columns = list(columns)
        return frame

    def read(self, numbers: Mapping[str, int], labels: Mapping[str, int]) -> Cells:
        frame, spelling = self.verbatim({**numbers, **labels}), self.spelling
        locate = partial(locate_row, self.name, self.rows.start)
        odd = {name: self.dtypes[k] for name, k in numbers.items() if self.dtypes[k] != pl.Float64}
        for name, dtype in odd.items():
            if not (_is_number(dtype) or dtype in (pl.String, pl.Categorical, pl.Enum)):
                raise _not_numbers(self.name, name, dtype)
        texts = {name: numbers[name] for name in odd if not _is_number(odd[name])}
        typed = pl.DataFrame([frame[name] for name in numbers if name not in texts])
        values = spelling.without_codes(columns_of(typed))
        if texts:
            values |= spelling.read_numbers(frame[list(texts)].cast(pl.String), texts, locate)

        def read_labels(name: str) -> Labels:
            with explaining(f"{self.name}: cannot use column {name!r} as a category"):
                return spelling.read_labels(self._ordered(frame[name], labels[name]), locate)

        coded = dict(zip(labels, map_columns(read_labels, labels, frame.height), strict=True))
        gap = None if texts or spelling.missing else ""
        return Cells(frame.height, values, coded, locate, self.blank, gap=gap)

    def _ordered(self, column: pl.Series, position: int) -> pl.Series:
        """A column with its levels in the order that the file declares, if it declares them all."""
        levels = self.annotations.categories.get(self.headings[position])
        if levels is None:
            return column
        ordered = column.cast(pl.String).cast(pl.Enum(levels.cast(pl.String)), strict=False)
        return ordered if ordered.null_count() == column.null_count() else column


@dataclass(frozen=True)
class PandasTable:
    """A pandas frame, read without PyArrow and without a copy. It is its own chunk."""

    name: str
    frame: Any
    spelling: Spelling
    share: float = 1.0
    annotations = NO_ANNOTATIONS
    remarks = ()

    @property
    def headings(self) -> Sequence[str]:
        return [str(name) for name in self.frame.columns]

    def chunks(self, positions: Collection[int], *, small: bool = False) -> Iterator["PandasTable"]:
        return iter([self])

    def split(self) -> Sequence["PandasTable"]:
        starts = range(0, len(self.frame), PART_ROWS)
        return [replace(self, frame=self.frame.iloc[k : k + PART_ROWS]) for k in starts]

    def other_types(self, columns: Mapping[str, int]) -> Collection[str]:
        from pandas.api.types import infer_dtype

        dtypes, times = self._dtypes, ("date", "time", "period")
        unclear = {name: k for name, k in columns.items() if dtypes[k].kind in "OmM"}
        others = (pair for pair in self._series(unclear) if not _starts_with_text(pair[1]))
        return {name for name, column in others if infer_dtype(column).startswith(times)}

    def _series(self, columns: Mapping[str, int]) -> Iterator[tuple[str, Any]]:
        frame, keys, held = self.frame, self.frame.columns, self._held
        is_plain = keys.is_unique and keys.nlevels == 1  # By name is several times as fast.
        for name, k in columns.items():
            if k not in held:
                held[k] = frame[keys[k]] if is_plain else frame.iloc[:, k]
            yield name, held[k]

    @cached_property
    def _held(self) -> dict[int, Any]:
        return {}

    @cached_property
    def _dtypes(self) -> list[Any]:
        return list(self.frame.dtypes)

    def kinds(self, columns: Mapping[str, int]) -> dict[str, bool]:
        from pandas.api.types import infer_dtype

        words = ("string", "categorical", "mixed", "mixed-integer", "interval")
        kinds = dict.fromkeys(columns, True)
        if len(columns) > _FEW_COLUMNS:
            columns = {name: k for name, k in columns.items() if self._dtypes[k].kind in "OU"}
        for name, column in self._series(columns):
            if column.dtype.kind not in "OU":
                continue
            if _starts_with_text(column):
                kinds[name] = False
            elif column.dtype == object and not column.notna().any():
                del kinds[name]
            else:
                kinds[name] = infer_dtype(column) not in words and not is_dictionary(column.dtype)
        return kinds

    def verbatim(self, columns: Mapping[str, int]) -> pl.DataFrame:
        cells = {name: _as_polars(column) for name, column in self._series(columns)}
        return pl.DataFrame(cells)

    def read(self, numbers: Mapping[str, int], labels: Mapping[str, int]) -> Cells:
        locate, spelling = partial(locate_row, self.name, 0), self.spelling
        if labels or spelling.missing:
            require_polars()
        values = self._short_columns(numbers) if len(numbers) > len(self.frame) else {}
        others = {name: k for name, k in numbers.items() if name not in values}
        jobs: list[Callable[[], Any]]
        jobs = [partial(self._numbers, *pair) for pair in self._series(others)]
        jobs += [partial(spelling.read_labels, each, locate) for _, each in self._series(labels)]
        found = list(map_columns(call, jobs, len(self.frame)))
        values |= dict(zip(others, found, strict=False))
        coded = dict(zip(labels, found[len(others) :], strict=True))
        gap = None if spelling.missing else ""
        return Cells(len(self.frame), spelling.without_codes(values), coded, locate, gap=gap)

    def _short_columns(self, columns: Mapping[str, int]) -> dict[str, Array]:
        """The numeric columns of a wide frame in one call, rather than one for each."""
        plain = {name: k for name, k in columns.items() if self._dtypes[k].kind in "fiub"}
        block = self.frame.iloc[:, list(plain.values())].to_numpy(np.float64, na_value=np.nan)
        return dict(zip(plain, np.ascontiguousarray(block.T), strict=True))

    def _numbers(self, name: str, column: Any) -> Array:
        if column.dtype.kind in "mMc":
            raise _not_numbers(self.name, name, column.dtype)
        if column.dtype.kind in "fiub":
            return _as_floats(column)
        require_polars()
        cells = encode_labels(column, self.spelling.missing).text().tolist()
        text = pl.DataFrame({name: cells}, {name: pl.String})
        locate = partial(locate_row, self.name, 0)
        return Spelling().read_numbers(text, {name: 0}, locate)[name]


def _starts_with_text(column: Any) -> bool:
    """One word makes a column text, which spares a look at every row."""
    return any(isinstance(value, str) for value in column.array[:_GLANCE])


def _as_floats(column: Any) -> Array:
    if isinstance(column.dtype, np.dtype):  # pandas would search these for gaps too.
        return column.to_numpy().astype(np.float64, copy=False)
    return column.to_numpy(dtype=np.float64, na_value=np.nan)


def _as_polars(column: Any) -> pl.Series:
    if column.dtype.kind in "fiub":
        return pl.Series(_as_floats(column), nan_to_null=True)
    return pl.Series(encode_labels(column).spelled(True).text().tolist(), dtype=pl.String)
