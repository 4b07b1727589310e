"""What the noise of absorbed effects adds to the error of a marginal effect under a link.

Let W hold the working weights, P project on the effects under them, and X̃ = X - PX. In the
coefficients of X̃ and of the dummies the information is block diagonal. If the effect responds to
row i's predictor at the rate cᵢ, its gradient in the slopes becomes g̃ = g - (PX)'c, and row i's
influence is its score times

    vᵢ = x̃ᵢ'(X̃'WX̃)⁻¹ g̃ + (P W⁻¹c)ᵢ.

The fit's covariance gives the variance of the first part. That is scaled by the ratio of the two
sandwiches, so that classical, HC0, HC1 and clustered errors equal those of a fit on dummies.
"""

import warnings
from collections.abc import Callable
from itertools import combinations

import numpy as np

from oblong.core.errors import Caution
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.hashing import combine_ids
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.variables import KEY_ROLES, Roles, Variables
from oblong.linear.changes import MaybeSparse
from oblong.linear.grouping import group_ids
from oblong.linear.mean import MeanModel

_MAX_EFFECTS, _MAX_CELLS = 500, 2**27  # 1 GB for each of a few arrays of rows by effects.


class LevelNoise:
    """``block`` should hold the rows of the fit. Without y, their noise is taken as modelled."""

    def __init__(self, model: MeanModel, block: Block, roles: Roles) -> None:
        self.fit, self.roles, self.cautions = model.fit, roles, list[Caution]()
        with warnings.catch_warnings(action="ignore"):  # The average tells of rows left out.
            predictor, given = model.predictor(block), block.total_weights
        is_used = np.isfinite(predictor) & (True if given is None else given > 0)
        self.used = np.flatnonzero(is_used)
        self.block = block = block.select(self.used)
        self.weights = model.loss.curvatures(predictor := predictor[self.used])
        self.counts = np.ones(len(self.used))
        if block.frequencies is not None and len(self.used) != self.fit.n_rows:
            self.counts = block.frequencies  # Otherwise they are trials, and a row counts once.
        self.prior = np.ones(len(self.used)) if given is None else given[self.used]
        self.scores = np.empty(0)
        if len(block.y):
            self.scores = model.loss.residuals(block.y, predictor) * self.prior

    def allow_for(
        self, gradients: MaybeSparse, sensitivities: Callable[[], Array]
    ) -> tuple[Array, Array] | None:
        """Each effect's g̃, and the factor for its error. None, with a caution, if unknown."""
        n_effects, kept = gradients.shape[0], np.flatnonzero(self.fit.estimated[1:])
        if self.counts.sum() != self.fit.n_rows:
            self._refuse(
                "only the rows of the fit show that. Give all of those, and choose among them "
                "with by= or at="
            )
            return None
        if n_effects > _MAX_EFFECTS or (n_effects + len(kept)) * len(self.used) > _MAX_CELLS:
            self._refuse("there are too many rows and variables to find that")
            return None
        rates = np.nan_to_num(sensitivities()[:, self.used].T, posinf=0.0, neginf=0.0)
        weights = np.maximum(self.weights, np.finfo(float).tiny ** 0.25) * self.prior
        given = np.hstack([self.block.X.to_numpy()[:, kept], rates / weights[:, None]])
        left = self._partialled(given, weights)
        within, explained = left[:, : len(kept)], given - left
        profiled = np.zeros(gradients.shape)
        profiled[:, kept + 1] = np.nan_to_num(
            gradients.toarray()[:, kept + 1], posinf=0.0, neginf=0.0
        )
        profiled[:, kept + 1] -= rates.T @ explained[:, : len(kept)]
        information = (within.T * weights) @ within
        by_slopes = within @ np.linalg.solve(information, profiled[:, kept + 1].T)
        by_levels = explained[:, len(kept) :]
        own, whole = (self._meat(each, weights) for each in (by_slopes, by_slopes + by_levels))
        if self.fit.uncertainty.reason and self._groups():
            # A level's scores sum to zero, so a cluster that holds it hides its noise.
            whole = np.maximum(whole, own + self._row_level_variance(by_levels))
        return profiled, np.sqrt(np.divide(whole, own, np.full(n_effects, np.nan), where=own > 0))

    def _refuse(self, reason: str) -> None:
        message = (
            "These marginal effects have no standard errors. They depend on the noise of the "
            f"absorbed effects, and {reason}."
        )
        self.cautions = [Caution("data", message)]

    def _partialled(self, columns: Array, weights: Array) -> Array:
        from oblong.linear.absorb.effects import Absorbed  # They load Numba.
        from oblong.linear.absorb.levels import find_levels

        scales = np.abs(columns).max(axis=0)
        X = Matrix(columns / np.where(scales > 0, scales, 1.0), len(columns))
        block = Block(X, np.zeros(len(columns)), weights, absorb=self.block.absorb)
        keys = tuple((f"{k}",) for k in range(len(block.absorb)))
        rows = MemoryRows(block, Variables(X.labels, roles=Roles(absorb=keys)))
        factor = Absorbed.of(find_levels(rows, drop_singletons=False)).factorise(rows)
        return factor.rows.gather().X.to_numpy() * scales

    def _groups(self) -> list[Array] | None:
        """Those of the fit's errors; None if the rows lack them, or their scores."""
        known = {name for role in KEY_ROLES for key in getattr(self.roles, role) for name in key}
        keys = [
            (name,) if name in known else tuple(name.split(":"))
            for name in self.fit.uncertainty.groups
        ]
        if not len(self.scores) or not all(known.issuperset(key) for key in keys):
            return None
        return [group_ids(self.roles, key, self.block) for key in keys]

    def _meat(self, influence: Array, weights: Array) -> Array:
        groups = self._groups()
        if groups is None or self.fit.uncertainty.cov_type == "classical":
            return weights @ np.square(influence)
        scores = influence * self.scores[:, None]
        if not groups:
            return (1 / self.counts) @ np.square(scores)
        total = np.zeros(scores.shape[1])
        for size in range(1, len(groups) + 1):
            for ways in combinations(groups, size):
                codes = np.unique(combine_ids(ways), return_inverse=True)[1]
                sums = np.array([np.bincount(codes, column) for column in scores.T])
                total -= (-1) ** size * np.square(sums).sum(axis=1)
        return np.maximum(total, 0.0)

    def _row_level_variance(self, influence: Array) -> Array:
        """The variance from single rows, whose residuals have lost the effects' share of it."""
        assert self.fit.absorbed is not None
        squares = np.square(self.scores) / self.counts @ np.square(influence)
        return squares * self.fit.n_rows / max(self.fit.n_rows - self.fit.absorbed.rank, 1)
