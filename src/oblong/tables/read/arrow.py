"""Parquet and Arrow, with what pandas and oblong record about their columns."""

import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from oblong.core.errors import InputError
from oblong.core.files import Stamp
from oblong.tables.read.cells import Annotations, ReadOptions
from oblong.tables.read.pandas_types import as_text, pandas_values, without_pandas_types
from oblong.tables.read.spelling import Spelling, number_types_of, parse_numbers
from oblong.tables.read.typed import PolarsTable, explaining

ARROW_SUFFIXES = (".arrow", ".arrows", ".feather", ".ipc")
PARQUET_SUFFIXES = (".parquet", ".pq")
PARQUET_START, ARROW_START, STREAM_START = b"PAR1", b"ARRO", b"\xff\xff\xff\xff"
METADATA_KEY = b"oblong"
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def open_arrow(
    name: str, content: Stamp | bytes, options: ReadOptions, added: Sequence[pl.Series] = ()
) -> PolarsTable:
    """Open Parquet, or Arrow as a file or a stream. Each of ``added`` is a constant column."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    stamp = None if isinstance(content, bytes) else content
    source: Any = content if stamp is None else stamp.path
    with (
        explaining(f"Cannot read {name}", pa.ArrowException, OSError, TypeError),
        without_pandas_types(),
        io.BytesIO(source) if stamp is None else stamp.path.open("rb") as file,
    ):
        start, first_rows = file.read(4), None
        file.seek(0)
        if start == PARQUET_START:
            parquet = pq.ParquetFile(file)
            frame = pl.scan_parquet(source, glob=False, hive_partitioning=False)
            schema, n_rows = parquet.schema_arrow, parquet.metadata.num_rows

            first_rows = partial(parquet.read_row_group, 0)
        elif start == ARROW_START:
            reader = pa.ipc.open_file(file)
            # Polars refuses the code of -1 that pandas leaves under a missing category.
            if _categories(reader.schema):
                return from_arrow(name, reader.read_all(), options)
            frame = pl.scan_ipc(source, glob=False, hive_partitioning=False)
            schema, n_rows = reader.schema, frame.select(pl.len()).collect().item()
        else:
            return from_arrow(name, pa.ipc.open_stream(file).read_all(), options)
        frame = frame.with_columns(
            pl.lit(column[0], column.dtype).alias(column.name)
            for column in added
            if column.name not in schema.names
        )
        return replace(_annotated(name, frame, n_rows, schema, first_rows, options), stamp=stamp)


def _categories(schema: Any) -> list[str]:
    """The dictionaries that say more than their text: pandas', ordered ones, and those of numbers.

    Polars reads its own Enum whole, by the note that it leaves in the field.
    """
    import pyarrow as pa

    return [
        field.name
        for field in schema
        if pa.types.is_dictionary(field.type)
        and not any(key.startswith(b"_PL_") for key in field.metadata or ())
        and (
            b"pandas" in (schema.metadata or ())
            or field.type.ordered
            or "string" not in str(field.type.value_type)
        )
    ]


def from_arrow(name: str, table: Any, options: ReadOptions) -> PolarsTable:
    table = table.unify_dictionaries() if _have_several(table) else table
    return _annotated(name, pl.DataFrame(table), len(table), table.schema, lambda _: table, options)


def from_pandas(name: str, frame: Any, options: ReadOptions) -> PolarsTable:
    """A copy of a small frame without its index, which unlike the frame can be copied out."""
    import pyarrow as pa

    with explaining(f"Cannot read {name}", pa.ArrowException, ValueError):
        for column, cells in frame.items():  # Arrow has no category of periods or intervals.
            if cells.dtype == "category" and cells.cat.categories.dtype.kind == "O":
                frame = frame.copy(deep=False)
                frame[column] = cells.cat.rename_categories(str)
        return from_arrow(name, pa.Table.from_pandas(frame, preserve_index=False), options)


def _have_several(table: Any) -> bool:
    """Whether the chunks of some category list different levels."""
    columns = (table[name].chunks for name in _categories(table.schema))
    return any(chunk.dictionary != chunks[0].dictionary for chunks in columns for chunk in chunks)


def _annotated(
    name: str,
    frame: Any,
    n_rows: int,
    schema: Any,
    first_rows: Callable[[list[str]], Any] | None,
    options: ReadOptions,
) -> PolarsTable:
    import pyarrow as pa

    spelling, metadata = options.spelling, schema.metadata or {}
    dtypes = frame.collect_schema()
    try:
        pandas, own = (json.loads(metadata.get(key, "{}")) for key in (b"pandas", METADATA_KEY))
        row_names = frozenset(
            name for name in pandas.get("index_columns", ()) if isinstance(name, str)
        )
        row_names |= frozenset(own.get("row_names", ()))
        categorical = _categories(schema) + [
            column["field_name"]
            for column in pandas.get("columns", ())
            if column["field_name"] in dtypes and column["pandas_type"] == "categorical"
        ]
        # Text such as "7" comes back from the name of a folder as a number.
        texts = {column["field_name"] for column in pandas.get("columns", ()) if _is_text(column)}
        frame = frame.cast(dict.fromkeys(texts.intersection(dtypes) - {*schema.names}, pl.String))
        value_labels = {key: dict(value) for key, value in own.get("value_labels", {}).items()}
        if text := own.get("text"):
            units = {schema.names.index(key): value for key, value in text["units"].items()}
            spelling = replace(
                spelling,
                is_text=True,
                decimal=text["decimal"],
                units=units,
                not_missing=(*spelling.not_missing, *text["not_missing"]),
            )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{name} has damaged metadata: {error!r}.") from error
    categories, originals, periods = {}, {}, set()
    categorical = list(dict.fromkeys(categorical)) if n_rows else []
    in_file = [column for column in categorical if column in schema.names]
    first = first_rows(in_file) if first_rows and in_file else {}
    for column in categorical:
        stored = first[column].chunk(0) if first_rows and column in in_file else None
        if isinstance(stored, pa.DictionaryArray) and (pandas or stored.type.ordered):
            categories[column] = pl.Series(stored.dictionary)
        else:  # Parquet keeps no order for categories that are not text.
            categories[column] = _distinct(frame, column)
    for column, dtype in dtypes.items():
        if isinstance(dtype, pl.BaseExtension) and dtype.ext_name().startswith("pandas."):
            frame = frame.with_columns(pl.col(column).ext.storage())
            stored = categories[column] if column in categories else _distinct(frame, column)
            stored = stored.ext.storage()
            values = {str(value): value for value in pandas_values(stored, dtype)}
            frame = frame.with_columns(as_text(column, stored, list(values)))
            if column in categories:
                categories[column] = pl.Series(list(values), dtype=pl.String)
            else:
                originals[column] = values
                periods |= {column} if dtype.ext_name() == "pandas.period" else set()
    # A column that oblong wrote as value labels goes back to its codes.
    frame = frame.with_columns(
        pl.col(column).cast(pl.String).replace_strict(list(labels.values()), list(labels))
        for column, labels in value_labels.items()
        if dtypes.get(column) in (pl.Enum, pl.Categorical)
    )
    annotations = Annotations(
        row_names,
        categories,
        value_labels,
        schema=schema,
        originals=originals,
        periods=frozenset(periods),
    )
    return PolarsTable.of(name, frame, spelling, annotations, n_rows)


def _distinct(frame: Any, column: str) -> pl.Series:
    return frame.lazy().select(pl.col(column).drop_nulls().unique().sort()).collect().to_series()


def _is_text(column: Mapping[str, Any]) -> bool:
    return column["pandas_type"] == "unicode" or column["numpy_type"] in ("str", "string")


def partition_columns(
    paths: Sequence[Path], root: Path, spelling: Spelling
) -> Mapping[Path, list[pl.Series]]:
    """For each file, the columns that Hive's ``name=value`` folders below ``root`` give it."""
    folders = [
        [part.partition("=") for part in path.parent.relative_to(root).parts] for path in paths
    ]
    found = [
        {unquote(name): unquote(value) for name, sign, value in folder if sign}
        for folder in folders
    ]
    names = list(dict.fromkeys(name for values in found for name in values))
    if not names:
        return {}
    cells = {
        name: [None if keys_of.get(name) == _NO_VALUE else keys_of.get(name) for keys_of in found]
        for name in names
    }
    frame = pl.DataFrame(cells, dict.fromkeys(names, pl.String))
    for name, dtype in number_types_of(frame, ".").items():
        text = frame[name].str.strip_chars()
        floats = pl.Series(name, parse_numbers(text, ".")[0], nan_to_null=True)
        numbers = text.cast(dtype, strict=False) if dtype == pl.Int64 else floats
        # NA is a gap among numbers, unless it is said to be a level.
        if not text.is_in(list(spelling.not_missing)).any():
            frame = frame.with_columns(numbers)
    return {path: frame.slice(k, 1).get_columns() for k, path in enumerate(paths)}
