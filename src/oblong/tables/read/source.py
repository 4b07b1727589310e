"""Files, globs and frames as one table with named columns."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import polars as pl

from oblong.core.errors import Caution, InputError
from oblong.core.files import Stamp
from oblong.core.forking import require_polars
from oblong.core.option_names import option
from oblong.core.rows.annotated import CELL, is_anndata
from oblong.tables.read import arrow
from oblong.tables.read.cells import Annotations, Chunk, InputTable, ReadOptions
from oblong.tables.read.delimited import DelimitedFiles, DelimitedTable, open_delimited
from oblong.tables.read.foreign import STATS_READERS, open_stats_file
from oblong.tables.read.header import Header
from oblong.tables.read.paths import files_named, is_matrix_file
from oblong.tables.read.transposed import transposed
from oblong.tables.read.typed import PandasTable, PolarsTable
from oblong.tables.read.workbook import WORKBOOKS, open_workbook

_FRAME = "The data"
_FEW_REMARKS = 4


@dataclass(frozen=True)
class Source:
    """Tables whose rows follow each other. ``partitions`` are a Dask frame's, as delayed tables.

    ``paths`` are all the files that are read. ``separator`` is the first one's, if it is text.
    ``expected_rows`` is a guess at the files' rows, made before they are read.
    """

    tables: Sequence[InputTable]
    paths: Sequence[Path] = ()
    partitions: Sequence[Any] | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    stamps: Sequence[Stamp] = ()
    separator: str = ","
    notes: Sequence[Caution] = ()
    expected_rows: float = math.inf

    @cached_property
    def headers(self) -> list[Header]:
        return [Header(table) for table in self.tables]

    @property
    def name(self) -> str:
        others = len(self.files) - 1
        return self.tables[0].name + (f" and {others:,} more" if others else "")

    @property
    def files(self) -> list[InputTable]:
        """The tables, with those that share their chunks taken apart."""
        return [file for table in self.tables for file in getattr(table, "tables", [table])]

    @property
    def remarks(self) -> tuple[Caution, ...]:
        """What the readers chose or skipped. The tables must have been read to their ends."""
        return (*self.notes, *(remark for table in self.tables for remark in table.remarks))

    @cached_property
    def annotations(self) -> Annotations:
        """The first table's, with the levels of all, and the labels of codes that all agree on."""
        first, *others = (table.annotations for table in self.tables)
        shared = {
            name: labels
            for name, labels in first.value_labels.items()
            if all(other.value_labels.get(name) == labels for other in others)
        }
        categories, originals = dict(first.categories), dict(first.originals)
        for other in others:
            for name in categories.keys() & other.categories.keys():
                levels = [
                    categories[name],
                    other.categories[name].cast(categories[name].dtype, strict=False),
                ]
                categories[name] = pl.concat(levels).drop_nulls().unique(maintain_order=True)
            for name in originals.keys() & other.originals.keys():
                originals[name] = {**originals[name], **other.originals[name]}
        return replace(first, value_labels=shared, categories=categories, originals=originals)

    def check_unchanged(self) -> None:
        for stamp in self.stamps:
            stamp.check()

    def has(self, name: str) -> bool:
        return bool(self.headers[0].matches(name))

    def resolve(self, name: str) -> str:
        """A column's name as the first table spells it."""
        return self.headers[0].names[self.headers[0].position(name)]

    def columns_except(self, left_out: Sequence[str], *, unnamed: bool = False) -> list[str]:
        """All other columns, which every table must share. ``unnamed`` includes row names.

        Of a matrix with a table beside it, they are the matrix's, or with ``unnamed`` the table's.
        """

        def others(header: Header) -> list[str]:
            skipped = {k for name in left_out for k in header.matches(name)}
            if header.matrix:
                skipped |= {*(header.matrix if unnamed else range(header.matrix.start))}
            names = [name for k, name in enumerate(header.names) if k not in skipped]
            return names if unnamed else [name for name in names if name not in header.row_names]

        for header in self.headers[1:]:
            self.headers[0].positions(others(header))
        return others(self.headers[0])

    def kinds(self, names: Iterable[str]) -> dict[str, bool]:
        """Whether each column holds numbers, going by its first values. Empty ones do."""
        kinds = dict.fromkeys(names, True)
        if not (unknown := list(kinds)):
            return kinds
        tables: Iterable[tuple[InputTable, Header]] = zip(self.tables, self.headers, strict=True)
        if self.partitions is not None:  # A Dask frame's types leave only some columns in doubt.
            later = ((part.compute(), self.headers[0]) for part in self.partitions)
            tables = chain(tables, later)
        for table, header in tables:
            for chunk in table.chunks(header.positions(unknown).values(), small=True):
                found = chunk.kinds(header.positions(unknown))
                kinds |= found
                unknown = [name for name in unknown if name not in found]
                if not unknown:
                    return kinds
        return kinds

    def chunks(self, *groups: Sequence[str]) -> Iterator[tuple[Chunk, list[dict[str, int]]]]:
        """Each chunk, with the positions of some groups of columns in its table."""
        # Look up every table first, so that a missing column is reported before any long read.
        found = [[header.positions(names) for names in groups] for header in self.headers]
        self._check_units(found)
        tables: Iterable[tuple[InputTable, list[dict[str, int]]]] = zip(
            self.tables, found, strict=True
        )
        if self.partitions is not None:
            tables = ((partition.compute(), found[0]) for partition in self.partitions)
        for table, positions in tables:
            for chunk in table.chunks({k for group in positions for k in group.values()}):
                yield chunk, positions

    def _check_units(self, found: Sequence[Sequence[Mapping[str, int]]]) -> None:
        if not any(table.spelling.units for table in self.tables):
            return
        seen: dict[str, tuple[str, str]] = {}
        for table, groups in zip(self.tables, found, strict=True):
            for name, k in groups[0].items():
                if unit := table.spelling.units.get(k, "").replace("{}", "").strip():
                    other, first = seen.setdefault(name, (table.name, unit))
                    if unit != first:
                        raise InputError(
                            f"{name!r} is in {first} in {other}, but in {unit} in {table.name}."
                        )


