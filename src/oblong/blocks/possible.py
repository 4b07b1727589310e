"""From a table with categories to one of numbers, and from best guesses back to possible values."""

from collections.abc import Mapping, Sequence

import numpy as np

from oblong.blocks.patterns import spans
from oblong.blocks.records import PossibleValues
from oblong.core.records import Array


def find_possible(X: Array, n_levels: Array, bounded: bool, rounded: bool) -> PossibleValues:
    whole, is_held = np.full(X.shape[1], rounded), bounded | (n_levels > 0)
    for span in spans(*X.shape):
        whole[whole] = ~(X[span][:, whole] % 1 > 0).any(axis=0)
    low, high = (np.where(is_held, end.reduce(X), np.nan) for end in (np.fmin, np.fmax))
    return PossibleValues(n_levels, low, high, whole)


def dummy_owners(n_levels: Array) -> Array:
    """The table's column that each column of ``with_dummies`` comes from."""
    return np.repeat(np.arange(len(n_levels)), np.where(n_levels > 2, n_levels, 1))


def with_dummies(X: Array, n_levels: Array) -> Array:
    """X with a column for each level of a category. Two levels are already a dummy."""
    owners = dummy_owners(n_levels)
    if len(owners) == len(n_levels):
        return X
    wide = X.take(owners, axis=1)
    for j in np.flatnonzero(n_levels > 2):
        codes = X[:, j, None]
        wide[:, owners == j] = np.where(np.isnan(codes), np.nan, codes == np.arange(n_levels[j]))
    return wide


def dummy_labels(labels: Sequence[str], levels: Mapping[str, Sequence[str]]) -> list[str]:
    return [
        name
        for label in labels
        for own in [levels.get(label, ())]
        for name in ([f"{label}[{level}]" for level in own] if len(own) > 2 else [label])
    ]


def made_possible(filled: Array, X: Array, possible: PossibleValues) -> Array:
    """From a filling of X's dummies, which this may overwrite, to one of X itself."""
    owners = dummy_owners(possible.n_levels)
    table = filled
    if len(owners) > X.shape[1]:
        table = filled.take(owners.searchsorted(np.arange(X.shape[1])), axis=1)
        for j in np.flatnonzero(possible.n_levels > 2):
            table[:, j] = filled[:, owners == j].argmax(axis=1)
    rounded = np.flatnonzero(possible.whole | (possible.n_levels > 0))
    for span in spans(*X.shape):
        part = table[span]
        np.fmin(np.fmax(part, possible.low, out=part), possible.high, out=part)
        part[:, rounded] = part[:, rounded].round() + 0.0  # The sum turns -0 into 0.
        np.copyto(part, X[span], where=~np.isnan(X[span]))
    return table
