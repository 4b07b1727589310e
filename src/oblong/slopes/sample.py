"""The rows in standard units with their weights, and the kinds of sum that are taken over them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import comb

import numpy as np

from oblong.core.errors import Caution
from oblong.core.linalg.tiles import design_tiles
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.passes import DerivedColumns, Rows
from oblong.core.rows.variables import Variables
from oblong.linear.covariance.choice import choose_covariance
from oblong.linear.records import Uncertainty
from oblong.linear.scores import Scores
from oblong.linear.solution import Solution
from oblong.slopes.pilot import Pilot
from oblong.slopes.terms import AddedTerms
from oblong.slopes.units import Regressors, StandardUnits

_BLOCK_PRODUCTS = 2**31  # About a tenth of a second's work.
_ROUNDING = 1e-9

Sums = tuple[Array, ...]
# Runs of a block's rows: a tile with one variable to a row, and the weight of each of its columns.
Tiles = Iterator[tuple[Array, Array]]
# A least-squares problem. Its tiles hold a constant, the other columns, and then the response.
Regression = Callable[[Block], Tiles]


@dataclass(frozen=True)
class WeightedColumns:
    """What a worker needs to read a block.

    ``inflation`` makes up for the variance that residuals lose to columns that enter only the mean.
    """

    regressors: Regressors
    weight_unit: float = 1.0
    inflation: float = 1.0

    def tiles(self, block: Block, means: Array) -> Tiles:
        for rows, Z in self.regressors.tiles(block.X, block.y, means):
            given = block.weights
            yield Z, np.ones(Z.shape[1]) if given is None else given[rows] / self.weight_unit

    def random_tiles(self, block: Block, means: Array) -> Tiles:
        for Z, weights in self.tiles(block, means):
            Z[-1] *= np.sqrt(self.inflation)
            yield self.regressors.random_part(Z), weights


@dataclass(frozen=True)
class WeightedRows:
    """The rows to fit. The weights are scaled to sum to ``size``, Kish's effective number of rows.

    ``ranges`` and ``is_two_valued`` have a row for each of [1, X].
    """

    rows: Rows
    regressors: Regressors
    n_rows: int
    size: float
    weight_unit: float
    ranges: Array
    is_two_valued: Array
    has_two_valued_response: bool
    least_response: float
    derived: DerivedColumns | None = None

    @classmethod
    def of(cls, rows: Rows, pilot: Pilot, units: StandardUnits, random: Array) -> "WeightedRows":
        r_factor = pilot.r_factor
        summarise = partial(_block_ranges, r_factor.total_weight / r_factor.n_rows)
        low, high, squares = rows.reduce(summarise, _merge_ranges, "Finding the ranges")
        ranges = np.column_stack([low - r_factor.means, high - r_factor.means])
        ranges /= r_factor.scales[:, None]
        # By Bhatia and Davis's inequality, only two values give the widest variance for a range.
        is_two_valued = -ranges.prod(axis=1) < 1 + _ROUNDING
        size = r_factor.n_rows**2 / squares
        return cls(
            rows,
            Regressors(units, random, AddedTerms()),
            r_factor.n_rows,
            size,
            r_factor.total_weight / size,
            np.vstack([[1.0, 1.0], ranges[:-1]]),
            np.append(False, is_two_valued[:-1]),
            bool(is_two_valued[-1]),
            float(low[-1]),
        )

    @property
    def columns(self) -> WeightedColumns:
        residual_df = self.n_rows - len(self.regressors.random)
        inflation = residual_df / (self.n_rows - self.regressors.size)
        return WeightedColumns(self.regressors, self.weight_unit, inflation)

    @property
    def is_clustered(self) -> bool:
        return bool(self.rows.variables.roles.clusters)

    @property
    def is_simple(self) -> bool:
        """Whether the rows are independent and count alike."""
        return not self.is_clustered and abs(self.size / self.n_rows - 1) < _ROUNDING

    def with_columns(self, **changes: object) -> "WeightedRows":
        return replace(self, regressors=replace(self.regressors, **changes))  # type: ignore[arg-type]

    def sum(self, summarise: Callable[[Block], Sums], description: str) -> Sums:
        """Make a pass in blocks that are short enough to share out, however much a row costs."""
        cost = comb(len(self.regressors.random) + 4, 4) + self.regressors.size**2
        longest = int(np.clip(_BLOCK_PRODUCTS / cost, 2**11, 2**15))
        return self.rows.reduce(summarise, _add, description, longest=longest)

    def gram(self, regression: Regression, description: str) -> Array:
        return self.sum(partial(_block_gram, regression), description)[0]

    def range_of(self, values: Regression) -> Array:
        """The least and greatest value in some tiles of one variable, on the rows that count."""
        rows = self.rows.map(partial(_as_block, partial(_between_ones, values)))
        low, high, _ = rows.reduce(partial(_block_ranges, 1.0), _merge_ranges, "Finding the range")
        return np.array([low[0], high[0]])

    def sandwich(
        self, regression: Regression, solution: Solution, cov_type: str = "", n_absorbed: int = 0
    ) -> tuple[Uncertainty, tuple[Caution, ...]]:
        """The errors of a regression's solution: by default HC0, or clustered if the rows are."""
        # Only the fit of the means shows its cautions, and its first columns are the user's.
        size = len(solution.coefficients) - 1
        labels = [*self.rows.labels, *["an added term"] * size][:size]
        variables = Variables(labels, roles=replace(self.rows.variables.roles, weights="weights"))
        rows = self.rows.map(partial(_as_block, regression), variables)
        cov_type = cov_type or ("cluster" if self.is_clustered else "hc0")
        covariance = choose_covariance(cov_type, variables.roles)
        return covariance.estimate(Scores(rows, solution, self.n_rows, n_absorbed))

    def covariance_of_sums(self, values: Regression, size: int) -> tuple[Array, float]:
        """The covariance of some weighted sums whose terms have mean zero, and Student's df.

        ``values`` gives tiles of just those terms. They are the scores of a regression of 1 on
        them, at coefficients of zero and with the identity for bread.
        """
        root, zeros = np.eye(size + 1)[:, 1:], np.zeros(size + 1)
        solution = Solution(zeros, root, np.arange(size + 1) > 0, zeros, 1.0, 1.0, 1.0)
        found, _ = self.sandwich(partial(_between_ones, values), solution, n_absorbed=1 - size)
        return found.root[1:] @ found.root[1:].T, float(found.df) if self.is_clustered else np.inf


