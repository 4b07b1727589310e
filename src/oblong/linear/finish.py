"""The last stage of every linear fit: from an estimate and its scores to the record.

    rows -> effects -> joint factor -> rank decision -> estimate -> scores -> finish -> summary

A method supplies only the estimate and its scores. The errors, the fitted effects and what is
said about dropped columns all come from here.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.linear.covariance.sandwich import Covariance
from oblong.linear.factor import JointFactor
from oblong.linear.records import LinearFit, Uncertainty
from oblong.linear.scores import Scores
from oblong.linear.solution import Solution

_NEARLY_COLLINEAR = 1e12  # A variance inflation that leaves a coefficient ten digits of sixteen.
_FEW_DEFAULT_CLUSTERS = 10  # With fewer, Student's quantile is over 15% above the normal one.


def finish(
    method: str,
    scores: Scores,
    covariance: Covariance,
    factor: JointFactor | None = None,
    *,
    solution: Solution | None = None,
    cautions: Sequence[Caution] = (),
    unbounded: Array | None = None,
    **details: Any,
) -> LinearFit:
    """The record of a fit. ``details`` are further fields of it.

    ``factor`` is that of the fit's own columns, and supplies its effects. The ``solution`` is by
    default that of the scores. A likelihood with several predictors, or a further parameter, gives
    one of its own, with a slope for each label of the scores. ``unbounded`` marks the coefficients
    that have no finite estimate.
    """
    solution, labels = solution or scores.solution, list(scores.rows.labels)
    if not np.isfinite(solution.coefficients).all():
        raise InputError("The values are too large or too small to fit. Rescale the columns.")
    uncertainty, about_errors = covariance.estimate(scores)
    if uncertainty.groups and _are_default(scores, uncertainty):
        uncertainty, about_errors = _naming_default_clusters(uncertainty, about_errors)
    kept = solution.kept if unbounded is None else solution.kept | unbounded
    explained = ~kept[1:] & (False if factor is None else factor.explained(solution))
    about_columns = _dropped(labels, explained, ~kept[1:] & ~explained)
    fields: dict[str, Any] = {
        "n_rows": scores.n_rows,
        "relations": solution.relations if uncertainty.df > 0 else None,
        "constant": solution.constant,
        "absorbed": factor and factor.effects(solution.slopes),
    }
    return LinearFit(
        method,
        labels,
        solution.slopes,
        solution.intercept,
        kept,
        uncertainty=uncertainty,
        cautions=(*about_columns, *_conditioning(solution, uncertainty), *cautions, *about_errors),
        unbounded=unbounded,
        **(fields | details),
    )


def _dropped(labels: Sequence[str], explained: Array, collinear: Array) -> Iterator[Caution]:
    for marked, reason in (
        (explained, "explained by the absorbed effects"),
        (collinear, "constant, or a combination of other columns"),
    ):
        if names := [labels[j] for j in np.flatnonzero(marked).tolist()]:
            yield Caution("data", f"Dropped {quote_names(names)}: {reason}.")


def _conditioning(solution: Solution, uncertainty: Uncertainty) -> Iterator[Caution]:
    if uncertainty.df <= 0:
        yield Caution(
            "data",
            "There are no more rows than coefficients, so the fit passes through every row "
            "and has no standard errors.",
        )
    elif solution.inflation > _NEARLY_COLLINEAR:
        yield Caution(
            "data",
            "Some columns are nearly collinear, so their separate coefficients are very "
            "sensitive to rounding in the data.",
        )


def _are_default(scores: Scores, uncertainty: Uncertainty) -> bool:
    return uncertainty.groups[0] in map(":".join, scores.candidates)


def _naming_default_clusters(
    uncertainty: Uncertainty, cautions: tuple[Caution, ...]
) -> tuple[Uncertainty, tuple[Caution, ...]]:
    reason = "no clusters were named, so the fit chose them"
    if (count := uncertainty.n_groups[0]) < _FEW_DEFAULT_CLUSTERS:
        message = (
            f"The default clusters are the levels of {uncertainty.groups[0]}, which are "
            f"only {count}. If rows are independent, give {option('cov_type', 'hc1')}; "
            f"or name finer {option('clusters')}."
        )
        cautions = (*cautions, Caution("data", message))
    reasons = "; ".join(filter(None, [reason, uncertainty.reason]))
    return replace(uncertainty, reason=reasons, default_clusters=True), cautions


def r_squared(residual_norm: float, total_norm: float) -> float:
    return 1 - (residual_norm / total_norm) ** 2 if total_norm > 0 else np.nan
