"""The scales on which the valley test measures the columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from oblong.clusters.sparse_rows import sparse_scales
from oblong.clusters.training import robust_scales, sample_rows, sample_size
from oblong.core.records import Array

RAW, STANDARDISED, RANGE = "raw columns", "standardised columns", "columns scaled by range"

_AUTOMATIC = (STANDARDISED, RANGE, RAW)
# Two scales whose logarithms differ by less than this, as a standard deviation, count as one.
# That saves time, and is about how much the ranges of normal columns differ by chance.
_ALIKE = 0.12
# No standardised column spans more than this, or a gene seen in one cell would outweigh the rest.
# A normal column of 20,000 rows spans about 8.
_WIDEST = 10


@dataclass(frozen=True)
class Measurement:
    """What is known of how the columns were recorded.

    ``steps`` is each column's resolution. ``raw_scales`` undo the spread that dithering added.
    """

    standardize: bool | str
    raw_scales: Array
    steps: Array


def column_scales(
    X: Any, measurement: Measurement, rng: np.random.Generator
) -> tuple[Array, dict[str, Array]]:
    """The columns' centres, and their divisors on each different scale: infinite if constant."""
    is_dense = isinstance(X, np.ndarray)
    sample = X[sample_rows(X.shape[0], sample_size(X.shape[0]), rng)]
    centres, deviations, ranges = robust_scales(sample) if is_dense else sparse_scales(sample)
    if not (varies := deviations > 0).any():
        return centres, {}
    known = {
        STANDARDISED: np.maximum(deviations, ranges / _WIDEST),
        RANGE: ranges,
        RAW: measurement.raw_scales,
    }
    # The axes of each scale are most of the work on a large sparse matrix.
    automatic = _AUTOMATIC if is_dense else (STANDARDISED, RAW)
    names = {"auto": automatic, True: (STANDARDISED,), False: (RAW,)}[measurement.standardize]
    scales: dict[str, Array] = {}
    for name in names:
        ratios = (known[name][varies] / other[varies] for other in scales.values())
        if all(np.log(ratio).std() > _ALIKE for ratio in ratios):
            scales[name] = np.where(varies, known[name], np.inf)
    return centres, scales
