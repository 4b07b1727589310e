"""A fit among others, on all the rows or on a subsample, equals the same fit alone."""

import tempfile
from dataclasses import replace
from pathlib import Path

import oblong
from tests.combinations import checks
from tests.combinations.entries import as_source

OPTIONS = ()


def check(case, rng):
    if "cov_type" not in case.options:  # Then all would take the most cautious kind.
        case = case.with_options(cov_type="cluster", clusters="f", time=None)
    case = replace(case, table=case.table.assign(late=case.table.o > -0.3))
    others = [replace(case, terms=("x", "z2")), replace(case, terms=("x", "I(x2 * o)"))]
    formulas = {"other": others[0].formula, "own": case.formula, "last": others[1].formula}
    by = "late" if rng.random() < 0.5 else None
    alone = oblong.fit(case.formula, case.table, where=by, **case.options)
    with tempfile.TemporaryDirectory() as folder:
        source = as_source(case, Path(folder))
        models = oblong.fit_many(formulas, source, by=by or (), **case.options)
    checks.assert_same_fit(models["own, True" if by else "own"], alone)