def brief(remarks: Iterable[Caution]) -> list[Caution]:
    """The first few remarks of each kind, since each of 5,000 files may have one."""
    kept, distinct = [], list(dict.fromkeys(remarks))
    for kind in dict.fromkeys(table.kind for table in distinct):
        alike = [table for table in distinct if table.kind == kind]
        kept += alike[:_FEW_REMARKS]
        if (n_more := len(alike) - _FEW_REMARKS) > 0:
            kept.append(Caution(kind, f"The other files have {n_more:,} more remarks like these."))
    return kept


def _partition_columns(
    data: Any, paths: Sequence[Path], options: ReadOptions
) -> Mapping[Path, list[pl.Series]]:
    """Folders name columns below the one that was given, or that holds all the files."""
    if not any("=" in str(path) for path in paths):
        return {}
    given = [
        Path(path).expanduser() for path in (data if isinstance(data, list | tuple) else [data])
    ]
    whole = [path.absolute() for path in paths]
    root = os.path.commonpath(
        [*(path.absolute() for path in given), *(path.parent for path in whole)]
    )
    columns = arrow.partition_columns(whole, Path(root), options.spelling)
    return {
        path: columns[folder]
        for path, folder in zip(paths, whole, strict=True)
        if folder in columns
    }


def _open_files(data: Any, paths: Sequence[Path], options: ReadOptions) -> Source:
    tables: list[InputTable] = []
    stamps, added, like = [], _partition_columns(data, paths, options), None
    for path in paths:
        name, suffix = str(path), path.suffix.lower()
        # A pipe can be read only once.
        content = Stamp.of(path) if path.is_file() else path.read_bytes()
        if isinstance(content, Stamp):
            stamps.append(content)
            is_arrow = suffix in (*arrow.PARQUET_SUFFIXES, *arrow.ARROW_SUFFIXES)
        else:
            is_arrow = content.startswith((arrow.PARQUET_START, b"ARROW1", arrow.STREAM_START))
        if is_arrow:
            tables.append(arrow.open_arrow(name, content, options, added.get(path, ())))
        elif suffix in WORKBOOKS:
            tables.append(open_workbook(name, path, options))
        elif suffix in STATS_READERS:
            tables.append(open_stats_file(name, path, options))
        else:
            tables.append(table := open_delimited(name, content, options, like))
            like = like if like and like.dialect is table.dialect else table
    separator = tables[0].dialect.separator if isinstance(tables[0], DelimitedTable) else ","
    if options.transpose:
        tables = [transposed(table, options.header != "none") for table in tables]
    n_rows = sum(getattr(table, "expected_rows", math.inf) for table in tables)
    return Source(_grouped(tables), paths, None, options, stamps, separator, expected_rows=n_rows)


