"""The ridge filling whose penalty, and number of rounds, best restore some hidden cells.

The penalty moves by a fixed ratio each round. `studies.ablation` varies the constants.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oblong.blocks.filling import fill_ridge
from oblong.blocks.gaussian import GaussianRounds, first_moments
from oblong.blocks.patterns import Layout
from oblong.blocks.records import GaussianMoments, RowRidge
from oblong.blocks.trials import Trial
from oblong.core.records import Array

Ridge = GaussianMoments | RowRidge

_MOST_ROUNDS = 25  # A safeguard: _LEAST_GAIN ends the search.
_STEP = 3.0
# In standard units: next to none, and next to no slope.
_LEAST_PENALTY, _MOST_PENALTY = 1e-6, 100.0
_LEAST_GAIN = 0.01  # The share of the error that a round must remove.


class RidgeFit:
    """A ridge filling in progress: on the columns of a long table, or on the rows of a wide one."""

    def __init__(self, Z: Array, layout: Layout, start: Ridge) -> None:
        self.Z, self.layout, self.model = Z, layout, start
        self.rounds = None if isinstance(start, RowRidge) else GaussianRounds(Z, layout)

    def advance(self, penalty: float) -> None:
        model = replace(self.model, penalty=penalty)
        if isinstance(model, RowRidge):
            table = self.filled(penalty, np.arange(len(self.Z)), self.layout)
            self.model = RowRidge(table, penalty)
        elif self.rounds is not None:
            self.model = self.rounds.advance(model)

    def filled(self, penalty: float, rows: Array, layout: Layout) -> Array:
        filled = self.Z[rows]
        fill_ridge(replace(self.model, penalty=penalty), filled, layout, rows)
        return filled


def first_ridge(filled: Array, layout: Layout) -> Ridge:
    """From a first filling. The penalty is the one that suits columns which are half noise."""
    n_rows, n_columns = filled.shape
    if n_columns > n_rows:
        return RowRidge(filled, 1.0)
    return replace(first_moments(layout, filled.__getitem__), penalty=n_columns / n_rows)


def search_ridge(
    trials: Sequence[Trial], starts: Sequence[Array], bounds: Array
) -> tuple[Ridge, Array]:
    """The first trial's model, and the guesses at every hidden cell.

    Each round refits, and moves the penalty a step if that helps. It ends when little is gained.
    """
    fits = [
        RidgeFit(trial.Z, trial.layout, first_ridge(at, trial.layout))
        for trial, at in zip(trials, starts, strict=True)
    ]
    truth = np.concatenate([trial.truth for trial in trials])
    low, high = bounds[:, np.concatenate([trial.columns for trial in trials])]

    def score(penalty: float) -> tuple[float, float, Array]:
        guesses = np.concatenate(
            [
                fit.filled(penalty, trial.rows, trial.tested_layout)[trial.hidden]
                for fit, trial in zip(fits, trials, strict=True)
            ]
        ).clip(low, high)
        return float(np.square(guesses - truth).sum()), penalty, guesses

    best, step, last = score(fits[0].model.penalty or 1.0), 1 / _STEP, np.inf
    for done in range(_MOST_ROUNDS):
        for attempt in (step, 1 / step) if done == 0 else (step,):
            other = score(float(np.clip(best[1] * attempt, _LEAST_PENALTY, _MOST_PENALTY)))
            if other[0] < best[0]:
                best, step = other, attempt
                break
            step = 1 / attempt
        error, penalty, guesses = best
        if error > (1 - _LEAST_GAIN) * last:
            break
        for fit in fits:
            fit.advance(penalty)
        last, best = error, score(penalty)
    return replace(fits[0].model, penalty=penalty), guesses
