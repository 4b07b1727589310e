"""Hiding observed cells, in the shapes of a table's own gaps, to see how well they come back.

`studies.ablation` varies the constants.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oblong.blocks.patterns import Layout
from oblong.core.records import Array

_FOLDS = 4
# More folds are tried until this many cells have been hidden, in this many rows.
_ENOUGH_CELLS, _ENOUGH_ROWS = 300, 20
_MOST_ROWS = 2000  # A cap on the cost of scoring a trial.
# A table with no gap is given this many patterns, each without this share of its columns.
_INVENTED_PATTERNS, _INVENTED_SHARE = 6, 0.15
_LEAST_SEEN = 50  # Cells of each column that a sample keeps, if the table has them.


def cells_to_hide(missing: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rows in random order, and in each the observed cells that a random incomplete row lacks."""
    patterns = missing[missing.any(axis=1) & ~missing.all(axis=1)]
    if not len(patterns):
        places = rng.permuted(np.tile(np.arange(missing.shape[1]), (_INVENTED_PATTERNS, 1)), axis=1)
        patterns = places < _INVENTED_SHARE * missing.shape[1]
    hidden = patterns[rng.integers(len(patterns), size=len(missing))] & ~missing
    # Where rows hold little but one source each, another's pattern takes all or nothing.
    able = hidden.any(axis=1) & ~(hidden | missing).all(axis=1)
    if not able.any():
        hidden = (rng.random(missing.shape) < _INVENTED_SHARE) & ~missing
        able = hidden.any(axis=1) & ~(hidden | missing).all(axis=1)
    rows = rng.permutation(np.flatnonzero(able))
    return rows, hidden[rows]


@dataclass(frozen=True)
class Trial:
    """A zero-filled table in which ``rows`` have lost their ``hidden`` cells, once ``truth``."""

    Z: Array
    layout: Layout
    rows: Array
    hidden: Array
    truth: Array

    @cached_property
    def tested_layout(self) -> Layout:
        return Layout.of(self.layout.missing[self.rows])

    @cached_property
    def columns(self) -> Array:
        """The column of each hidden cell."""
        return np.nonzero(self.hidden)[1]


def make_trials(Z: Array, missing: Array, rng: np.random.Generator) -> list[Trial]:
    """One trial or, for a small table, a few with different rows. None if no cell can be hidden."""
    all_rows, all_hidden = cells_to_hide(missing, rng)
    trials, seen = [], len(missing) - missing.sum(axis=0)
    for fold in range(_FOLDS):
        rows, hidden = all_rows[fold::_FOLDS][:_MOST_ROWS], all_hidden[fold::_FOLDS][:_MOST_ROWS]
        hidden = hidden & (seen - hidden.sum(axis=0) >= 2)
        if not hidden.any():
            continue
        masked, gaps = Z.copy(), missing.copy()
        masked[rows] *= ~hidden
        gaps[rows] |= hidden
        trials.append(Trial(masked, Layout.of(gaps), rows, hidden, Z[rows][hidden]))
        n_cells, n_rows = np.sum([(len(trial.truth), len(trial.rows)) for trial in trials], axis=0)
        if n_cells >= _ENOUGH_CELLS and n_rows >= _ENOUGH_ROWS:
            break
    return trials


def sample_rows(missing: Array, size: int, rng: np.random.Generator) -> Array | slice:
    """About ``size`` rows, with more added so that a rarely seen column is still seen."""
    if len(missing) <= size:
        return slice(None)
    chosen = rng.permutation(len(missing)) < size
    for j in np.flatnonzero((~missing[chosen]).sum(axis=0) < _LEAST_SEEN):
        chosen[np.flatnonzero(~missing[:, j])[:_LEAST_SEEN]] = True
    return np.flatnonzero(chosen)
