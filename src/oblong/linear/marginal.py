"""Average marginal effects: how the mean responds to each variable, with delta-method errors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from oblong.core.errors import Caution, InputError, warn_all
from oblong.core.links import Identity, Link
from oblong.core.options import check_fraction
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.linear.estimates import combination_columns
from oblong.linear.mean import MeanModel
from oblong.linear.records import LinearFit

SLOPE, ZERO_TO_ONE = "slope", "1 - 0"
_BLOCK_CELLS = 2**19  # A block is held as floats, and read once for each variable.
_FEW_COLUMNS = 16
_ONE = np.ones((1, 1))


@dataclass(frozen=True)
class Piece:
    """Columns of X as products: at level l, column ``positions[c, j]`` is coding[l, j] × rest[c].

    ``rest`` has an entry for each row, or one for all.
    """

    positions: Array
    coding: Array
    rest: Array


@dataclass(frozen=True)
class Change:
    """How the columns of X depend on a variable.

    With one level, the pieces sum to the columns' derivatives. With more, they sum to the columns
    at each level, and every later level is compared with the first.
    """

    pieces: Sequence[Piece]

    @property
    def n_levels(self) -> int:
        return len(self.pieces[0].coding)

    def times(self, coefficients: Array) -> Array:
        """For each level and row, these columns times their coefficients."""
        return np.asarray(
            sum(
                piece.coding @ coefficients[piece.positions + 1].T @ piece.rest
                for piece in self.pieces
            )
        )

    def add_sums(self, factors: Array, sums: Array, *, absolute: bool = False) -> None:
        """Add these columns, summed over the rows with each level's factors, to its ``sums``."""
        for piece in self.pieces:
            rest = np.abs(piece.rest) if absolute else piece.rest
            totals = factors if rest.shape[1] > 1 else factors.sum(axis=1, keepdims=True)
            sums[:, piece.positions + 1] += (totals @ rest.T)[:, :, None] * piece.coding[:, None, :]


