"""Tests, contrasts, residuals and the words of the summary."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import oblong
from oblong import InputError

FORMULA = "y ~ x * z + g + I(x > 0.5) + C(k, Treatment(2)) + np.log(w)"


@pytest.fixture(scope="module")
def frame():
    rng, row = np.random.default_rng(0), np.arange(600)
    frame = pd.DataFrame(rng.normal(size=(600, 3)), columns=["y", "x", "z"])
    frame["y"] += frame.x + frame.z + 10
    levels = np.array(["a", "b, c", "d = e-f"])[row % 3]
    return frame.assign(g=levels, k=row // 150, w=rng.uniform(1, 2, 600), firm=row // 20)


@pytest.fixture(scope="module")
def fits(frame):
    return oblong.fit(FORMULA, frame, cov_type="classical"), smf.ols(FORMULA, frame).fit()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("x = z = 0", "x = 0, z = 0"),
        ("x == z == 1", "x = 1, z = 1"),
        ("x:z = 0", "x:z = 0"),
        ("x:z = -1e-3", "x:z = -0.001"),
        (["2*x - z/2 = 1.5E0", "x:z"], "2*x - 0.5*z = 1.5, x:z = 0"),
        ("-(x + `z`) * 2 = -4", "x + z = 2"),
    ],
)
def test_restrictions_are_read_as_written(fits, ours, theirs):
    found, expected = fits[0].wald_test(ours), fits[1].f_test(theirs)
    assert_allclose([found.statistic, found.p_value], [expected.fvalue, expected.pvalue], rtol=1e-6)
    assert found.df == expected.df_num


def test_every_printed_name_can_be_used(fits):
    model, table = fits[0], fits[0].tidy()
    for row in table.itertuples():
        assert_allclose(model.wald_test(f"{row.term} = 0").statistic, row.statistic**2)
        found = model.contrast(f"3 * {row.term}-{row.term}")
        assert_allclose([found.conf_low / 2, found.p_value], [row.conf_low, row.p_value])


def test_a_term_is_tested_by_its_name(fits):
    expected = fits[1].wald_test_terms(scalar=True).table
    for name in ("g", "C(k, Treatment(2))"):
        for hypothesis in (name, f"{name} = 0"):
            assert_allclose(fits[0].wald_test(hypothesis).p_value, expected.pvalue[name])


def test_a_contrast_matches_statsmodels(fits):
    found, expected = fits[0].contrast("x + 2 * z", level=0.9), fits[1].t_test("x + 2 * z")
    assert_allclose([found.estimate, found.std_error], [expected.effect[0], expected.sd[0, 0]])
    assert_allclose([found.conf_low, found.conf_high], expected.conf_int(0.1)[0])
    assert "x + 2 * z" in str(found)
    with pytest.raises(InputError, match="one combination"):
        fits[0].contrast("g")


@pytest.mark.parametrize(
    "text", ["", "x =", "xz = 0", "x * z", "1 = 2", "x / 0", "x < 1", "x z", "x ** 2", "x(z)", "()"]
)
def test_what_is_not_a_linear_restriction_is_refused(fits, text):
    with pytest.raises(InputError, match="Cannot read"):
        fits[0].wald_test(text)


def test_residuals_stream_from_a_file(fits, frame, tmp_path):
    frame.assign(y=frame.y.mask(frame.index == 3)).to_csv(tmp_path / "t.csv", index=False)
    assert_allclose(fits[0].residuals(tmp_path / "t.csv"), fits[1].resid.mask(frame.index == 3))


def test_a_full_set_of_dummies_counts_as_an_intercept(frame):
    model = oblong.fit("y ~ 0 + C(k)", frame, cov_type="classical")
    peer = smf.ols("y ~ C(k)", frame).fit()
    found = [model.r_squared_, model.adjusted_r_squared_, model.f_test_.p_value]
    assert_allclose(found, [peer.rsquared, peer.rsquared_adj, peer.f_pvalue])
    assert "slope" not in model.summary().finding
    assert_allclose(
        oblong.fit("y ~ 0 + x", frame).r_squared_, smf.ols("y ~ 0 + x", frame).fit().rsquared
    )


def test_the_summary_names_the_roles_and_folds_many_levels(frame):
    model = oblong.fit("y ~ x + g + C(firm)", frame, weights="w", cov_type="classical")
    summary = model.summary()
    assert (summary.facts["Response"], summary.facts["Weights"]) == ("y", "w")
    assert str(model.wald_test("C(firm)")) in str(summary)
    assert "C(firm)[T.7]" in set(model.tidy().term) - set(summary.tables[0].columns["term"])


def test_the_finding_agrees_with_the_overall_test_on_collinear_columns(frame):
    finding = oblong.fit("y ~ x + I(x + 1e-4 * w)", frame).summary().finding
    assert finding.startswith("Taken together, the columns are related to the response")
    assert "cannot single out" in finding


def test_a_summary_tests_many_levels_as_each_test_would_alone():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 3)), columns=["y", "x", "z"])
    table["f"] = np.append(rng.integers(0, 30, 398), [30, 31])  # The last two have no errors.
    table["y"] *= np.exp(table.x) * (1 + table.f % 3)
    model = oblong.fit("y ~ x + C(f) + z", table)
    tests = [model.wald_test(terms) for terms in ("C(f)", ["x", "C(f)", "z"])]
    assert all("in effect" in str(test) for test in tests)
    summary = model.summary()
    assert summary.tables[-1].columns["joint test"] == [str(tests[0])]
    assert str(summary.facts["Test that the slopes with errors are zero"]) == str(tests[1])
