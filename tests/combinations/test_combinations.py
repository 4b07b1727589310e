"""Seeded combinations of every option, beside a dense fit. studies/combinations.py draws more."""

import inspect

import pytest

import oblong
from tests.combinations import cases
from tests.combinations.checks import FEATURES, HERE, REFUSALS, assert_same_fit, check_seed
from tests.combinations.entries import fit_case
from tests.tables.test_dask import client  # noqa: F401

N_DRAWS = 200


@pytest.mark.parametrize("seed", range(N_DRAWS))
def test_a_combination(seed):
    check_seed(seed)


@pytest.mark.parametrize("seed", range(3))
def test_a_combination_on_a_scheduler(seed, client):  # noqa: F811
    case = cases.draw_case(seed).with_options(cov_type=None, lags=None)
    on_files = cases.replace(case, entry="parquet")
    assert_same_fit(fit_case(on_files, scheduler=client), fit_case(case))


def test_every_option_is_drawn():
    drawn = {*cases.OPTIONS, "scheduler", *(name for each in FEATURES for name in each.OPTIONS)}
    assert inspect.signature(oblong.fit).parameters.keys() - {"reading"} <= drawn


@pytest.mark.parametrize(("message", "page", "words"), REFUSALS)
def test_the_manual_states_each_refusal(message, page, words):
    text = (HERE.parents[1] / "docs" / f"{page}.md").read_text(encoding="utf-8")
    assert words in " ".join(text.split())