@dataclass(frozen=True)
class EffectSums:
    """Weighted sums of each effect, of its gradient, and of how far it moves each column."""

    weight: float
    values: Array
    gradients: Array
    moves: Array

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
    def _is_linear(self) -> bool:
        """Then no effect depends on a row's predictor."""
        return isinstance(self.model.link, Identity)

    @property
    def cautions(self) -> tuple[Caution, ...]:
        """Why the effects have no errors, if so."""
        if self.fit.absorbed is None or self._is_linear:
            return ()
        message = (
            "The marginal effects depend on the absorbed effects, which have no standard errors, "
            "so they have none either. Write the categories as C(name) to get them."
        )
        return (Caution("data", message),)

    @property
    def block_rows(self) -> int:
        return max(_BLOCK_CELLS // len(self.fit.kept), 256)

    def sum_effects(self, block: Block, changes: Iterable[Change]) -> EffectSums:
        X, weights = block.X.checked(), block.total_weights
        weights = np.ones(len(X)) if weights is None else weights
        predictor = np.zeros(len(X)) if self._is_linear else self.model.predictor(block)
        if not (known := np.isfinite(predictor)).all():  # The fit left out such rows too.
            weights, predictor = weights * known, np.where(known, predictor, 0.0)
        rows = _Averaged(self.model.link, np.append(0.0, self.fit.slopes), X, weights, predictor)
        with np.errstate(over="ignore", invalid="ignore"):
            parts = [
                rows.slope(change) if change.n_levels == 1 else rows.differences(change)
                for change in changes
            ]
        if not parts:
            raise InputError("The model has no variables, so it has no marginal effects.")
        return EffectSums(weights.sum(), *map(np.concatenate, zip(*parts, strict=True)))

    def effect_columns(
        self, sums: EffectSums, names: Sequence[tuple[str, str]], level: float
    ) -> dict[str, Any]:
        """A table's columns. An effect that moves a column without an estimate has none itself."""
        if not sums.weight:
            raise InputError("No row has both a weight and a prediction to average over.")
        values, gradients = sums.values / sums.weight, sums.gradients / sums.weight
        is_known = np.isfinite(values) & ~sums.moves[:, ~self.fit.estimated].any(axis=1)
        gradients[~is_known] = 0.0
        terms, contrasts = map(list, zip(*names, strict=True))
        _, *columns = combination_columns(self.fit, terms, values, gradients, level).items()
        blanked = {name: np.where(is_known, cells, np.nan) for name, cells in columns}
        if self.cautions:
            warn_all(self.cautions, stacklevel=5)
            blanked |= {name: np.full(len(terms), np.nan) for name in list(blanked)[1:]}
        return {"term": terms, "contrast": contrasts, **blanked}


class _Averaged:
    """The rows of one block. Each method gives the three sums of some effects."""

    def __init__(
        self, link: Link, coefficients: Array, X: Array, weights: Array, predictor: Array
    ) -> None:
        self.link, self.coefficients, self.X = link, coefficients, X
        self.weights, self.predictor = weights, predictor
        self.slopes = weights * link.slope(predictor)
        self.curvatures = weights * link.second_derivative(predictor)
        self.curvature_sums = self._column_sums(self.curvatures)

    def _column_sums(self, factors: Array) -> Array:
        return np.append(factors.sum(), factors @ self.X)

    def slope(self, change: Change) -> tuple[Array, Array, Array]:
        [rates] = change.times(self.coefficients)
        curved = (
            rates * self.curvature_sums
            if len(rates) == 1
            else self._column_sums(rates * self.curvatures)
        )
        gradients, moves = curved[None], np.zeros((1, len(curved)))
        change.add_sums(self.slopes[None], gradients)
        change.add_sums(self.weights[None], moves, absolute=True)
        return np.array([(self.slopes * rates).sum()]), gradients, moves

    def differences(self, change: Change) -> tuple[Array, Array, Array]:
        own = np.unique(np.concatenate([piece.positions.ravel() for piece in change.pieces]))
        base = self.predictor - self.X[:, own] @ self.coefficients[own + 1]
        predictors = base + change.times(self.coefficients)
        slopes = self.link.slope(predictors) * self.weights
        gradients, moves = np.zeros((2, change.n_levels, len(self.coefficients)))
        others: Any = slice(None)
        if len(own) > _FEW_COLUMNS:
            others = np.setdiff1d(np.arange(self.X.shape[1]), own)
        gradients[:, 0], gradients[:, 1:][:, others] = (
            slopes.sum(axis=1),
            slopes @ self.X[:, others],
        )
        gradients[:, own + 1] = 0.0
        change.add_sums(slopes, gradients)
        change.add_sums(self.weights[None], moves, absolute=True)
        means = self.link.mean(predictors) @ self.weights
        return means[1:] - means[0], gradients[1:] - gradients[0], moves[1:] - moves[0]


def column_change(position: int, is_binary: bool) -> Change:
    """For a variable that is one column of X and in no other."""
    coding = np.array([[0.0], [1.0]]) if is_binary else _ONE
    return Change([Piece(np.array([[position]]), coding, _ONE)])


def is_zero_or_one(values: Array) -> Array:
    """For each column of a matrix, or for a vector."""
    return ((values == 0) | (values == 1)).all(axis=0)


def column_effects(
    model: AverageEffects, rows: Rows, level: float, discrete: bool
) -> dict[str, Any]:
    """The effect of each column of X, with the others held as they are."""
    check_fraction("level", level)
    is_binary = np.zeros(len(model.fit.labels), dtype=bool)
    if discrete:
        is_binary = rows.reduce(_binary_columns, np.logical_and, longest=model.block_rows)
    changes = [column_change(j, binary) for j, binary in enumerate(is_binary)]
    summarise = partial(model.sum_effects, changes=changes)
    sums = rows.reduce(summarise, EffectSums.merge, "Averaging", longest=model.block_rows)
    contrasts = [ZERO_TO_ONE if binary else SLOPE for binary in is_binary]
    return model.effect_columns(sums, list(zip(model.fit.labels, contrasts, strict=True)), level)


def _binary_columns(block: Block) -> Array:
    return is_zero_or_one(block.X.to_numpy())
