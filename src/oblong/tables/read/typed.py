"""Tables whose columns have types: Parquet and Arrow files, and frames in memory."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from oblong.core.errors import InputError
from oblong.core.forking import require_polars
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.labels import encode_labels
from oblong.tables.read.cells import Cells, columns_of
from oblong.tables.read.spelling import as_category, read_numbers, without_codes

CHUNK_CELLS = 2**20
PART_ROWS = 2**21
_MIN_CHUNK_ROWS = 2048


@contextmanager
def explaining(task: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{task}: {reason}") from error


def _locate(name: str, first_row: int, row: int) -> str:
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

    ``rows`` numbers its rows within the whole table.
    """

    name: str
    frame: Any
    headings: Sequence[str]
    dtypes: Sequence[pl.DataType]
    rows: range
    missing: tuple[str, ...] = ()
    share: float = 1.0

    @classmethod
    def of(cls, name: str, frame: Any, missing: tuple[str, ...] = ()) -> "PolarsTable":
        schema, is_file = frame.collect_schema(), isinstance(frame, pl.LazyFrame)
        n_rows = frame.select(pl.len()).collect().item() if is_file else len(frame)
        return cls(name, frame, schema.names(), schema.dtypes(), range(n_rows), missing)

    def chunks(self, positions: Collection[int], *, small: bool = False) -> Iterator["PolarsTable"]:
        if small or isinstance(self.frame, pl.DataFrame):
            yield self
            return
        size, start = max(_MIN_CHUNK_ROWS, CHUNK_CELLS // max(len(positions), 8)), 0
        with explaining(f"Cannot read {self.name}"):
            query = self.frame.select(pl.nth(sorted(positions)))
            for batch in query.collect_batches(chunk_size=size):
                rows = self.rows[start : (start := start + len(batch))]
                yield replace(self, frame=batch, rows=rows, share=len(rows) / (len(self.rows) or 1))

    def split(self) -> Sequence["PolarsTable"]:
        return [
            replace(self, frame=self.frame.slice(k, PART_ROWS), rows=self.rows[k : k + PART_ROWS])
            for k in range(0, len(self.rows), PART_ROWS)
        ]

    def kinds(self, columns: Mapping[str, int]) -> dict[str, bool]:
        # Dates count as numbers here so that reading refuses them, rather than making dummies.
        dtypes = {name: self.dtypes[position] for name, position in columns.items()}
        return {name: _is_number(it) or it.is_temporal() for name, it in dtypes.items()}

    def verbatim(self, columns: Mapping[str, int]) -> pl.DataFrame:
        frame = self.frame[[self.headings[position] for position in columns.values()]]
        frame.columns = list(columns)
        return frame

    def read(self, numbers: Mapping[str, int], labels: Mapping[str, int]) -> Cells:
        frame = self.verbatim({**numbers, **labels})
        locate = partial(_locate, self.name, self.rows.start)
        odd = {name: self.dtypes[k] for name, k in numbers.items() if self.dtypes[k] != pl.Float64}
        for name, dtype in odd.items():
            if not (_is_number(dtype) or dtype in (pl.String, pl.Categorical, pl.Enum)):
                raise _not_numbers(self.name, name, dtype)
        texts = {name: frame[name].cast(pl.String) for name in odd if not _is_number(odd[name])}
        typed = frame[[name for name in numbers if name not in texts]]
        values = columns_of(typed.cast(pl.Float64) if odd else typed)
        values |= read_numbers(pl.DataFrame(texts), None, self.missing, locate)
        coded = {}
        for name in labels:
            with explaining(f"{self.name}: cannot use column {name!r} as a category"):
                coded[name] = encode_labels(frame[name], self.missing)
        return Cells(frame.height, without_codes(values, self.missing), coded, locate)


def scan_file(name: str, path: Path, scan: Any, missing: tuple[str, ...]) -> PolarsTable:
    with explaining(f"Cannot read {name}"):
        return PolarsTable.of(name, scan(path, glob=False, hive_partitioning=False), missing)


@dataclass(frozen=True)
class PandasTable:
    """A pandas frame, read without PyArrow and without a copy. It is its own chunk."""

    name: str
    frame: Any
    missing: tuple[str, ...] = ()
    share: float = 1.0

    @property
    def headings(self) -> Sequence[str]:
        return [str(name) for name in self.frame.columns]

    def chunks(self, positions: Collection[int], *, small: bool = False) -> Iterator["PandasTable"]:
        return iter([self])

    def split(self) -> Sequence["PandasTable"]:
        starts = range(0, len(self.frame), PART_ROWS)
        return [replace(self, frame=self.frame.iloc[k : k + PART_ROWS]) for k in starts]

    def _series(self, columns: Mapping[str, int]) -> Iterator[tuple[str, Any]]:
        return ((name, self.frame.iloc[:, position]) for name, position in columns.items())

    def kinds(self, columns: Mapping[str, int]) -> dict[str, bool]:
        from pandas.api.types import infer_dtype

        dtypes, words = (
            list(self.frame.dtypes),
            ("string", "categorical", "mixed", "mixed-integer", "interval"),
        )
        objects = {name: k for name, k in columns.items() if dtypes[k].kind in "OU"}
        kinds = dict.fromkeys(columns, True)
        for name, column in self._series(objects):
            if column.dtype == object and not column.notna().any():
                del kinds[name]
            else:
                kinds[name] = infer_dtype(column) not in words
        return kinds

    def verbatim(self, columns: Mapping[str, int]) -> pl.DataFrame:
        return pl.DataFrame({name: column.to_list() for name, column in self._series(columns)})

    def read(self, numbers: Mapping[str, int], labels: Mapping[str, int]) -> Cells:
        if labels or self.missing:
            require_polars()
        locate = partial(_locate, self.name, 0)
        values = {name: self._numbers(name, column) for name, column in self._series(numbers)}
        coded = {name: encode_labels(column, self.missing) for name, column in self._series(labels)}
        return Cells(len(self.frame), without_codes(values, self.missing), coded, locate)

    def _numbers(self, name: str, column: Any) -> Array:
        if column.dtype.kind in "mMc":
            raise _not_numbers(self.name, name, column.dtype)
        if column.dtype.kind in "fiub":
            return column.to_numpy(dtype=np.float64, na_value=np.nan)
        require_polars()
        text = pl.DataFrame(
            {name: encode_labels(column, self.missing).text().tolist()}, {name: pl.String}
        )
        return read_numbers(text, None, (), partial(_locate, self.name, 0))[name]
