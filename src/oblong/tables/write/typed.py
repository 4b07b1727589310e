"""Writing formats whose columns have types: their staging, and Parquet and Arrow."""

import io
import json
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import polars as pl

from oblong.tables.read.arrow import METADATA_KEY, PARQUET_SUFFIXES
from oblong.tables.read.cells import Annotations
from oblong.tables.read.spelling import (
    LITERAL,
    MISSING_LABELS,
    Spelling,
    number_types,
    parse_numbers,
    stack,
)
from oblong.tables.write.rows import OutputRows, changed, names_of, with_columns

# In Arrow's newer layout, a column cut from a longer one is written with all that one's text.
_COMPACT = pl.CompatLevel.oldest()

FindCodes = Callable[[list[str]], Collection[str]]


class Staged:
    """Rows that wait on disk until all have been seen, since one cell can decide a column's type.

    A column that came as text becomes numbers only if no cell would change. ``literal`` are the
    spellings of a gap, such as NA, that some cell has as real text.
    """

    def __init__(
        self,
        file: IO[bytes],
        parts: Iterable[OutputRows],
        spelling: Spelling,
        find_codes: FindCodes,
    ) -> None:
        self.file, self.spelling = file, spelling
        self.literal: set[str] = set()
        self.is_text = True
        self.categories: dict[str, pl.Series] = {}
        self.enums: set[str] = set()
        self._parts: list[tuple[int, list[str], pl.DataFrame]] = []
        self._numbers = number_types(self._stored(parts), spelling.decimal, find_codes)
        samples = (self._converted(empty, spelled) for _, spelled, empty in self._parts)
        self.sample = pl.concat(samples, how="vertical_relaxed")

    def _stored(self, parts: Iterable[OutputRows]) -> Iterator[pl.DataFrame]:
        for part in parts:
            frame, spelled = part.joined(), part.spelled
            for name in names_of(frame, pl.Enum, pl.Categorical):
                frame = with_columns(frame, [self._without_levels(frame[name])])
            size = self.file.write(frame.write_ipc(None, compat_level=_COMPACT).getbuffer())
            self._parts.append((size, spelled, frame.clear()))
            self.is_text &= part.spelling.is_text
            if spelled:
                cells = stack(frame[spelled])
                marked = cells.filter(cells.str.starts_with(LITERAL)).unique()
                self.literal |= set(marked.str.strip_prefix(LITERAL))
                yield frame[spelled]

    def _without_levels(self, column: pl.Series) -> pl.Series:
        """A category as text, once its levels are noted. They may differ from part to part."""
        text = column.cast(pl.String)
        levels = text.drop_nulls()
        if isinstance(column.dtype, pl.Enum):
            levels = column.dtype.categories
            self.enums.add(column.name)
        known = self.categories.get(column.name, text.clear())
        self.categories[column.name] = pl.concat([known, levels]).unique(maintain_order=True)
        return text

    def _converted(self, frame: pl.DataFrame, spelled: list[str]) -> pl.DataFrame:
        for dtype, convert in (
            (pl.Int64, lambda column: column.str.strip_chars().cast(pl.Int64, strict=False)),
            (pl.Float64, self._as_floats),
            (pl.String, self._as_words),
        ):
            names = [name for name in spelled if self._numbers.get(name, pl.String) == dtype]
            frame = changed(frame, names, convert)
        return frame

    def _as_floats(self, cells: pl.Series) -> pl.Series:
        return pl.Series(parse_numbers(cells, self.spelling.decimal)[0], nan_to_null=True)

    def _as_words(self, cells: pl.Series) -> pl.Series:
        if self.is_text and not self.literal:  # The file will say that its NA is a gap.
            return cells
        gaps = [label for label in MISSING_LABELS if label not in self.spelling.not_missing]
        return cells.replace(gaps, None).str.strip_prefix(LITERAL)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        self.file.seek(0)
        for size, spelled, _ in self._parts:
            frame = self._converted(pl.read_ipc(io.BytesIO(self.file.read(size))), spelled)
            pairs = zip(frame, self.sample.dtypes, strict=True)
            yield with_columns(
                frame, [column.cast(dtype) for column, dtype in pairs if column.dtype != dtype]
            )


@contextmanager
def staging(
    path: Path, parts: Iterable[OutputRows], spelling: Spelling, find_codes: FindCodes
) -> Iterator[Staged]:
    with tempfile.TemporaryFile(dir=path.parent) as file:
        yield Staged(file, parts, spelling, find_codes)


