"""What a table for a paper says about a linear fit, as plain values that a frame can carry."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.inference import INTERCEPT
from oblong.core.options import check_choice
from oblong.linear.absorb.wording import absorbed_extras
from oblong.linear.method import LinearMethod
from oblong.linear.summary import name_errors, name_inverted_test

if TYPE_CHECKING:
    import pandas as pd


def facts_for_tables(method: LinearMethod[Any]) -> dict[str, Any]:
    """Those that also hold for what is derived from the fit. They cost no summary."""
    fit, variables = method.linear_fit, method.variables_
    errors, classes = fit.uncertainty, variables.classes
    n_clusters = errors.n_groups[: len(errors.cluster_names)]
    return {
        "response": variables.response,
        "yes": str(classes[1]).removesuffix(".0")
        if classes is not None and len(classes) == 2
        else None,
        "response_mean": fit.response_mean,
        "n_obs": int(fit.n_rows),
        "weights": variables.roles.weights,
        "absorbed": absorbed_extras(fit.absorbed).get("absorbed"),
        "errors": name_errors(errors),
        "n_clusters": list(map(int, n_clusters)) or None,
        "p_values_from": name_inverted_test(fit),
    }


def first_stage_frame(method: LinearMethod[Any], name: str | None) -> "pd.DataFrame":
    import pandas as pd

    fit = method.linear_fit
    if (checks := fit.instruments) is None:
        raise InputError("This fit has no instruments. Write them like y ~ x + [p ~ z].")
    if not checks.stages:
        raise InputError("This model was saved without its first stages. Fit it again.")
    names = [fit.labels[j] for j in checks.columns]
    check_choice("instrumented", name, (None, *names))
    frames, equations = [], {}
    for own, stage, test in zip(names, checks.stages, checks.first_stages, strict=True):
        if name in (None, own):
            frames.append(pd.DataFrame(stage.columns).assign(instrumented=own))
            strength = {own: test and {"statistic": test.statistic}}
            equations[own] = {"response": own, "response_mean": stage.mean, "first_stage": strength}
    frame = pd.concat(frames, ignore_index=True)
    frame.attrs = facts_for_tables(method) | {"title": "First stage", "equations": equations}
    frame.attrs["p_values_from"] = None
    if fit.uncertainty.bootstrap is not None:  # Only the second stage is bootstrapped.
        frame.attrs["errors"] = name_errors(replace(fit.uncertainty, cov_type=stage.errors))
    return frame


def coefficient_facts(method: LinearMethod[Any]) -> dict[str, Any]:
    fit = method.linear_fit
    labels = [INTERCEPT, *fit.labels]
    return {"unbounded": [labels[j] for j in np.flatnonzero(fit.infinite)]}
