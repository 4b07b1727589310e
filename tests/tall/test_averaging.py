import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from oblong import DataAveragingRegressor, InputError, LeastSquares
from oblong.simulate import tall_regression
from oblong.tall import kernels
from oblong.tall.partition import sequential_partition


def unrefined(**options):
    return DataAveragingRegressor(refine=False, **options)


def unit_variances(model):
    return (model.std_errors_ / model.sigma_) ** 2


def groups_by_sorting(X, keys):
    groups, left, n_groups = np.empty(len(X), int), np.arange(len(X)), 2 * X.shape[1]
    for group in range(n_groups):
        left = left[np.lexsort((keys[left], X[left, group // 2]))][:: -1 if group % 2 else 1]
        size = len(left) // (n_groups - group)
        groups[left[:size]], left = group, left[size:]
    return groups


def test_worked_example():
    X = np.array([[1, 2, 3, 4, 5, 6, 7, 9], [5, 1, 8, 2, 7, 3, 4, 6]]).T
    model = unrefined(cov_type="classical").fit(X, [3, 1, 7, 4, 9, 6, 8, 12])
    assert_allclose(model.tidy().estimate, [-1.8844474629, 0.9867080625, 0.7935383720], atol=1e-8)
    assert_allclose(unit_variances(model), [1.07912099, 0.02406132, 0.03366644], atol=1e-8)


@given(
    st.integers(0, 10**6), st.integers(1, 6), st.integers(12, 200), st.sampled_from([2, 5, 10**9])
)
def test_routing_by_cuts_equals_sorting(seed, n_columns, n_rows, n_values):
    rng = np.random.default_rng(seed)
    X, keys = (
        rng.integers(n_values, size=(n_rows, n_columns)).astype(float),
        kernels.keys_of(np.arange(n_rows), seed),
    )
    partition, _ = sequential_partition(X.T.copy(), keys)
    groups = np.empty(n_rows, dtype=np.intp)
    X.flags.writeable = False
    kernels.route_rows(X, 0, partition.routing(seed), groups)
    assert (groups == groups_by_sorting(X, keys)).all()


def test_estimate_and_errors_equal_two_stage_least_squares():
    data = tall_regression(1003, 4, design="lognormal")
    groups = groups_by_sorting(data.X, np.zeros(1003))
    instruments, design = np.eye(8)[groups], np.c_[np.ones(1003), data.X]
    projected = instruments @ np.linalg.lstsq(instruments, design)[0]
    bread = np.linalg.inv(projected.T @ projected)
    estimate = bread @ projected.T @ data.y
    residuals = data.y - design @ estimate
    misfit = np.square(instruments @ np.linalg.lstsq(instruments, residuals)[0]).sum()

    model = unrefined(pilot_size="all").fit(data.X, data.y)
    assert_allclose(model.tidy().estimate, estimate)
    assert_allclose(model.covariance_, bread @ (projected.T * residuals**2) @ projected @ bread)
    assert_allclose(model.lack_of_fit_.statistic, misfit / (residuals @ residuals / 998))
    from_means = unrefined(pilot_size="all", cov_type="means").fit(data.X, data.y).tidy()
    half_widths = stats.t.ppf(0.975, 3) * np.sqrt(bread.diagonal() * misfit / 3)
    assert_allclose(from_means.conf_high - estimate, half_widths)


@pytest.mark.parametrize(("pilot_size", "tolerance"), [("all", 0.03), (None, 0.08)])
def test_mean_squared_error_follows_the_closed_form(pilot_size, tolerance):
    data, shares = tall_regression(80_000, 50), 1 / (2 * np.arange(1, 51))
    tail_means = stats.norm.pdf(stats.norm.ppf(shares)) / shares
    model = unrefined(cov_type="classical", pilot_size=pilot_size).fit(data.X, data.y)
    expected = (1 + 50 * np.sum(tail_means**-2.0)) / 80_000
    assert unit_variances(model).sum() == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("pilot_size", ["all", None])
def test_rare_dummies_claim_their_rows_first(pilot_size):
    rng = np.random.default_rng(3)
    X = np.c_[rng.normal(size=(40_000, 3)), rng.random((40_000, 12)) < np.geomspace(0.02, 3e-4, 12)]
    y = X.sum(axis=1) + rng.normal(size=40_000)
    model = unrefined(cov_type="classical", pilot_size=pilot_size).fit(X, y)
    assert list(model.column_order_[-3:]) == [0, 1, 2]
    assert unit_variances(model).sum() < 1.3 * unit_variances(LeastSquares().fit(X, y)).sum()


def test_ties_are_not_broken_by_row_position():
    rng = np.random.default_rng(4)
    X = rng.integers(2, size=(20_000, 10)).astype(float)
    y = X.sum(axis=1) + rng.normal(size=20_000)
    order = np.argsort(y)
    for pilot_size in ("all", None):
        model = unrefined(pilot_size=pilot_size).fit(X[order], y[order])
        assert (np.abs(model.coef_ - 1) < 4 * model.std_errors_[1:]).all()
        assert np.abs(model.coef_ - 1).max() < 0.3


def test_fewer_rows_than_groups():
    data = tall_regression(15, 10)
    with pytest.raises(InputError, match="20 groups"):
        unrefined().fit(data.X, data.y)
    assert_allclose(
        DataAveragingRegressor().fit(data.X, data.y).coef_,
        np.linalg.lstsq(np.c_[data.X, np.ones(15)], data.y)[0][:-1],
    )


@pytest.mark.parametrize("design", ["uniform", "lognormal", "t3", "mixture"])
def test_refinement_reaches_least_squares(design):
    data = tall_regression(30_000, 40, design=design)
    exact = LeastSquares(cov_type="classical").fit(data.X, data.y)
    for tol in (0.05, 1e-4):
        model = DataAveragingRegressor(cov_type="classical", solver="iterative", tol=tol)
        model.fit(data.X, data.y)
        assert 1 <= model.n_iter_ <= 10
        assert (
            np.abs(model.tidy().estimate - exact.tidy().estimate) < tol * exact.std_errors_
        ).all()
    assert_allclose(model.std_errors_, exact.std_errors_, rtol=0.08)
    assert_allclose([model.sigma_, model.result_.r_squared], [exact.sigma_, exact.r_squared_])
    assert "approximate" in str(model.summary())
    assert "approximate" not in str(DataAveragingRegressor().fit(data.X, data.y).summary())


def test_refinement_stops_on_an_exact_fit():
    data = tall_regression(20_000, 5, noise=0)
    assert_allclose(
        DataAveragingRegressor(solver="iterative").fit(data.X, data.y).coef_, data.coef, atol=1e-12
    )
