"""From a solution to a fit: which columns were dropped, and whether the data agree."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.linalg.triangle import Triangle
from oblong.core.records import Array
from oblong.linear.records import LinearFit, Uncertainty
from oblong.linear.solution import ROUNDING, Solution, solve

_NEARLY_COLLINEAR = 1e12
_LARGEST_RESPONSE = 1e120


def assemble(
    method: str,
    labels: Sequence[str],
    solution: Solution,
    n_rows: int,
    uncertainty: Uncertainty,
    cautions: Sequence[Caution] = (),
    *,
    explained: Sequence[str] = (),
    **details: Any,
) -> LinearFit:
    """``explained`` names the dropped columns of which absorbed effects left nothing."""
    if not np.isfinite(solution.coefficients).all():
        raise InputError("The values are too large or too small to fit. Rescale the columns.")
    found = []
    if explained:
        message = f"Dropped {quote_names(explained)}: explained by the absorbed effects."
        found.append(Caution("data", message))
    if dropped := [it for it in _dropped(labels, solution) if it not in explained]:
        found.append(
            Caution(
                "data",
                f"Dropped {quote_names(dropped)}: constant, or a combination of other columns.",
            )
        )
    if uncertainty.df <= 0:
        found.append(
            Caution(
                "data",
                "There are no more rows than coefficients, so the fit passes through every row "
                "and has no standard errors.",
            )
        )
    elif solution.inflation > _NEARLY_COLLINEAR:
        found.append(
            Caution(
                "data",
                "Some columns are nearly collinear, so their separate coefficients are very "
                "sensitive to rounding in the data.",
            )
        )
    return LinearFit(
        method,
        list(labels),
        solution.slopes,
        solution.intercept,
        solution.kept,
        n_rows,
        uncertainty,
        (*found, *cautions),
        relations=solution.relations if uncertainty.df > 0 else None,
        **details,
    )


def checked_solve(
    triangle: Triangle,
    fit_intercept: bool,
    rounding: float = ROUNDING,
    *,
    order: Array | None = None,
    sizes: Array | None = None,
) -> Solution:
    """Solve, unless the squares that standard errors need would overflow or vanish."""
    solution = solve(triangle, fit_intercept, rounding, order=order, sizes=sizes)
    if solution.total_norm and not 1 / _LARGEST_RESPONSE < solution.total_norm < _LARGEST_RESPONSE:
        raise InputError("The response is too large or too small to square. Rescale it.")
    return solution


def r_squared(residual_norm: float, total_norm: float) -> float:
    return 1 - (residual_norm / total_norm) ** 2 if total_norm > 0 else np.nan


def _dropped(labels: Sequence[str], solution: Solution) -> list[str]:
    return [labels[j] for j in np.flatnonzero(~solution.kept[1:]).tolist()]
