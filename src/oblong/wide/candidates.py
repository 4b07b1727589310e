"""Linear models fitted to the observed rows, where a row of weight zero is left out.

Each minimises Σ aᵢ (yᵢ - b₀ - zᵢ'b)² over a few columns, with or without a penalty. The unpenalised
columns are projected out of y and the others first, and then fit what is left (Frisch and Waugh).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oblong.core.losses import SQUARED, Loss
from oblong.core.records import Array
from oblong.penalized.forward import ForwardSelection
from oblong.penalized.lasso_path import PenalizedPath, ScaledColumns, penalized_path
from oblong.penalized.ridge_path import RidgeProblem, ridge_slopes
from oblong.penalized.sparse_columns import AnyColumns, SparseColumns
from oblong.penalized.unpenalized import free_basis
from oblong.wide.shapes import Shapes

_RANK_CUTOFF = 1e-10  # For singular values of standardised columns, whose own are 1.
_JITTER = 1e-9  # Keeps the Gram matrix of duplicate columns positive definite.
_LEAST_UNEXPLAINED = 1e-6  # Of a column's variance, for it to enter. Well above the jitter.
_LEAST_CURVATURE = 1e-4  # Bounds the working response of a row that is confidently misclassified.
# Far below the sampling error of a candidate, and met by one or two Newton steps.
ROUGH_TOL = 2e-3


@dataclass(frozen=True)
class Average:
    """An average of candidates on standardised columns, with K linear predictors.

    Attributes
    ----------
    slopes, intercepts : (K, n_columns), (K,)
    predictor, fair_predictor, base_predictor : (n_rows, K)
        Each row's, from candidates that were fitted without it. For the second, the candidates'
        weights were chosen without it too. The third uses the unpenalised columns alone.
    columns
        Those that it may use, if not all.
    """

    slopes: Array
    intercepts: Array
    weights: Array
    kinds: list[str]
    criterion: float
    predictor: Array
    fair_predictor: Array
    base_predictor: Array
    shapes: Shapes | None = None
    converged: bool = True
    columns: Array | None = None


@dataclass(frozen=True)
class Candidates:
    """Models on the same ``columns``. ``intercepts`` is (n_models,), or (n_models, K)."""

    kind: str
    columns: Array
    slopes: Array
    intercepts: Array
    converged: bool = True

    def predictor(self, Z: AnyColumns, rows: Array | slice = slice(None)) -> Array:
        """One column for each intercept."""
        values: AnyColumns
        if isinstance(Z, SparseColumns):
            values = Z.select(rows)[:, self.columns]
        else:
            values = Z.T[self.columns][:, rows].T
        slopes = self.slopes.reshape(self.intercepts.size, len(self.columns))
        return values @ slopes.T + self.intercepts.ravel()

    def predictors(self, Z: AnyColumns, rows: Array) -> Array:
        """Of shape (n_models, n_rows, K)."""
        return _by_model(self.predictor(Z, rows), len(self.intercepts))

    def add_to(self, slopes: Array, shares: Array) -> Array:
        """Add each model's share of its slopes, and return that of the intercepts."""
        slopes[..., self.columns] += np.tensordot(shares, self.slopes, 1)
        return shares @ self.intercepts


@dataclass(frozen=True)
class RidgeCandidates:
    """Ridge fits on every column, kept in the problem's own short form until they are averaged.

    ``fits`` is of shape (n_models, K, ...).
    """

    kind: str
    problem: RidgeProblem
    fits: Array
    converged: bool = True

    def predictors(self, Z: AnyColumns, rows: Array) -> Array:
        return _by_model(self.problem.predictor(np.concatenate(self.fits), rows), len(self.fits))

    def add_to(self, slopes: Array, shares: Array) -> Array:
        own, intercepts = zip(
            *map(self.problem.slopes, np.tensordot(shares, self.fits, 1)), strict=True
        )
        slopes += own
        return np.array(intercepts)


AnyCandidates = Candidates | RidgeCandidates


