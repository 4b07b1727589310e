"""Expanding cells into the columns of a design."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import product
from math import prod

import numpy as np
import polars as pl

from oblong.core.errors import InputError, quote_names
from oblong.core.records import Array
from oblong.core.rows.label_text import has_zero_decimals
from oblong.core.rows.labels import Labels, encode_labels
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.survival import SURVIVAL_COLUMNS, check_survival
from oblong.core.rows.variables import TermSpan
from oblong.tables.formula.expressions import FUNCTIONS, evaluate, is_listed, polynomial_degree
from oblong.tables.formula.records import AbsorbedSlope, Design, Factor
from oblong.tables.read.cells import Cells

COLUMN = "_0"
Term = str | tuple[Factor, ...]


def factors_of(terms: Iterable[Term]) -> Iterator[Factor]:
    return (factor for term in terms if not isinstance(term, str) for factor in term)


def slope_terms(slopes: Iterable[AbsorbedSlope]) -> list[Term]:
    return [(slope.factor,) for slope in slopes]


def inputs_of(terms: Iterable[Term]) -> tuple[list[str], list[str]]:
    """The columns that some terms read as numbers, and those they read as labels."""
    numbers: dict[str, None] = {}
    labels: dict[str, None] = {}
    for term in terms:
        if isinstance(term, str):
            numbers[term] = None
            continue
        for factor in term:
            for name in factor.columns:
                (labels if name in factor.texts else numbers)[name] = None
    return list(numbers), list(labels)


def is_whole_column(term: Term) -> bool:
    """Whether a term is one of the table's columns, as a number or as a category."""
    return isinstance(term, str) or (len(term) == 1 and term[0].expression == COLUMN)


def width_of(terms: Iterable[Term]) -> int:
    return sum(1 if isinstance(term, str) else prod(len(f.names) for f in term) for term in terms)


def column_names(terms: Iterable[Term]) -> list[str]:
    names = []
    for term in terms:
        if isinstance(term, str):
            names.append(term)
        else:  # The first factor varies fastest, as in R.
            combinations = product(*(factor.names for factor in reversed(term)))
            names += [":".join(reversed(parts)) for parts in combinations]
    return names


def term_spans(terms: Iterable[Term]) -> tuple[TermSpan, ...]:
    """Where the columns of each term lie, for all but the plain numeric columns."""
    spans, stop = [], 0
    for term in terms:
        start, stop = stop, stop + width_of([term])
        if isinstance(term, str):
            continue
        at_base = product(
            *([k == factor.base for k in range(len(factor.names))] for factor in reversed(term))
        )
        widest = max(term, key=lambda factor: (factor.levels is not None, len(factor.names)))
        is_coded = widest.names == (widest.label,)
        is_plain = (widest.contrasts is None or is_coded) and stop - start == len(widest.names)
        spans.append(
            TermSpan(
                ":".join(factor.label for factor in term),
                start,
                stop,
                tuple(factor.label for factor in term),
                tuple(factor.label for factor in term if factor.levels is not None),
                tuple(start + k for k, marks in enumerate(at_base) if any(marks)),
                (widest.levels or ()) if is_plain else (),
                widest.reference,
                next(filter(None, map(_affine_form, term)), ()),
            )
        )
    return tuple(spans)


def _affine_form(factor: Factor) -> tuple[float, ...]:
    """a and b, if the factor shifts or scales one numeric column as a + b x."""
    text = factor.expression
    if not isinstance(text, str) or text == COLUMN or factor.levels is not None or factor.texts:
        return ()
    if len(factor.columns) > 1 or polynomial_degree(ast.parse(text, mode="eval").body) != 1:
        return ()
    value = evaluate(text, [np.array([1j])])[0]  # a + b i
    return (float(value.real), float(value.imag)) if np.isfinite(value) and value.imag else ()


def columns_read(factor: Factor, cells: Cells) -> list[Array]:
    code = getattr(factor.expression, "text", factor.expression)
    as_written = has_zero_decimals(re.findall(r"'([^']*)'", str(code))) if factor.texts else False
    labels = {name: cells.labels[name] for name in factor.texts}
    if as_written:  # The constant '7.0' is compared with the text 7.0.
        labels = {name: column.spelled(True) for name, column in labels.items()}
    return [
        labels[name].text() if name in labels else cells.numbers[name] for name in factor.columns
    ]


def values_of(factor: Factor, cells: Cells) -> Array:
    columns = columns_read(factor, cells)
    try:
        values = evaluate(factor.expression, columns)
        if values.shape[-1:] != (cells.n_rows,):
            raise ValueError("it does not give one value for each row")
        return values if factor.levels is not None else values.astype(np.float64, copy=False)
    except Exception as error:
        hint = f" Note that {quote_names(factor.texts)} holds text." if factor.texts else ""
        raise InputError(f"Cannot compute {factor.label}: {error}.{hint}") from error


def _is_missing(factor: Factor, cells: Cells) -> Array:
    return reduce(np.logical_or, map(cells.is_missing, factor.columns))


