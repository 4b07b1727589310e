"""The loss of some rows as a function of the coefficients, and its quadratic approximation.

At the predictor η, let r be minus the loss's derivative and c its second derivative. Newton's next
estimate is the least-squares fit of the working response η + r / c with the working weights c
(McCullagh and Nelder, Generalized Linear Models, section 2.5).
"""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, TypeVar

import numpy as np

from oblong.core.errors import Caution
from oblong.core.linalg.gram import gram_products
from oblong.core.linalg.vector_products import shifted_products, transposed_product
from oblong.core.losses import Loss
from oblong.core.records import Array
from oblong.core.rows.block import Block, weighted
from oblong.core.rows.memory import HeldRows
from oblong.core.rows.passes import Rows
from oblong.generalized.families import Family
from oblong.linear.effects import Adder, Effects
from oblong.linear.factor import JointFactor
from oblong.linear.solution import Solution

# A badly missed row has almost no curvature, and its working response would swamp the others'
# digits. A floor on the curvature bounds it. The gradient, and so the estimate, stays the same.
_MOST_WORKING_RESIDUAL = 1e12  # Its weight is then 1e-12 too, so its square costs twelve digits.
_MOST_DAMPED_RESIDUAL = 4.0  # Then a rare level moves about so far, and not by millions.
_LEAST_CURVATURE = 1e-100  # A weight of zero would take the row out of the count.
_MOST_SINGLE_MEAN = 1e15  # Its square is then well within single precision's range.


@dataclass(frozen=True)
class Expansion:
    """The loss at some coefficients, the score (minus its gradient), and its Hessian if asked."""

    loss: float
    score: Array
    hessian: Array

    def merge(self, other: "Expansion") -> "Expansion":
        with np.errstate(over="ignore", invalid="ignore"):
            return Expansion(
                self.loss + other.loss, self.score + other.score, self.hessian + other.hessian
            )


@dataclass(frozen=True)
class Predictor:
    """From parameters to the linear predictor.

    They are the coefficients of [1, X - shift], and then any effects, which ``add_effects`` reads.
    """

    shift: Array
    add_effects: Adder | None = None

    def changes(self, block: Block, steps: Sequence[Array] | Array) -> Array:
        """What each of a few steps in the parameters adds to each row's predictor."""
        width = len(self.shift) + 1
        found = shifted_products(block.X, self.shift, [step[:width] for step in steps])
        if self.add_effects is not None:
            self.add_effects(block, [step[width:] for step in steps], found)
        return found

    def values(self, block: Block, parameters: Array, *steps: Array) -> Array:
        """Each row's predictor with its offset, and then its changes under any steps."""
        found = self.changes(block, [parameters, *steps])
        if block.offset is not None:
            found[0] += block.offset
        return found

    def coefficients_of(self, solution: Solution) -> Array:
        moved = (self.shift - solution.shift[:-1]) @ solution.slopes + solution.shift[-1]
        return np.append(solution.coefficients[0] + moved, solution.slopes)


@dataclass(frozen=True)
class WorkingFit:
    """The weighted least-squares fit of working rows."""

    parameters: Array
    factor: JointFactor
    solution: Solution


@dataclass(frozen=True)
class DroppedGroups:
    """The levels whose responses all lie on one bound, their rows, and the singleton rows."""

    n_constant: int = 0
    n_constant_rows: int = 0
    n_singletons: int = 0


