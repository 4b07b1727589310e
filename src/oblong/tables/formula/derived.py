"""The columns of a design that are powers, curves or products of its other columns.

Each variable's *base* is the simplest term that uses it alone. A column that is made from variables
which all have a base moves when the base does, at the rate that the product and chain rules give.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from oblong.core.records import Array
from oblong.core.rows.passes import DerivedColumns
from oblong.tables.formula.derivatives import derivative_of
from oblong.tables.formula.design import COLUMN, Term, factor_columns, width_of
from oblong.tables.formula.draft import column_factor
from oblong.tables.formula.records import Factor
from oblong.tables.read.cells import Cells
from oblong.tables.read.scan import Scan


class PlacedTerm(NamedTuple):
    """A term's factors, and the positions of its columns, with one axis for each factor."""

    factors: tuple[Factor, ...]
    positions: Array


def place_terms(terms: Sequence[Term]) -> Iterator[PlacedTerm]:
    start = 0
    for term in terms:
        factors = (column_factor(term, False),) if isinstance(term, str) else term
        shape = [1] if isinstance(term, str) else [len(factor.names) for factor in term]
        positions = np.arange(start, start := start + width_of([term]))
        if len(positions):  # A category of one level has no column.
            yield PlacedTerm(factors, positions.reshape(shape, order="F"))


def find_derived(terms: Sequence[Term], scan: Scan, weights: str | None) -> DerivedColumns | None:
    """One pass, and only if there are such columns."""
    if all(isinstance(term, str) for term in terms):
        return None
    placed, width = list(place_terms(terms)), width_of(terms)
    alone = [term for term in placed if len(term.factors) == len(term.factors[0].columns) == 1]
    alone.sort(key=lambda term: term.factors[0].expression != COLUMN)
    bases = {term.factors[0].columns[0]: term for term in reversed(alone)}
    derived = [
        term
        for term in placed
        if all(name in bases for factor in term.factors for name in factor.columns)
        and (bases[term.factors[0].columns[0]] is not term or _is_polynomial(term.factors[0]))
    ]
    mask = np.zeros(width, dtype=bool)
    for term in derived:
        mask[term.positions] = True
    mask[[base.positions[0] for base in bases.values()]] = False
    if not mask.any():
        return None
    sums = scan.reduce(partial(_sum_rates, derived, bases, weights, width), add, "Averaging slopes")
    return DerivedColumns(mask, np.nan_to_num(sums[:-1] / sums[-1], posinf=0, neginf=0) * mask)


def _is_polynomial(factor: Factor) -> bool:
    """Its first column is then linear in the variable, and the others are its powers."""
    return str(factor.expression).startswith(("_poly(", "_powers("))


def _sum_rates(
    derived: Sequence[PlacedTerm],
    bases: Mapping[str, PlacedTerm],
    weights_name: str | None,
    width: int,
    cells: Cells,
    start: int,
) -> Array:
    """Each column's weighted sum of rates along each other one, and last the total weight."""
    weights = cells.numbers[weights_name] if weights_name else np.ones(cells.n_rows)
    sums = np.zeros((width + 1, width))
    sums[-1] = weights.sum()
    for term in derived:
        values = [np.array(factor_columns(factor, cells), dtype=float) for factor in term.factors]
        for k, factor in enumerate(term.factors):
            others = reduce(_row_products, values[:k] + values[k + 1 :], weights[None])
            positions = np.moveaxis(term.positions, k, -1).reshape(len(others), -1)
            for name in factor.columns:
                [base], along = bases[name].factors, bases[name].positions
                if factor.names == base.names and not _is_polynomial(base):
                    sums[along, positions] += others.sum(axis=1, keepdims=True)
                elif (rates := _rates(factor, base, name, cells)) is not None:
                    sums[along[0], positions] += others @ rates.T
    return sums


def _rates(factor: Factor, base: Factor, name: str, cells: Cells) -> Array | None:
    """The derivatives of a factor's columns in its base's first."""
    if factor.levels is not None or base.levels is not None or name in factor.texts:
        return None
    own, of_base = (derivative_of(each, cells, name) for each in (factor, base))
    with np.errstate(divide="ignore", invalid="ignore"):
        return None if own is None or of_base is None else own / of_base[0]


def _row_products(left: Array, right: Array) -> Array:
    return (left[:, None] * right).reshape(-1, left.shape[1])
