import numpy as np
import pytest
from numpy.testing import assert_allclose

from oblong.core.risk_sets import RiskSets


def plain_likelihood(y, strata, weights, predictor):
    (start, stop, event), total = y.T, 0.0
    ends, risks = (event > 0) & (weights > 0), weights * np.exp(predictor)
    for stratum, time in set(zip(strata[ends], stop[ends], strict=True)):
        at_risk = (strata == stratum) & (start < time) & (time <= stop)
        tied = at_risk & ends & (stop == time)
        shares = np.arange(tied.sum()) / tied.sum()
        logs = np.log(risks[at_risk].sum() - shares * risks[tied].sum())
        total += weights[tied] @ predictor[tied] - weights[tied].mean() * logs.sum()
    return total


def plain_concordance(y, strata, weights, predictor):
    start, stop, event = y.T
    outlasts = (stop > stop[:, None]) | ((stop == stop[:, None]) & (event == 0))
    pairs = (strata == strata[:, None]) & (start < stop[:, None]) & outlasts
    pairs = pairs * np.outer(weights * event, weights)
    return (pairs * (1 + np.sign(predictor[:, None] - predictor)) / 2).sum() / pairs.sum()


@pytest.mark.parametrize("seed", range(12))
def test_sums_over_risk_sets_equal_their_definitions(seed):
    rng, n = np.random.default_rng(seed), 40
    has_starts = seed % 3 > 0
    start = rng.integers(0, 12, n) * has_starts
    y = np.column_stack([start, start + rng.integers(1, 3 + seed, n), rng.random(n) < 0.6]) * 1.0
    strata, weights = rng.integers(0, 1 + seed % 4, n), rng.integers(0, 5, n) / 2
    X, predictor = rng.normal(size=(n, 2)), rng.normal(size=n).round(1)
    sets = RiskSets.of(y if has_starts else y[:, 1:], strata, weights)
    at = sets.evaluate(predictor)
    assert_allclose(at.log_likelihood, plain_likelihood(y, strata, weights, predictor))
    assert_allclose(sets.concordance(predictor), plain_concordance(y, strata, weights, predictor))

    rows, step = at.mean_rows(X), 1e-5
    information = X.T * at.expected @ X - rows.T @ rows
    up, down = (sets.evaluate(predictor + sign * step * X[:, 0]) for sign in (1, -1))
    slope = (up.log_likelihood - down.log_likelihood) / (2 * step)
    assert_allclose(at.residuals @ X[:, 0], slope, atol=1e-7)
    assert_allclose(information[0], (down.residuals - up.residuals) @ X / (2 * step), atol=1e-7)


def test_times_that_differ_by_rounding_are_tied():
    assert len(RiskSets.of(np.array([[0.1 + 0.2, 1], [0.3, 1], [0.4, 1]])).times) == 2