def _by_model(predictor: Array, n_models: int) -> Array:
    n_rows, width = predictor.shape
    return predictor.reshape(n_rows, n_models, width // n_models).transpose(1, 0, 2)


@dataclass(frozen=True)
class TrainingRows:
    """A response and columns under one weighting of the rows, and the models fitted to them.

    Every model has the ``free`` columns. ``basis`` spans them and the intercept, each row times the
    root of its weight, and ``target`` is what they leave of y.
    """

    design: ScaledColumns
    y: Array
    basis: Array
    to_free: Array
    target: Array
    free: Array

    @classmethod
    def of(cls, Z: Array, y: Array, weights: Array, free: Array | None = None) -> "TrainingRows":
        design, free = ScaledColumns.of(Z, weights), np.arange(0) if free is None else free
        basis, to_free = free_basis(design.columns[free].T, design.weights)
        rooted = np.sqrt(design.weights) * y
        return cls(design, y, basis, to_free, rooted - basis @ (rooted @ basis), free)

    def covariances(self) -> Array:
        """Of each standardised column with what the free columns leave of y."""
        return self._overlaps(self.target)

    def lasso(
        self, shares: Array, max_nonzero: int, loss: Loss = SQUARED
    ) -> tuple[Candidates, PenalizedPath]:
        """One fit per share of the largest useful alpha. Past too many slopes, fits repeat."""
        costs = np.ones(len(self.design.columns))
        costs[self.free] = 0.0
        path = penalized_path(
            self.design,
            self.y,
            shares,
            loss=loss,
            column_weights=costs,
            tol=1e-7 if loss.is_quadratic else ROUGH_TOL,
            max_nonzero=max_nonzero + len(self.free),
            relative=True,
        )
        fits = np.minimum(np.arange(len(shares)), len(path.alphas) - 1)
        slopes, intercepts = path.slopes[fits], path.intercepts[fits]
        return Candidates("lasso", path.columns, slopes, intercepts, path.converged), path

    def ridge(self, kind: str, columns: Array, penalties: Array) -> Candidates:
        """Ridge regressions on some of the columns."""
        columns = self._not_free(columns)
        rooted = self.rooted_columns(columns)
        return self._candidates(kind, columns, ridge_slopes(rooted.T, self.target, penalties).T)

    def subsets(self, kind: str, subsets: Sequence[Array]) -> Candidates:
        """Least squares on each of several small sets of columns, from one Gram matrix."""
        columns = np.unique(np.concatenate(subsets))
        gram, products = self._normal_equations(columns)
        slopes = np.zeros((len(subsets), len(columns)))
        for row, subset in zip(slopes, subsets, strict=True):
            own = columns.searchsorted(subset)
            row[own] = np.linalg.solve(gram[own][:, own], products[own])
        return self._candidates(kind, columns, slopes)

    def nested(self, kind: str, columns: Array, sizes: Array) -> Candidates:
        """Least squares on the first few ``columns``, for several sizes, from one factor."""
        columns = self._not_free(columns)[: sizes.max()]
        gram, products = self._normal_equations(columns)
        inverse = np.linalg.inv(np.linalg.cholesky(gram))
        chosen = np.arange(len(columns)) < sizes[:, None]
        return self._candidates(kind, columns, (chosen * (inverse @ products)) @ np.tril(inverse))

    def forward_selection(self, n_steps: int, least_share: float = 0.0) -> tuple[Array, Array]:
        """Columns in the order in which each lowers the squared error most, and their directions.

        It ends early once no column removes ``least_share`` of the error that is left. A direction
        is a row of length 1: the part of a rooted column that the earlier ones leave.
        """
        squares, total = ~self.design.scaling.constant * 1.0, float(self.target @ self.target)
        if len(self.free):
            squares -= np.square(self._overlaps(self.basis.T)).sum(axis=0)

        def gram_row(column: int) -> Array:
            [rooted] = self.rooted_columns(np.array([column]))
            return np.append(self._overlaps(rooted), rooted @ self.target)

        covariances = np.append(self.covariances(), total)
        search = ForwardSelection(np.append(squares, total), covariances, gram_row)
        search.run(n_steps, _LEAST_UNEXPLAINED, lambda left: max(least_share * left, 1e-14 * total))
        chosen = np.array(search.chosen, dtype=np.int64)
        return chosen, np.linalg.inv(search.factor[:, chosen].T) @ self.rooted_columns(chosen)

    def least_squares(self, kind: str, columns: Array) -> tuple[Candidates, Array]:
        """The least-squares fit of least norm, and each row's leverage."""
        columns = self._not_free(columns)
        left, values, right = np.linalg.svd(self.rooted_columns(columns).T, full_matrices=False)
        kept = values > _RANK_CUTOFF
        slopes = (self.target @ left[:, kept] / values[kept]) @ right[kept]
        leverages = np.square(self.basis).sum(axis=1) + np.square(left[:, kept]).sum(axis=1)
        return self._candidates(kind, columns, slopes[None]), leverages

    def rooted_columns(self, columns: Array) -> Array:
        """What the free columns leave of standardised ones, times the root of each weight."""
        scaling = self.design.scaling
        rooted = self.design.columns[columns] - scaling.mean[columns, None]
        rooted *= (~scaling.constant[columns] / scaling.scale[columns])[:, None]
        rooted *= np.sqrt(self.design.weights)
        return rooted - (rooted @ self.basis) @ self.basis.T if len(self.free) else rooted

    def _overlaps(self, directions: Array) -> Array:
        """The inner products of all the rooted, standardised columns with some directions."""
        design, scaling = self.design, self.design.scaling
        weighted = directions * np.sqrt(design.weights)
        products = weighted @ design.columns.T - weighted.sum(axis=-1)[..., None] * scaling.mean
        return products * design.spreads / scaling.scale

    def _not_free(self, columns: Array) -> Array:
        return columns[~np.isin(columns, self.free)] if len(self.free) else columns

    def _normal_equations(self, columns: Array) -> tuple[Array, Array]:
        rooted = self.rooted_columns(columns)
        return rooted @ rooted.T + _JITTER * np.eye(len(columns)), rooted @ self.target

    def _candidates(self, kind: str, columns: Array, slopes: Array) -> Candidates:
        """Models with these slopes on standardised columns. The free columns fit what is left."""
        design, scaling = self.design, self.design.scaling
        slopes = slopes * (~scaling.constant[columns] / scaling.scale[columns])
        onto_basis = np.sqrt(design.weights)[:, None] * self.basis
        rest = self.y @ onto_basis - slopes @ (design.columns[columns] @ onto_basis)
        free = rest @ self.to_free.T
        slopes = np.concatenate([slopes, free[:, 1:]], axis=1)
        return Candidates(kind, np.concatenate([columns, self.free]), slopes, free[:, 0])


def working_response(y: Array, weights: Array, predictor: Array, loss: Loss) -> tuple[Array, Array]:
    """The response and weights whose squared error follows the loss near ``predictor``."""
    curvatures = np.maximum(loss.curvatures(predictor), _LEAST_CURVATURE)
    return predictor + loss.residuals(y, predictor) / curvatures, weights * curvatures


def fit_few(Z: Array, y: Array, weights: Array, loss: Loss, tol: float = ROUGH_TOL) -> Candidates:
    """A fit on every column of Z, with a standard normal prior that keeps each slope finite."""
    problem, penalty = RidgeProblem.of(Z), np.array([1 / np.count_nonzero(weights)])
    fit = problem.path(y, penalty, loss=loss, weights=weights, tol=tol)[0]
    slopes, intercept = problem.slopes(fit)
    return Candidates("ridge", np.arange(len(slopes)), slopes[None], np.array([intercept]))


def fit_base(Z: Array, y: Array, weights: Array, free: Array, loss: Loss) -> Candidates:
    """The intercept and the free columns alone."""
    problem = RidgeProblem.of(Z[:, free], np.arange(len(free)))
    fit = problem.path(y, np.ones(1), loss=loss, weights=weights, tol=1e-6)[0]
    slopes, intercept = problem.slopes(fit)
    kind = "unpenalised columns" if len(free) else "mean"
    return Candidates(kind, free, slopes[None], np.array([intercept]))


def condensed(Z: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """A few rows, about twice the columns, with the same weighted means and covariances.

    Any least-squares fit to them, penalised or not, is the fit to the whole.
    """
    weights, width = weights / weights.sum(), Z.shape[1] + 1
    means, table = np.append(weights @ Z, weights @ y), np.empty((width, len(y)))
    np.subtract(Z.T, means[:-1, None], out=table[:-1])
    table[-1] = y - means[-1]
    table *= np.sqrt(weights)
    covariance = table @ table.T
    spreads = np.sqrt(covariance.diagonal())
    spreads = np.where(spreads > _JITTER * np.abs(means), spreads, np.inf)
    correlation = covariance / spreads / spreads[:, None] + _JITTER * np.eye(width)
    root = np.linalg.cholesky(correlation) * np.nan_to_num(spreads[:, None], posinf=0) * width**0.5
    rows = (means[:, None] + np.hstack([root, -root])).T
    return rows[:, :-1], rows[:, -1]