@dataclass(frozen=True)
class Likelihood:
    """Some rows under a family. Without an intercept, the first parameter stays 0.

    ``mean`` is the response's. If coefficients are ``held``, only the effects are fitted.
    """

    rows: Rows
    family: Family
    predictor: Predictor
    effects: Effects
    mean: float
    dropped: DroppedGroups = field(default=DroppedGroups(), kw_only=True)
    held: Array | None = field(default=None, kw_only=True)
    most_working_residual: ClassVar[float] = _MOST_WORKING_RESIDUAL

    @property
    def fit_intercept(self) -> bool:
        return self.effects.fit_intercept

    @property
    def centre(self) -> float:
        """The predictor of the response's mean."""
        return float(self.family.loss.link.predictor(np.array(self.mean)))

    def expand(self, coefficients: Array, *, hessian: bool = False) -> Expansion:
        """Without the Hessian, the loss's functions run in single precision, thrice as fast."""
        is_single = not hessian and 1 / _MOST_SINGLE_MEAN < self.mean < _MOST_SINGLE_MEAN
        loss, kind = self.family.loss, np.float32 if is_single else np.float64
        summarise = partial(_expand, loss, self.predictor, coefficients, hessian, kind)
        return self.rows.reduce(summarise, Expansion.merge, "Fitting")

    def working_rows(
        self, parameters: Array, *, expected: bool = False, damped: bool = False
    ) -> Rows:
        """The rows whose weighted least-squares fit is Newton's next estimate, or Fisher's."""
        most = _MOST_DAMPED_RESIDUAL if damped else self.most_working_residual
        loss = self.family.loss
        working = self.rows.map(partial(_working, loss, self.predictor, parameters, expected, most))
        # Robust errors pass over these rows again. Holding them costs two numbers a row.
        return HeldRows(working) if self.rows.is_expanded else working

    def starting_rows(self) -> Rows:
        """The same from means halfway between each response and the overall mean."""
        return self.rows.map(partial(_starting, self.family.loss, self.mean))

    def starting_products(self) -> Array:
        """The Gram matrix of those rows."""
        shift = np.append(self.predictor.shift, 0.0)
        return self.starting_rows().reduce(partial(_products, shift), operator.add, "Starting")

    def least_squares(
        self, working: Rows, previous: WorkingFit | None = None, *, rough: bool = False
    ) -> WorkingFit:
        """A solver that iterates may start from the ``previous`` fit, and stop when ``rough``."""
        factor = self.effects.factorise(working, previous.factor if previous else None, rough=rough)
        solution = factor.solve()
        coefficients = self.predictor.coefficients_of(solution)
        parameters = np.append(coefficients, factor.effect_values(solution.slopes))
        fit = WorkingFit(parameters, factor, solution)
        return fit if self.held is None else self.held_at(fit, self.held)

    def held_at(self, fit: WorkingFit, coefficients: Array) -> WorkingFit:
        """The same working rows under other coefficients, with the effects that suit those."""
        solution = replace(fit.solution, coefficients=coefficients.copy())
        solution.coefficients[0] += coefficients[0] - self.predictor.coefficients_of(solution)[0]
        parameters = np.append(coefficients, fit.factor.effect_values(coefficients[1:]))
        return WorkingFit(parameters, fit.factor, solution)

    def used(self, rows: Rows) -> Rows:
        """The same object, or those rows with no weight in the groups that were ``dropped``."""
        return rows

    def cautions(self) -> Iterator[Caution]:
        yield from ()


Kind = TypeVar("Kind", bound=Likelihood)


def _expand(
    loss: Loss, of: Predictor, coefficients: Array, hessian: bool, kind: type, block: Block
) -> Expansion:
    """Each function takes the whole block: between short calls, threads only fight for the GIL."""
    y: Array = block.y.astype(kind, copy=False)
    weights = block.total_weights
    with np.errstate(over="ignore", invalid="ignore"):
        predictor = of.values(block, coefficients)[0].astype(kind, copy=False)
        total = float(weighted(loss.values(y, predictor), weights).sum())
        residuals = loss.residuals(y, predictor)
        if not hessian:
            residuals = weighted(residuals, weights).astype(np.float64, copy=False)
            return Expansion(
                total, transposed_product(block.X, of.shift, residuals), np.empty((0, 0))
            )
        curvatures = _floored(loss.observed_curvatures(y, predictor), residuals)
        ratios = residuals / curvatures
        products = gram_products(
            block.X, np.append(of.shift, 0.0), ratios, weighted(curvatures, weights)
        )
    return Expansion(total, products[:-1, -1], products[:-1, :-1])


def _floored(curvatures: Array, residuals: Array, most: float = _MOST_WORKING_RESIDUAL) -> Array:
    return np.maximum(curvatures, np.abs(residuals) / most + _LEAST_CURVATURE, out=curvatures)


def _products(shift: Array, block: Block) -> Array:
    return gram_products(block.X, shift, block.y, block.total_weights)


def _working(
    loss: Loss, predictor: Predictor, parameters: Array, expected: bool, most: float, block: Block
) -> Block:
    with np.errstate(over="ignore", invalid="ignore"):
        return _working_block(loss, block, predictor.values(block, parameters)[0], expected, most)


def _starting(loss: Loss, mean: float, block: Block) -> Block:
    return _working_block(loss, block, loss.link.predictor((block.y + mean) / 2), expected=True)


def _working_block(
    loss: Loss, block: Block, predictor: Array, expected: bool, most: float = _MOST_WORKING_RESIDUAL
) -> Block:
    """Working responses less the offset, and working weights. ``predictor`` is overwritten."""
    y = block.y
    if (weights := block.total_weights) is not None:
        predictor[weights == 0] = 0.0
    residuals = loss.residuals(y, predictor)
    curvatures = loss.curvatures(predictor) if expected else loss.observed_curvatures(y, predictor)
    predictor += residuals / _floored(curvatures, residuals, most)
    if block.offset is not None:
        predictor -= block.offset
    if block.weights is not None:
        curvatures *= block.weights
    return replace(block, y=predictor, weights=curvatures, offset=None)
