"""Linear models fitted to the observed rows, where a row of weight zero is left out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oblong.core.records import Array
from oblong.linear.penalized import ScaledColumns, penalized_path
from oblong.linear.ridge import Spectrum
from oblong.wide.columns import column_chunks
from oblong.wide.kernels import gather_rooted

_RANK_CUTOFF = 1e-10
_JITTER = 1e-9


def without_rows(weights: Array, rows: Array) -> Array:
    weights = weights.copy()
    weights[rows] = 0.0
    return weights


@dataclass(frozen=True)
class Average:
    """An average of candidates, on standardised columns.

    ``predictions`` are of each row by candidates that were fitted without it. For
    ``blind_predictions`` the candidates' weights were chosen without it too.
    """

    slopes: Array
    intercept: float
    weights: Array
    kinds: list[str]
    criterion: float
    predictions: Array
    blind_predictions: Array
    converged: bool = True


@dataclass(frozen=True)
class Candidates:
    """Models on the same ``columns``, with one row of ``slopes`` and one intercept each."""

    kind: str
    columns: Array
    slopes: Array
    intercepts: Array
    converged: bool = True

    def predict(self, Z: Array) -> Array:
        """One column per model."""
        return Z[:, self.columns] @ self.slopes.T + self.intercepts

    def __add__(self, other: "Candidates") -> "Candidates":
        """The model-by-model sum."""
        if np.array_equal(self.columns, other.columns):
            columns, slopes = self.columns, self.slopes + other.slopes
        else:
            columns = np.union1d(self.columns, other.columns)
            slopes = np.zeros((len(self.slopes), len(columns)))
            for part in (self, other):
                slopes[:, np.searchsorted(columns, part.columns)] += part.slopes
        intercepts = self.intercepts + other.intercepts
        return Candidates(
            self.kind, columns, slopes, intercepts, self.converged and other.converged
        )


@dataclass(frozen=True)
class TrainingRows:
    """A response and columns under one weighting of the rows, and the models fitted to them."""

    design: ScaledColumns
    y: Array

    @property
    def mean(self) -> float:
        return float(self.design.weights @ self.y)

    def intercept_only(self) -> Candidates:
        return self._candidates("mean", np.arange(0), np.empty((1, 0)))

    def path(self, kind: str, penalty: str, alphas: Array, max_nonzero: int) -> Candidates:
        """One fit per alpha. Once fits have too many slopes, the last good one is repeated."""
        # The first alpha is infinite in effect, so there is always a fit to repeat.
        alphas = np.append(1e100, alphas)
        path = penalized_path(self.design, self.y, alphas, penalty=penalty, max_nonzero=max_nonzero)
        used = np.flatnonzero(path.coefs.any(axis=0))
        fits = np.minimum(np.arange(1, len(alphas)), len(path.alphas) - 1)
        slopes = path.coefs[:, used][fits]
        return Candidates(kind, used, slopes, path.intercepts[fits], path.converged)

    def ridge(self, kind: str, columns: Array, penalties: Array) -> Candidates:
        """Ridge regressions, through the smaller of the two Gram matrices."""
        target = self._rooted_response()
        if len(columns) <= len(target):
            rooted = self.rooted_columns(columns)
            slopes = Spectrum.of(rooted @ rooted.T).solve(rooted @ target, penalties).T
            return self._candidates(kind, columns, slopes)
        chunks = [columns[chunk] for chunk in column_chunks(len(target), len(columns))]
        gram = np.zeros((len(target), len(target)))
        for chunk in chunks:
            rooted = self.rooted_columns(chunk)
            gram += rooted.T @ rooted
        duals = Spectrum.of(gram).solve(target, penalties).T
        slopes = np.hstack([duals @ self.rooted_columns(chunk).T for chunk in chunks])
        return self._candidates(kind, columns, slopes)

    def subsets(self, kind: str, subsets: Sequence[Array]) -> Candidates:
        """Least squares on each of several small sets of columns, from one Gram matrix."""
        columns = np.unique(np.concatenate(subsets))
        rooted = self.rooted_columns(columns)
        gram = rooted @ rooted.T + _JITTER * np.eye(len(columns))
        products, slopes = rooted @ self._rooted_response(), np.zeros((len(subsets), len(columns)))
        for row, subset in zip(slopes, subsets, strict=True):
            own = np.searchsorted(columns, subset)
            row[own] = np.linalg.solve(gram[own[:, None], own], products[own])
        return self._candidates(kind, columns, slopes)

    def forward_selection(self, n_steps: int) -> Array:
        """Columns in the order in which each lowers the squared error most. It may end early."""
        design, scaling = self.design, self.design.scaling
        root, inverse_scales = np.sqrt(design.weights), ~scaling.constant / scaling.scale
        target = root * (self.y - self.mean)
        covariances = design.columns @ (root * target) * inverse_scales
        unexplained = (~scaling.constant).astype(np.float64)
        # The intercept's direction comes first: rounding must leave none of it in the others.
        directions, chosen = np.tile(root, (n_steps + 1, 1)), []
        for step in range(1, n_steps + 1):
            gains = covariances**2 / np.maximum(unexplained, 1e-6) * (unexplained > 1e-6)
            best = gains.argmax()
            if gains[best] <= 1e-16 * (target @ target):
                break
            chosen.append(best)
            direction = root * (design.columns[best] - scaling.mean[best])
            direction -= (directions[:step] @ direction) @ directions[:step]
            directions[step] = direction = direction / np.linalg.norm(direction)
            overlaps = design.columns @ (root * direction) * inverse_scales
            unexplained -= overlaps**2
            unexplained[best] = 0.0
            covariances -= overlaps * (direction @ target)
        return np.array(chosen, dtype=np.int64)

    def least_squares(self, kind: str, columns: Array) -> tuple[Candidates, Array]:
        """The least-squares fit of least norm, and the leverage of each row that has weight."""
        left, values, right = np.linalg.svd(self.rooted_columns(columns).T, full_matrices=False)
        kept = values > _RANK_CUTOFF * values[0]
        left, weights = left[:, kept], self.design.weights
        slopes = (self._rooted_response() @ left / values[kept]) @ right[kept]
        leverages = weights[weights > 0] + (left**2).sum(axis=1)
        return self._candidates(kind, columns, slopes[None]), leverages

    def rooted_columns(self, columns: Array) -> Array:
        """Standardised columns times the root of each positive weight, one column per row."""
        weights, scaling = self.design.weights, self.design.scaling
        rows = np.flatnonzero(weights).astype(np.uint64)  # Unsigned indexing is quicker.
        roots = np.sqrt(weights[rows])
        return gather_rooted(self.design.columns, columns, rows, scaling.mean, scaling.scale, roots)

    def _rooted_response(self) -> Array:
        weights = self.design.weights
        return (np.sqrt(weights) * (self.y - self.mean))[weights > 0]

    def _candidates(self, kind: str, columns: Array, slopes: Array) -> Candidates:
        scaling = self.design.scaling
        slopes = slopes * (~scaling.constant[columns] / scaling.scale[columns])
        return Candidates(kind, columns, slopes, self.mean - slopes @ scaling.mean[columns])
