"""AnnData, and Matrix Market files: a matrix of cells by genes, with a table that describes cells.

The table's columns come first. ``.`` stands for the genes alone, and a copy has only the others.
"""

import gzip
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.records import Array
from oblong.core.rows.annotated import CELL, distinct_names, matrix_of
from oblong.core.rows.sparse import SparseMatrix
from oblong.tables.read.arrow import from_pandas
from oblong.tables.read.beside import Beside, split_at
from oblong.tables.read.cells import Annotations, Cells, Chunk, InputTable, ReadOptions
from oblong.tables.read.foreign import import_extra
from oblong.tables.read.layout import numbered_headings
from oblong.tables.read.sparse import SparseNumbers
from oblong.tables.read.spelling import Spelling
from oblong.tables.read.typed import PolarsTable, explaining, locate_row

# A formula that names this few genes gets plain columns, which every solver reads fastest.
_FEW_GENES = 64


@dataclass(frozen=True)
class Genes:
    """The columns of an array, or of a CSR matrix."""

    name: str
    values: Any
    names: Sequence[str]
    spelling: Spelling

    def _dense(self, columns: Mapping[str, int]) -> dict[str, Array]:
        if not columns:
            return {}
        taken = self.values[:, list(columns.values())]
        taken = taken if isinstance(taken, np.ndarray) else SparseMatrix(taken).to_numpy()
        return dict(zip(columns, np.ascontiguousarray(taken.T, np.float64), strict=True))

    def _with_gaps(self) -> Collection[int]:
        cells = self.spelling.without_codes({"": self.values.data})[""]
        if np.isnan(self.spelling.without_codes({"": np.zeros(1)})[""][0]):
            return range(len(self.names))
        if not cells.size or np.isfinite([cells.min(), cells.max()]).all():
            return ()
        return set(np.unique(self.values.indices[~np.isfinite(cells)]).tolist())

    def read(self, numbers: Mapping[str, int], labels: Mapping[str, int]) -> Cells:
        locate, spelling = partial(locate_row, self.name, 0), self.spelling
        held: Mapping[str, int] = {}
        if len(numbers) > _FEW_GENES and not isinstance(self.values, np.ndarray):
            with_gaps = self._with_gaps()
            held = {name: k for name, k in numbers.items() if k not in with_gaps}
        dense = self._dense({name: k for name, k in numbers.items() if name not in held})
        values: Mapping[str, Array] = spelling.without_codes(dense)
        coded = {
            name: spelling.read_labels(column, locate)
            for name, column in self._dense(labels).items()
        }
        values = SparseNumbers(values, held, self.values) if held else values
        return Cells(
            self.values.shape[0], values, coded, locate, gap=None if spelling.missing else ""
        )

    def kinds(self, columns: Mapping[str, int]) -> dict[str, bool]:
        return dict.fromkeys(columns, True)

    def verbatim(self, columns: Mapping[str, int]) -> pl.DataFrame:
        return pl.DataFrame(self._dense(columns), nan_to_null=True)


@dataclass(frozen=True)
class MatrixTable:
    """``cells`` is in memory, and so is one chunk."""

    cells: InputTable
    genes: Genes
    notes: Sequence[Caution] = ()

    @classmethod
    def of(cls, cells: InputTable, genes: Genes) -> "MatrixTable":
        names = distinct_names(genes.names, cells.headings)
        renamed = [new for new, old in zip(names, genes.names, strict=True) if new != old]
        note = Caution(
            "note", f"Genes whose names were taken got a number: {quote_names(renamed, 4)}."
        )
        return cls(cells, replace(genes, names=names), [note] if renamed else [])

    @property
    def name(self) -> str:
        return self.cells.name

    @property
    def spelling(self) -> Spelling:
        return self.cells.spelling

    @property
    def headings(self) -> Sequence[str]:
        return [*self.cells.headings, *self.genes.names]

    @property
    def annotations(self) -> Annotations:
        start = len(self.cells.headings)
        return replace(self.cells.annotations, matrix=range(start, start + len(self.genes.names)))

    @property
    def remarks(self) -> list[Caution]:
        return [*self.cells.remarks, *self.notes]

    def other_types(self, columns: Mapping[str, int]) -> Collection[str]:
        return self.cells.other_types(split_at(len(self.cells.headings), columns)[0])

    def chunks(self, positions: Collection[int], *, small: bool = False) -> Iterator[Chunk]:
        width = len(self.cells.headings)
        for chunk in self.cells.chunks([k for k in positions if k < width], small=small):
            yield Beside(chunk, width, self.genes)

    def split(self) -> Sequence["MatrixTable"]:
        return [self]


