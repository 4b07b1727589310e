"""The one sandwich. A fit supplies the scores and the bread, and a covariance sums the meat."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from oblong.core.errors import Caution, quote_names
from oblong.core.inference import INTERCEPT
from oblong.core.linalg.triangular_products import upper_times
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.linear.estimates import coefficient_df
from oblong.linear.records import Uncertainty, unshifted
from oblong.linear.solution import Solution, column_norms

Estimate = tuple[Uncertainty, tuple[Caution, ...]]

_ROUNDING_ERROR = 1e-7  # An error this far below the classical one is the root of rounding.


@dataclass(frozen=True)
class Scores:
    """A fit, as the weighted least-squares problem that it solves at its estimate.

    A row's score is its weight, times its residual under ``solution``, times [1, x - shift].
    Other models reach this form through ``Rows.map``: demeaned columns for absorbed effects,
    fitted columns for instruments, and working weights and responses for a link.
    A row counts as often as its frequency says, and so it does in ``n_rows``.

    ``n_absorbed`` counts the parameters that are not among the columns. Of those, ``n_nested`` are
    nested in a cluster or period, and cost nothing in errors that are grouped by it. A known
    ``dispersion`` replaces the residual variance, and Student's t becomes the normal.
    ``absorbed_leverage`` gives each row's leverage on the absorbed effects, where that is known.
    """

    rows: Rows
    solution: Solution
    n_rows: int
    n_absorbed: int = 0
    n_nested: int = 0
    dispersion: float | None = None
    absorbed_leverage: Callable[[Block], Array] | None = None
    instrumented: bool = False

    @property
    def df(self) -> int:
        return self.n_rows - self.solution.rank - self.n_absorbed

    @property
    def row_df(self) -> float:
        """For Student's t, when rows are independent."""
        return self.df if self.dispersion is None else np.inf

    @property
    def sigma(self) -> float:
        if self.dispersion is not None:
            return self.dispersion**0.5
        return self.solution.residual_norm / self.df**0.5 if self.df > 0 else np.nan

    @cached_property
    def _unit_errors(self) -> Array:
        return _errors(self.solution.root, self.solution.shift[:-1])

    def error_ratios(self, root: Array) -> Array:
        """Each term's error from this root over its classical one; 1 where that is zero."""
        plain, errors = self.sigma * self._unit_errors, _errors(root, self.solution.shift[:-1])
        return np.divide(errors, plain, out=np.ones(len(plain)), where=plain > 0)

    @property
    def deciding_terms(self) -> Array:
        """Those that choose the errors: not the intercept, which depends on the columns' zeros."""
        kept = self.solution.kept
        return np.append(False, kept[1:]) if kept[1:].any() else kept

    def classical(self) -> Uncertainty:
        root, origin = self.solution.root * self.sigma, self.solution.shift[:-1]
        return Uncertainty("classical", root, origin, self.sigma, self.row_df)

    def group_factor(self, n_groups: int) -> float:
        """The small-sample factor of Stata and fixest: G / (G - 1) × (n - 1) / (n - k)."""
        return n_groups / (n_groups - 1) * (self.n_rows - 1) / (self.df + self.n_nested)


@dataclass(frozen=True)
class Meat:
    """A square root of the scores' covariance, in coordinates where the bread is the identity.

    ``term_df`` is as in ``Uncertainty``, and ``details`` holds more of its fields. The columns of
    ``confined`` are orthonormal, and span the directions that move one ``unit`` alone.
    """

    root: Array
    df: float
    term_df: Array | None = None
    confined: Array | None = None
    unit: str = "row (of leverage 1)"
    details: dict[str, Any] = field(default_factory=dict)
    cautions: tuple[Caution, ...] = ()


class Covariance:
    """A kind of standard errors. ``name`` is its ``cov_type``."""

    name: str

    def meat(self, scores: Scores) -> Meat:
        raise NotImplementedError

    def estimate(self, scores: Scores) -> Estimate:
        if scores.df <= 0 or not scores.solution.rank:
            return scores.classical(), ()
        return sandwich(self.name, scores, self.meat(scores))


class Classical(Covariance):
    """One noise variance for every row. It needs no pass."""

    name = "classical"

    def estimate(self, scores: Scores) -> Estimate:
        return scores.classical(), ()


def sandwich(name: str, scores: Scores, meat: Meat) -> Estimate:
    """The errors from a meat, and a warning that names the terms that are left without."""
    solution, term_df = scores.solution, meat.term_df
    root, origin = np.zeros_like(solution.root), solution.shift[:-1]
    root[solution.kept] = upper_times(solution.root[solution.kept], meat.root)
    if (vanishes := scores.error_ratios(root) < _ROUNDING_ERROR).any():
        term_df = np.where(vanishes, 0.0, meat.df if term_df is None else term_df)
    found = Uncertainty(name, root, origin, scores.sigma, meat.df, term_df=term_df, **meat.details)
    if meat.term_df is not None:
        found = replace(found, design_root=solution.root, adjusted=True)
    if meat.confined is not None:
        basis = np.linalg.qr(meat.confined, mode="complete")[0]
        found = replace(found, design_root=solution.root @ basis, n_confined=meat.confined.shape[1])
    lacking = np.flatnonzero(solution.kept & np.isnan(coefficient_df(found)))
    if not len(lacking):
        return found, meat.cautions
    labels = [INTERCEPT, *scores.rows.labels]
    message = (
        f"No standard error or p-value for {quote_names([labels[j] for j in lacking], 4)}: each "
        f"rests on a single {meat.unit} or on residuals of zero, so the data cannot show its noise."
    )
    return found, (*meat.cautions, Caution("data", message))


def _errors(root: Array, origin: Array) -> Array:
    return column_norms(unshifted(root, origin).T)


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
