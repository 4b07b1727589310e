"""Loops over rows and their levels. Unsigned positions spare Numba's test for negative ones."""

import numpy as np

from oblong.core.jit import lean_kernel
from oblong.core.records import Array


@lean_kernel
def add_by_level(codes: Array, values: Array, sums: Array) -> None:
    for i in range(len(codes)):
        sums[np.uint64(codes[i])] += values[i]


@lean_kernel
def scale_by_level(codes: Array, factors: Array, values: Array) -> None:
    for i in range(len(codes)):
        values[i] *= factors[np.uint64(codes[i])]
