"""Lags equal columns made by hand, and absorbed slopes equal their interactions."""

from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose

import oblong
from tests.combinations import checks
from tests.combinations.entries import fit_case

OPTIONS = ("panel", "treatment")
REFUSALS = [("takes no absorbed slopes", "fixed-effects", "A yes/no response takes no slopes")]


def check(case, rng):
    case = case.tidied()
    checks_of_panels = [_lags, _slopes] if case.effects else [_lags]
    checks_of_panels[rng.integers(len(checks_of_panels))](case)


def _lags(case):
    table = case.table.dropna(subset="f")
    earlier = table[["f", "t", "x2"]].assign(t=table.t + 1).rename(columns={"x2": "before"})
    case = replace(case, table=table.merge(earlier, how="left")).with_options(panel=("f", "t"))
    ours = fit_case(replace(case, terms=(*case.terms, "lag(x2)")))
    theirs = fit_case(replace(case, terms=(*case.terms, "before")))
    figures = (checks.estimated(model)[checks.FIGURES] for model in (ours, theirs))
    assert_allclose(*figures, rtol=checks.ERROR_TOLERANCE, atol=1e-5)


def _slopes(case):
    key = "h" if "h" in case.effects else "g"
    case = replace(case, table=case.table.assign(u=np.sin(7 * case.table.x2)))
    ours = fit_case(replace(case, effects=(*case.effects, f"{key}[u]")))
    by_hand = replace(case, terms=(*case.terms, f"C({key}):u"), effects=(*case.effects, key))
    theirs = oblong.fit(by_hand.formula, case.table, **case.options)
    ours, theirs = (checks.estimated(model).loc["x"] for model in (ours, theirs))
    assert_allclose(ours.estimate, theirs.estimate, rtol=1e-5, atol=1e-6)
    if case.options.get("cov_type") in ("classical", "hc0", "hc1", "hc2", "hc3"):
        assert_allclose(ours.std_error, theirs.std_error, rtol=checks.ERROR_TOLERANCE)
