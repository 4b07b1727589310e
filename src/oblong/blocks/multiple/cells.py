"""Drawing one column's cells: numbers by matching, and levels by logits."""

import numpy as np

from oblong.blocks.multiple.columns import LevelDummies, Numbers
from oblong.blocks.multiple.likelihood import draw_levels
from oblong.blocks.multiple.matching import draw_numbers
from oblong.blocks.multiple.regression import Step, regress
from oblong.core.records import Array


def draw_cells(
    support: Numbers | LevelDummies,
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
    order = np.argsort(given, kind="stable") if len(support.values) > 2 else slice(None)
    rows = np.arange(len(cells))[step.donors][order]
    donors, recipients = step.Z.take(rows, axis=0)[:, step.predictors], own_rows[:, step.predictors]
    if step.groups:  # The logits learn how far to trust the groups' effects in a linear fit.
        effects = step.effects(step.Z @ regress(gram, step.predictors, step.targets).slopes)
        donors = np.hstack([donors, effects[rows]])
        recipients = np.hstack([recipients, effects[step.recipients]])
    weights = None if weights is None else weights[order]
    return draw_levels(donors, given[order], weights, recipients, starts, count, step.rng)
