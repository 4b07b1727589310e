"""The multinomial logit: pₖ = exp(ηₖ) / Σ exp(ηₗ), with ηₖ = a'bₖ and b = 0 for the reference.

With a = [1, x - shift] and e the indicator of a row's class, its score is w (e - p) ⊗ a. Its
information is w (diag p - p p') ⊗ a a', which is the sum over pairs of classes k < l of
w pₖ pₗ (eₖ - eₗ)(eₖ - eₗ)' ⊗ a a'. So a pass is one Gram matrix for each pair, and subtracts
nothing (Agresti, Categorical Data Analysis, section 8.1).
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from oblong.core.linalg.gram import gram_products
from oblong.core.linalg.tiles import design_tiles
from oblong.core.linalg.vector_products import product_tiles
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.passes import Rows

_TILE_ROWS = 8192  # A tile's probabilities stay in a core's cache.
_LEAST_CHANCE = 1e-100  # So that a residual of 1 / p stays finite.


@dataclass(frozen=True)
class Layout:
    """The parameters are the ``kept`` coefficients of [1, X - shift], class by class.

    Classes are numbered from the reference, which has none.
    """

    n_classes: int
    shift: Array
    kept: Array

    @property
    def marks(self) -> Array:
        """Which of all the coefficients of the classes after the reference are parameters."""
        return np.tile(self.kept, self.n_classes - 1)

    def coefficients(self, parameters: Array) -> Array:
        """Of shape (n_classes, 1 + n_columns)."""
        table = np.zeros((self.n_classes, len(self.kept)))
        table[1:, self.kept] = parameters.reshape(self.n_classes - 1, -1)
        return table


def softmax(predictors: Array) -> tuple[Array, Array]:
    """The probabilities, for classes along the first axis, and the logs of their denominators."""
    highest = predictors.max(axis=0)
    chances = np.exp(predictors - highest)
    totals = chances.sum(axis=0)
    chances /= totals
    return chances, highest + np.log(totals)


def _chances(layout: Layout, table: Array, block: Block) -> tuple[Array, Array, Array]:
    """Each class's probabilities, and the block's log-likelihood and gradient."""
    chances, gradient = np.empty((len(table), block.X.n_rows)), np.zeros_like(table)
    weights, total = block.total_weights, 0.0
    for rows, tile in product_tiles(block.X, layout.shift, _TILE_ROWS):
        predictors = np.ascontiguousarray(tile.times(table.T).T)
        chances[:, rows], logs = softmax(predictors)
        is_own = block.y[rows] == np.arange(len(table))[:, None]
        residuals, values = is_own - chances[:, rows], (predictors * is_own).sum(axis=0) - logs
        if weights is not None:
            residuals, values = residuals * weights[rows], values * weights[rows]
        total += values.sum()
        gradient[1:] += [tile.transposed_times(each) for each in residuals[1:]]
    return chances, np.array(total), gradient


def _expand(layout: Layout, table: Array, block: Block) -> list[Array]:
    chances, total, gradient = _chances(layout, table, block)
    weighted = chances if block.total_weights is None else chances * block.total_weights
    information = _over_pairs(layout, block, lambda k, other: weighted[k] * chances[other])
    return [total, gradient[1:].ravel(), information]


def _over_pairs(layout: Layout, block: Block, weights_of: Callable[[int, int], Array]) -> Array:
    """The sum over rows and pairs of classes of a weight times (eₖ - eₗ)(eₖ - eₗ)' ⊗ a a'."""
    sums, shift = np.zeros((layout.n_classes, len(layout.kept)) * 2), np.append(layout.shift, 0.0)
    for k, other in combinations(range(layout.n_classes), 2):
        products = gram_products(block.X, shift, None, weights_of(k, other))[:-1, :-1]
        sums[k, :, k] += products
        sums[other, :, other] += products
        sums[k, :, other] = sums[other, :, k] = -products
    return sums[1:, :, 1:].reshape(len(layout.marks), -1)


def _scores_and_information(layout: Layout, table: Array, block: Block) -> Array:
    """A score's products plus the information weigh the pair k, l by eₖ pₗ + eₗ pₖ."""
    chances, own = _chances(layout, table, block)[0], block.y == np.arange(len(table))[:, None]
    if block.frequencies is not None:
        chances *= block.frequencies
    return _over_pairs(layout, block, lambda k, j: own[k] * chances[j] + own[j] * chances[k])


