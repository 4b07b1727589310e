"""The summary of a tall linear fit."""

from typing import Any

import numpy as np

from oblong.core.errors import quote_names
from oblong.core.inference import estimate_columns
from oblong.core.summary import Summary, Table
from oblong.linear.estimates import overall_test, shown_terms, standard_errors
from oblong.linear.records import LinearFit

EXTREME_SKETCHES = ("iboss", "iboss-independent")
_TITLES = {
    "exact": "Least squares",
    "refined": "Data averaging, refined to least squares",
    "averaging": "Data averaging, unrefined",
    "iboss": "Least squares on extreme rows (IBOSS)",
    "iboss-independent": "Least squares on extreme rows (IBOSS, columns taken independently)",
    "uniform": "Least squares on a uniform sample",
    "leverage": "Least squares on a leverage sample",
    "srht": "Least squares on a randomised Hadamard sketch",
    "vanilla": "Least squares on the means of random groups",
}
_LINEARITY_NOTE = (
    "The estimates and their errors assume that the mean is linear in the columns. If it is not, "
    "they differ from least squares by more than the errors show."
)


def adjusted_r_squared(fit: LinearFit) -> float:
    df = fit.n_rows - int(fit.kept.sum())
    if fit.r_squared is None or df <= 0:
        return np.nan
    return 1 - (1 - fit.r_squared) * (fit.n_rows - int(fit.kept[0])) / df


def describe(fit: LinearFit) -> Summary:
    terms, shown = shown_terms(fit)
    estimates = np.where(fit.kept, np.append(fit.intercept, fit.slopes), np.nan)
    columns = estimate_columns(
        terms, estimates[shown], standard_errors(fit)[shown], fit.uncertainty.df
    )
    return Summary(
        title=_TITLES[fit.method] + (", weighted" if fit.weighted else ""),
        n_obs=fit.n_rows,
        finding=_finding(fit, columns),
        facts=_facts(fit),
        tables=[Table("Coefficients, with 95% intervals", columns)],
        estimates=columns,
        notes=_notes(fit),
        cautions=fit.cautions,
        extras={
            "method": fit.method,
            "cov_type": fit.uncertainty.cov_type,
            "r_squared": fit.r_squared,
            "sigma": fit.uncertainty.sigma,
        },
    )


def _finding(fit: LinearFit, columns: dict[str, Any]) -> str:
    sentences = []
    if fit.r_squared is not None and fit.r_squared >= 0:
        about = "" if fit.kept[0] else " about zero"
        sentences.append(
            f"The fit explains {fit.r_squared:.1%} of the response's variation{about}."
        )
    slopes = slice(int(fit.kept[0]), None)
    strength = np.nan_to_num(np.abs(columns["statistic"][slopes]))
    n_clear = int((columns["p_value"][slopes] < 0.05).sum())
    if n_clear:
        j = int(strength.argmax())
        sentences.append(
            f"{n_clear:,} of {len(strength):,} slopes differ from zero at the 5% level, most "
            f"clearly that of {fit.labels[j]!r} ({fit.slopes[j]:+.4g} per unit)."
        )
    elif strength.any():
        sentences.append("No slope differs from zero at the 5% level.")
    return " ".join(sentences)


def _facts(fit: LinearFit) -> dict[str, Any]:
    uncertainty = fit.uncertainty
    is_least_squares = fit.method in ("exact", "refined")
    order = fit.column_order
    facts = {
        "Rows in the sketch": fit.sketch_size,
        "Columns visited": None if order is None else quote_names([fit.labels[j] for j in order]),
        "Refinement steps": fit.n_iter if fit.method == "refined" else None,
        "Standard errors": uncertainty.cov_type
        + (" (approximate)" if fit.method == "refined" else ""),
        "Clusters": uncertainty.n_clusters,
        "Residual standard deviation": uncertainty.sigma,
        "R²": fit.r_squared,
        "Adjusted R²": adjusted_r_squared(fit) if is_least_squares else None,
        "Test that all slopes are zero": overall_test(fit),
        "Test for lack of fit": fit.lack_of_fit,
    }
    return {label: value for label, value in facts.items() if value is not None}


def _notes(fit: LinearFit) -> list[str]:
    if fit.method == "refined":
        return [
            "The standard errors are approximate, typically within a few percent: they come from "
            "averaged rows. LeastSquares gives exact ones."
        ]
    return [_LINEARITY_NOTE] if fit.method in ("averaging", *EXTREME_SKETCHES) else []
