"""A design's matrix, in which the terms of large categories stay as codes."""

from collections.abc import Sequence
from itertools import compress, groupby

import numpy as np

from oblong.core.records import Array
from oblong.core.rows.matrix import CodedColumns, Matrix
from oblong.core.rows.sparse import SparseMatrix
from oblong.tables.formula.design import Term, expand, level_codes, numbers_of, width_of
from oblong.tables.formula.records import Factor
from oblong.tables.read.cells import Cells
from oblong.tables.read.sparse import SparseNumbers

# With fewer columns, a term's dummies cost less in the Gram kernel than its tables of counts.
_MIN_CODED_COLUMNS = 16


def _is_coded(term: Term) -> bool:
    """Whether a term is wide, and has at most one entry in a row."""
    if isinstance(term, str) or width_of([term]) < _MIN_CODED_COLUMNS:
        return False
    return all(
        factor.contrasts is None if factor.levels is not None else len(factor.names) == 1
        for factor in term
    )


def held_width(terms: Sequence[Term]) -> int:
    """What ``Matrix.n_held`` will be."""
    return sum(2 if _is_coded(term) else width_of([term]) for term in terms)


def expanded_bytes(terms: Sequence[Term]) -> int:
    """What a row takes beside its cells. A plain column is not copied, and a dummy is one byte."""
    return sum(
        width_of([term])
        if not _is_coded(term) and all(f.levels and f.contrasts is None for f in term)
        else 8 * held_width([term])
        for term in terms
        if not isinstance(term, str)
    )


def design_matrix(terms: Sequence[Term], cells: Cells, names: list[str]) -> Matrix:
    """The columns of some terms. A gap in a coded term puts NaN in all of its dummies."""
    if isinstance(cells.numbers, SparseNumbers) and terms:
        return _sparse_matrix(terms, cells, cells.numbers, names)
    is_coded = list(map(_is_coded, terms))
    if not any(is_coded):
        return expand(terms, cells, names)
    widths = [width_of([term]) for term in terms]
    starts = np.cumsum(widths) - widths
    columns = np.zeros((sum(is_coded), cells.n_rows), dtype=np.int64) + starts[is_coded, None]
    values = np.ones(columns.shape)
    for k, term in enumerate(compress(terms, is_coded)):
        assert not isinstance(term, str)
        _code_term(term, cells, columns[k], values[k])
    if np.isnan(values.sum()):
        return expand(terms, cells, names)
    places = np.flatnonzero(~np.repeat(is_coded, widths))
    plain = [term for term, held in zip(terms, is_coded, strict=True) if not held]
    dense = expand(plain, cells, [names[j] for j in places])
    return Matrix(CodedColumns(len(names), dense, places, columns, values), cells.n_rows, names)


def _sparse_matrix(
    terms: Sequence[Term], cells: Cells, numbers: SparseNumbers, names: list[str]
) -> Matrix:
    from scipy.sparse import csr_array, hstack

    runs = groupby(terms, lambda term: isinstance(term, str) and term in numbers.columns)
    pieces = [
        numbers.take(list(map(str, run)))
        if is_held
        else csr_array(expand(run, cells, []).to_numpy())
        for is_held, run in runs
    ]
    return SparseMatrix(pieces[0] if len(pieces) == 1 else hstack(pieces, format="csr"), names)


def _code_term(term: Sequence[Factor], cells: Cells, columns: Array, values: Array) -> None:
    """The first factor varies fastest along a term's columns."""
    step = 1
    for factor in term:
        if factor.levels is None:
            values *= numbers_of(factor, cells)[int(factor.reference == 0)]
            continue
        is_kept = np.arange(len(factor.levels)) != factor.reference
        codes = level_codes(factor, cells)  # A gap has the code -1, and takes the last entry.
        columns += np.append((is_kept.cumsum() - 1) * is_kept * step, 0)[codes]
        values *= np.append(is_kept, np.nan)[codes]
        step *= len(factor.names)
