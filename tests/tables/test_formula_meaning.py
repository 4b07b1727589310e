"""A formula means the same however it is spelt."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import oblong


@pytest.fixture
def table():
    rng = np.random.default_rng(5)
    table = pd.DataFrame(rng.normal(size=(90, 5)), columns=["y", "a", "b", "p", "z"])
    return table.assign(n=rng.integers(0, 5, 90), p=table.p + table.z)


@pytest.mark.parametrize(
    "term", ["scale(a)", "center(a)", "poly(a, 3)", "bs(a, df=5)", "cr(a, df=4)"]
)
def test_transforms_count_a_row_as_often_as_its_frequency(table, term):
    table = table[table.n > 0]
    counted = oblong.fit(f"y ~ {term}", table, frequencies="n")
    repeated = oblong.fit(f"y ~ {term}", table.loc[table.index.repeat(table.n)])
    assert_allclose(counted.tidy().estimate, repeated.tidy().estimate)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("a + b", {"drop": "b"}),
        ("a + a + B", {}),
        ("a + n", {"weights": "n"}),
        (".", {"drop": ["p", "z"], "weights": "n"}),
    ],
)
def test_an_explicit_intercept_changes_nothing(table, terms, options):
    short, long = (oblong.fit(f"y ~ {one}{terms}", table, **options) for one in ("", "1 + "))
    assert short.labels == long.labels
    assert len(short.labels) == 2


@pytest.mark.parametrize(
    ("terms", "has_intercept"),
    [
        ("a + (b - 1)", False),
        ("(0 + a) + b", False),
        ("a - 1 + (b + 1)", True),
        ("a + b - (0)", True),
    ],
)
def test_brackets_do_not_shield_the_intercept(table, terms, has_intercept):
    expected = ["Intercept"] * has_intercept + ["a", "b"]
    assert list(oblong.fit(f"y ~ {terms}", table).tidy().term) == expected


def test_a_function_whose_name_ends_like_a_transform(table):
    def recenter(values):
        return 3 * values

    model = oblong.fit("y ~ I(recenter(a) + center(a))", table)
    assert_allclose(4 * model.coef_, oblong.fit("y ~ a", table).coef_)


@pytest.mark.parametrize("term", ["p:a", "I(p^2)", "a * I(p > 0)"])
def test_a_term_of_an_instrumented_column_is_not_exogenous(table, term):
    with pytest.raises(oblong.InputError, match="uses 'p', which is instrumented"):
        oblong.fit(f"y ~ a + {term} + [p ~ z]", table)
    assert oblong.fit("y ~ a + [p + p:a ~ z + z:a]", table).labels == ["a", "p", "p:a"]
