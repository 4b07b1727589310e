"""The loops of Cox regression that read X."""

from oblong.core.jit import kernel
from oblong.core.records import Array


@kernel
def place_rows(tile: Array, places: Array, columns: Array, centre: Array, sorted_X: Array) -> None:
    """Copy some columns of each row, less their centre, to its place."""
    for i in range(len(tile)):
        row = sorted_X[places[i]]
        for j in range(len(columns)):
            row[j] = tile[i, columns[j]] - centre[j]


@kernel
def sum_events(
    X: Array,
    event_weights: Array,
    entering: Array,
    entered: Array,
    set_weights: Array,
    sums: Array,
    clock: Array,
    periods: Array,
    steps: Array,
    begin: int,
    means: Array,
    gaps: Array,
    residuals: Array,
    trend: Array,
    drifts: Array,
) -> None:
    """For the sets from ``begin``, add up what the checks and the curves need.

    ``residuals`` gains Schoenfeld's by period, and ``trend`` their products with the ``clock``.
    ``drifts`` gains each mean times its hazard, by step of the curve.
    """
    width = X.shape[1]
    for place in range(len(means)):
        g = begin + place
        weight, c, square, time = set_weights[g], sums[2, g], sums[3, g], clock[g]
        period, step, share = periods[g], steps[g], set_weights[g] / sums[0, g]
        for j in range(width):
            mean = means[place, j] + c * gaps[place, j]
            residuals[period, j] -= weight * mean
            trend[j] -= weight * time * mean
            drifts[step, j] += share * (mean + c * means[place, j] + square * gaps[place, j])
        for k in range(entered[g], entered[g + 1]):
            i = entering[k]
            weight = event_weights[i]
            if weight > 0:
                for j in range(width):
                    residuals[period, j] += weight * X[i, j]
                    trend[j] += weight * time * X[i, j]
