"""The scores of a fit: all that a covariance needs to know about it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.linear.records import Uncertainty, unshifted
from oblong.linear.solution import Solution, column_norms


@dataclass(frozen=True)
class Scores:
    """A fit, as the weighted least-squares problem that it solves at its estimate.

    A row's score is its weight, times its residual under ``solution``, times [1, x - shift].
    Other models reach this form through ``Rows.map``: demeaned columns for absorbed effects,
    fitted columns for instruments, and working weights and responses for a link.
    Any other likelihood gives its scores as X, with a residual of 1 and its own information.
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
    has_default_clusters: bool = False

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


def _errors(root: Array, origin: Array) -> Array:
    return column_norms(unshifted(root, origin).T)
