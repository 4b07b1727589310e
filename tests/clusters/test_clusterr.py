"""The published test and its repair, against fixed numbers and plain implementations."""

import _thread
import signal
import threading

import numpy as np
import pytest
from scipy import stats
from sklearn.cluster import KMeans

from oblong import ErrorControlledKMeans, ModelCheckWarning
from oblong.clusters.asymptotic import critical_value, maximum_p_value
from oblong.clusters.kmeans import farthest_first, lloyd
from oblong.clusters.noise import centre_rows, model_checks
from oblong.clusters.residual import residual_p_value, residual_test
from oblong.simulate import clustered_rows


def fixed_case():
    i, j = np.ogrid[1:61, 1:13]
    noise = (7 * i**2 + 13 * j**2 + 5 * i * j) % 101 / 50 - 1
    return 4 * ((j - 1) // 4 == i % 3) + i / 10 + noise


def published(**options):
    model = ErrorControlledKMeans(test="asymptotic", max_clusters=5, **options)
    return model.fit(fixed_case())


def residuals_of(X, labels):
    return X - np.array([X[labels == k].mean(axis=0) for k in labels])


@pytest.mark.parametrize(
    ("n", "p", "expected"), [(200, 10, 5.177809), (1000, 30, 5.140950), (100_000, 200, 5.669991)]
)
def test_exact_quantiles(n, p, expected):
    assert critical_value(0.05, n, p) == pytest.approx(expected, rel=1e-6)
    assert maximum_p_value(expected, n, p) == pytest.approx(0.05, rel=1e-5)


def test_fixed_case():
    model = published()
    count = model.result_.count
    assert (count.noise_variance, count.kappa) == pytest.approx((0.28773174, 1.09737603), rel=1e-6)
    assert count.statistics[:3] == pytest.approx([60.646130, 44.756218, 2.653496], rel=1e-6)
    assert model.p_values_[2] == pytest.approx(0.591881, rel=1e-6)
    assert model.n_clusters_ == 3
    assert len(set(zip(model.labels_, np.arange(60) % 3, strict=True))) == 3
    assert model.summary().facts["Critical value"] == pytest.approx(
        (stats.chi2.ppf(0.95 ** (1 / 60), 12) - 12) / np.sqrt(24)
    )


def test_difference_estimator():
    count = published(variance="difference").result_.count
    assert (count.noise_variance, count.kappa) == pytest.approx((1.22721606, 2.71738596), rel=1e-6)


def test_published_blocks_at_one_group():
    Y = centre_rows(np.random.default_rng(0).normal(size=(60, 12)))
    model = ErrorControlledKMeans(test="asymptotic", max_clusters=5, block_size=25).fit(Y)
    count = model.result_.count
    terms = ((Y - Y.mean(axis=0)) ** 2).sum(axis=1) / count.noise_variance - 12
    runs = np.split(terms, [25, 50])
    statistic = max(run.sum() / (count.kappa * np.sqrt(12 * len(run))) for run in runs)
    assert count.statistics[0] == pytest.approx(statistic)
    expected = 1 - stats.chi2.cdf(300 + statistic * np.sqrt(600), 300) ** 3
    assert model.p_values_[0] == pytest.approx(expected)


def test_lloyd_agrees_with_scikit_learn():
    X = clustered_rows(500, 6, distance=3).X
    seeds = farthest_first(X, 4)
    fit = lloyd(X, np.ones(500), seeds, max_steps=300, settled_share=0)
    peer = KMeans(4, init=seeds, tol=0).fit(X)
    np.testing.assert_array_equal(fit.labels, peer.labels_)
    assert fit.distances.sum() == pytest.approx(peer.inertia_)


def test_ctrl_c_during_a_kernel_is_a_keyboard_interrupt():
    X = clustered_rows(20_000, 20).X
    lloyd(X, np.ones(len(X)), X[:10])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.02, _thread.interrupt_main).start()
            lloyd(X, np.ones(len(X)), X[:10], max_steps=10**6, settled_share=-1)
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("block_size", [1, 25])
def test_residual_p_value_against_a_plain_version(block_size):
    data = clustered_rows(111, 6)
    X, labels = data.X, data.labels.astype(np.int32)
    labels[0] = 3  # A group of one says nothing about the noise.
    distances = (residuals_of(X, labels) ** 2).sum(axis=1)
    variance = min(1.5, distances.sum() / (107 * 6))
    sizes = np.bincount(labels)[labels]
    order = sorted(range(1, 111), key=labels.__getitem__)
    terms = [distances[i] * sizes[i] / (sizes[i] - 1) / variance for i in order]
    runs = [terms[at : at + block_size] for at in range(0, 110, block_size)]
    smallest = min(stats.chi2.sf(sum(run), 6 * len(run)) for run in runs)
    found = residual_p_value(X, labels, 1.5, block_size, False)
    assert found == pytest.approx(1 - (1 - smallest) ** len(runs))


