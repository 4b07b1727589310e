"""What a table for a paper says about a linear fit, as plain values that a frame can carry."""

from typing import Any

import numpy as np

from oblong.core.inference import INTERCEPT
from oblong.linear.absorb.wording import absorbed_extras
from oblong.linear.method import LinearMethod
from oblong.linear.summary import name_errors


def facts_for_tables(method: LinearMethod[Any]) -> dict[str, Any]:
    """Those that also hold for what is derived from the fit. They cost no summary."""
    fit, variables = method.linear_fit, method.variables_
    errors, classes = fit.uncertainty, variables.classes
    n_clusters = errors.n_groups[: -1 if errors.cov_type == "hac" else None]
    source = "wild bootstrap" if errors.bootstrap is not None else None
    if fit.instruments is not None and fit.instruments.are_weak:
        source = "Anderson-Rubin"
    return {
        "response": variables.response,
        "yes": str(classes[1]).removesuffix(".0")
        if classes is not None and len(classes) == 2
        else None,
        "response_mean": getattr(fit, "response_mean", None),
        "n_obs": int(fit.n_rows),
        "weights": variables.roles.weights,
        "absorbed": absorbed_extras(fit.absorbed).get("absorbed"),
        "errors": name_errors(errors),
        "n_clusters": list(map(int, n_clusters)) or None,
        "p_values_from": source,
    }


def coefficient_facts(method: LinearMethod[Any]) -> dict[str, Any]:
    fit = method.linear_fit
    labels = [INTERCEPT, *fit.labels]
    return {"unbounded": [labels[j] for j in np.flatnonzero(fit.kept & ~fit.estimated)]}
