"""The one sandwich. A fit supplies the scores and the bread, and a covariance sums the meat."""

from dataclasses import dataclass

import numpy as np

from oblong.core.errors import Caution
from oblong.core.records import Array
from oblong.core.rows.passes import Rows
from oblong.linear.records import Uncertainty
from oblong.linear.solution import Solution


@dataclass(frozen=True)
class Scores:
    """A fit, as the weighted least-squares problem that it solves at its estimate.

    A row's score is its weight, times its residual under ``solution``, times [1, x - shift].
    Other models reach this form through ``Rows.map``: demeaned columns for absorbed effects,
    fitted columns for instruments, and working weights and responses for a link.

    ``n_absorbed`` counts the parameters that are not among the columns.
    """

    rows: Rows
    solution: Solution
    n_rows: int
    n_absorbed: int = 0

    @property
    def df(self) -> int:
        return self.n_rows - self.solution.rank - self.n_absorbed


@dataclass(frozen=True)
class Meat:
    """The scores' covariance, in coordinates where the bread is the identity."""

    products: Array
    df: float
    n_clusters: int | None = None
    cautions: tuple[Caution, ...] = ()


class Covariance:
    """A kind of standard errors. ``name`` is its ``cov_type``."""

    name: str

    def meat(self, scores: Scores) -> Meat:
        raise NotImplementedError

    def estimate(self, scores: Scores) -> tuple[Uncertainty, tuple[Caution, ...]]:
        plain = classical(scores.solution, scores.n_rows - scores.n_absorbed)
        if plain.df <= 0:
            return plain, ()
        meat = self.meat(scores)
        root = sandwich_root(scores.solution, meat.products)
        found = Uncertainty(self.name, root, plain.origin, plain.sigma, meat.df, meat.n_clusters)
        return found, meat.cautions


class Classical(Covariance):
    """One noise variance for every row. It needs no pass."""

    name = "classical"

    def estimate(self, scores: Scores) -> tuple[Uncertainty, tuple[Caution, ...]]:
        return classical(scores.solution, scores.n_rows - scores.n_absorbed), ()


def classical(solution: Solution, n_rows: int) -> Uncertainty:
    df = n_rows - solution.rank
    sigma = solution.residual_norm / df**0.5 if df > 0 else np.nan
    return Uncertainty("classical", solution.root * sigma, solution.shift[:-1], sigma, df)


def sandwich_root(solution: Solution, whitened_meat: Array) -> Array:
    """A matrix that times its transpose is bread × meat × bread."""
    values, vectors = np.linalg.eigh(whitened_meat)
    values[values < 1e-14 * values.max(initial=0.0)] = 0.0
    return solution.root @ (vectors * np.sqrt(values))
