"""The one sandwich. A fit supplies the scores and the bread, and a covariance sums the meat."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oblong.core.errors import Caution
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.linear.records import Uncertainty
from oblong.linear.solution import Solution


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

    def classical(self) -> Uncertainty:
        solution = self.solution
        if self.dispersion is None:
            return classical(solution, self.n_rows - self.n_absorbed)
        sigma = self.dispersion**0.5
        return Uncertainty("classical", solution.root * sigma, solution.shift[:-1], sigma, np.inf)


@dataclass(frozen=True)
class Meat:
    """The scores' covariance, in coordinates where the bread is the identity."""

    products: Array
    df: float
    n_groups: tuple[int, ...] = ()
    cautions: tuple[Caution, ...] = ()


class Covariance:
    """A kind of standard errors. ``name`` is its ``cov_type``."""

    name: str

    def meat(self, scores: Scores) -> Meat:
        raise NotImplementedError

    def estimate(self, scores: Scores) -> tuple[Uncertainty, tuple[Caution, ...]]:
        plain = scores.classical()
        if scores.df <= 0:
            return plain, ()
        meat = self.meat(scores)
        root = sandwich_root(scores.solution, meat.products)
        groups = tuple(scores.rows.variables.roles.key_names("clusters"))
        found = Uncertainty(
            self.name, root, plain.origin, plain.sigma, meat.df, groups, meat.n_groups
        )
        return found, meat.cautions


class Classical(Covariance):
    """One noise variance for every row. It needs no pass."""

    name = "classical"

    def estimate(self, scores: Scores) -> tuple[Uncertainty, tuple[Caution, ...]]:
        return scores.classical(), ()


def classical(solution: Solution, n_rows: int) -> Uncertainty:
    df = n_rows - solution.rank
    sigma = solution.residual_norm / df**0.5 if df > 0 else np.nan
    return Uncertainty("classical", solution.root * sigma, solution.shift[:-1], sigma, df)


def sandwich_root(solution: Solution, whitened_meat: Array) -> Array:
    """A matrix that times its transpose is bread × meat × bread."""
    values, vectors = np.linalg.eigh(whitened_meat)
    values[values < 1e-14 * values.max(initial=0.0)] = 0.0
    return solution.root @ (vectors * np.sqrt(values))
