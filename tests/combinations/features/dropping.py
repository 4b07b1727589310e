"""A dot with ``drop=`` equals the other columns by name, and a propensity is refused by name."""

import re
from dataclasses import replace

import pytest

import oblong
from tests.combinations import checks
from tests.combinations.entries import fit_case

OPTIONS = ("drop", "propensity")


def check(case, rng):
    used = {name for term in case.terms for name in re.findall(r"[a-z]\w*", term)}
    others = [name for name in case.table if name not in {*used, "y", "p"}]
    dotted = replace(case, terms=(*["1"] * int(rng.integers(2)), ".", *case.terms))
    named = replace(case, terms=(*(name for name in case.table if name in used), *case.terms))
    checks.assert_same_fit(fit_case(dotted.with_options(drop=[*others, "p"])), fit_case(named))
    with pytest.raises(oblong.InputError, match="takes no propensity"):
        fit_case(case, propensity="o")
