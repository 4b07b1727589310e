"""The one sandwich: V = B M B, with the bread B = (X'WX)⁻¹ and the meat M the scores' covariance.

A fit supplies the scores and the bread, and each kind of errors sums the meat (Zeileis, 2006).
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oblong.core.errors import Caution, quote_names
from oblong.core.inference import INTERCEPT
from oblong.core.linalg.r_factor import triangle_times
from oblong.core.records import Array
from oblong.linear.estimates import coefficient_df
from oblong.linear.records import Uncertainty
from oblong.linear.scores import Scores
from oblong.linear.solution import Solution

Estimate = tuple[Uncertainty, tuple[Caution, ...]]

_ROUNDING_ERROR = 1e-7  # An error this far below the classical one is the root of rounding.


@dataclass(frozen=True)
class Meat:
    """A square root of the scores' covariance, in coordinates where the bread is the identity.

    ``term_df`` is as in ``Uncertainty``, and ``details`` holds more of its fields. The columns of
    ``confined`` are orthonormal, and span the directions that move one ``unit`` alone.
    ``design_df`` are what ``term_df`` would be under normal noise. ``cautions`` already explain the
    terms that are ``withheld``.
    """

    root: Array
    df: float
    term_df: Array | None = None
    confined: Array | None = None
    unit: str = "row (of leverage 1)"
    details: dict[str, Any] = field(default_factory=dict)
    cautions: tuple[Caution, ...] = ()
    design_df: Array | None = None
    withheld: Array | None = None


class Covariance:
    """A kind of standard errors. ``name`` is its ``cov_type``."""

    name: str

    def meat(self, scores: Scores) -> Meat:
        raise NotImplementedError

    def estimate(self, scores: Scores) -> Estimate:
        if scores.df <= 0 or not scores.solution.rank:
            return scores.classical(), ()
        return sandwich(self.name, scores, self.meat(scores))


@dataclass(frozen=True)
class Classical(Covariance):
    """One noise variance for every row. It needs no pass. A default gives its ``reason``."""

    reason: str = ""
    name: str = "classical"

    def estimate(self, scores: Scores) -> Estimate:
        return replace(scores.classical(), reason=self.reason), ()


@dataclass(frozen=True)
class Given(Covariance):
    """Errors that a method found on the way to its estimate, as a sketch does."""

    uncertainty: Uncertainty

    def estimate(self, scores: Scores) -> Estimate:
        return self.uncertainty, ()


def sandwich(name: str, scores: Scores, meat: Meat) -> Estimate:
    """The errors from a meat, and a warning that names the terms that are left without."""
    solution, term_df = scores.solution, meat.term_df
    root, origin = triangle_times(solution.root, meat.root), solution.shift[:-1]
    if (vanishes := scores.error_ratios(root) < _ROUNDING_ERROR).any():
        term_df = np.where(vanishes, 0.0, meat.df if term_df is None else term_df)
    found = Uncertainty(name, root, origin, scores.sigma, meat.df, term_df=term_df, **meat.details)
    if meat.term_df is not None:
        found = replace(found, design_root=solution.root, adjusted=True)
    if meat.confined is not None:
        rotated = _rotated_to(solution.root, meat.confined)
        found = replace(found, design_root=rotated, n_confined=meat.confined.shape[1])
    return found, (*meat.cautions, *lacking_errors(scores, meat, found))


def lacking_errors(
    scores: Scores, meat: Meat, found: Uncertainty, what: str = "standard error or p-value"
) -> tuple[Caution, ...]:
    kept = scores.solution.kept
    unexplained = kept if meat.withheld is None else kept & ~meat.withheld
    if not len(lacking := np.flatnonzero(unexplained & np.isnan(coefficient_df(found)))):
        return ()
    labels = [INTERCEPT, *scores.rows.labels]
    message = (
        f"No {what} for {quote_names([labels[j] for j in lacking], 4)}: each rests on a single "
        f"{meat.unit} or on residuals of zero, so the data cannot show its noise."
    )
    return (Caution("data", message),)


def _rotated_to(root: Array, directions: Array) -> Array:
    """``root @ Q``, where Q is orthogonal and its first columns span the directions.

    Q = I - V T V' is a product of reflections, with T⁻¹ + T⁻ᵀ = V'V, and is never formed.
    """
    packed, weights = np.linalg.qr(directions, mode="raw")
    vectors = (np.tril(packed.T, -1) + np.eye(*directions.shape))[:, weights != 0]
    inverse = np.triu(vectors.T @ vectors, 1) + np.diag(1 / weights[weights != 0])
    return root - (root @ vectors) @ np.linalg.solve(inverse, vectors.T)


def classical(solution: Solution, n_rows: int) -> Uncertainty:
    df = n_rows - solution.rank
    sigma = solution.residual_norm / df**0.5 if df > 0 else np.nan
    return Uncertainty("classical", solution.root * sigma, solution.shift[:-1], sigma, df)


def sandwich_root(solution: Solution, whitened_meat: Array) -> Array:
    """A matrix that times its transpose is bread × meat × bread."""
    return solution.root @ square_root(whitened_meat)


def square_root(products: Array) -> Array:
    """A square matrix that times its transpose gives them. Rounding gives no negative variance."""
    factor = cholesky(products)
    if factor is not None and factor.diagonal().min() > 1e-4 * factor.diagonal().max():
        return factor
    values, vectors = np.linalg.eigh(products)
    values[values < 1e-14 * values.max(initial=0.0)] = 0.0
    return vectors * np.sqrt(values)


def cholesky(matrix: Array) -> Array | None:
    """The lower factor, or None unless the matrix is positive definite."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
