"""Absorbed effects and instruments against the figures that R's fixest gave."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import oblong
from tests.linear.panels.write_reference import CASES, table

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())


@pytest.mark.parametrize("case", CASES)
def test_figures_match(case):
    (name, formula, keywords, _), expected = CASES[case], REFERENCE[case]
    keywords = dict(keywords)
    estimator = oblong.LeastSquares(lags=keywords.pop("lags", None))
    model = oblong.fit(formula, table(name), estimator, **keywords)
    found, summary = model.tidy().set_index("term"), model.summary()
    assert sorted(found.index) == sorted(expected["terms"])
    assert summary.n_obs == expected["n_rows"]
    assert_allclose(found.estimate[expected["terms"]], expected["estimates"], rtol=1e-8)
    assert_allclose(found.std_error[expected["terms"]], expected["errors"], rtol=1e-7)
    if "first_stage" in expected:
        statistics = [test["statistic"] for test in summary.extras["first_stage"].values()]
        assert_allclose(statistics, expected["first_stage"], rtol=1e-7)
    else:
        assert_allclose([model.r_squared_, model.within_r_squared_], expected["r_squared"], 1e-8)
