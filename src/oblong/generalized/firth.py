"""Firth's penalty: the maximum of log L(β) + ½ log det X'WX, which is always finite.

Under a canonical link this removes the first-order bias of maximum likelihood,

    bias = -½ (X'WX)⁻¹ Σ h x F''(η) / F'(η),    h = w x'(X'WX)⁻¹x,

where F is the inverse link and w the working weight (Firth 1993; McCullagh and Nelder 1989, section
15.2). For a probit it is Jeffreys' prior, which removes most (Kosmidis and Firth 2021). The
penalty's gradient is ½ Σ h x w'(η) / w(η).
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from oblong.core.linalg.gram import gram_products
from oblong.core.linalg.vector_products import (
    product_tiles,
    quadratic_forms,
    shifted_products,
    transposed_product,
)
from oblong.core.losses import Loss
from oblong.core.records import Array
from oblong.core.rows.block import Block, weighted
from oblong.core.rows.passes import Rows, row_ranges
from oblong.core.threads import map_threads
from oblong.generalized.assessment import assess
from oblong.generalized.estimate import Estimate
from oblong.generalized.likelihood import Likelihood, WorkingFit
from oblong.generalized.penalised_intervals import inverse_root, with_penalised_intervals
from oblong.generalized.totals import ResponseTotals
from oblong.linear.profile import Point, minimise
from oblong.linear.solution import Solution

_HELD_CELLS = 2**24  # A design of up to 128 MB is held, in orthonormal columns.
_PIECE_CELLS = 2**17  # A piece of it and a scaled copy fill a second-level cache of 2 MB.
# The penalty's Hessian is about Σ h w x x'. Rows below this leverage add under 1% to X'WX.
_HIGH_LEVERAGE = 0.01


@dataclass(frozen=True)
class _Piece:
    """Some rows. ``columns`` has a row for each coefficient."""

    block: Block
    columns: Array

    def times(self, coefficients: Array) -> Array:
        return coefficients @ self.columns

    def sums(self, values: Array) -> Array:
        return np.dot(self.columns, values)

    def products(self, weights: Array, rows: Array | None = None) -> Array:
        scaled = (self.columns if rows is None else self.columns[:, rows]) * np.sqrt(weights)
        return scaled @ scaled.T

    def variances(self, root: Array) -> Array:
        """x' root root' x for each row."""
        spread = root.T @ self.columns
        return np.einsum("ij,ij->j", spread, spread)


@dataclass(frozen=True)
class _Passing:
    """The same for a block as it passes, whose design is [1, X - shift] times ``basis``."""

    block: Block
    shift: Array
    basis: Array

    def times(self, coefficients: Array) -> Array:
        return shifted_products(self.block.X, self.shift, [self.basis @ coefficients])[0]

    def sums(self, values: Array) -> Array:
        return transposed_product(self.block.X, self.shift, values) @ self.basis

    def products(self, weights: Array, rows: Array | None = None) -> Array:
        X = self.block.X if rows is None else self.block.X.select(rows)
        found = gram_products(X, np.append(self.shift, 0.0), None, weights)[:-1, :-1]
        return self.basis.T @ found @ self.basis

    def variances(self, root: Array) -> Array:
        X, root = self.block.X, self.basis @ root
        if X.coded is not None:
            return quadratic_forms(X.coded, self.shift, root @ root.T)
        spreads = (tile.times(root) for _, tile in product_tiles(X, self.shift))
        return np.concatenate([np.einsum("ij,ij->i", spread, spread) for spread in spreads])


Summariser = Callable[[_Piece | _Passing], Array]


def _passing(summarise: Summariser, shift: Array, basis: Array, block: Block) -> Array:
    return summarise(_Passing(block, shift, basis))


def _sum_over(rows: Rows, shift: Array, basis: Array, summarise: Summariser) -> Array:
    return rows.reduce(partial(_passing, summarise, shift, basis), operator.add, "Reducing bias")


def _predictor(rows: _Piece | _Passing, coefficients: Array) -> Array:
    predictor, offset = rows.times(coefficients), rows.block.offset
    return predictor if offset is None else predictor + offset


def _information(loss: Loss, coefficients: Array, rows: _Piece | _Passing) -> Array:
    """X'WX, with the loss in a further row."""
    weights = rows.block.total_weights
    with np.errstate(over="ignore", invalid="ignore"):
        predictor = _predictor(rows, coefficients)
        total = weighted(loss.values(rows.block.y, predictor), weights).sum()
        products = rows.products(weighted(loss.curvatures(predictor), weights))
    return np.vstack([products, np.full(len(products), total)])


