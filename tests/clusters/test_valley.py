"""The default test: its arithmetic, its level and its power."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.metrics import adjusted_rand_score

from oblong import ConvergenceWarning, ErrorControlledKMeans
from oblong.clusters.edges import edge_positions, gap_test, window_counts
from oblong.clusters.mixture import Mixture, discriminants
from oblong.clusters.trees import densest_tree
from oblong.clusters.valley import partial_conjunction
from oblong.clusters.valley_kernels import write_contrasts
from oblong.simulate import clustered_rows
from studies import cluster_designs as designs
from studies.cluster_tables import load


def counts(draw, runs, **options):
    model = ErrorControlledKMeans(**options)
    return np.array([model.fit(draw(np.random.default_rng(s))).n_clusters_ for s in range(runs)])


def test_equal_weights_give_plain_counts():
    positions = np.repeat([0.0, 0.5, 1.0, np.nan], [30, 14, 25, 9])[None]
    at_end, in_valley = window_counts(positions, np.array([[0, 1, 0.5]]))
    np.testing.assert_allclose([at_end[0], in_valley[0]], [[30, 25], [14, 14]])


def test_an_empty_gap_is_judged_by_its_looser_side():
    positions, labels = (
        np.array([[0, 0.05, 0.1, 0.15, 0.9, 1, 1.1]]),
        np.repeat(np.int32([0, 1]), [4, 3]),
    )
    # Two rows, each uniform from the gap's far side to the outermost row, both miss the gap.
    expected = stats.uniform(0.15, 0.95).sf(0.9) ** 2
    assert gap_test(positions, labels, np.array([[0, 1]])) == pytest.approx([expected])


def test_discriminants_against_a_plain_solve():
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(90, 4)) @ rng.normal(size=(4, 4)), np.arange(90) % 3
    centres = pd.DataFrame(X).groupby(labels).mean().to_numpy().copy()
    within = np.cov((X - centres[labels]).T, ddof=0)
    square = np.sum((within / within.trace()) ** 2)
    share = (square + 1) / (87 * (square - 1 / 4))
    shrunk = (1 - share) * within + share * np.linalg.det(within) ** 0.25 * np.eye(4)
    found = discriminants(X.T @ X, centres, np.full(3, 30.0), 87)
    np.testing.assert_allclose(found, np.linalg.solve(shrunk, centres.T).T, atol=1e-6)


def test_contrasts_against_plain_geometry():
    rng = np.random.default_rng(0)
    X, centres = rng.normal(size=(1300, 3)), rng.normal(size=(5, 3))
    a, b, *others = centres

    def position(x):
        return (x - a) @ (b - a) / ((b - a) @ (b - a))

    def window(at):
        return np.maximum(1 - ((position(X) - at) / 0.25) ** 2, 0)

    inside = np.ones(len(X), bool)
    for c in others:
        foot = a + np.clip(position(c), 0, 1) * (b - a)
        inside &= (X - foot) @ (c - foot) <= 0.4 * (c - foot) @ (c - foot)
    contrasts = [(window(end) - window(0.55))[inside] for end in (0.1, 0.9)]
    expected = [[c.sum(), np.abs(c).sum(), c @ c] for c in contrasts]
    edges, windows = np.array([[0, 1]]), np.array([[0.1, 0.9, 0.55]])
    positions = edge_positions(Mixture(centres, centres, centres @ centres.T, None, None), X, edges)
    assert 0 < inside.sum() < len(X)
    write_contrasts(positions, windows, 0.25, sums := np.empty((3, 1, 2)))
    np.testing.assert_allclose(sums[:, 0].T, expected)


def test_tree_agrees_with_scipy():
    rng = np.random.default_rng(0)
    centres, masses = rng.normal(size=(9, 3)), squareform(rng.exponential(size=36))
    costs = squareform(pdist(centres)) / (masses + 1)
    found = costs[tuple(densest_tree(centres @ centres.T, masses).T)].sum()
    assert found == pytest.approx(minimum_spanning_tree(costs).sum())


def test_edges_are_combined_by_bonferroni_and_fisher():
    p_values = np.array([0.2, 0.001, 0.3, 0.25])
    rests = [np.sort(p_values)[k:] for k in range(3)]
    expected = [min(p[0] * len(p) / 0.75, stats.combine_pvalues(p)[1] / 0.25) for p in rests]
    np.testing.assert_allclose(partial_conjunction(p_values), [*expected, 0.3])


def test_p_values_do_not_depend_on_alpha():
    X = clustered_rows(200, 6, n_clusters=4, distance=5).X
    models = [ErrorControlledKMeans(alpha=alpha).fit(X) for alpha in (1e-30, 1e-3, 0.05, 0.9)]
    for model in models:
        np.testing.assert_array_equal(model.p_values_, models[0].p_values_)
        assert len(set(model.labels_)) == 1 + np.sum(model.p_values_ <= model.alpha)
    assert (models[0].n_clusters_, models[2].n_clusters_) == (1, 4)


@pytest.mark.parametrize("factor", [3e11, 1e-15])
def test_the_units_of_other_columns_do_not_hide_groups(factor):
    X = designs.beside(designs.groups(300, 2, 3, 8)[2], 3, 1, np.random.default_rng(0))
    assert ErrorControlledKMeans().fit(X * [1, 1, factor, factor, factor]).n_clusters_ == 3


ONE_GROUP = {
    "uniform": lambda rng: rng.random((400, 1)),
    "square": lambda rng: rng.random((500, 2)),
    "elongated": lambda rng: rng.normal(size=(400, 3)) * [10, 1, 1],
    "lognormal": lambda rng: rng.lognormal(size=(600, 3)),
    "cauchy": lambda rng: rng.standard_cauchy((600, 2)),
    "wide": lambda rng: rng.normal(size=(50, 300)),
    "rounded": lambda rng: rng.normal(size=(1000, 1)).round(),
    "counts": lambda rng: rng.poisson(1.5, (1000, 2)),
    "log counts": lambda rng: np.log1p(rng.poisson(2, (3000, 1))),
    "binary": lambda rng: rng.integers(2, size=(500, 3)),
    "inexact tenths": lambda rng: 0.1 * rng.poisson(1, (900, 1)) + 0.1 * rng.poisson(1, (900, 1)),
    "imputed means": lambda rng: np.append(rng.integers(1, 5, 950), np.full(50, 2.1))[:, None],
}


@pytest.mark.parametrize("shape", ONE_GROUP)
def test_one_group_is_not_split(shape):
    # At a rate of 5%, three or more in 8 has a chance under 1%.
    assert np.sum(counts(ONE_GROUP[shape], 8, max_clusters=4) != 1) <= 2


@pytest.mark.parametrize(
    "design", [*designs.CURVES, *designs.RECORDING], ids=lambda design: design[0]
)
def test_arcs_and_recording_make_no_groups(design):
    _, truth, draw = design
    assert np.sum(counts(draw, 4, max_clusters=4) != truth) <= 1


def test_the_level_holds_where_it_is_tightest():
    # At a rate of 5%, eleven or more in 100 has a chance of 1%.
    assert np.sum(counts(designs.SHELVES[0][2], 100, max_clusters=2) != 1) <= 10


@pytest.mark.parametrize("design", designs.HIDDEN, ids=lambda design: design[0])
def test_hidden_groups_are_found(design):
    _, truth, draw = design
    assert np.sum(counts(draw, 4) == truth) >= 3


def test_many_groups_exceed_the_cap_or_are_found():
    X = designs.grid(7, 40, 8, np.random.default_rng(0))
    with pytest.warns(ConvergenceWarning, match="up to 20"):
        assert (
            "more separated groups"
            in ErrorControlledKMeans(max_clusters=20).fit(X).summary().finding
        )
    labels = ErrorControlledKMeans().fit_predict(X)
    assert adjusted_rand_score(labels, np.arange(len(X)) // 40) > 0.99


def test_a_crowd_of_groups_is_not_called_one():
    X = designs.grid(12, 30, 8, np.random.default_rng(0))
    assert ErrorControlledKMeans().fit(X).n_clusters_ > 130


def test_crescents_keep_their_rows():
    labels = ErrorControlledKMeans().fit_predict(designs.moons(np.random.default_rng(0)))
    assert adjusted_rand_score(labels, np.arange(600) < 300) > 0.97


def test_groups_survive_digit_preference_copies_and_zeros():
    rng = np.random.default_rng(0)
    ages = np.append(rng.normal(25, 5, 400), rng.normal(60, 7, 400)).round()
    rounded = np.where(rng.random(800) < 0.4, 5 * (ages / 5).round(), ages)[:, None]
    copies = np.repeat(clustered_rows(150, 3, n_clusters=2, distance=8).X, 4, axis=0)
    hours = np.append(np.zeros(300), rng.normal(1900, 300, 400))[:, None]
    for X in (rounded, copies, hours):
        assert ErrorControlledKMeans().fit(X).n_clusters_ == 2


def test_the_gap_between_parallel_bars_is_counted_once():
    assert np.sum(counts(designs.two_bars, 10, max_clusters=11) == 2) >= 9


def test_power_on_close_groups():
    found = counts(lambda rng: clustered_rows(distance=3.5, random_state=rng).X, 12, max_clusters=4)
    # The study measures about 70%, and 4 of 12 is nearly three standard deviations less.
    assert np.sum(found == 3) >= 4
    assert np.sum(found > 3) <= 1


@pytest.mark.parametrize(
    "noise", ["t5", "exponential", "unequal-columns", "unequal-groups", "correlated", "outliers"]
)
def test_separated_groups_under_any_noise(noise):
    data = clustered_rows(distance=12, noise=noise)
    labels = ErrorControlledKMeans(max_clusters=6).fit_predict(data.X)
    assert adjusted_rand_score(labels, data.labels) > 0.99


@pytest.mark.parametrize(
    ("n", "p", "k", "distance"), [(1000, 30, 10, 12), (120, 2000, 3, 40), (20_000, 3, 4, 12)]
)
def test_unbalanced_groups_in_many_shapes(n, p, k, distance):
    data = clustered_rows(n, p, n_clusters=k, distance=distance, balanced=False)
    model = ErrorControlledKMeans(max_clusters=12).fit(data.X)
    assert model.n_clusters_ == k
    assert adjusted_rand_score(model.labels_, data.labels) > 0.999


def test_iris_and_wine():
    X, species = load_iris(return_X_y=True)
    assert list(ErrorControlledKMeans().fit_predict(X)) == list(species == 0)
    X, cultivars = load_wine(return_X_y=True)
    for standardize in (True, "auto"):
        labels = ErrorControlledKMeans(standardize=standardize).fit_predict(X)
        assert adjusted_rand_score(labels, cultivars) > 0.85


@pytest.mark.parametrize(
    ("table", "least"),
    [
        ("modeldata/penguins", 0.9),
        ("MASS/biopsy", 0.75),
        ("dslabs/olive", 0.75),
        ("MASS/crabs", 0.6),
    ],
)
def test_real_groups_are_found_with_no_options(table, least):
    X, classes = load(table)
    assert adjusted_rand_score(ErrorControlledKMeans().fit_predict(X), classes) > least


@pytest.mark.parametrize(
    "table", ["HistData/GaltonFamilies", "psych/sat.act", "psych/bfi", "openintro/satgpa"]
)
def test_real_tables_without_groups(table):
    assert ErrorControlledKMeans().fit(load(table)[0]).n_clusters_ == 1


def test_near_constant_pixels_do_not_hide_standardised_digits():
    X, digits = load_digits(return_X_y=True)
    assert adjusted_rand_score(ErrorControlledKMeans(standardize=True).fit_predict(X), digits) > 0.6


def test_phonemes(public_data):
    frame = pd.read_csv(public_data / "phoneme.csv")
    model = ErrorControlledKMeans().fit(frame.drop(columns="label"))
    assert model.n_clusters_ >= 4
    assert adjusted_rand_score(model.labels_, frame["label"]) > 0.7
