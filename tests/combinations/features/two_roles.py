"""A column has one marginal effect however the formula spells it, and none if it is absorbed."""

from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose

from tests.combinations.cases import pick
from tests.combinations.entries import fit_case

OPTIONS = ()
SPELLINGS = {
    "b": (("x", "b", "b:x"), ("x", "b", "x:C(b)"), ("x", "C(b)", "I(b * x)")),
    "k": (("x", "k", "k:x"), ("x", "k", "I(x * (k == 'v'))")),
}


def check(case, rng):
    table = case.table.assign(b=1 * (case.table.z2 > 0), odd=case.table.f % 2).dropna()
    case = replace(case.tidied(), table=table)

    def effects(terms):
        return fit_case(replace(case, terms=terms)).marginal_effects(table).set_index("term")

    plain, *others = SPELLINGS[pick(rng, list(SPELLINGS))]
    ours, theirs = (
        effects(terms)[["estimate", "std_error"]] for terms in (pick(rng, others), plain)
    )
    assert_allclose(ours, theirs, rtol=1e-4)
    if "f" in case.effects:
        found = effects(("x", pick(rng, ["x:odd", "x:C(odd)", "I(x * odd)"]))).estimate
        assert list(np.isnan(found)) == ["odd" in term for term in found.index]
        assert found.isna().sum() == 1
