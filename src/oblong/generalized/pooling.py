"""What pooling over imputed tables needs beyond Rubin's rules for the coefficients."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oblong.generalized.records import GeneralizedFit
from oblong.linear.pooling import mean_of, pooled_effects
from oblong.linear.records import LinearFit, ProfileIntervals


def needs_reduction(fits: Sequence[GeneralizedFit]) -> bool:
    """Whether all tables should have their bias reduced, given what each chose for itself."""
    reductions = [fit.reduction for fit in fits if fit.reduction is not None]
    return 2 * len(reductions) >= len(fits) or any(each.is_separated for each in reductions)


def with_one_method(
    fits: Sequence[GeneralizedFit], refit: Callable[[int], GeneralizedFit]
) -> list[GeneralizedFit]:
    """The fits, with those that chose otherwise done again. All give the same reason."""
    shared = next(filter(None, (fit.reduction for fit in fits))) if needs_reduction(fits) else None
    found = [fit if bool(fit.reduction) == bool(shared) else refit(k) for k, fit in enumerate(fits)]
    return [replace(fit, reduction=shared) for fit in found]


def pool_generalized(fits: Sequence[GeneralizedFit], linear: LinearFit) -> GeneralizedFit:
    """``linear`` is the pooled fit of the linear predictor."""
    first, always_separated = fits[0], all(fit.separation is not None for fit in fits)
    means: dict[str, Any] = {
        name: mean_of(fits, name) for name in ("deviance", "null_deviance", "pearson")
    }
    if first.theta is not None:  # Its inverse stays finite where a table is no more than Poisson.
        inverse = float(np.mean([1 / (fit.theta or np.inf) for fit in fits]))
        means |= {"theta": 1 / inverse if inverse else np.inf, "theta_error": np.nan}
    for name in ("effect_biases", "effect_variances"):
        tables = [getattr(fit, name) for fit in fits]
        means[name] = None if None in tables else pooled_effects(tables)
    return replace(
        first,
        linear=replace(linear, profile=_pooled_bounds(fits) if always_separated else None),
        log_likelihood=np.nan,
        separation=first.separation if always_separated else None,
        **means,
    )


def _pooled_bounds(fits: Sequence[GeneralizedFit]) -> ProfileIntervals | None:
    """Infinite estimates have no spread to pool, so each bound and test is the weakest table's."""
    found = [fit.linear.profile for fit in fits if fit.linear.profile is not None]
    if len(found) < len(fits):
        return None
    statistics = np.array([each.statistics for each in found])
    tests = [each.overall for each in found if each.overall is not None]
    return ProfileIntervals(
        found[0].name,
        np.sign(statistics[0]) * np.abs(statistics).min(axis=0),
        np.max([each.p_values for each in found], axis=0),
        np.min([each.lower for each in found], axis=0),
        np.max([each.upper for each in found], axis=0),
        max(tests, key=lambda test: test.p_value, default=None),
    )
