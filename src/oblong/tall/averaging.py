"""The data-averaging estimator of Wang, Ouyang, Yu and Xu: least squares on 2p group means.

With G = Σ n_g x̄_g x̄_g' and w_g the sum of squared row residuals in group g, the covariance is G⁻¹
(Σ w_g x̄_g x̄_g') G⁻¹. The means' weighted residual sum of squares, over the rows' residual
variance, is χ² if the mean is linear, which tests the fit.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from oblong.core.errors import Caution, InputError
from oblong.core.inference import HypothesisTest
from oblong.core.linalg.buckets import checked_sums
from oblong.core.linalg.products import multiply
from oblong.core.linalg.r_factor import RFactor, triangulate
from oblong.core.linalg.tiles import row_major_tiles
from oblong.core.records import Array
from oblong.core.rows.alongside import merge_pairs
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix, read_only
from oblong.core.rows.passes import Rows
from oblong.linear.covariance.leverage import Leverage, effective_count, leverage_moments
from oblong.linear.covariance.sandwich import Given, classical, sandwich_root
from oblong.linear.finish import finish, r_squared
from oblong.linear.noise import NoiseBins, with_noise
from oblong.linear.records import LinearFit, Uncertainty
from oblong.linear.scores import Scores
from oblong.linear.solution import Solution
from oblong.tall import kernels
from oblong.tall.kernels import Routing
from oblong.tall.partition import GroupCuts, sequential_partition
from oblong.tall.rank import solve_sketch
from oblong.tall.sampling import draw_seed, keys_below, random_share, route

# A cut from m pilot rows a group leaves its size uneven by about 1 / √m: a quarter to an eighth.
_PILOT_ROWS_PER_GROUP = (16, 64)
_PILOT_SHARE = 0.02
_NOISE_ROWS = 2**16  # These give the noise in each of 40 groups of fitted values to about 2%.
_LACK_OF_FIT_LEVEL = 0.001  # One false warning in a thousand linear fits.


def average_groups(
    rows: Rows,
    n_rows: int,
    *,
    cov_type: str,
    pilot_size: int | None,
    sparse_first: bool,
    rng: np.random.Generator,
) -> LinearFit:
    """Find the cuts on a pilot sample, then route every row to its group in one pass."""
    n_groups = 2 * len(rows.labels)
    if n_rows < n_groups:
        raise InputError(
            f"Data averaging needs a row for each of its {n_groups:,} groups (two per column), but "
            f"n_samples = {n_rows:,}. Use the refined or the exact fit."
        )
    share = (pilot_size or _default_pilot_size(n_rows, n_groups)) / n_rows
    partition, shift, tie_seed = _pilot_partition(rows, share, sparse_first, rng)
    routing = partition.routing(tie_seed)
    summarise = partial(_group_sums, routing, shift, rows.in_memory)
    grouped = rows.reduce(summarise, _GroupSums.merge, "Averaging")
    sums = grouped.sums
    filled = sums[:, 0] > 0
    r_factor = r_factor_of_means(sums[filled], shift)
    solution = solve_sketch(rows, r_factor)
    scores, uncertainty = Scores(rows, solution, n_rows), classical(solution, int(filled.sum()))
    details: dict[str, Any] = {"sketch_size": int(filled.sum()), "column_order": partition.order}
    if cov_type == "means":
        uncertainty = replace(uncertainty, cov_type=cov_type)
        return finish("averaging", scores, Given(uncertainty), **details)

    mean = shift[-1] + sums[:, -1].sum() / n_rows
    draw = partial(keys_below, _NOISE_ROWS / n_rows, draw_seed(rng))
    squares, drawn = rows.reduce(
        partial(_group_squares, routing, grouped.groups, solution, draw, mean),
        partial(merge_pairs, add, add),
        "Standard errors",
    )
    residual_squares, total_squares = squares[:-1][filled], squares[-1]
    df = n_rows - solution.rank
    variance = residual_squares.sum() / df if df > 0 else np.nan
    if cov_type == "classical":
        root = solution.root * np.sqrt(variance)
    else:
        spread = np.sqrt(residual_squares * (n_rows / max(df, 1) if cov_type == "hc1" else 1.0))
        by_group = sums[filled, :-1] * (spread / sums[filled, 0])[:, None]
        whitened = by_group @ solution.root
        root = sandwich_root(solution, whitened.T @ whitened)
    is_exact_fit = residual_squares.sum() <= 1e-24 * total_squares
    test = None if is_exact_fit else _lack_of_fit(solution, variance, int(uncertainty.df))
    uncertainty = Uncertainty(cov_type, root, shift[:-1], float(np.sqrt(variance)), df)
    if cov_type == "auto":
        uncertainty = _adjusted(uncertainty, scores, sums[filled])
    fit = finish(
        "averaging",
        scores,
        Given(uncertainty),
        cautions=_misfit_cautions(test),
        r_squared=r_squared(np.sqrt(residual_squares.sum()), np.sqrt(total_squares)),
        lack_of_fit=test,
        **details,
    )
    if cov_type != "auto" or df <= 0:
        return fit
    noise = NoiseBins.of(solution, r_factor).sums_of(*np.hstack(drawn))
    return with_noise(fit, noise, is_default=True)


def _adjusted(uncertainty: Uncertainty, scores: Scores, sums: Array) -> Uncertainty:
    """HC0 errors, with each term's degrees of freedom. A row weighs as its group's mean does."""
    solution, counts = scores.solution, sums[:, 0]
    means = Matrix(sums[:, 1:-1] / counts[:, None] + solution.shift[:-1], len(sums))
    partial_leverages = Leverage.of(solution).partial_leverages(means)
    moments = leverage_moments(partial_leverages, np.ones(len(sums)), counts, len(solution.kept))
    term_df = np.clip(effective_count(*moments) - 1, 1, scores.df)
    reason = "group means cannot show that the noise is even"
    uncertainty = replace(uncertainty, design_root=scores.solution.root, adjusted=True)
    return replace(uncertainty, cov_type="hc0", term_df=term_df, reason=reason)


def r_factor_of_means(sums: Array, shift: Array) -> RFactor:
    """That of group means, each weighted by its group's size (the first of its sums)."""
    return RFactor(triangulate(sums / np.sqrt(sums[:, :1])), shift, len(sums))


