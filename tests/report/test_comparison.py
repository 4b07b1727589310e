"""Journal tables, and the choice of terms that they share with pictures."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot
from numpy.testing import assert_allclose

import oblong

EVENTS = "treated:C(quarter, Treatment(-1))"


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    state, quarter = np.divmod(np.arange(40 * 24), 24)
    table = pd.DataFrame({"state": state, "quarter": quarter - 12, "treated": state % 2})
    table = table.assign(x=rng.normal(size=len(table)), z=rng.normal(size=len(table)))
    effect = table.treated * table.quarter.clip(-1) + table.treated
    yield table.assign(y=3 * state + effect - table.x / 2 + rng.normal(size=len(table)))
    pyplot.close("all")


def rows_of(table):
    return [list(row) for row in zip(*table.columns.values(), strict=True)]


def test_errors_stand_under_estimates_and_facts_at_the_foot(panel):
    short = oblong.fit("y ~ x + z", panel, cov_type="hc1")
    long = oblong.fit("y ~ x + I(2 * x) + C(state)", panel[:480], cov_type="classical")
    terms = {"x": "Dose", "z": "z", "I(2 * x)": "Twice"}
    rows = rows_of(oblong.compare([short, long], terms=terms, stars=True, digits=2))
    first = smf.ols("y ~ x + z", panel).fit(cov_type="HC1", use_t=True)
    second = smf.ols("y ~ x + C(state)", panel[:480]).fit()
    assert [row[0] for row in rows[:5]] == ["Dose", "", "z", "", "Twice"]
    for column, peer in enumerate([first, second], 1):
        estimate, error = rows[0][column], rows[1][column]
        assert estimate.count("*") == sum(peer.pvalues.x < it for it in (0.1, 0.05, 0.01))
        assert float(estimate.rstrip("*")) == float(f"{peer.params.x:.2g}")
        assert float(error.strip("()")) == float(f"{peer.bse.x:.2g}")
    assert rows[4:9] == [
        ["Twice", "", "dropped"],
        ["Outcome", "y", "y"],
        ["state effects", "no", "yes"],
        ["Standard errors", "Robust (HC1)", "Classical"],
        ["N", "960", "480"],
    ]
    assert rows[9][::2] == ["R²", f"{second.rsquared:.2f}"]


def test_a_term_stands_for_its_columns(panel):
    model = oblong.fit("y ~ x + x:C(treated)", panel)
    rows = rows_of(oblong.compare([model], terms={"x:C(treated)": "Dose by arm"}))
    assert rows[0][0] == "Dose by arm: 1"
    with pytest.raises(oblong.InputError, match=r"no term 'w', only 'x:C\(treated\)'"):
        oblong.compare([model], terms=["w"])
    with pytest.raises(oblong.InputError, match="no coefficients"):
        oblong.compare([oblong.ErrorControlledKMeans().fit(np.eye(9))])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_the_latex_compiles_with_no_package(panel, tmp_path):
    model = oblong.fit("y ~ x + I(z^2 > 1) + C(treated)", panel, clusters="state")
    odd = r"[50% of $a_b & \end{tabular}] #~"
    table = oblong.compare({odd: model, "*": model}, labels={"x": odd}, stars=True)
    page = rf"\documentclass{{article}}\begin{{document}}{table.to_latex()}\end{{document}}"
    (tmp_path / "t.tex").write_text(page, encoding="utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], check=True, cwd=tmp_path)


def test_dummies_do_not_crowd_out_other_terms(panel):
    ax = oblong.plot(oblong.fit(f"y ~ z + C(state) + C(quarter) + {EVENTS}", panel))
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names[0] == "z"
    assert [int(name.rpartition("[")[2][:-1]) for name in names[1:]] == list(range(-12, 12))


@pytest.mark.parametrize("controls", ["C(state)", "treated"])
def test_an_event_study_is_drawn_along_its_periods(panel, controls):
    model = oblong.fit(f"y ~ {controls} + C(quarter) + {EVENTS}", panel)
    ax = oblong.plot(model, terms=EVENTS)
    gaps = panel.pivot_table("y", "quarter", "treated").diff(axis=1)[1]
    assert_allclose(ax.collections[-1].get_offsets()[:, 1], gaps - gaps[-1], atol=1e-9)
    assert [label.get_text() for label in ax.get_xticklabels()][:2] == ["-12", "-10"]
