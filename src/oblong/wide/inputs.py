"""Checks of the inputs that only this family takes."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.records import Array

_LEAST_PROPENSITY = 1e-10


def observed_rows(y: Array, minimum: int) -> Array:
    """Where y is not NaN, which must be at least ``minimum`` rows."""
    observed = ~np.isnan(y)
    if not observed.any():
        raise InputError("Every value of y is missing, so there is nothing to learn from.")
    if (count := observed.sum()) < minimum:
        raise InputError(f"y is observed for only {count} sample(s), and {minimum} are needed.")
    return observed


def check_propensity(values: Array, observed: Array | bool) -> None:
    """Probabilities of observing y. Those of rows without y may be zero or NaN."""
    bad = (values < 0) | (values > 1) | (observed & ~(values >= _LEAST_PROPENSITY))
    if bad.any():
        raise InputError(
            f"propensity is {values[bad.argmax()]:g} at row {bad.argmax():,} (counting from 0). "
            "It is the chance that y is observed, so it must be at most 1 and, where y is "
            f"present, at least {_LEAST_PROPENSITY:g}."
        )


def column_numbers(columns: Any, labels: list[str]) -> Array:
    """The sorted positions of columns that are given by name or by position."""
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        columns = [columns]
    positions = {label: j for j, label in enumerate(labels)}
    numbers = []
    for column in columns:
        if isinstance(column, str) and column in positions:
            column = positions[column]
        if isinstance(column, bool) or not isinstance(column, Integral):
            raise InputError(f"propensity_columns holds {str(column)!r}, which is no column of X.")
        if not 0 <= int(column) < len(labels):
            raise InputError(f"propensity_columns holds {column}, but X has {len(labels)} columns.")
        numbers.append(int(column))
    if not numbers:
        raise InputError("propensity_columns is empty. Name some columns, or pass None for all.")
    return np.unique(numbers)
