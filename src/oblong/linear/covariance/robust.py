"""Covariances for independent rows with uneven noise or uneven weights."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from oblong.core.errors import Caution
from oblong.core.linalg.tiles import design_tiles
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.linear.covariance.sandwich import Covariance, Meat, Scores, sandwich_root
from oblong.linear.records import Uncertainty
from oblong.linear.solution import Solution

_FULL_LEVERAGE = 1 - 1e-10
# Past this, scores are whitened row by row, since their raw products would lose digits.
_MAX_RAW_INFLATION = 1e3


@dataclass(frozen=True)
class Robust(Covariance):
    """Each squared residual over (1 - leverage) to a power, and times n / (n - k) if ``scaled``."""

    name: str
    leverage_power: int = 0
    scaled: bool = False

    def row_factors(self, tile: Array, solution: Solution) -> Array:
        return tile @ np.append(-solution.coefficients, 1.0)

    def meat(self, scores: Scores) -> Meat:
        solution = scores.solution
        sizes = np.abs(solution.root[solution.kept]).max(axis=1, initial=0.0)
        may_overflow = bool((np.abs(np.log10(sizes)) > 50).any())
        whiten = (
            bool(self.leverage_power) or solution.inflation > _MAX_RAW_INFLATION or may_overflow
        )
        summarise = partial(self._products, solution, whiten)
        products, n_exact = scores.rows.reduce(summarise, _add_pairs, "Robust errors")
        if not whiten:
            products = solution.root.T @ products[:-1, :-1] @ solution.root
        message = (
            f"{n_exact:,} row(s) have leverage 1 and add nothing to the {self.name.upper()} "
            "errors, so errors that rest on them alone are too small."
        )
        cautions = (Caution("data", message),) if n_exact else ()
        factor = scores.n_rows / scores.df if self.scaled else 1.0
        return Meat(products * factor, scores.row_df, cautions=cautions)

    def _products(self, solution: Solution, whiten: bool, block: Block) -> tuple[Array, int]:
        width = solution.rank if whiten else len(solution.shift) + 1
        products, n_exact = np.zeros((width, width)), 0
        for _, tile in design_tiles(block.X, solution.shift, block.y, block.weights):
            factors = self.row_factors(tile, solution)
            scores = tile[:, :-1] @ solution.root if whiten else tile
            if self.leverage_power:
                leverage = np.einsum("ij,ij->i", scores, scores)
                is_exact = leverage > _FULL_LEVERAGE
                n_exact += int(is_exact.sum())
                factors /= np.where(is_exact, np.inf, 1 - leverage) ** (self.leverage_power / 2)
            scores *= factors[:, None]
            products += scores.T @ scores
        return products, n_exact


def _add_pairs(left: tuple[Array, int], right: tuple[Array, int]) -> tuple[Array, int]:
    return left[0] + right[0], left[1] + right[1]


@dataclass(frozen=True)
class EqualNoise(Robust):
    """For weights that come from sampling, while every row has the same noise variance."""

    name: str = "classical"
    total_weight: float = 0.0

    def row_factors(self, tile: Array, solution: Solution) -> Array:
        return tile[:, 0].copy()

    def estimate(self, scores: Scores) -> tuple[Uncertainty, tuple[Caution, ...]]:
        solution, products = scores.solution, self.meat(scores).products
        spare = self.total_weight - products.trace()
        sigma = solution.residual_norm / np.sqrt(spare) if scores.df > 0 else np.nan
        root = sandwich_root(solution, products) * sigma
        return Uncertainty(self.name, root, solution.shift[:-1], sigma, scores.df), ()
