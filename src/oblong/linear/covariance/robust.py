"""Heteroskedasticity-consistent covariances: the meat is Σ (w e)² x x' / (1 - h)^power.

The powers 0, 1 and 2 are HC0 (White, 1980), and HC2 and HC3 (MacKinnon and White, 1985).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.gram import score_products
from oblong.core.linalg.r_factor import triangle_times
from oblong.core.linalg.tiles import design_tiles
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.alongside import merge_pairs
from oblong.core.rows.block import Block
from oblong.linear.covariance.confined import (
    DOMINANT_SHARE,
    find_confined,
    has_full_rank,
    join_bases,
    singular_root,
)
from oblong.linear.covariance.leverage import (
    Leverage,
    effective_count,
    loses_digits,
    score_df,
)
from oblong.linear.covariance.sandwich import (
    Covariance,
    Estimate,
    Meat,
    cholesky,
    sandwich_root,
    square_root,
)
from oblong.linear.records import Uncertainty
from oblong.linear.scores import Scores
from oblong.linear.solution import Solution

_FULL_LEVERAGE = 1e-8  # A row whose leverage is this near 1 has no residual to speak of.
# A row with no residual hides at least half of the variance of a term that rests on it.
_SMALL_RATIO = 0.75


@dataclass(frozen=True)
class Robust(Covariance):
    """Each squared residual over (1 - leverage) to a power, and times n / (n - k) if ``scaled``.

    If ``adjusted``, a term's degrees of freedom are the effective number of rows behind it, less
    one, or fewer if a few residuals make up most of its variance. A row's share in a term is its
    partial leverage.
    """

    name: str
    leverage_power: int = 0
    scaled: bool = False
    adjusted: bool = False

    def meat(self, scores: Scores) -> Meat:
        solution, term_df, design_df, confined = scores.solution, None, None, None
        if self.leverage_power and scores.n_absorbed and scores.absorbed_leverage is None:
            raise InputError(
                f"{self.name.upper()} errors need each row's leverage, which these absorbed "
                f"effects do not give. Use {option('cov_type', 'hc1')} or clusters."
            )
        leverage = Leverage.of(solution) if self.leverage_power or self.adjusted else None
        whiten, root = loses_digits(solution), solution.root[solution.kept]
        summarise = partial(self._sums, solution, leverage, scores.absorbed_leverage, whiten)
        products, moments = scores.rows.reduce(summarise, _add_pairs, "Robust errors")
        if self.adjusted:
            design_df = np.clip(effective_count(*moments[:, 0]) - 1, 1, scores.df)
            term_df = np.maximum(score_df(design_df, *moments[:, 1]), 1)
        # A triangle times a triangle is the cheapest way to the root, where that has full rank.
        factor = None if whiten else cholesky(products)
        factor = None if factor is None else triangle_times(root.T, factor)
        if whiten:
            factor, confined = square_root(products), find_confined(scores, products)
        elif factor is None or not has_full_rank(scores, factor):
            factor, confined = singular_root(scores, products)
        assert factor is not None
        if scores.effects and (scores.error_ratios(solution.root @ factor) < _SMALL_RATIO).any():
            confined = join_bases([confined, _confined_beside_effects(scores)])
        scale = scores.n_rows / scores.df if self.scaled else 1.0
        return Meat(factor * scale**0.5, scores.row_df, term_df, confined, design_df=design_df)

    def _sums(
        self,
        solution: Solution,
        leverage: Leverage | None,
        absorbed_leverage: Callable[[Block], Array] | None,
        whiten: bool,
        block: Block,
    ) -> tuple[Array, Array]:
        """The scores' products for the kept columns, and the moments of the partial leverages."""
        factors, moments = _score_weights(block), np.empty(0)
        if leverage is not None:
            own = np.empty(block.X.n_rows) if self.leverage_power else None
            if self.adjusted:
                moments = leverage.moments(block, own)
            else:
                own = leverage.of_rows(block)
            if own is not None:
                left = 1 - (own if block.weights is None else own * block.weights)
                if absorbed_leverage:
                    left -= absorbed_leverage(block)
                left[left < _FULL_LEVERAGE] = np.inf
                factors = (1.0 if factors is None else factors) / left ** (self.leverage_power / 2)
        if not whiten:
            raw = score_products(block.X, solution.shift, block.y, factors, solution.coefficients)
            kept, raw = solution.kept, raw[:-1, :-1]
            return (raw if kept.all() else raw[np.ix_(kept, kept)]), moments
        products = np.zeros((solution.rank,) * 2)
        factors = solution.residuals(block) * (1.0 if factors is None else factors)
        for rows, tile in design_tiles(block.X, solution.shift):
            whitened = tile[:, :-1] @ solution.root * factors[rows, None]
            products += whitened.T @ whitened
        return products, moments


def _confined_beside_effects(scores: Scores) -> Array | None:
    from oblong.linear.covariance.leave_out import confined_to  # It loads Numba.

    summarise = partial(_dominant_rows, scores.solution)
    numbers = scores.rows.reduce(summarise, add, "Checking errors")
    return confined_to(scores, None, np.array(numbers, dtype=np.int64))


def _dominant_rows(solution: Solution, block: Block) -> list[int]:
    leverages = np.empty(block.X.n_rows)
    for rows, tile in design_tiles(block.X, solution.shift, None, block.weights):
        leverages[rows] = np.square(tile[:, :-1] @ solution.root).sum(axis=1)
    if block.frequencies is not None:
        leverages *= block.frequencies == 1
    return (block.start + np.flatnonzero(leverages > DOMINANT_SHARE)).tolist()


def _score_weights(block: Block) -> Array | None:
    """Each row's weight, times the root of its frequency, so that its square counts every copy."""
    if block.frequencies is None:
        return block.weights
    return np.sqrt(block.frequencies) * (1.0 if block.weights is None else block.weights)


_add_pairs = partial(merge_pairs, add, add)


@dataclass(frozen=True)
class SamplingWeights(Covariance):
    """For weights that come from sampling, while every row has the same noise variance."""

    total_weight: float
    name: str = "classical"

    def estimate(self, scores: Scores) -> Estimate:
        solution = scores.solution
        products = scores.rows.reduce(partial(_twice_weighted, solution), add, "Standard errors")
        residual_weight = self.total_weight - products.trace()
        sigma = solution.residual_norm / np.sqrt(residual_weight) if scores.df > 0 else np.nan
        root = sandwich_root(solution, products) * sigma
        return Uncertainty(self.name, root, solution.shift[:-1], sigma, scores.df), ()


def _twice_weighted(solution: Solution, block: Block) -> Array:
    assert block.weights is not None
    products = np.zeros((solution.rank,) * 2)
    for _, tile in design_tiles(block.X, solution.shift, None, block.weights**2):
        whitened = tile[:, :-1] @ solution.root
        products += whitened.T @ whitened
    return products
