"""Profile-likelihood intervals for a penalised fit, under any kind of errors."""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from oblong.core.errors import Caution
from oblong.core.records import Array
from oblong.linear.profile import Objective, Point, Profile, profile_intervals
from oblong.linear.records import LinearFit, unshifted
from oblong.linear.solution import column_norms

# A term's profile takes about ten evaluations. This many multiplications an evaluation, summed over
# the terms, allow all of them at 100,000 rows by 26 columns, or 2,000 by 100.
_MOST_WORK = 2e9
# Past that, terms keep Wald's interval if the penalty moved them by less than this share of their
# error. For a dummy with d events the share is 1 / (2√d), so this is 25 events.
_SKEWED = 0.1


def inverse_root(information: Array) -> Array | None:
    """The triangle T for which T T' is the inverse; None unless there is one."""
    upper, failed = lapack.dpotrf(information)
    if failed or not np.isfinite(upper.diagonal().sum()):
        return None
    return np.asarray(lapack.dtrtri(upper)[0])


def with_penalised_intervals(
    objective: Objective,
    least: Point,
    combinations: Array,
    classical_root: Array,
    pulls: Array,
    work: float,
    fit: LinearFit,
    profiles: bool,
) -> LinearFit:
    """``pulls`` say how far the penalty holds each slope back. ``work`` is an evaluation's."""
    uncertainty = fit.uncertainty
    errors = column_norms(unshifted(classical_root, uncertainty.origin).T)
    is_classical = uncertainty.cov_type == "classical"
    if not is_classical:
        root = _at_least(classical_root, uncertainty.root, fit.kept)
        fit = replace(fit, uncertainty=replace(uncertainty, root=root))
    if not profiles:
        return fit
    terms = np.flatnonzero(fit.kept)
    if len(terms) * work > _MOST_WORK:
        skews = np.divide(np.abs(pulls), errors[1:], out=np.zeros(len(pulls)), where=fit.kept[1:])
        ranked = np.argsort(-skews, kind="stable")[: max(int(_MOST_WORK // work), 1)]
        terms = 1 + ranked[skews[ranked] > _SKEWED]
        message = (
            f"In a table this large, only the {len(terms):,} most skewed term(s) have "
            "profile-likelihood intervals and tests. The others have Wald's."
        )
        fit = replace(fit, cautions=(*fit.cautions, Caution("note", message)))
    is_exact = is_classical and np.allclose(classical_root, uncertainty.root, atol=0)
    name = "penalised likelihood ratios" + ", scaled to the errors" * (not is_exact)
    found = profile_intervals(
        Profile(objective, least), fit, combinations, terms, name, None if is_exact else errors
    )
    return replace(fit, profile=found)


def _at_least(classical: Array, robust: Array, kept: Array) -> Array:
    """The robust root, raised to the classical one in each direction in which it is less.

    Rows near a bound have residuals near zero, so a sandwich there shows no noise at all.
    """
    whitened = np.linalg.solve(classical[kept], np.nan_to_num(robust[kept]))
    values, vectors = np.linalg.eigh(whitened @ whitened.T)
    return classical @ (vectors * np.sqrt(np.maximum(values, 1.0)))
