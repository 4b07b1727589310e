"""Files, globs and frames as one table with named columns."""

import difflib
import glob
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from oblong.core.errors import InputError, quote_names
from oblong.core.files import PathLike
from oblong.core.forking import require_polars
from oblong.tables.read.cells import Chunk, InputTable, ReadOptions
from oblong.tables.read.delimited import open_delimited
from oblong.tables.read.foreign import STATS_READERS, WORKBOOKS, open_stats_file, open_workbook
from oblong.tables.read.typed import PandasTable, PolarsTable, scan_file

ARROW_SUFFIXES = (".arrow", ".feather", ".ipc")
PARQUET_SUFFIXES = (".parquet", ".pq")
_FRAME = "The data"


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


class Header:
    """Finds a table's columns by name. One with no heading is ``column_1``, ``column_2``..."""

    def __init__(self, table: InputTable) -> None:
        self.table = table.name
        tidied = [_tidy(heading) for heading in table.headings]
        self.names = [name or f"column_{k + 1}" for k, name in enumerate(tidied)]
        self.unnamed = {self.names[k] for k, name in enumerate(tidied) if not name}
        self._exact = self._index(self.names)

    @staticmethod
    def _index(names: Iterable[str]) -> dict[str, list[int]]:
        index = defaultdict(list)
        for position, name in enumerate(names):
            index[name].append(position)
        return dict(index)

    @cached_property
    def _folded(self) -> dict[str, list[int]]:
        return self._index(name.casefold() for name in self.names)

    def matches(self, name: str) -> list[int]:
        exact = self._exact.get(name) or self._exact.get(_tidy(name))
        return exact or self._folded.get(_tidy(name).casefold(), [])

    def position(self, name: str) -> int:
        found = self.matches(name)
        if len(found) == 1:
            return found[0]
        if found:
            several = quote_names([self.names[k] for k in found])
            raise InputError(
                f"{self.table} has several columns that match {name!r}: {several}. Rename them."
            )
        close = difflib.get_close_matches(name.casefold(), self._folded, n=1)
        hint = f"Its columns are {quote_names(self.names, 12)}."
        if close:
            hint = f"Did you mean {self.names[self._folded[close[0]][0]]!r}?"
        raise InputError(f"{self.table} has no column {name!r}. {hint}")

    def positions(self, names: Iterable[str]) -> dict[str, int]:
        found = {name: self.position(name) for name in names}
        if len(set(found.values())) < len(found):
            lacking = next(name for name in found if name not in self._exact)
            raise InputError(f"{self.table} has no column {lacking!r} in that letter case.")
        return found


@dataclass(frozen=True)
class Source:
    """Tables whose rows follow each other. ``partitions`` are a Dask frame's, as delayed tables."""

    tables: Sequence[InputTable]
    paths: Sequence[Path] = ()
    partitions: Sequence[Any] | None = None

    @cached_property
    def headers(self) -> list[Header]:
        return [Header(table) for table in self.tables]

    @property
    def name(self) -> str:
        others = len(self.tables) - 1
        return self.tables[0].name + (f" and {others:,} more" if others else "")

    def has(self, name: str) -> bool:
        return bool(self.headers[0].matches(name))

    def resolve(self, name: str) -> str:
        """A column's name as the first table spells it."""
        return self.headers[0].names[self.headers[0].position(name)]

    def columns_except(self, left_out: Sequence[str], *, unnamed: bool = False) -> list[str]:
        """All other columns, which every table must share."""

        def others(header: Header) -> list[str]:
            skipped = {k for name in left_out for k in header.matches(name)}
            names = [name for k, name in enumerate(header.names) if k not in skipped]
            return names if unnamed else [name for name in names if name not in header.unnamed]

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
        tables: Iterable[tuple[InputTable, list[dict[str, int]]]] = zip(
            self.tables, found, strict=True
        )
        if self.partitions is not None:
            tables = ((partition.compute(), found[0]) for partition in self.partitions)
        for table, positions in tables:
            for chunk in table.chunks({k for group in positions for k in group.values()}):
                yield chunk, positions


def _glob(pattern: str) -> list[str]:
    return glob.glob(pattern, recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)