def _penalised_score(
    loss: Loss, coefficients: Array, root: Array, unit: float, rows: _Piece | _Passing
) -> Array:
    """About the penalty's Hessian, with the whole score in a further row."""
    weights, predictor = rows.block.total_weights, _predictor(rows, coefficients)
    curvatures = loss.curvatures(predictor)
    leverages = weighted(curvatures, weights) * rows.variances(root)
    residuals = weighted(loss.residuals(rows.block.y, predictor), weights) / unit
    score = rows.sums(residuals + leverages * loss.log_curvature_slopes(predictor) / 2)
    if not len(high := np.flatnonzero(leverages > _HIGH_LEVERAGE)):
        return np.vstack([np.zeros_like(root), score])
    return np.vstack([rows.products(curvatures[high] * leverages[high], high), score])


class PenalisedLoss:
    """The objective, in coefficients that ``basis`` maps to the likelihood's parameters.

    The loss is divided by the mean weight, ``unit``, so that the scale of weights changes nothing.
    """

    def __init__(self, likelihood: Likelihood, basis: Array, unit: float, n_rows: int) -> None:
        self.likelihood, self.basis, self.unit = likelihood, basis, unit
        self.pieces: list[_Piece] = []
        if n_rows * len(basis) <= _HELD_CELLS:
            whole = likelihood.rows.gather()
            whole = replace(whole, weights=whole.total_weights, frequencies=None)
            for rows in row_ranges(n_rows, 0, _PIECE_CELLS // len(basis) + 1):
                block = whole.select(rows)
                shifted = block.X.to_numpy() - likelihood.predictor.shift
                self.pieces.append(_Piece(block, basis[1:].T @ shifted.T + basis[:1].T))

    def _sum(self, summarise: Summariser) -> Array:
        if len(self.pieces) == 1:
            return summarise(self.pieces[0])
        if self.pieces:
            return reduce(operator.add, map_threads(summarise, self.pieces))
        return _sum_over(
            self.likelihood.rows, self.likelihood.predictor.shift, self.basis, summarise
        )

    def __call__(self, coefficients: Array) -> Point:
        loss = self.likelihood.family.loss
        found = self._sum(partial(_information, loss, coefficients))
        information, total = found[:-1], found[-1, 0] / self.unit
        if not np.isfinite(total) or (root := inverse_root(information)) is None:
            return Point.infeasible(coefficients)
        total += np.log(root.diagonal()).sum()
        found = self._sum(partial(_penalised_score, loss, coefficients, root, self.unit))
        if (root := inverse_root(information / self.unit + found[:-1])) is None:
            return Point.infeasible(coefficients)
        return Point(coefficients, float(total), found[-1], root @ root.T)


def _basis(likelihood: Likelihood, solution: Solution) -> Array:
    """The solution's root, for the coefficients of the likelihood's own [1, X - shift]."""
    basis = solution.root.copy()
    basis[0] += (likelihood.predictor.shift - solution.shift[:-1]) @ basis[1:]
    return basis


def fit_firth(likelihood: Likelihood, totals: ResponseTotals) -> Estimate:
    first = likelihood.least_squares(likelihood.starting_rows())
    basis, unit = _basis(likelihood, first.solution), totals.mean_weight
    objective = PenalisedLoss(likelihood, basis, unit, totals.n_rows)
    null = np.zeros(len(basis))
    null[0] = (likelihood.centre - totals.mean_offset) * likelihood.fit_intercept
    kept = first.solution.kept
    starts = (np.linalg.solve(basis[kept], each[kept]) for each in (first.parameters, null))
    least = minimise(objective, min(map(objective, starts), key=lambda point: point.loss))
    parameters = basis @ least.coefficients
    onward = likelihood.least_squares(likelihood.working_rows(parameters, expected=True))
    combinations = basis.copy()
    combinations[0] -= likelihood.predictor.shift @ basis[1:]
    fit = likelihood.held_at(onward, parameters)
    width = len(basis) if objective.pieces else totals.n_cells // totals.n_rows
    intervals = partial(
        with_penalised_intervals,
        objective,
        least,
        combinations,
        fit.solution.root * unit**0.5,
        onward.solution.slopes - parameters[1:],
        totals.n_rows * width**2 + len(basis) ** 3,
    )
    assessment = assess(likelihood, parameters, np.zeros_like(parameters))
    return Estimate(likelihood, fit, assessment, with_intervals=intervals)


def first_order_bias(likelihood: Likelihood, fit: WorkingFit, unit: float) -> Array:
    """That of each slope of maximum likelihood, from one pass."""
    basis = _basis(likelihood, fit.solution)
    summarise = partial(_bias_sums, likelihood.family.loss, fit.parameters, basis)
    sums = _sum_over(likelihood.rows, likelihood.predictor.shift, np.eye(len(basis)), summarise)
    return -unit / 2 * basis[1:] @ (sums @ basis)


def _bias_sums(loss: Loss, parameters: Array, root: Array, rows: _Piece | _Passing) -> Array:
    predictor = _predictor(rows, parameters)
    factors = loss.curvatures(predictor) * loss.link.log_slope_derivative(predictor)
    return rows.sums(weighted(factors, rows.block.total_weights) * rows.variances(root))
