"""Naming the other level as the event turns every sign, however the bias is treated."""

from dataclasses import replace

from numpy.testing import assert_allclose

from tests.combinations import checks
from tests.combinations.entries import fit_case

OPTIONS = ("event", "bias_reduction")


def check(case, rng):
    if case.options.get("family") != "binomial":
        return
    case = case.with_options(bias_reduction=["auto", True][rng.integers(2)])
    turned = replace(case, table=case.table.assign(o=-case.table.o)).with_options(event=0)
    ours, theirs = (checks.estimated(fit_case(each)) for each in (case, turned))
    assert_allclose(ours.estimate, -theirs.estimate, rtol=1e-4, atol=1e-5)
    assert_allclose(ours.conf_low, -theirs.conf_high, rtol=1e-3, atol=1e-4)