def numbers_of(factor: Factor, cells: Cells) -> Array:
    """A numeric factor's values, one row per column it gives; NaN only where an input is."""
    values = np.atleast_2d(values_of(factor, cells))
    if values.ndim > 2 or len(values) != max(1, len(factor.names)) + (factor.reference is not None):
        raise InputError(f"{factor.label} gives several columns. Write one term for each.")
    if factor.expression == COLUMN:
        return values
    missing = _is_missing(factor, cells)
    if len(bad := np.flatnonzero(~(np.isfinite(values).all(axis=0) | missing))):
        inputs = inputs_of([(factor,)])[0]
        given = (f"{name} is {cells.numbers[name][bad[0]]:g}" for name in inputs)
        raise InputError(
            f"{cells.where(bad[0], *inputs)}: {factor.label} has no finite value where "
            f"{' and '.join(given)}. Change the term or remove such rows."
        )
    return np.where(missing, np.nan, values) if missing.any() else values


def labels_of(factor: Factor, cells: Cells) -> Labels:
    if factor.expression == COLUMN and factor.texts:
        return cells.labels[factor.texts[0]]
    values = values_of(factor, cells)
    labels = encode_labels(pl.Series(values.tolist() if values.dtype == object else values))
    return Labels(np.where(_is_missing(factor, cells), -1, labels.codes), labels.names)


def level_codes(factor: Factor, cells: Cells) -> Array:
    """Each row's position among the factor's levels, or -1 if it is missing."""
    labels, levels = labels_of(factor, cells), factor.levels or ()
    labels, known = labels.like(levels), {level: k for k, level in enumerate(levels)}
    positions = [known.get(name, -2) for name in labels.names.to_list()]
    codes = np.array([*positions, -1], dtype=np.int32).take(labels.codes)
    if codes.min() == -2:
        row = int(codes.argmin())
        place = cells.where(row, *factor.texts)
        raise InputError(
            f"{place}: {factor.label} is {labels.names[int(labels.codes[row])]!r}, a "
            f"level that the model does not have. Its levels are {quote_names(levels)}."
        )
    return codes


def factor_columns(factor: Factor, cells: Cells) -> list[Array]:
    if factor.levels is None:
        values = numbers_of(factor, cells)
    else:
        codes = level_codes(factor, cells)
        if factor.contrasts is None:  # A byte for each cell, which keeps wide blocks small.
            values = codes == np.arange(len(factor.levels), dtype=np.int32)[:, None]
        else:
            values = factor.contrasts.T[:, codes]
        if codes.min() < 0:
            values = np.where(codes < 0, np.nan, values)
    return [column for k, column in enumerate(values) if k != factor.reference]


def expand(terms: Iterable[Term], cells: Cells, names: list[str]) -> Matrix:
    """The columns of some terms for some rows. Plain numeric columns are not copied."""
    columns: list[Array] = []
    for term in terms:
        if isinstance(term, str):
            columns.append(cells.numbers[term])
        else:
            parts = [factor_columns(factor, cells) for factor in reversed(term)]
            columns += [reduce(np.multiply, each) for each in product(*parts)]
    return Matrix(columns, cells.n_rows, names)


def is_survival(response: Factor | None) -> bool:
    """Whether a formula's left side is ``Surv()``."""
    return response is not None and response.names in SURVIVAL_COLUMNS


def response_of(factor: Factor, cells: Cells) -> Array:
    """The response as numbers or, if it has levels, as positions among them."""
    if is_survival(factor):
        check_survival(y := numbers_of(factor, cells).T, cells.where)
        return y
    if factor.levels is not None:
        codes = level_codes(factor, cells)
        return np.where(codes < 0, np.nan, codes)
    return np.ascontiguousarray(numbers_of(factor, cells)[0])


def _all_factors(design: Design) -> list[Factor]:
    slopes = (slope.factor for slope in design.slopes)
    return [*factors_of(design.terms), *slopes, *([design.response] if design.response else [])]


def check_savable(design: Design) -> None:
    if own := [
        factor.label for factor in _all_factors(design) if not isinstance(factor.expression, str)
    ]:
        raise InputError(
            f"A model with the term {quote_names(own)} cannot be saved, because loading it would "
            "have to run code. Add the term to the table as a column, or write it with arithmetic, "
            f"comparisons, C, center, scale, poly, bs, cr and {', '.join(FUNCTIONS)}."
        )


def check_design(design: Design, n_columns: int) -> None:
    """Raise an error unless a design that came from a file is whole and uses only the list."""
    for factor in _all_factors(design):
        is_typed = isinstance(factor.levels, tuple | None) and isinstance(
            factor.reference, int | None
        )
        if not (is_typed and set(factor.texts) <= set(factor.columns)):
            raise ValueError(f"the parts of the term {factor.label} do not fit together")
        if not (factor.columns and is_listed(str(factor.expression))):
            raise ValueError(f"the term {factor.label} uses something outside the listed functions")
        if factor.levels is not None and factor is not design.response:
            contrasts, n_levels = factor.contrasts, len(set(map(str.strip, factor.levels)))
            shape = (n_levels, n_levels) if contrasts is None else contrasts.shape
            n_given = shape[1] - (factor.reference in range(shape[1]))
            if (shape[0], n_given) != (len(factor.levels), len(factor.names)):
                raise ValueError(f"the levels of {factor.label} do not match its columns")
    numbers, labels = inputs_of(design.terms)
    is_whole = all(design.terms) and all(map(str.strip, [*numbers, *labels]))
    if design.missing != tuple(map(str, design.missing)):
        raise ValueError("its spellings of a missing value are not text")
    if not is_whole or width_of(design.terms) != n_columns:
        raise ValueError("its terms do not match its estimator")
    column_names(design.terms)