def _grouped(tables: Sequence[InputTable]) -> list[InputTable]:
    grouped: list[InputTable] = []
    for _, run in groupby(
        tables, lambda table: id(table.dialect if isinstance(table, DelimitedTable) else table)
    ):
        alike: list[Any] = list(run)
        grouped.append(DelimitedFiles(alike) if len(alike) > 1 else alike[0])
    return grouped


def _partitions(frame: Any, options: ReadOptions) -> list[Any]:
    from dask.delayed import delayed

    table, parts = delayed(PandasTable), enumerate(frame.to_delayed())
    return [table(f"Partition {number}", part, options.spelling) for number, part in parts]


def _frame_of(columns: Mapping[Any, Any]) -> Any:
    """A dict of columns, or of the values of one row, as a pandas frame."""
    import pandas as pd

    from oblong.core.rows.arguments import check_aligned  # It loads scikit-learn.

    def as_column(values: Any) -> Any:
        if isinstance(values, pl.Series):
            return values.to_numpy()
        return values.array if isinstance(values, pd.Series) else values

    first = next((column for column in columns.values() if isinstance(column, pd.Series)), None)
    if first is not None:
        check_aligned(first.to_frame(), **{str(name): column for name, column in columns.items()})
    is_row = not any(map(pd.api.types.is_list_like, columns.values()))
    try:
        values = {name: as_column(column) for name, column in columns.items()}
        return pd.DataFrame(values, index=[0] if is_row else None, copy=False)
    except ValueError as error:
        raise InputError(f"The dict is not a table: {error}.") from error


def open_source(data: Any, options: ReadOptions) -> Source:
    """Open a path, a glob, a list of those, a frame, a dict of columns, or an AnnData object."""
    if options.join is not None or not (hasattr(data, "iloc") or isinstance(data, Mapping)):
        require_polars()
    paths = files_named(data)
    if is_anndata(data) or any(map(is_matrix_file, paths)):
        return _open_matrix(data, paths, options)
    if paths:
        return _joined(_open_files(data, paths, options))
    if options.transpose:
        raise InputError(f"{option('transpose')} is for files. Transpose a frame before the fit.")
    if hasattr(type(data), "to_delayed") and hasattr(data, "columns"):
        table = PandasTable(_FRAME, data._meta, options.spelling)
        return _joined(Source([table], (), _partitions(data, options), options))
    if options.join is not None and isinstance(options.on, str):
        data = _with_index(data, options.on)
    return _joined(Source([_open_frame(data, options)], options=options))


def _open_matrix(data: Any, paths: Sequence[Path], options: ReadOptions) -> Source:
    from oblong.tables.read import matrices

    if len(paths) > 1:
        raise InputError("Give one .h5ad or .mtx file at a time. anndata.concat combines several.")
    if not paths:
        cells, genes = matrices.open_anndata(_FRAME, data, options)
    elif paths[0].suffix.lower() == ".h5ad":
        cells, genes = matrices.open_h5ad(paths[0], options)
    else:
        cells, genes = matrices.open_mtx(paths[0], options)
        paths = [*paths, *matrices.name_files(paths[0])]
    source = _joined(Source([cells], paths, options=options))
    return replace(source, tables=[matrices.MatrixTable.of(source.tables[0], genes)])


