"""Average marginal effects: how the mean responds to each variable, with delta-method errors.

With μ the inverse link and η a row's predictor, a number's effect is the mean of μ'(η) ∂η/∂x. A
level's is the mean of μ(η) with every row at that level, less the same at the reference. With g
its gradient in the coefficients, its variance is g'Vg (Wooldridge, Econometric Analysis of Cross
Section and Panel Data, chapter 15).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from oblong.core.errors import InputError, warn_all
from oblong.core.inference import estimate_columns
from oblong.core.linalg.products import linear_predictor
from oblong.core.links import Identity
from oblong.core.options import check_fraction
from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.linear.changes import Change, MaybeSparse, column_change
from oblong.linear.estimates import combination_columns, combination_df
from oblong.linear.marginal_absorbed import LevelNoise
from oblong.linear.mean import MeanModel
from oblong.linear.records import RELATION_TOLERANCE, LinearFit

SLOPE, ZERO_TO_ONE = "slope", "1 - 0"
_BLOCK_CELLS = 2**19  # A block is held as floats, and read once for each variable.
_LEVELS_AT_ONCE = 32
_LOG_ACCURACY = 30  # Interpolation errs by about e to the minus this, which is 1e-13.


@dataclass(frozen=True)
class EffectSums:
    """Weighted sums of each effect, of its gradient, and of how far it moves each column."""

    weight: float
    values: Array
    gradients: MaybeSparse
    moves: MaybeSparse

    def merge(self, other: "EffectSums") -> "EffectSums":
        return EffectSums(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class AverageEffects:
    """Sums a model's effects over blocks of rows, and gives their averages errors."""

    model: MeanModel

    @property
    def fit(self) -> LinearFit:
        return self.model.fit

    @property
    def needs_level_noise(self) -> bool:
        """Under a link, each effect depends on the absorbed effects, which are estimates too."""
        return self.fit.absorbed is not None and not isinstance(self.model.link, Identity)

    def block_rows(self, n_held: int) -> int:
        return max(_BLOCK_CELLS // max(n_held, _LEVELS_AT_ONCE), 256)

    def sum_effects(self, block: Block, changes: Iterable[Change]) -> EffectSums:
        rows = _Averaged(self.model, block)
        with np.errstate(over="ignore", invalid="ignore"):
            parts = list(map(rows.sums, changes))
        if not parts:
            raise InputError("The model has no variables, so it has no marginal effects.")
        values, gradients, moves = zip(*parts, strict=True)
        stacked = (sparse.vstack(each, format="csr") for each in (gradients, moves))
        return EffectSums(rows.weights.sum(), np.concatenate(values), *stacked)

    def sensitivities(self, block: Block, changes: Iterable[Change]) -> Array:
        """For each effect and row, how the effect's sum responds to that row's predictor."""
        rows = _Averaged(self.model, block)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.vstack(list(map(rows.sensitivities, changes)))

    def effect_columns(
        self, sums: EffectSums, names: Sequence[tuple[str, str]], level: float
    ) -> dict[str, Any]:
        """A table's columns. An effect that is not estimable is NaN."""
        if not sums.weight:
            raise InputError("No row has both a weight and a prediction to average over.")
        values, gradients = sums.values / sums.weight, sparse.csr_array(sums.gradients)
        is_known = np.isfinite(values) & _is_estimable(self.fit, gradients, sums.moves)
        parts, restriction = [], _Restriction(self.fit)
        for rows in ranges_of(2 * _LEVELS_AT_ONCE, len(values)):
            part = np.where(is_known[rows, None], gradients[rows].toarray() / sums.weight, 0.0)
            fit, part = restriction.to(part)
            parts.append(combination_columns(fit, [], values[rows], part, level))
        figures = {
            name: np.where(is_known, np.concatenate([part[name] for part in parts]), np.nan)
            for name in list(parts[0])[1:]
        }
        terms, contrasts = map(list, zip(*names, strict=True))
        return {"term": terms, "contrast": contrasts, **figures}

    def with_level_noise(
        self,
        columns: dict[str, Any],
        sums: EffectSums,
        found: tuple[Array, Array] | None,
        level: float,
    ) -> dict[str, Any]:
        """With the errors that `LevelNoise` has ``found``, or else with none."""
        errors = df = np.full(len(sums.values), np.nan)
        if found is not None:
            gradients, inflation = found
            df = combination_df(self.fit.uncertainty, gradients)
            own = combination_columns(self.fit, [], columns["estimate"], gradients, level)
            errors = own["std_error"] * inflation / sums.weight
        errors = np.where(np.isnan(columns["estimate"]), np.nan, errors)
        return columns | estimate_columns(columns["term"], columns["estimate"], errors, df, level)


def _is_estimable(fit: LinearFit, gradients: MaybeSparse, moves: MaybeSparse) -> Array:
    """Whether each effect moves only estimated columns, or is the same under every solution.

    The second holds if its gradient is orthogonal to the null space of X (Searle, Linear Models,
    section 5.4), as where a spline of x spans the x beside it. A separated fit has no such rule.
    """
    is_estimable = abs(moves) @ (1.0 * ~fit.estimated) == 0
    if fit.relations is None or fit.unbounded is not None or is_estimable.all():
        return is_estimable
    null = fit.relations.vectors
    is_aliased = ~fit.kept & null[:, np.isfinite(fit.relations.slack)].any(axis=1)
    allowed = RELATION_TOLERANCE * (abs(gradients) @ np.abs(null))
    is_invariant = (np.abs(gradients @ null) <= allowed).all(axis=1)
    return is_estimable | (is_invariant & (abs(moves) @ (1.0 * ~(fit.estimated | is_aliased)) == 0))


class _Restriction:
    """The errors of those coefficients alone that some gradients use, which may be few of many."""

    def __init__(self, fit: LinearFit) -> None:
        self.fit, errors = fit, fit.uncertainty
        roots = {"root": errors.root, "design_root": errors.design_root}
        self.roots = {name: root for name, root in roots.items() if root is not None}
        self.intercepts = {name: r[0] - errors.origin @ r[1:] for name, r in self.roots.items()}

    def to(self, gradients: Array) -> tuple[LinearFit, Array]:
        fit, errors = self.fit, self.fit.uncertainty
        if fit.instruments is not None or errors.bootstrap is not None:
            return fit, gradients
        used = np.append(0, 1 + np.flatnonzero(gradients[:, 1:].any(axis=0)))
        rows: dict[str, Any] = {
            name: np.vstack([self.intercepts[name], root[used[1:]]])
            for name, root in self.roots.items()
        }
        term_df = None if errors.term_df is None else errors.term_df[used]
        errors = replace(errors, origin=np.zeros(len(used) - 1), term_df=term_df, **rows)
        return replace(fit, uncertainty=errors), gradients[:, used]


class _Averaged:
    """The rows of one block. Each of `sums` has a row for each effect."""

    def __init__(self, model: MeanModel, block: Block) -> None:
        self.link, self.X, weights = model.link, block.X, block.total_weights
        self.coefficients, self.is_linear = (
            np.append(0.0, model.fit.slopes),
            self.link == Identity(),
        )
        self.all_estimated, self.width = model.fit.estimated[1:].all(), len(self.coefficients)
        self.dense = (self.X.coded.dense if self.X.coded else self.X).checked()
        self.weights = np.ones(self.X.n_rows) if weights is None else weights
        self.predictor = np.zeros(self.X.n_rows)
        if not self.is_linear:
            self.link, self.predictor = model.for_averaging(block)
        if not (known := np.isfinite(self.predictor)).all():  # The fit left out such rows too.
            self.weights, self.predictor = (
                self.weights * known,
                np.where(known, self.predictor, 0.0),
            )

    @cached_property
    def slopes(self) -> Array:
        return self.weights * self.link.slope(self.predictor)

    @cached_property
    def curvatures(self) -> Array:
        return self.weights * self.link.second_derivative(self.predictor)

    @cached_property
    def curvature_sums(self) -> Array:
        return self._column_sums(self.curvatures[None])

    def _column_sums(self, factors: Array, skipped: Array | None = None) -> Array:
        """Of [1, X], with each row of factors. Those of the ``skipped`` columns are zero."""
        sums, coded = np.zeros((len(factors), self.width)), self.X.coded
        sums[:, 0] = factors.sum(axis=1)
        sums[:, slice(1, None) if coded is None else coded.places + 1] = factors @ self.dense
        for columns, values in zip(coded.columns, coded.values, strict=True) if coded else ():
            if skipped is None or columns[0] + 1 not in skipped:
                starts = np.arange(len(columns) + 1)
                sums += factors @ sparse.csr_array(
                    (values, columns + 1, starts), (len(columns), self.width)
                )
        if skipped is not None:
            sums[:, skipped] = 0.0
        return sums

    def sums(self, change: Change) -> tuple[Array, MaybeSparse, MaybeSparse]:
        """The values, gradients and moves of `EffectSums`."""
        moves = sparse.csr_array((change.n_levels, self.width))
        if not self.all_estimated:
            moves = change.summed(self.weights[None], self.width, absolute=True)
        if self.is_linear or change.n_levels == 1:
            gradients = change.summed(self.slopes[None], self.width)
            values = gradients @ self.coefficients
        else:
            values, gradients = self._at_each_level(change)
        if change.n_levels > 1:
            first = np.zeros(change.n_levels - 1, dtype=np.intp)
            return (
                values[1:] - values[0],
                gradients[1:] - gradients[first],
                moves[1:] - moves[first],
            )
        if not self.is_linear:
            rates = change.times(self.coefficients)
            curved = (
                rates * self.curvature_sums
                if change.is_uniform
                else self._column_sums(rates * self.curvatures)
            )
            gradients = gradients + sparse.csr_array(curved)
        return values, gradients, moves

    def _without(self, change: Change) -> Array:
        """The predictor less the part of the columns that change."""
        own = np.zeros(self.width)
        own[change.columns] = self.coefficients[change.columns]
        return self.predictor - linear_predictor(self.X, own[1:], 0.0)

    def _at_each_level(self, change: Change) -> tuple[Array, MaybeSparse]:
        base, own, mixing = self._without(change), change.columns, None
        others = np.setdiff1d(np.arange(self.width), own)
        shifts = (
            change.times(self.coefficients, at)
            for at in ranges_of(_LEVELS_AT_ONCE, change.n_levels)
        )
        if change.is_uniform and (found := _interpolation(change.times(self.coefficients)[:, 0])):
            nodes, mixing = found
            shifts = (nodes[at, None] for at in ranges_of(_LEVELS_AT_ONCE, len(nodes)))
        parts = []
        for shift in shifts:
            slopes = self.link.slope(predictors := base + shift) * self.weights
            totals = [piece.totals(slopes) for piece in change.pieces]
            fixed = self._column_sums(slopes, own)[:, others]
            parts.append((self.link.mean(predictors) @ self.weights, fixed, *totals))
        means, fixed, *totals = (
            np.concatenate(each) if mixing is None else mixing @ np.concatenate(each)
            for each in zip(*parts, strict=True)
        )
        starts = np.arange(len(fixed) + 1) * len(others)
        shape = len(fixed), self.width
        held = sparse.csr_array((fixed.ravel(), np.tile(others, len(fixed)), starts), shape)
        return means, held + change.sums(totals, self.width)

    def sensitivities(self, change: Change) -> Array:
        moves = change.times(self.coefficients)
        if change.n_levels == 1:
            return moves * self.curvatures
        slopes = self.link.slope(self._without(change) + moves) * self.weights
        return slopes[1:] - slopes[0]


def _interpolation(shifts: Array) -> tuple[Array, Array] | None:
    """Fewer shifts, and the weights that give a sum over rows at each of these from its own there.

    Such a sum is analytic in the shift, and the logit's poles at ±iπ are the nearest of any link.
    So on Chebyshev's nodes the error falls by exp(arcsinh(π / half the range)) with each
    (Trefethen, Approximation Theory and Approximation Practice, chapter 8). Pieces of length 4
    keep the exponential's relative error as small.
    """
    low, high = shifts.min(), shifts.max()
    n_pieces, half = int((high - low) // 4) + 1, 2.0
    degree = int(_LOG_ACCURACY / np.arcsinh(np.pi / half))
    if 2 * n_pieces * (degree + 1) > len(shifts):
        return None
    chebyshev = np.polynomial.chebyshev
    piece, within = np.divmod(shifts - low, 2 * half)
    used, places = np.unique(piece, return_inverse=True)
    nodes = chebyshev.chebpts1(degree + 1)
    weights = chebyshev.chebvander(within / half - 1, degree) @ np.linalg.inv(
        chebyshev.chebvander(nodes, degree)
    )
    mixing = np.zeros((len(shifts), len(used), degree + 1))
    mixing[np.arange(len(shifts)), places] = weights
    return (low + half * (2 * used[:, None] + 1 + nodes)).ravel(), mixing.reshape(len(shifts), -1)


def is_zero_or_one(values: Array) -> Array:
    """For each column of a matrix, or for a vector."""
    return ((values == 0) | (values == 1)).all(axis=0)


def column_effects(
    model: AverageEffects, rows: Rows, level: float, discrete: bool
) -> dict[str, Any]:
    """The effect of each column of X, with the others held as they are."""
    check_fraction("level", level)
    is_binary, longest = np.zeros(len(rows.labels), dtype=bool), model.block_rows(len(rows.labels))
    if discrete:
        is_binary = rows.reduce(_binary_columns, np.logical_and, longest=longest)
    changes = [column_change(j, binary) for j, binary in enumerate(is_binary)]
    summarise = partial(model.sum_effects, changes=changes)
    sums = rows.reduce(summarise, EffectSums.merge, "Averaging", longest=longest)
    contrasts = [ZERO_TO_ONE if binary else SLOPE for binary in is_binary]
    columns = model.effect_columns(sums, list(zip(rows.labels, contrasts, strict=True)), level)
    if not model.needs_level_noise:
        return columns
    noise = LevelNoise(model.model, block := rows.gather(), rows.variables.roles)
    found = noise.allow_for(sums.gradients, partial(model.sensitivities, block, changes))
    warn_all(noise.cautions, stacklevel=4)
    return model.with_level_noise(columns, sums, found, level)


def _binary_columns(block: Block) -> Array:
    return is_zero_or_one(block.X.to_numpy())
