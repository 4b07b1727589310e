"""The last two passes: the final fit of the means, its curvature test, and the sandwich errors."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from oblong.core.errors import Caution
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.slopes.curvature import Expansion, Suspects, find_suspects
from oblong.slopes.intervals import Influence
from oblong.slopes.lasso import path_cautions, slope_path, with_intercept
from oblong.slopes.moments import Sums, sum_blocks
from oblong.slopes.prediction import count_residuals
from oblong.slopes.records import OmittedTerm
from oblong.slopes.units import StandardUnits, precisions, row_variances

_RUN_ROWS = 1024  # Keeps the expanded columns of a run in cache.


@dataclass(frozen=True)
class MeansFit:
    """In standard units. ``influence_squares`` holds the covariance's sandwich variances."""

    means: Array
    covariance: Array
    omitted_terms: tuple[OmittedTerm, ...]
    residual_counts: Array
    influence_squares: Array
    cautions: list[Caution]


@dataclass(frozen=True)
class Weighting:
    """The covariance that weights the fit of the means, and the one that predictions will use."""

    means: Array
    predictions: Array


def fit_means(
    rows: Rows,
    n_rows: int,
    units: StandardUnits,
    pilot: Array,
    weighting: Weighting,
    influence: Influence,
    sparse: bool,
) -> MeansFit:
    """Refit the means from ``pilot``, whose residuals the covariance was estimated from."""
    size, variances = len(pilot), weighting.predictions.diagonal()
    expansion = Expansion(size, (1 + np.flatnonzero(influence.covariance[1:].any(axis=1))).tolist())
    summarise = partial(_block_gram, units, pilot, weighting.means, expansion, influence)
    gram, influence_squares = sum_blocks(rows, summarise, "Fitting the means")

    linear = [*range(size), -1]
    triangle = np.linalg.cholesky(gram[np.ix_(linear, linear)]).T
    triangle[:-1, -1] += triangle[:-1, :-1] @ pilot
    means = np.linalg.solve(triangle[:-1, :-1], triangle[:-1, -1])

    suspects = find_suspects(expansion, gram * (n_rows / triangle[-1, -1] ** 2))
    summarise = partial(_block_meat, units, means, weighting, expansion, suspects)
    meat, suspect_squares, counts = sum_blocks(rows, summarise, "Summing the errors")
    dispersion = triangle[-1, -1] ** 2 / n_rows
    shares = variances * gram.diagonal()[:size] / dispersion
    omitted = suspects.confirmed(suspect_squares / dispersion**2, shares, rows.labels)

    kept, cautions = np.ones(size, dtype=bool), []
    if sparse:
        path = slope_path(triangle, n_rows)
        means = with_intercept(triangle, path.coefs[path.chosen])
        kept[1:], cautions = means[1:] != 0, path_cautions(path)
    bread = np.zeros((size, size))
    bread[np.ix_(kept, kept)] = np.linalg.inv(gram[:size, :size][np.ix_(kept, kept)])
    return MeansFit(means, bread @ meat @ bread, omitted, counts, influence_squares, cautions)


def _expanded(expansion: Expansion, Z: Array, weights: Array, buffer: Array) -> Iterator[Array]:
    for start in range(0, len(weights), _RUN_ROWS):
        run = slice(start, start + _RUN_ROWS)
        columns = buffer[:, : len(weights[run])]
        expansion.weighted_columns(Z[:, run], weights[run], columns)
        yield columns


def _block_gram(
    units: StandardUnits,
    pilot: Array,
    weighting: Array,
    expansion: Expansion,
    influence: Influence,
    block: Block,
) -> Sums:
    buffer = np.empty((len(expansion.factors) + 1, _RUN_ROWS))
    gram, squares = np.zeros((len(buffer),) * 2), np.zeros(len(influence.outputs))
    for _, Z in units.tiles(block.X, block.y, pilot):
        squares += influence.squares(Z)
        for columns in _expanded(expansion, Z, np.sqrt(precisions(Z, weighting)), buffer):
            gram += columns @ columns.T
    return gram, squares


def _block_meat(
    units: StandardUnits,
    means: Array,
    weighting: Weighting,
    expansion: Expansion,
    suspects: Suspects,
    block: Block,
) -> Sums:
    buffer = np.empty((len(expansion.factors) + 1, _RUN_ROWS))
    meat, squares = np.zeros((len(means),) * 2), np.zeros(len(suspects.effects))
    counts = count_residuals(np.empty(0), np.empty(0))
    for _, Z in units.tiles(block.X, block.y, means):
        counts += count_residuals(Z[-1], row_variances(Z, weighting.predictions))
        scores = Z[-1] * precisions(Z, weighting.means)
        for columns in _expanded(expansion, Z, scores, buffer) if len(squares) else ():
            squares += np.square(suspects.directions @ columns).sum(axis=1)
        Z *= scores
        meat += Z[:-1] @ Z[:-1].T
    return meat, squares, counts