@pytest.mark.parametrize("block_size", [1, 25])
def test_residual_p_values_are_uniform_under_its_model(block_size):
    def p_value(seed):
        rng = np.random.default_rng(seed)
        X = centre_rows(rng.normal(size=(200, 10)))
        options = {"block_size": block_size, "center_rows": True, "advance": lambda share: None}
        return residual_test(X, 2, 0.05, rng, **options).count.p_values[0]

    # 20 of 400 are expected, with a standard deviation of 4.4.
    assert 8 <= sum(p_value(seed) <= 0.05 for seed in range(400)) <= 32


def test_checks_against_plain_versions():
    data = clustered_rows(90, 5)
    E = residuals_of(data.X, data.labels)
    eigenvalues = np.linalg.eigvalsh(E.T @ E)
    john = 87 * 5 * eigenvalues.var() / eigenvalues.mean() ** 2 / 2
    variances = np.array([(E[data.labels == k] ** 2).mean() for k in range(3)])
    bartlett = 29 * 5 * np.log(variances.mean() / variances).sum()
    expected = [
        stats.chi2.sf(john, 14),
        stats.chi2.sf(bartlett, 2),
        stats.norm.sf(stats.kurtosis(E.ravel()) / np.sqrt(24 / 450)),
    ]
    checks = model_checks(data.X, data.labels.astype(np.int32), False)
    assert list(checks.values()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("noise", "failed"),
    [("correlated", "round groups"), ("unequal-groups", "equal spread"), ("t5", "normal tails")],
)
def test_each_misfit_fails_its_check(noise, failed):
    data = clustered_rows(distance=12, noise=noise)
    assert model_checks(data.X, data.labels.astype(np.int32), False)[failed] < 1e-6


def test_misfit_is_warned_about():
    X = clustered_rows(300, 8, distance=12, noise="unequal-columns").X
    with pytest.warns(ModelCheckWarning, match="fails its checks"):
        ErrorControlledKMeans(test="residual").fit(X)


def test_tiny_groups_are_found_but_unconfirmed():
    X = clustered_rows(40, 30, distance=30, n_clusters=10).X
    with pytest.warns(ModelCheckWarning, match="unconfirmed"):
        model = ErrorControlledKMeans(test="residual").fit(X)
    assert model.n_clusters_ == 10
    assert "(unconfirmed)" in model.summary().finding
    with pytest.warns(ModelCheckWarning, match="finds 10 and passes its checks"):
        summary = ErrorControlledKMeans().fit(X).summary()
    assert summary.facts["CluStErr count"] == "10 (unconfirmed)"


def test_a_rare_group_outside_the_training_sample_is_found():
    X = np.random.default_rng(0).normal(size=(40_000, 4))
    X[:3] += 40
    model = ErrorControlledKMeans(test="residual", max_clusters=3).fit(X)
    assert list(np.bincount(model.labels_)) == [39_997, 3]