def _default_pilot_size(n_rows: int, n_groups: int) -> int:
    fewest, most = (per_group * n_groups for per_group in _PILOT_ROWS_PER_GROUP)
    return n_rows if n_rows <= most else min(most, max(fewest, int(_PILOT_SHARE * n_rows)))


def _pilot_partition(
    rows: Rows, share: float, sparse_first: bool, rng: np.random.Generator
) -> tuple[GroupCuts, Array, int]:
    pilot, tie_seed = random_share(rows, share, draw_seed(rng)), draw_seed(rng)
    if not len(pilot.y):
        raise InputError("The pilot sample came out empty. Raise pilot_size.")
    keys = kernels.keys_of(pilot.numbers, tie_seed)
    partition, _ = sequential_partition(pilot.columns, keys, sparse_first=sparse_first)
    return partition, pilot.typical_row(), tie_seed


@dataclass(frozen=True)
class _GroupSums:
    """``groups`` holds each block's rows' groups, by its start, if they are to be remembered."""

    sums: Array
    groups: dict[int, Array]

    def merge(self, other: "_GroupSums") -> "_GroupSums":
        return _GroupSums(self.sums + other.sums, self.groups | other.groups)


def _group_sums(routing: Routing, shift: Array, remember: bool, block: Block) -> _GroupSums:
    sums, y = np.zeros((2 * block.X.n_columns + 1, len(shift) + 1)), read_only(block.y)
    groups = np.empty(len(y), dtype=np.uint16)
    for rows, tile in row_major_tiles(block.X):
        kernels.add_to_groups(
            tile, y[rows], block.start + rows.start, routing, shift, groups[rows], sums
        )
    return _GroupSums(checked_sums(sums, block), {block.start: groups} if remember else {})


def _group_squares(
    routing: Routing,
    known: dict[int, Array],
    solution: Solution,
    draw: Callable[[Block], tuple[Array, Array]],
    mean: float,
    block: Block,
) -> tuple[Array, list[Array]]:
    """Each group's squared residuals and y's about its mean; then drawn rows' y and residuals."""
    groups = known[block.start] if known else route(routing, block)
    fitted = np.empty(block.X.n_rows)
    multiply(block.X, solution.slopes, fitted, compiled=True)
    fitted += solution.intercept
    squares = np.zeros(2 * block.X.n_columns + 2)
    kernels.add_squares(read_only(block.y), fitted, groups, mean, squares)
    drawn = draw(block)[0]
    return squares, [np.array([block.y[drawn], block.y[drawn] - fitted[drawn]])]


def _lack_of_fit(solution: Solution, variance: float, df: int) -> HypothesisTest | None:
    if df <= 0 or not variance > 0:
        return None
    return HypothesisTest.chi_square(float(solution.residual_norm**2 / variance), df)


def _misfit_cautions(test: HypothesisTest | None) -> list[Caution]:
    if test is None or test.p_value >= _LACK_OF_FIT_LEVEL:
        return []
    message = (
        f"The group means do not lie on a plane (chi-square {test.statistic:,.0f} on {test.df} "
        "df), so these estimates may be far from least squares. Use the refined fit."
    )
    return [Caution("model", message)]