def find_files(patterns: Iterable[PathLike]) -> list[Path]:
    """The files that some names or globs stand for. A file given twice would count twice."""
    paths: list[Path] = []
    for pattern in patterns:
        path = Path(pattern).expanduser()
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name its files, as in '{path / '*.csv'}'.")
        matches = [path] if path.exists() else sorted(map(Path, _glob(str(path))))
        if not (files := [match for match in matches if not match.is_dir()]):
            raise InputError(f"There is no file {os.fspath(pattern)}.")
        paths += files
    seen = set()
    for path in paths:
        if path.resolve() in seen:
            raise InputError(f"{path} is given twice. Name each file once.")
        seen.add(path.resolve())
    return paths


def files_named(data: Any) -> list[Path]:
    """The files of a path, a glob or a list of those. Data of any other kind has none."""
    items = data if isinstance(data, list | tuple) else [data]
    return find_files(items) if all(isinstance(it, str | os.PathLike) for it in items) else []


def _open_file(path: Path, options: ReadOptions) -> InputTable:
    name, suffix = str(path), path.suffix.lower()
    if not path.is_file():  # A pipe can be read only once.
        return open_delimited(name, path.read_bytes(), options)
    if suffix in (*PARQUET_SUFFIXES, *ARROW_SUFFIXES):
        scan = pl.scan_parquet if suffix in PARQUET_SUFFIXES else pl.scan_ipc
        return scan_file(name, path.absolute(), scan, options.missing)
    if suffix in WORKBOOKS:
        return open_workbook(name, path, options)
    if suffix in STATS_READERS:
        return open_stats_file(name, path, options)
    return open_delimited(name, path.absolute(), options)


def _partitions(frame: Any, options: ReadOptions) -> list[Any]:
    from dask.delayed import delayed

    table, parts = delayed(PandasTable), enumerate(frame.to_delayed())
    return [table(f"Partition {number}", part, options.missing) for number, part in parts]


def _frame_of(columns: Mapping[Any, Any]) -> Any:
    """A dict of columns, or of the values of one row, as a pandas frame."""
    import pandas as pd

    from oblong.core.rows.arguments import check_aligned  # It loads scikit-learn.

    def as_column(values: Any) -> Any:
        if isinstance(values, pl.Series):
            return values.to_numpy()
        return values.array if isinstance(values, pd.Series) else values

    first = next((it for it in columns.values() if isinstance(it, pd.Series)), None)
    if first is not None:
        check_aligned(first.to_frame(), **{str(name): it for name, it in columns.items()})
    is_row = not any(map(pd.api.types.is_list_like, columns.values()))
    try:
        values = {name: as_column(it) for name, it in columns.items()}
        return pd.DataFrame(values, index=[0] if is_row else None, copy=False)
    except ValueError as error:
        raise InputError(f"The dict is not a table: {error}.") from error


def open_source(data: Any, options: ReadOptions) -> Source:
    """Open a path, a glob, a list of those, a frame, or a dict of columns."""
    if not (hasattr(data, "iloc") or isinstance(data, Mapping)):
        require_polars()
    if paths := files_named(data):
        return Source([_open_file(path, options) for path in paths], paths)
    if hasattr(data, "to_delayed") and hasattr(data, "columns"):
        return Source(
            [PandasTable(_FRAME, data._meta, options.missing)], (), _partitions(data, options)
        )
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return Source([PandasTable(_FRAME, data, options.missing)])
    if isinstance(data, pl.LazyFrame):
        # A query may order its rows differently each time it runs, so it is run once.
        return Source([PolarsTable.of(_FRAME, data.collect(), options.missing)])
    if hasattr(data, "iloc") and hasattr(data, "to_dict"):  # One row of a pandas frame.
        data = data.to_dict()
    if isinstance(data, Mapping):
        return Source([PandasTable(_FRAME, _frame_of(data), options.missing)])
    if isinstance(data, pl.DataFrame) or hasattr(data, "__arrow_c_stream__"):
        return Source([PolarsTable.of(_FRAME, pl.DataFrame(data), options.missing)])
    raise InputError(
        f"The data must be a frame, a dict of columns, a path or a list of paths, not "
        f"{type(data).__name__}."
    )
