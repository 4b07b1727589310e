"""Drawing one column's cells: numbers by matching, and levels by logits."""

import numpy as np

from oblong.blocks.multiple.columns import Levels, Numbers
from oblong.blocks.multiple.likelihood import draw_levels
from oblong.blocks.multiple.matching import draw_numbers
from oblong.blocks.multiple.regression import Step, regress
from oblong.core.records import Array


def draw_cells(
    support: Numbers | Levels,
    step: Step,
    gram: Array,
    own_rows: Array,
    cells: Array,
    weights: Array | None,
    starts: dict[int, Array],
    count: int = 1,
) -> Array:
    """(count, n_recipients) cells. ``gram`` is the donors', and ``own_rows`` the recipients'."""
    given = cells[step.donors]
    if isinstance(support, Numbers):
        if weights is None:
            fit = step.predict(gram, own_rows)
        else:
            fit = step.predict_weighted(weights, own_rows)
        return draw_numbers(support, fit, given, count, step.rng)
    X = step.Z.take(step.predictors, axis=1)
    if step.groups:  # The logits learn how far to trust the groups' effects in a linear fit.
        fitted = step.Z @ regress(gram, step.predictors, step.targets).slopes
        X = np.column_stack([X, step.effects(fitted)])
    donors, recipients = X[step.donors], X[step.recipients]
    return draw_levels(donors, given, weights, recipients, starts, count, step.rng)
