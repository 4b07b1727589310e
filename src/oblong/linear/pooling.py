"""Rubin's rules: one fit from the fits of several imputed tables.

Over M tables, the estimate is the mean of theirs and its covariance is W + (1 + 1 / M) B, with W
the mean of their covariances and B that of their estimates (Rubin, 1987).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oblong.core.errors import InputError, quote_names
from oblong.core.linalg.r_factor import triangulate
from oblong.core.records import Array
from oblong.linear.absorb.records import AbsorbedEffects
from oblong.linear.estimates import degrees_of_freedom
from oblong.linear.records import LinearFit, Uncertainty
from oblong.linear.solution import column_norms


def pool_fits(fits: Sequence[LinearFit]) -> LinearFit:
    """The mean coefficients, whose covariance adds their spread to the mean of their own."""
    first, count = fits[0], len(fits)
    if first.uncertainty.bootstrap is not None:
        raise InputError("The wild bootstrap cannot be pooled over imputations. Use the default.")
    if len(unsteady := np.flatnonzero(np.ptp([1 * fit.kept[1:] for fit in fits], axis=0))):
        raise InputError(
            f"{quote_names([first.labels[j] for j in unsteady])} can be estimated in some imputed "
            "tables and not in others, so it rests on no observed row. Merge rare levels, or "
            "leave the term out."
        )
    origin, roots = first.uncertainty.origin, []
    for fit in fits:  # Each root is moved to the coefficients of [1, X - origin].
        root = np.nan_to_num(fit.uncertainty.root)
        root[0] += (origin - fit.uncertainty.origin) @ root[1:]
        roots.append(root.T)
    values = np.array([np.append(fit.intercept + origin @ fit.slopes, fit.slopes) for fit in fits])
    between = (values - values.mean(axis=0)).T * np.sqrt((1 + 1 / count) / (count - 1))
    within = triangulate(np.vstack(roots) / np.sqrt(count)).T
    uncertainty = replace(
        first.uncertainty,
        root=np.hstack([within, between]),
        sigma=float(np.sqrt(np.mean([fit.uncertainty.sigma**2 for fit in fits]))),
        n_imputations=count,
    )
    complete_df = np.mean([degrees_of_freedom(fit) for fit in fits], axis=0)
    term_df = pooled_degrees_of_freedom(between_shares(uncertainty), complete_df, count)
    unbounded = [fit.unbounded for fit in fits if fit.unbounded is not None]
    return replace(
        first,
        slopes=values[:, 1:].mean(axis=0),
        intercept=float(np.mean([fit.intercept for fit in fits])),
        uncertainty=replace(uncertainty, term_df=np.nan_to_num(term_df, posinf=np.inf)),
        # Each table words its own; those of the worst stand for all.
        cautions=max((fit.cautions for fit in fits), key=len),
        r_squared=mean_of(fits, "r_squared"),
        response_mean=mean_of(fits, "response_mean"),
        r_factor=None,
        profile=None,
        absorbed=first.absorbed and pooled_effects([fit.absorbed for fit in fits if fit.absorbed]),
        unbounded=np.any(unbounded, axis=0) if unbounded else None,
    )


def between_shares(uncertainty: Uncertainty) -> Array:
    """The share of each coefficient's variance that lies between the imputations."""
    root = uncertainty.coefficient_root
    total = column_norms(root.T)
    between = column_norms(root[:, -uncertainty.n_imputations :].T)
    return np.square(between / np.where(total > 0, total, 1.0))


def pooled_degrees_of_freedom(shares: Array, complete_df: Array, count: int) -> Array:
    """Barnard and Rubin's, which never exceed those that the complete table would have."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return 1 / (shares**2 / (count - 1) + _inverse_observed_df(shares, complete_df))


def missing_information(fit: LinearFit) -> Array:
    """The fraction that the gaps took, for the intercept and each column of a pooled fit."""
    return missing_share(between_shares(fit.uncertainty), degrees_of_freedom(fit))


def missing_share(shares: Array, df: Array) -> Array:
    """Rubin's fraction of missing information (1987, section 3.1), from the variance's shares."""
    return shares + 2 * (1 - shares) / (df + 3)


def joint_degrees_of_freedom(increase: float, size: int, count: int, complete_df: float) -> float:
    """Those of Li, Raghunathan and Rubin's test, held below the complete table's in the same way.

    A few imputations cannot estimate a whole matrix of spread. That test takes it to be a multiple,
    ``increase``, of the covariance within them.
    """
    n, increase = size * (count - 1), max(increase, 1e-12)
    if n > 4:
        df = 4 + (n - 4) * (1 + (1 - 2 / n) / increase) ** 2
    else:
        df = n * (1 + 1 / size) * (1 + 1 / increase) ** 2 / 2
    return float(1 / (1 / df + _inverse_observed_df(increase / (1 + increase), complete_df)))


def _inverse_observed_df(shares: Any, complete_df: Any) -> Any:
    inverse = 1 / complete_df
    return inverse * (1 + 3 * inverse) / ((1 + inverse) * (1 - shares))


def pooled_effects(absorbed: Sequence[AbsorbedEffects]) -> AbsorbedEffects:
    categories = tuple(
        replace(each[0], values=np.mean([table.values for table in each], axis=0))
        for each in zip(*(effects.categories for effects in absorbed), strict=True)
    )
    return replace(
        absorbed[0], categories=categories, within_r_squared=mean_of(absorbed, "within_r_squared")
    )


def mean_of(records: Sequence[Any], name: str) -> Any:
    """The mean of one of their figures, or None if any lacks it."""
    values = [getattr(record, name) for record in records]
    return None if None in values else float(np.mean(values))