def _genes(name: str, values: Any, names: Sequence[str], options: ReadOptions) -> Genes:
    if not 0 < len(names) == values.shape[1] or values.dtype.kind not in "fiub":
        raise InputError(f"{name} has no matrix of real numbers.")
    values = SparseMatrix(values).sparse if hasattr(values, "tocsr") else np.asarray(values)
    return Genes(name, values, names, options.spelling)


def open_anndata(name: str, data: Any, options: ReadOptions) -> tuple[InputTable, Genes]:
    values, described, others = matrix_of(data, name), data.obs, data.var
    if options.transpose:
        values, described, others = values.T, others, described
    # The index often repeats a column, under its name or none.
    index = distinct_names([str(described.index.name or CELL)], list(map(str, described)))[0]
    table = from_pandas(name, described.rename_axis(index).reset_index(), options)
    table = replace(table, annotations=replace(table.annotations, row_names=frozenset([index])))
    return table, _genes(name, values, list(map(str, others.index)), options)


def open_h5ad(path: Path, options: ReadOptions) -> tuple[InputTable, Genes]:
    anndata = import_extra("anndata", "single-cell", f"Reading {path}")
    # h5py and anndata raise many errors, and warn of old layouts in parts that are not read.
    with explaining(f"Cannot read {path}", Exception), warnings.catch_warnings(action="ignore"):
        data = anndata.read_h5ad(path, backed="r")
        try:
            return open_anndata(str(path), data, options)
        finally:
            data.file.close()


def name_files(path: Path) -> list[Path]:
    """The barcodes and the features that lie beside a matrix, as Cell Ranger names them."""
    prefix, found = path.name.rpartition(".mtx")[0].removesuffix("matrix"), []
    for stems in (["barcodes"], ["features", "genes"]):
        names = (f"{prefix}{stem}.tsv{packed}" for stem in stems for packed in ("", ".gz"))
        found += [file for file in map(path.with_name, names) if file.is_file()][:1]
    if len(found) == 1:
        raise InputError(
            f"{path} needs both its barcodes and its features, but has only {found[0]}."
        )
    return found


def _lines(path: Path, encoding: str) -> list[list[str]]:
    with (
        explaining(f"Cannot read {path}", OSError, EOFError, UnicodeError),
        (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding=encoding) as file,
    ):
        return [line.rstrip("\n").split("\t") for line in file if line.strip()]


def open_mtx(path: Path, options: ReadOptions) -> tuple[InputTable, Genes]:
    """With names beside it, a row is a gene unless their numbers say otherwise."""
    from scipy.io import mmread

    with explaining(f"Cannot read {path}", ValueError, OSError, EOFError, OverflowError):
        values = mmread(path)
    cells: Sequence[Any]
    if files := name_files(path):
        barcodes, features = (_lines(file, options.encoding) for file in files)
        cells = [fields[0] for fields in barcodes]
        names = [fields[:2][-1] for fields in features]  # The symbol follows the id.
        if values.shape not in ((len(names), len(cells)), (len(cells), len(names))):
            raise InputError(
                f"{path} is {values.shape[0]:,} by {values.shape[1]:,}, but has {len(names):,} "
                f"features and {len(cells):,} barcodes. Those files take no header."
            )
        values = values.T if values.shape[0] == len(names) else values
    else:
        values = values.T if options.transpose else values
        cells, names = range(1, values.shape[0] + 1), numbered_headings(values.shape[1])
    about = Annotations(row_names=frozenset([CELL]))
    table = PolarsTable.of(str(path), pl.DataFrame({CELL: cells}), options.spelling, about)
    return table, _genes(str(path), values, names, options)
