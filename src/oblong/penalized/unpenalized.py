"""Columns that every fit keeps and none shrinks, such as age, sex and batch."""

import difflib
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.variables import Variables

_RANK_CUTOFF = 1e-9  # Of the largest singular value: far above rounding, and below any real column.


def find_columns(given: Any, variables: Variables, keyword: str = "unpenalized") -> Array:
    """The sorted positions of columns, given by position, by name, or by their term's name."""
    if given is None:
        return np.arange(0)
    if isinstance(given, str) or not isinstance(given, Iterable):
        given = [given]
    shown, width = option(keyword).removesuffix("="), len(variables.labels)
    named = {label: [j] for j, label in enumerate(variables.labels)}
    for term in variables.terms:
        named.setdefault(term.name, []).extend(range(term.start, term.stop))
    # A term may be written with other spacing, and a category without its C().
    spellings = {"".join(term.name.split()): term.name for term in variables.terms}
    for term in variables.terms:
        if term.categories == (term.name,) and term.name.startswith("C("):
            spellings.setdefault("".join(term.name[2:-1].split(",")[0].split()), term.name)
    positions: list[int] = []
    for column in given:
        if isinstance(column, str) and column not in named:
            column = spellings.get("".join(column.split()), column)
        if isinstance(column, str) and column in named:
            positions += named[column]
        elif isinstance(column, bool) or not isinstance(column, Integral):
            close = difflib.get_close_matches(str(column), named, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise InputError(f"{shown} holds {str(column)!r}, which is no column of X.{hint}")
        elif 0 <= int(column) < width:
            positions.append(int(column))
        else:
            raise InputError(f"{shown} holds {column}, but X has {width} columns.")
    return np.unique(np.array(positions, dtype=np.int64))


def check_unpenalized(n_unpenalized: int, n_rows: int) -> None:
    """Cross-validation must leave every fit more rows than it has free slopes."""
    if n_unpenalized > n_rows // 2:
        raise InputError(
            f"{option('unpenalized').removesuffix('=')} makes {n_unpenalized:,} columns, and "
            f"{n_rows:,} rows with a response can support at most {n_rows // 2:,}. Name fewer."
        )


def free_basis(free_columns: Array, weights: Array) -> tuple[Array, Array]:
    """An orthonormal basis of √weights × [1, free_columns], and the coefficients that give it.

    The columns are standardised. They may be collinear, or constant where there is weight.
    """
    if not free_columns.shape[1]:
        return np.sqrt(weights / weights.sum())[:, None], np.full((1, 1), weights.sum() ** -0.5)
    rooted = np.column_stack([np.ones(len(weights)), free_columns]) * np.sqrt(weights)[:, None]
    basis, lengths, turn = np.linalg.svd(rooted, full_matrices=False)
    real = lengths > _RANK_CUTOFF * lengths[0]
    return basis[:, real], turn[real].T / lengths[real]


def softened_labels(events: Array, free_columns: Array, weights: Array) -> Array:
    """Labels moved a little towards their mean, so that no unpenalised log-odds is infinite.

    Each row gains a share of an average row, equal to its leverage, much as in Firth's correction.
    A batch with no event is then given a small risk, and not a risk of zero.
    """
    leverages = np.square(free_basis(free_columns, weights)[0]).sum(axis=1)
    edge = 0.5 / np.count_nonzero(weights)  # A fold may hold every row of a rare class.
    mean = np.clip(np.average(events, weights=weights), edge, 1 - edge)
    return (events + leverages * mean) / (1 + leverages)
