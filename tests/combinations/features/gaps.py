"""Imputation keeps the rows, drops what the complete table would, and stays near its fit."""

from dataclasses import replace

import numpy as np

import oblong
from tests.combinations import checks
from tests.combinations.entries import fit_case

OPTIONS = ("gaps", "auxiliary")
REFUSALS = [
    ("takes no (frequencies|time|instruments)", "multiple-imputation", "## What is refused"),
    ("absorbs effects only in least squares", "multiple-imputation", "## What is refused"),
]


def check(case, rng):
    case = replace(case, table=case.table.dropna())
    whole = fit_case(case)
    holed = case.table.assign(y=case.table.y.mask(rng.random(len(case.table)) < 0.05))
    if case.effects and "family" in case.options:  # These drop the rows that lack a response.
        holed = case.table.copy()
    for name in {"x2", "of_firm"} & {*case.terms, *case.redundant}:
        holed[name] = holed[name].mask(rng.random(len(holed)) < 0.1)
    auxiliary = ["z1"] * int(rng.integers(2))
    imputer = oblong.MultipleImputer(n_imputations=4)
    pooled = fit_case(replace(case, table=holed), gaps=imputer, auxiliary=auxiliary)
    ours, theirs = checks.estimated(pooled), checks.estimated(whole)
    assert list(ours.index) == list(theirs.index)
    # A small cell may lose every response, and with them its rows.
    assert 0 <= whole.summary().n_obs - pooled.summary().n_obs <= 8
    classical = fit_case(case.with_options(cov_type="hc1", clusters=None))
    error = checks.estimated(classical).std_error["x"]
    assert np.abs(ours.estimate["x"] - theirs.estimate["x"]) < 2.5 * error
