"""Drawing a category of many levels, by linear discriminant analysis with random level means.

    x | level l ~ N(μₗ, S),   μₗ ~ N(0, B),   P(l | x) ∝ πₗ exp(μₗ'S⁻¹x - μₗ'S⁻¹μₗ / 2)

A logit for each level would cost a fit each, and learn little from a few rows. The means are
drawn from their posterior and the shares π by the Bayesian bootstrap, so the draws are proper
(Brand, 1999, gives the same draw with fixed means).
"""

import numpy as np

from oblong.blocks.multiple.regression import JITTER
from oblong.core.ranges import ranges_within
from oblong.core.records import Array

_PART_CELLS = 2**17  # A part's chances stay in a core's cache.


def draw_by_discriminant(
    donors: Array, given: Array, recipients: Array, rng: np.random.Generator
) -> Array:
    """A level for each recipient. Both hold standardised predictors, and every level is given."""
    counts, centre = np.bincount(given), donors.mean(axis=0)
    n_rows, n_levels, donors = len(given), len(counts), donors - centre
    means = np.zeros((n_levels, len(centre)))
    np.add.at(means, given, donors / counts[given, None])
    residuals = donors - means[given]
    within = residuals.T @ residuals / max(n_rows - n_levels, 1) + JITTER * np.eye(len(centre))
    whitener = np.linalg.inv(np.linalg.cholesky(within)).T
    # Along these axes S is the identity and B is diagonal, so each is a one-way layout.
    rooted = means @ whitener * np.sqrt(counts)[:, None]
    mean_squares, axes = np.linalg.eigh(rooted.T @ rooted / (n_levels - 1))
    between = np.maximum(mean_squares - 1, 0) * (n_levels - 1) / (n_rows - counts @ counts / n_rows)
    reliability = np.outer(counts, between) / (1 + np.outer(counts, between))
    drawn = reliability * (means @ whitener @ axes)
    drawn += np.sqrt(between * (1 - reliability)) * rng.standard_normal(drawn.shape)
    offsets = np.log(rng.standard_gamma(counts)) - np.vecdot(drawn, drawn) / 2
    scores, levels = (recipients - centre) @ whitener @ axes, np.empty(len(recipients), np.intp)
    for rows in ranges_within(_PART_CELLS, len(recipients), n_levels):
        logs = scores[rows] @ drawn.T + offsets
        edges = np.exp(logs - logs.max(axis=1, keepdims=True)).cumsum(axis=1)
        levels[rows] = (edges[:, :-1] < rng.random((len(edges), 1)) * edges[:, -1:]).sum(axis=1)
    return levels
