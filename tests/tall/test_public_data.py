import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.linalg import solve_triangular

from oblong import DataAveragingRegressor, LeastSquares, ModelCheckWarning

NIST = [
    "Norris",
    "Pontius",
    "NoInt1",
    "NoInt2",
    "Filip",
    "Longley",
    *(f"Wampler{k}" for k in range(1, 6)),
]
POLLUTANTS = ["PM10", "SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP"]


def digits(values, certified):
    error = np.abs(values - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(error.max(), 1e-15))


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_values(public_data, name):
    text = (public_data / "nist" / f"{name}.dat").read_text()
    certified, errors = np.array(re.findall(r"^\s+B\d+\s+(\S+)\s+(\S+)", text, re.M), dtype=float).T
    table = np.loadtxt(text.splitlines()[60:])
    y, X, has_intercept = table[:, 0], table[:, 1:], not name.startswith("NoInt")
    if X.shape[1] == 1:
        X = X ** np.arange(1, len(certified) + 1 - has_intercept)
    design = np.c_[np.ones(len(y)), X] if has_intercept else X
    norms = np.linalg.norm(design, axis=0)
    Q, R = np.linalg.qr(design / norms)
    by_qr = digits(solve_triangular(R, Q.T @ y) / norms, certified)

    fit = LeastSquares(fit_intercept=has_intercept, cov_type="classical").fit(X, y).tidy()
    least = max(by_qr - 1, {"Filip": 7, "Longley": 10, "Pontius": 10}.get(name, 0))
    assert digits(fit.estimate, certified) >= least
    assert digits(fit.std_error, errors) >= 7


@pytest.fixture(scope="module")
def beijing(public_data):
    return pd.concat(map(pd.read_csv, sorted((public_data / "beijing").glob("*.csv")))).dropna()


def test_beijing_coefficients(beijing):
    X, y = beijing[POLLUTANTS], beijing["PM2.5"]
    known = [
        -319.8593369,
        0.5414537,
        0.141315,
        0.0771312,
        0.0200071,
        0.1054734,
        -1.1767112,
        0.3149643,
        1.4223222,
    ]
    peer = sm.OLS(y, sm.add_constant(X)).fit()
    assert len(y) == 382_168
    for model in (LeastSquares(cov_type="classical"), DataAveragingRegressor(cov_type="classical")):
        table = model.fit(X, y).tidy()
        assert_allclose(table.estimate, known, atol=1e-6)
        assert_allclose(table[["estimate", "std_error"]], np.c_[peer.params, peer.bse], rtol=1e-8)
    iterated = DataAveragingRegressor(cov_type="classical", solver="iterative").fit(X, y)
    assert iterated.n_iter_ > 0
    assert (np.abs(iterated.tidy().estimate - known) < 0.05 * peer.bse.to_numpy()).all()


def test_unrefined_averaging_flips_a_sign_on_beijing_and_says_so(beijing):
    with pytest.warns(ModelCheckWarning, match="do not lie on a plane"):
        model = DataAveragingRegressor(refine=False, pilot_size="all")
        model.fit(beijing[POLLUTANTS], beijing["PM2.5"])
    assert model.coef_[2] == pytest.approx(-0.136, abs=0.005)
    assert (model.lack_of_fit_.df, model.lack_of_fit_.statistic) == (
        7,
        pytest.approx(2400, rel=0.1),
    )
