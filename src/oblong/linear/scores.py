"""The scores of a fit: all that a covariance needs to know about it.

Row i's score is sᵢ = wᵢ eᵢ xᵢ, and the estimate solves Σ sᵢ = 0. So b - β is about (X'WX)⁻¹ Σ sᵢ,
as for any M-estimator (Huber, 1967; Zeileis, 2006).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from oblong.core.linalg.r_factor import RFactor
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import Key
from oblong.linear.grouping import GroupOf, with_clusters
from oblong.linear.records import Uncertainty, unshifted
from oblong.linear.solution import Solution, column_norms


@dataclass(frozen=True)
class Combinations:
    """Columns that are [1, X, y] less ``shift``, times ``multipliers``, and their Gram matrix."""

    rows: Rows
    shift: Array
    multipliers: Array
    products: Array


class CrossedLevels(Protocol):
    """The dummies D that cross some groups, less those of the largest nested category."""

    @property
    def n_crossed(self) -> int: ...

    def sums(
        self, rows: Rows, place: GroupOf, n_groups: int, shift: Array, longest: int
    ) -> tuple[Array, Array, Array]:
        """D'W([1, X, y] - shift) and D'WD for each group, and the weight of each crossed level.

        ``place`` gives each row's group. The rows at -1 form a further, last one.
        """


@dataclass(frozen=True)
class KnownSums:
    """``of`` a key, and whether leverages are wanted: one solution's sums by cluster.

    They come from a pass that other fits share.
    """

    solution: Solution
    of: Callable[[Key, bool], list[Any]]


class GroupedEffects(Protocol):
    """What errors that are grouped by some keys need to know of absorbed effects."""

    def n_counted_in_df(self, keys: tuple[Key, ...]) -> int:
        """How many of them count in the small-sample factor."""

    def are_nested(self, keys: tuple[Key, ...]) -> bool:
        """Whether each level lies within one group."""

    def crossed_levels(self, keys: tuple[Key, ...]) -> CrossedLevels | None:
        """None unless the effects are plain dummies."""

    def partial_out(self, rows: Rows) -> RFactor:
        """The factor of what the effects leave of other columns, under other weights."""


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

    With instruments, ``instrumented`` holds orthonormal ones, then the whitened X, then the
    residual. ``candidates`` are keys to choose clusters from, when none were named. Effects that
    are among the columns count as absorbed ones do: ``dummies`` has the positions of each key's
    among the coefficients.
    """

    rows: Rows
    solution: Solution
    n_rows: int
    n_absorbed: int = 0
    n_nested: int = 0
    dispersion: float | None = None
    absorbed_leverage: Callable[[Block], Array] | None = None
    instrumented: Combinations | None = None
    effects: GroupedEffects | None = None
    candidates: tuple[Key, ...] = ()
    known_sums: KnownSums | None = None
    dummies: Mapping[Key, Array] = field(default_factory=dict)

    def clustered_by(self, keys: tuple[Key, ...]) -> "Scores":
        """With these clusters and no choice. They are made of the columns that have a role."""
        n_nested = self.n_absorbed - self.effects.n_counted_in_df(keys) if self.effects else 0
        n_nested += sum(len(self.dummies.get(key, ())) for key in keys)
        return replace(self, rows=with_clusters(self.rows, keys), n_nested=n_nested, candidates=())

    def with_candidates(self, keys: tuple[Key, ...]) -> "Scores":
        """Clustered by the first key, unless the errors find that another is needed."""
        return replace(self.clustered_by(keys[:1]), candidates=keys) if keys else self

    @property
    def whitened(self) -> Combinations:
        """Orthonormal combinations of the kept columns, and then the residual."""
        solution = self.solution
        multipliers = np.column_stack([solution.root, -solution.coefficients])
        multipliers = np.vstack([multipliers, np.arange(solution.rank + 1) == solution.rank])
        squares = np.append(np.ones(solution.rank), solution.residual_norm**2)
        return Combinations(self.rows, solution.shift, multipliers, np.diag(squares))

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
        effects = tuple(self.dummies)
        for keys in (effects, effects[:1]):  # With only effects, the periods' go before the units'.
            terms = self._terms_besides(keys)
            terms[0] = False
            if terms.any():
                return terms
        return self.solution.kept

    @property
    def free_terms(self) -> Array:
        """The kept ones, less the clusters' own dummies and the intercept that those shift."""
        return self._terms_besides(self.rows.variables.roles.clusters)

    def _terms_besides(self, keys: tuple[Key, ...]) -> Array:
        terms = self.solution.kept.copy()
        for key in self.dummies.keys() & keys:
            terms[0] = terms[self.dummies[key]] = False
        return terms

    def classical(self) -> Uncertainty:
        root, origin = self.solution.root * self.sigma, self.solution.shift[:-1]
        return Uncertainty("classical", root, origin, self.sigma, self.row_df)

    def group_factor(self, n_groups: int) -> float:
        """The small-sample factor of Stata and fixest: G / (G - 1) × (n - 1) / (n - k)."""
        return n_groups / (n_groups - 1) * (self.n_rows - 1) / (self.df + self.n_nested)


def _errors(root: Array, origin: Array) -> Array:
    return column_norms(unshifted(root, origin).T)