def write_arrow(
    file: IO[bytes], suffix: str, rows: Staged, about: Annotations, units: Mapping[str, str]
) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    levels = _levels(rows, about)
    schema = rows.sample.to_arrow(compat_level=_COMPACT).schema
    for name, (_, field) in levels.items():
        schema = schema.set(schema.get_field_index(name), field)
    originals = _originals(rows, about)
    for name, (_, values) in originals.items():
        schema = schema.set(schema.get_field_index(name), pa.field(name, values.type))
    schema = schema.with_metadata(_metadata(rows, about, units, schema))
    start = pa.ipc.new_stream if suffix == ".arrows" else pa.ipc.new_file
    if suffix in PARQUET_SUFFIXES:
        start = partial(pq.ParquetWriter, compression="zstd")
    with start(file, schema) as writer:
        for frame in rows:
            table = frame.to_arrow(compat_level=_COMPACT)
            for name, (values, field) in levels.items():
                codes = frame[name].replace_strict(
                    values, range(len(values)), return_dtype=pl.Int32
                )
                coded = pa.DictionaryArray.from_arrays(
                    codes.to_arrow(),
                    values.to_arrow(compat_level=_COMPACT),
                    ordered=field.type.ordered,
                )
                table = table.set_column(schema.get_field_index(name), field, coded)
            for name, (texts, values) in originals.items():
                at = frame[name].replace_strict(texts, range(len(texts)), return_dtype=pl.Int32)
                table = table.set_column(
                    schema.get_field_index(name), name, values.take(at.to_arrow())
                )
            writer.write_table(table)


def _originals(rows: Staged, about: Annotations) -> dict[str, tuple[list[str], Any]]:
    """The text of each of pandas' periods and intervals, and those values in Arrow's form."""
    found = {}
    for name, values in about.originals.items():
        if values and name in rows.sample.columns:
            import pandas as pd

            found[name] = list(values), pd.array(list(values.values())).__arrow_array__()
    return found


def _levels(rows: Staged, about: Annotations) -> dict[str, tuple[pl.Series, Any]]:
    """The levels of each category, which every batch must share, and its field in the schema."""
    import pyarrow as pa

    found = {}
    for name, dtype in rows.sample.schema.items():
        stored = rows.categories.get(name)
        declared = about.categories.get(name)
        if stored is None and declared is None:
            continue
        values = pl.concat([each.cast(dtype) for each in (declared, stored) if each is not None])
        values = values.unique(maintain_order=True)
        is_ordered, metadata = name in rows.enums, None
        if declared is not None and about.schema is not None and name in about.schema.names:
            is_ordered = getattr(about.schema.field(name).type, "ordered", False)
        elif is_ordered:  # Polars knows an Enum by the note that it leaves in the field.
            metadata = pl.DataFrame(schema={name: pl.Enum(values)}).to_arrow().schema[0].metadata
        kind = pa.dictionary(pa.int32(), values.to_arrow(compat_level=_COMPACT).type, is_ordered)
        found[name] = values, pa.field(name, kind, metadata=metadata)
    return found


def _metadata(
    rows: Staged, about: Annotations, units: Mapping[str, str], schema: Any
) -> dict[bytes, str]:
    names, spelling = set(schema.names), rows.spelling
    own: dict[str, Any] = {
        "row_names": sorted(about.row_names & names),
        "value_labels": {
            key: list(labels.items()) for key, labels in about.value_labels.items() if key in names
        },
    }
    if rows.is_text:
        own["text"] = {
            "decimal": spelling.decimal,
            "units": {name: unit for name, unit in units.items() if name in names},
            "not_missing": sorted({*spelling.not_missing, *rows.literal}),
        }
    if about.schema is None or about.schema.pandas_metadata is None:
        return {METADATA_KEY: json.dumps(own)}
    pandas, before = about.schema.pandas_metadata, about.schema
    pandas["index_columns"] = [
        name for name in pandas["index_columns"] if not isinstance(name, str) or name in names
    ]
    widened = {
        field.name
        for field in before
        if field.name in names
        and "int" in str(field.type)
        and rows.sample[field.name].dtype.is_float()
    }
    pandas["columns"] = [
        column for column in pandas["columns"] if column["field_name"] in names - widened
    ]
    return {METADATA_KEY: json.dumps(own), b"pandas": json.dumps(pandas)}