def _add(first: Sums, second: Sums) -> Sums:
    return tuple(left + right for left, right in zip(first, second, strict=True))


def _block_ranges(mean_weight: float, block: Block) -> tuple[Array, Array, float]:
    """The least and greatest of [X, y] on rows that count, and the sum of squared weights."""
    weights = np.ones(len(block.y)) if block.weights is None else block.weights / mean_weight
    low, high = np.full((2, block.X.n_columns + 1), [[np.inf], [-np.inf]])
    for rows, tile in design_tiles(block.X, np.zeros(len(low)), block.y):
        counted = tile[:, 1:] if weights[rows].all() else tile[weights[rows] > 0, 1:]
        low = np.minimum(low, counted.min(axis=0, initial=np.inf))
        high = np.maximum(high, counted.max(axis=0, initial=-np.inf))
    return low, high, float(weights @ weights)


def _merge_ranges(
    first: tuple[Array, Array, float], second: tuple[Array, Array, float]
) -> tuple[Array, Array, float]:
    return np.minimum(first[0], second[0]), np.maximum(first[1], second[1]), first[2] + second[2]


def _block_gram(regression: Regression, block: Block) -> Sums:
    gram = np.zeros(())
    for Z, weights in regression(block):
        Z *= np.sqrt(weights)
        gram = gram + Z @ Z.T
    return (gram,)


def _between_ones(values: Regression, block: Block) -> Tiles:
    for tile, weights in values(block):
        yield np.pad(tile, ((1, 1), (0, 0)), constant_values=1.0), weights


def _as_block(regression: Regression, block: Block) -> Block:
    n_rows, columns, stop = block.X.n_rows, np.empty((0, 0)), 0
    weights = np.empty(n_rows)
    for Z, run_weights in regression(block):
        columns = columns if stop else np.empty((len(Z) - 1, n_rows))
        run = slice(stop, stop := stop + Z.shape[1])
        columns[:, run], weights[run] = Z[1:], run_weights
    return replace(block, X=Matrix(columns[:-1].T, n_rows), y=columns[-1], weights=weights)
