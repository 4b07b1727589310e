"""Average marginal effects on each class's probability.

If a variable moves the predictors at the rates r, pₖ moves at pₖ (rₖ - Σ pₗ rₗ). The gradient of pₖ
in the coefficients of class l is pₖ (δₖₗ - pₗ) a, which gives the errors by the delta method.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.classes import level_name
from oblong.linear.changes import Change
from oblong.linear.marginal import AverageEffects, EffectSums
from oblong.multinomial.likelihood import softmax
from oblong.multinomial.records import MultinomialFit


@dataclass(frozen=True)
class ClassEffects(AverageEffects):
    """Each effect is repeated for every class, the reference too. Together they sum to zero."""

    result: MultinomialFit

    def sum_effects(self, block: Block, changes: Iterable[Change]) -> EffectSums:
        design, weights = np.insert(block.X.checked(), 0, 1.0, axis=1), block.total_weights
        weights = np.ones(len(design)) if weights is None else weights
        table = self.result.by_class(self.fit.slopes)
        parts = [_sums(table, design, weights, change) for change in changes]
        if not parts:
            raise InputError("The model has no variables, so it has no marginal effects.")
        values, gradients, moves = map(np.concatenate, zip(*parts, strict=True))
        shown = slice(1 - self.result.has_intercept, None)
        flat = (
            np.insert(each[:, 1:, shown].reshape(len(each), -1), 0, 0.0, axis=1)
            for each in (gradients, moves)
        )
        return EffectSums(weights.sum(), values, *flat)

    def effect_columns(
        self, sums: EffectSums, names: Sequence[tuple[str, str]], level: float
    ) -> dict[str, Any]:
        classes = list(map(level_name, self.result.classes))
        columns = super().effect_columns(sums, [name for name in names for _ in classes], level)
        return {"term": columns["term"], "class": classes * len(names)} | columns


def _sums(table: Array, design: Array, weights: Array, change: Change) -> list[Array]:
    """The values, gradients and moves of `EffectSums`, by level and then class."""
    n_classes, width = table.shape
    predictors = table @ design.T
    # By level, class and row.
    rates = np.stack([change.times(coefficients) for coefficients in table], axis=1)
    moves = np.zeros((change.n_levels, width))
    change.add_sums(weights[None], moves, absolute=True)
    if change.n_levels > 1:
        own = change.columns
        base = predictors - table[:, own] @ design[:, own].T
        chances = np.array([softmax(base + each)[0] for each in rates])
    else:
        chances = softmax(predictors)[0][None]
        excess = rates - (chances * rates).sum(axis=1, keepdims=True)
    gradients = np.zeros((change.n_levels, n_classes, n_classes, width))
    for k, other in np.ndindex(n_classes, n_classes):
        slopes = weights * chances[:, k] * ((k == other) - chances[:, other])
        if change.n_levels > 1:
            gradients[:, k, other] = slopes @ design
            gradients[:, k, other, own] = 0.0
        else:
            crossed = weights * chances[:, k] * chances[:, other] * excess[:, other]
            gradients[:, k, other] = (slopes * excess[:, k] - crossed) @ design
        change.add_sums(slopes, gradients[:, k, other])
    found = [chances @ weights, gradients, np.broadcast_to(moves[:, None, None], gradients.shape)]
    if change.n_levels > 1:
        found = [each[1:] - each[0] for each in found]
    else:
        found[0] = (chances * excess) @ weights
    return [each.reshape(-1, *each.shape[2:]) for each in found]
