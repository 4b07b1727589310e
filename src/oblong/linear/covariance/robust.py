"""Covariances for independent rows with uneven noise or uneven weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.gram import score_products
from oblong.core.linalg.tiles import design_tiles
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.alongside import merge_pairs
from oblong.core.rows.block import Block
from oblong.linear.covariance.confined import find_confined
from oblong.linear.covariance.sandwich import (
    Covariance,
    Estimate,
    Meat,
    Scores,
    effective_count,
    sandwich_root,
)
from oblong.linear.records import Uncertainty
from oblong.linear.solution import Solution

_FULL_LEVERAGE = 1 - 1e-10
# Past this, scores are whitened row by row, since their raw products would lose digits.
_MAX_RAW_INFLATION = 1e3


@dataclass(frozen=True)
class Robust(Covariance):
    """Each squared residual over (1 - leverage) to a power, and times n / (n - k) if ``scaled``.

    If ``adjusted``, a term's degrees of freedom are the effective number of rows behind it, less
    one. A row's share in a term is its partial leverage.
    """

    name: str
    leverage_power: int = 0
    scaled: bool = False
    adjusted: bool = False

    def meat(self, scores: Scores) -> Meat:
        (products, fourth_powers), term_df = self.products(scores), None
        if self.adjusted:
            term_df = np.clip(effective_count(fourth_powers) - 1, 1, scores.df)
        factor = scores.n_rows / scores.df if self.scaled else 1.0
        return Meat(products * factor, scores.row_df, term_df, find_confined(scores, products))

    def products(self, scores: Scores) -> tuple[Array, Array]:
        """The meat before scaling, and if adjusted each term's sum of squared partial leverages."""
        solution = scores.solution
        if self.leverage_power and scores.n_absorbed and scores.absorbed_leverage is None:
            raise InputError(
                f"{self.name.upper()} errors need each row's leverage, which these absorbed "
                f"effects do not give. Use {option('cov_type', 'hc1')} or clusters."
            )
        if self.leverage_power or self.adjusted or _loses_digits(solution):
            directions = scores.directions[:, : None if self.adjusted else 0]
            summarise = partial(self._whitened, solution, directions, scores.absorbed_leverage)
            return scores.rows.reduce(summarise, partial(merge_pairs, add, add), "Robust errors")
        raw = scores.rows.reduce(partial(_raw_products, solution), add, "Robust errors")
        return solution.root.T @ raw[:-1, :-1] @ solution.root, np.empty(0)

    def _whitened(
        self,
        solution: Solution,
        directions: Array,
        absorbed_leverage: Callable[[Block], Array] | None,
        block: Block,
    ) -> tuple[Array, Array]:
        products, fourth_powers = np.zeros((solution.rank,) * 2), np.zeros(directions.shape[1])
        to_residual, counts = np.append(-solution.coefficients, 1.0), block.frequencies
        absorbed = absorbed_leverage(block) if absorbed_leverage and self.leverage_power else None
        for rows, tile in design_tiles(block.X, solution.shift, block.y, block.weights):
            factors, whitened = tile @ to_residual, solution.root.T @ tile[:, :-1].T
            if counts is not None:
                factors *= np.sqrt(counts[rows])
            if self.leverage_power:
                leverage = np.einsum("ij,ij->j", whitened, whitened)
                leverage += 0.0 if absorbed is None else absorbed[rows]
                left = np.where(leverage > _FULL_LEVERAGE, np.inf, 1 - leverage)
                factors /= left ** (self.leverage_power / 2)
            shares = directions.T @ whitened
            shares *= shares
            fourth_powers += np.vecdot(shares, shares if counts is None else shares * counts[rows])
            whitened *= factors
            products += whitened @ whitened.T
        return products, fourth_powers


def _loses_digits(solution: Solution) -> bool:
    sizes = np.abs(solution.root[solution.kept]).max(axis=1, initial=0.0)
    return solution.inflation > _MAX_RAW_INFLATION or bool((np.abs(np.log10(sizes)) > 50).any())


def _raw_products(solution: Solution, block: Block) -> Array:
    weights = block.weights
    if block.frequencies is not None:
        weights = np.sqrt(block.frequencies) * (1.0 if weights is None else weights)
    return score_products(block.X, solution.shift, block.y, weights, solution.coefficients)


@dataclass(frozen=True)
class EqualNoise(Covariance):
    """For weights that come from sampling, while every row has the same noise variance."""

    total_weight: float
    name: str = "classical"

    def estimate(self, scores: Scores) -> Estimate:
        solution = scores.solution
        products = scores.rows.reduce(partial(_twice_weighted, solution), add, "Standard errors")
        spare = self.total_weight - products.trace()
        sigma = solution.residual_norm / np.sqrt(spare) if scores.df > 0 else np.nan
        root = sandwich_root(solution, products) * sigma
        return Uncertainty(self.name, root, solution.shift[:-1], sigma, scores.df), ()


def _twice_weighted(solution: Solution, block: Block) -> Array:
    assert block.weights is not None
    products = np.zeros((solution.rank,) * 2)
    for _, tile in design_tiles(block.X, solution.shift, None, block.weights**2):
        whitened = tile[:, :-1] @ solution.root
        products += whitened.T @ whitened
    return products
