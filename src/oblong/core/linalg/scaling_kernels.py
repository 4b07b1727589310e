"""The loop of the standardiser."""

import numpy as np

from oblong.core.jit import lean_kernel
from oblong.core.records import Array


@lean_kernel
def measure_columns(columns: Array, weights: Array, means: Array, deviations: Array) -> None:
    """Weighted means and standard deviations. The latter are exactly zero for constants."""
    for j in range(len(columns)):
        origin = 0.0
        for i in range(len(weights)):
            if weights[i] > 0.0 and not np.isnan(columns[j, i]):
                origin = columns[j, i]
                break
        # Sums are taken about one of the values and in units of the distance from it, so no
        # offset or scale loses digits or overflows.
        total, shift, unit = 0.0, 0.0, 0.0
        for i in range(len(weights)):
            gap = columns[j, i] - origin
            weight = 0.0 if np.isnan(gap) else weights[i]
            term = weight * gap if weight > 0.0 else 0.0
            total += weight
            shift += term
            unit += abs(term)
        means[j], deviations[j] = origin, 0.0
        if unit > 0.0:
            mean, unit, squares = origin + shift / total, unit / total, 0.0
            for i in range(len(weights)):
                gap = (columns[j, i] - mean) / unit
                squares += weights[i] * gap * gap if weights[i] > 0.0 and gap == gap else 0.0
            means[j], deviations[j] = mean, unit * np.sqrt(squares / total)
