"""What a summary says about instruments."""

from dataclasses import asdict
from typing import Any

import numpy as np

from oblong.core.errors import quote_names
from oblong.core.inference import HypothesisTest
from oblong.core.summary import format_value
from oblong.linear.instruments.anderson_rubin import Interval, confidence_set
from oblong.linear.records import LinearFit


def _shown(piece: Interval) -> str:
    low, high = piece
    left, right = "(" if np.isinf(low) else "[", ")" if np.isinf(high) else "]"
    return f"{left}{format_value(low)}, {format_value(high)}{right}"


def instrument_facts(fit: LinearFit) -> dict[str, Any]:
    if (checks := fit.instruments) is None:
        return {}
    names = [fit.labels[j] for j in checks.columns]
    facts = {"Instrumented": quote_names(names), "Instruments": quote_names(checks.instruments)}
    facts |= instrument_checks(fit)
    if checks.reduced_form is not None:
        pieces = confidence_set(checks.reduced_form)
        facts["Anderson-Rubin 95% set"] = " and ".join(map(_shown, pieces)) or "empty"
    return facts


def instrument_checks(fit: LinearFit) -> dict[str, str]:
    if (checks := fit.instruments) is None:
        return {}
    found = {
        f"First stage for {format_value(fit.labels[j])}": str(
            test or "none: these errors cannot test the instruments"
        )
        for j, test in zip(checks.columns, checks.first_stages, strict=True)
    }
    name = "Sargan" if fit.uncertainty.cov_type == "classical" else "Hansen's J"
    missing = "these errors cannot test the instruments"
    if len(checks.instruments) == len(checks.columns):
        missing = "the model is exactly identified"
    found[f"Test of overidentification ({name})"] = str(
        checks.overidentification or f"none: {missing}"
    )
    if checks.endogeneity is not None:
        found["Test of endogeneity (Wu-Hausman)"] = str(checks.endogeneity)
    return found


def instrument_notes(fit: LinearFit) -> list[str]:
    if fit.instruments is None or not fit.instruments.are_weak:
        return []
    if fit.instruments.reduced_form is None:
        return [
            "The first stages are not strong enough to rely on the standard errors, so intervals "
            "and p-values come from the subset Anderson-Rubin test."
        ]
    name = fit.labels[fit.instruments.columns[0]]
    return [
        f"The interval and p-value of {name!r} are Anderson and Rubin's, which hold however weak "
        "the instruments are. Its first stage is not strong enough to rely on those from its "
        "standard error."
        + " Those of the other terms allow for its uncertainty."
        * bool(fit.instruments.weak_slopes)
    ]


def instrument_extras(fit: LinearFit) -> dict[str, Any]:
    if (checks := fit.instruments) is None:
        return {}

    def plain(test: HypothesisTest | None) -> dict[str, Any] | None:
        return None if test is None else asdict(test)

    form, names = checks.reduced_form, [fit.labels[j] for j in checks.columns]
    return {
        "instruments": list(checks.instruments),
        "first_stage": dict(zip(names, map(plain, checks.first_stages), strict=True)),
        "overidentification": plain(checks.overidentification),
        "endogeneity": plain(checks.endogeneity),
        "anderson_rubin": None if form is None else confidence_set(form),
    }
