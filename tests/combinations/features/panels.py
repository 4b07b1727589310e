"""Lags, absorbed slopes and a staggered treatment equal their versions by hand."""

from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose

import oblong
from tests.combinations import checks
from tests.combinations.dense import dummies, matrix
from tests.combinations.entries import fit_case

OPTIONS = ("panel", "treatment")
REFUSALS = [("takes no absorbed slopes", "fixed-effects", "A yes/no response takes no slopes")]


def check(case, rng):
    case = replace(case.tidied(), entry=case.entry.replace("arrays", "pandas"))
    checks_of_panels = [_lags, *[_slopes] * bool(case.effects)]
    if not (case.instruments or "family" in case.options):
        checks_of_panels.append(_treatment)
    checks_of_panels[rng.integers(len(checks_of_panels))](case)


def _lags(case):
    table = case.table.dropna(subset="f")
    earlier = table[["f", "t", "x2"]].assign(t=table.t + 1).rename(columns={"x2": "before"})
    case = replace(case, table=table.merge(earlier, how="left")).with_options(panel=("f", "t"))
    ours = fit_case(replace(case, terms=(*case.terms, "lag(x2)")))
    theirs = fit_case(replace(case, terms=(*case.terms, "before")))
    figures = (checks.estimated(model)[checks.FIGURES] for model in (ours, theirs))
    assert_allclose(*figures, rtol=checks.ERROR_TOLERANCE, atol=1e-5)


def _treatment(case):
    """The average effect is the mean coefficient of a dummy for each treated row."""
    table = case.table.dropna()
    table = table.assign(d=1.0 * ((table.f % 3 == 0) & (table.t > 2004 + table.f % 4)))
    kept = {name: case.options[name] for name in ("weights", "frequencies") if name in case.options}
    case = replace(case, table=table, options=kept)
    ours = fit_case(case.with_options(treatment="d", panel=("f", "t")))
    weights = table[list(kept.values())].prod(axis=1).to_numpy()
    Z = np.hstack([matrix(table, ours.labels), dummies(table, [*case.effects, "f", "t"])])
    off, roots = (table.d == 0).to_numpy(), np.sqrt(weights)[:, None]
    inverse = np.linalg.pinv(Z[off] * roots[off], 1e-10)
    is_fixed = np.abs(Z @ inverse @ (Z[off] * roots[off]) - Z).max(axis=1) < 1e-6
    effects = table.y - Z @ inverse @ (table.y[off] * roots[off, 0])
    expected = np.average(effects, weights=weights * (~off & is_fixed))
    assert_allclose(ours.tidy().estimate[0], expected, rtol=1e-6)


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
