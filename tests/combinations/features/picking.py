"""``where=`` equals a fit to a table that holds only those rows."""

from dataclasses import replace

from tests.combinations import checks
from tests.combinations.cases import pick
from tests.combinations.entries import fit_case

OPTIONS = ("where",)
CONDITIONS = {
    "t > 2000 & o < 0.3": lambda rows: (rows.t > 2000) & (rows.o < 0.3),
    "g != 'b' | !(z1 > 0)": lambda rows: (rows.g != "b") | (rows.z1 <= 0),
    "s not in (2, 4)": lambda rows: ~rows.s.isin([2, 4]),
}


def check(case, rng):
    text = pick(rng, list(CONDITIONS))
    alone = replace(case, table=case.table[CONDITIONS[text](case.table)])
    picked, expected = fit_case(case.with_options(where=text)), fit_case(alone)
    checks.assert_same_fit(picked, expected)
    assert picked.n_dropped_ == expected.n_dropped_
