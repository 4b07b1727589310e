"""Several fits from one command."""

import json

import numpy as np
import pandas as pd
import pytest

import oblong
from oblong.cli import main


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, z, u, v = np.random.default_rng(0).normal(size=(4, 200))
    table = pd.DataFrame({"a": x + u, "b": z + v, "x": x, "z": z, "g": ["n", "s"] * 100})
    table.to_csv("t.csv", index=False)
    return "t.csv"


def test_outcomes_and_subsamples(path, capsys):
    options = ["--y", "a,b", "--by", "g", "--where", "x > -2", "--cov", "hc1", "--json"]
    assert main(["regress", path, *options]) == 0
    fits = json.loads(capsys.readouterr().out)["fits"]
    assert list(fits) == ["a, n", "a, s", "b, n", "b, s"]
    alone = oblong.fit("b ~ x + z", path, where="x > -2 & g == 's'", cov_type="hc1")
    pd.testing.assert_frame_equal(pd.DataFrame(fits["b, s"]["coefficients"]), alone.tidy())


def test_formulas_make_a_table_and_a_failure_is_named(path, capsys):
    formulas = [word for text in ("a ~ x", "a ~ w", "a ~ x + z") for word in ("--formula", text)]
    assert main(["regress", path, *formulas, "--table", "out.csv", "--decimals", "2"]) == 0
    assert "no fit for 'a ~ w'" in capsys.readouterr().out
    written = pd.read_csv("out.csv", index_col=0)
    assert written.loc["x", "(2)"] == f"{oblong.fit('a ~ x + z', path).coef_[0]:.2f}"


def test_the_page_and_the_table_have_the_marginal_effects(path, tmp_path):
    options = ["--formula", "a ~ x * g", "--marginal-effects", "--report", "p.html"]
    assert main(["regress", path, *options, "--table", "t.md"]) == 0
    assert "Average marginal effects" in (tmp_path / "p.html").read_text(encoding="utf-8")
    assert "| Marginal effects |" in (tmp_path / "t.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--table", "t.csv"], "also an input"),
        (["--table", "t.pdf"], "a table's name ends in"),
        (["--save", "m.npz"], "take one fit"),
    ],
)
def test_bad_outputs_are_refused(path, options, message, capsys):
    assert main(["regress", path, "--y", "a,b", *options]) == 1
    assert message in capsys.readouterr().err
