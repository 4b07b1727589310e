"""Columns that come by ``join=`` give the fit of the table that has them all."""

import tempfile
from dataclasses import replace
from pathlib import Path

from tests.combinations import checks
from tests.combinations.cases import some
from tests.combinations.entries import fit_case

OPTIONS = ("join", "on")


def check(case, rng):
    table = case.table.assign(id=[f"r{k}" for k in range(len(case.table))])
    moved = ["x2", *some(rng, ["y", "x", "g", "f", "t", "s", "w", "n", "o", "z1", "p"], 0.4)]
    # The sheet is in another order, lacks a few rows, and has one too many.
    sheet = table[["id", *moved]].sample(frac=0.98, random_state=rng)
    sheet = sheet.iloc[[*range(len(sheet)), 0]].assign(id=[*sheet.id, "unknown"])
    merged = table.drop(columns=moved).merge(sheet, on="id", how="left")
    with tempfile.TemporaryDirectory() as folder:
        if case.entry in ("csv", "command") or rng.random() < 0.3:
            sheet.to_csv(sheet := Path(folder, "sheet.csv"), index=False)
        joined = replace(case, table=table.drop(columns=moved)).with_options(join=sheet, on="id")
        model = fit_case(joined)
    checks.assert_same_fit(model, fit_case(replace(case, table=merged)))
    assert any("Joined" in caution.message for caution in model.cautions_)