def _gradient(layout: Layout, table: Array, block: Block) -> Array:
    return _chances(layout, table, block)[2][1:].ravel()


def _add_each(left: list[Array], right: list[Array]) -> list[Array]:
    return list(map(operator.add, left, right))


@dataclass(frozen=True)
class MultinomialLikelihood:
    """The y of these ``rows`` holds the numbers of their classes."""

    rows: Rows
    layout: Layout

    def gradient(self, parameters: Array) -> Array:
        summarise = partial(_gradient, self.layout, self.layout.coefficients(parameters))
        return self.rows.reduce(summarise, operator.add, "Fitting")[self.layout.marks]

    def __call__(self, parameters: Array) -> "MultinomialExpansion":
        table, marks = self.layout.coefficients(parameters), self.layout.marks
        summarise = partial(_expand, self.layout, table)
        total, gradient, information = self.rows.reduce(summarise, _add_each, "Fitting")
        return MultinomialExpansion(
            self, table, float(total), gradient[marks], information[np.ix_(marks, marks)]
        )


@dataclass(frozen=True)
class MultinomialExpansion:
    of: MultinomialLikelihood
    table: Array
    log_likelihood: float
    gradient: Array
    information: Array

    def score_products(self) -> Array:
        """The sum of each score times its transpose, for rows without weights."""
        layout = self.of.layout
        summarise = partial(_scores_and_information, layout, self.table)
        both = self.of.rows.reduce(summarise, operator.add, "Checking errors")
        return both[np.ix_(layout.marks, layout.marks)] - self.information

    def penalty_gradient(self, root: Array) -> Array:
        """½ Σ w pₖ (qₖ - Σ pₗ qₗ) a, where qₖ is the variance of ηₖ - Σ pₗ ηₗ under I⁻¹.

        This is the derivative of ½ log det I (Bull, Mak and Greenwood, 2002).
        """
        layout = self.of.layout
        roots = np.zeros((*self.table.shape, len(root)))
        roots[1:, layout.kept] = root.reshape(layout.n_classes - 1, -1, len(root))
        summarise = partial(_penalty_gradient, layout.shift, self.table, roots)
        return self.of.rows.reduce(summarise, operator.add, "Fitting")[1:].ravel()[layout.marks]


def _penalty_gradient(shift: Array, table: Array, roots: Array, block: Block) -> Array:
    gradient, weights = np.zeros_like(table), block.total_weights
    for rows, tile in design_tiles(block.X, np.append(shift, 0.0)):
        design = tile[:, :-1]
        chances, spreads = softmax(table @ design.T)[0], design @ roots
        spreads -= np.einsum("kn,knr->nr", chances, spreads)
        variances = np.vecdot(spreads, spreads)
        factors = chances * (variances - (chances * variances).sum(axis=0)) / 2
        gradient += (factors if weights is None else factors * weights[rows]) @ design
    return gradient


def score_block(layout: Layout, table: Array, shown: slice, block: Block) -> Block:
    """For each row and class k: (eₖ - p) ⊗ a, with the weight w pₖ, and a residual of 1 / pₖ if k
    is its class. These give both the row's information and its score. ``shown`` picks among a.
    """
    n_rows, n_classes = block.X.n_rows, len(table)
    design = np.vstack([np.ones(n_rows), (block.X.to_numpy() - layout.shift).T])
    chances = np.maximum(softmax(table @ design)[0], _LEAST_CHANCE)
    contrasts = np.eye(n_classes)[1:, :, None] - chances[1:, None]
    X = (contrasts[:, None] * design[shown, None]).reshape(-1, n_classes * n_rows).T
    residuals = (block.y == np.arange(n_classes)[:, None]) / chances
    weights = chances if block.weights is None else chances * block.weights
    rest = replace(block, X=Matrix([], n_rows)).select(np.tile(np.arange(n_rows), n_classes))
    return replace(
        rest,
        X=Matrix(X, len(X)),
        y=residuals.ravel(),
        weights=weights.ravel(),
        start=block.start * n_classes,
    )
