"""The fit on each kind of sketch, with the errors that are valid for it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.r_factor import factorise
from oblong.core.options import check_count
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.passes import Rows
from oblong.linear.covariance.choice import COVARIANCES
from oblong.linear.covariance.robust import SamplingWeights
from oblong.linear.covariance.sandwich import Given
from oblong.linear.finish import finish
from oblong.linear.noise import NoiseBins, with_noise
from oblong.linear.records import LinearFit
from oblong.linear.scores import Scores
from oblong.tall.mixtures import mix_by_groups, mix_by_hadamard
from oblong.tall.rank import solve_sketch
from oblong.tall.subsamples import Chosen, choose_by_leverage, choose_extremes, choose_uniform
from oblong.tall.summary import EXTREME_SKETCHES

_MIXERS = {"vanilla": mix_by_groups, "srht": mix_by_hadamard}
_CHOOSERS: dict[str, Callable[..., Chosen]] = {
    "uniform": choose_uniform,
    "leverage": choose_by_leverage,
    "iboss": partial(choose_extremes, independent=False),
    "iboss-independent": partial(choose_extremes, independent=True),
}
_MIN_ROWS_PER_COEFFICIENT = 6  # Inverting its Gram matrix then adds a fifth to the variances.
_MAX_DEFAULT_CELLS = 2**24  # 128 MB.


def fit_on_sketch(
    rows: Rows, n_rows: int, sketch: str, size: int | None, cov_type: str, rng: np.random.Generator
) -> LinearFit:
    size = _checked_size(sketch, size, n_rows, len(rows.labels))
    if sketch in _MIXERS:
        solution, uncertainty = _MIXERS[sketch](rows, n_rows, size, rng)
        if cov_type == "auto":
            uncertainty = replace(uncertainty, reason="mixing all rows evens out their noise")
        return finish(sketch, Scores(rows, solution, n_rows), Given(uncertainty), sketch_size=size)

    sample, weights = _CHOOSERS[sketch](rows, n_rows, size, rng)
    chosen = MemoryRows(sample.as_rows(weights).gather(), rows.variables)
    r_factor = factorise(chosen)
    solution = solve_sketch(rows, r_factor)
    covariance = COVARIANCES[cov_type]
    if weights is not None and cov_type == "classical":
        covariance = SamplingWeights(total_weight=weights.sum())
    binning = NoiseBins.of(solution, r_factor).alongside(chosen)
    scores = Scores(binning, solution, r_factor.n_rows)
    details: dict[str, Any] = {"sketch_size": r_factor.n_rows, "chosen_rows": sample.numbers}
    fit = finish(sketch, scores, covariance, n_rows=n_rows, **details)
    # The sample's weights undo its drawing, and say nothing about a row's noise.
    sums = None if binning.found is None or cov_type != "auto" else binning.found.unweighted()
    return with_noise(fit, sums, is_default=True)


def _checked_size(sketch: str, size: int | None, n_rows: int, n_columns: int) -> int:
    smallest = 2 * n_columns if sketch in EXTREME_SKETCHES else n_columns + 2
    if n_rows < smallest:
        raise InputError(
            f"The {sketch} sketch needs {smallest:,} rows for {n_columns:,} columns, but "
            f"n_samples = {n_rows:,}. Use the exact fit."
        )
    if size is not None:
        check_count("sketch_size", size, smallest)
        if size > n_rows:
            raise InputError(f"sketch_size is {size:,}, but there are only {n_rows:,} rows.")
        return int(size)
    if sketch == "vanilla":
        return min(n_rows, max(2 * n_columns, n_columns + 3))
    published = min(n_rows // n_columns, _MAX_DEFAULT_CELLS // n_columns)
    return min(n_rows, max(published, _MIN_ROWS_PER_COEFFICIENT * (n_columns + 1)))
