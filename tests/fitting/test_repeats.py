"""A table of few distinct rows is fitted through their frequencies, and nothing shows it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose

import oblong
from oblong.core.errors import InputError
from oblong.core.rows.labels import encode_labels
from oblong.tables import repeats
from oblong.tables.read.cells import Cells

pytestmark = pytest.mark.filterwarnings("ignore::oblong.core.errors.DataWarning")


@pytest.fixture(scope="module")
def survey():
    rng, n = np.random.default_rng(0), 12_000
    group, x, z = rng.integers(12, size=n), rng.integers(-2, 3, size=n), rng.integers(2, size=n)
    treated = 1 * (z + rng.normal(size=n) > 0.5)
    count = np.minimum(rng.poisson(np.exp(0.3 * x + 0.05 * group)), 5)
    table = pd.DataFrame({"group": group, "x": x, "z": z, "treated": treated, "count": count})
    table = table.assign(yes=1 * (count > 1), kind=np.array(["a", "b", "c"])[group % 3], w=1 + z)
    table.loc[::97, "x"] = np.nan
    table.loc[5, "group"] = 12  # A singleton.
    return table


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("log(count + 1) ~ poly(x, 2) + kind", {}),
        ("count ~ x + kind", {"weights": "w", "cov_type": "hc3"}),
        ("count ~ x + [treated ~ z]", {}),
        ("count ~ x + z | group", {}),
        ("count ~ x", {"clusters": ["group", "z"]}),
        ("count ~ x", {"clusters": "group", "cov_type": "wild"}),
        ("count ~ x + kind", {"family": "poisson"}),
        ("count ~ x | group", {"family": "poisson", "offset": "z"}),
        ("count ~ x + kind", {"family": "negative-binomial"}),
        ("yes ~ x * kind", {"family": "logit"}),
        ("yes ~ x | group", {"family": "probit"}),
    ],
)
def test_the_fit_is_that_of_all_the_rows(survey, formula, options, monkeypatch):
    found = []
    count_repeats = repeats.count_repeats
    spy = lambda cells: found.append(count_repeats(cells)) or found[-1]  # noqa: E731
    monkeypatch.setattr("oblong.tables.dataset.count_repeats", spy)
    model = oblong.fit(formula, survey, **options)
    assert found[0] is not None
    monkeypatch.setattr(repeats, "_FEWEST_ROWS", 10**9)
    whole = oblong.fit(formula, survey, **options)
    pd.testing.assert_frame_equal(model.tidy(), whole.tidy(), rtol=1e-4, atol=1e-9)
    assert_allclose(model.coef_, whole.coef_, rtol=1e-7)
    ours, theirs = model.summary(), whole.summary()
    assert ours.facts.keys() == theirs.facts.keys()
    assert (ours.n_obs, ours.n_dropped, ours.notes) == (
        theirs.n_obs,
        theirs.n_dropped,
        theirs.notes,
    )


@pytest.mark.parametrize("options", [{}, {"weights": "w"}])
def test_prediction_intervals_keep_the_skew_of_all_the_rows(survey, options, monkeypatch):
    new = pd.DataFrame({"x": [-2, 0, 2], "w": 1})
    model = oblong.fit("count ~ x", survey, **options)
    monkeypatch.setattr(repeats, "_FEWEST_ROWS", 10**9)
    whole = oblong.fit("count ~ x", survey, **options)
    assert_allclose(model.method.result_.noise.df, whole.method.result_.noise.df)
    # The whole table's limits come from a sample, and move by some 3% with the order of the rows.
    widths = [np.diff(each.predict_interval(new)) for each in (model, whole)]
    assert_allclose(*widths, rtol=0.06)


def test_computed_shares_are_not_taken_for_trials(survey):
    model = oblong.fit("I(count / 5) ~ x", survey, family="logit")
    shares = oblong.fit("share ~ x", survey.assign(share=survey["count"] / 5), family="logit")
    pd.testing.assert_frame_equal(model.tidy(), shares.tidy())


def test_an_error_names_the_first_bad_row(survey):
    table = survey.dropna().reset_index(drop=True)
    with pytest.raises(InputError, match=f"row {int((table['count'] == 0).argmax()) + 1}:"):
        oblong.fit("log(count) ~ x", table)


@given(st.integers(0, 10**6), st.integers(-(2**40), 2**40), st.booleans())
def test_repeats_are_counted_exactly(seed, offset, has_fraction):
    rng, n = np.random.default_rng(seed), 10_000
    numbers, words = offset + 1.0 * rng.integers(7, size=n), rng.integers(5, size=n)
    numbers[rng.integers(n)] += 0.5 * has_fraction
    labels = {"word": encode_labels(np.array(list("abcde"), dtype=object)[words])}
    found = repeats.count_repeats(Cells(n, {"x": numbers}, labels, str))
    if has_fraction:
        assert found is None
        return
    _, firsts, counts = np.unique(5 * numbers + words, return_index=True, return_counts=True)
    assert_allclose(found, [np.sort(firsts), counts[firsts.argsort()]], rtol=0)