def _is_pandas_frame(data: Any) -> bool:
    return (
        hasattr(data, "iloc") and hasattr(data, "columns") and not hasattr(type(data), "to_delayed")
    )


def _with_index(data: Any, on: str) -> Any:
    """A pandas frame that has no column of ids has them in its index, unless that only counts."""
    if not _is_pandas_frame(data) or on.casefold() in (str(k).casefold() for k in data.columns):
        return data
    if on in data.index.names:
        return data.reset_index(on)
    is_ids = data.index.nlevels == 1 and data.index.dtype.kind not in "iu"
    return data.rename_axis(on).reset_index() if is_ids else data


def _open_sheet(options: ReadOptions) -> Source:
    """The layout of the main table, such as its header's line, says nothing of the sheet's."""
    own = ReadOptions(options.encoding, options.decimal, options.missing, None, options.not_missing)
    sheet, name = options.join, f"the {option('join').removesuffix('=')} table"
    if isinstance(sheet, Mapping):
        sheet = _frame_of(sheet)
    if _is_pandas_frame(sheet):
        sheet = sheet if options.on is None else _with_index(sheet, options.on)
        return Source([arrow.from_pandas(name, sheet, own)])
    source = open_source(sheet, own)
    if len(source.files) > 1 or source.partitions is not None or source.headers[0].matrix:
        raise InputError(f"{option('join')} takes one file of rows and columns, or one frame.")
    table: Any = source.tables[0]
    return source if source.paths else replace(source, tables=[replace(table, name=name)])


def _joined(source: Source) -> Source:
    """The source with the columns of ``join``, if there is one."""
    if (options := source.options).join is None:
        return source
    from oblong.tables.read.joined import JoinedTable, count_matches, read_sheet, shared_name

    other, header = _open_sheet(options), source.headers[0]
    sheet = read_sheet(other.tables[0], options.on or shared_name(header, other.headers[0]))
    tables = [JoinedTable.of(table, sheet) for table in source.tables]
    parts, partitions = iter(tables), None
    if source.partitions is not None:
        from dask.delayed import delayed

        join = partial(JoinedTable, key=tables[0].key, sheet=sheet)
        parts = (join(part.compute()) for part in source.partitions)
        partitions = [delayed(join, name="join")(part) for part in source.partitions]
    # An index that pandas stored under the ids' own name may well repeat, as in a panel.
    is_own = options.transpose or not header.matches(sheet.on) or header.names[0] == CELL
    names_rows = is_own and header.names[tables[0].key] in header.row_names
    notes = count_matches(parts, source.name, names_rows)
    paths = [*source.paths, *other.paths]
    return replace(source, tables=tables, partitions=partitions, paths=paths, notes=notes)


def _open_frame(data: Any, options: ReadOptions) -> InputTable:
    if _is_pandas_frame(data):
        return PandasTable(_FRAME, data, options.spelling)
    if isinstance(data, pl.LazyFrame):
        # A query may order its rows differently each time it runs, so it is run once.
        data = data.collect()
    if hasattr(data, "iloc") and hasattr(data, "to_dict"):  # One row of a pandas frame.
        data = data.to_dict()
    if isinstance(data, Mapping):
        return PandasTable(_FRAME, _frame_of(data), options.spelling)
    if isinstance(data, pl.DataFrame):
        return PolarsTable.of(_FRAME, data, options.spelling)
    if hasattr(data, "__arrow_c_stream__"):
        import pyarrow as pa

        return arrow.from_arrow(_FRAME, pa.table(data), options)
    raise InputError(
        f"The data must be a frame, a dict of columns, a path or a list of paths, not "
        f"{type(data).__name__}."
    )
