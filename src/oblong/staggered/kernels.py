"""Loops over a panel's rows. Empty ``weights`` are ones."""

import numpy as np

from oblong.core.jit import lean_kernel
from oblong.core.records import Array


@lean_kernel
def mark_periods(
    units: Array, periods: Array, ranks: Array, is_on: Array, first_on: Array, last_off: Array
) -> None:
    """Lower each unit's first treated rank, and raise its last untreated one."""
    for i in range(len(units)):
        unit, rank = np.uint64(units[i]), ranks[np.uint64(periods[i])]
        if is_on[i]:
            first_on[unit] = min(first_on[unit], rank)
        else:
            last_off[unit] = max(last_off[unit], rank)
