"""What must hold for any case. Each module in features/ adds its ``OPTIONS`` and a ``check``."""

import re
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import oblong
from tests.combinations.cases import draw_case
from tests.combinations.dense import DenseFit, SeparatedError, as_list, matrix, used_rows
from tests.combinations.entries import fit_arrays, fit_case

HERE = Path(__file__).parent
FEATURES = [
    import_module(f"tests.combinations.features.{path.stem}")
    for path in sorted(HERE.glob("features/*.py"))
]
# A refusal passes only if its message matches here, and the manual's page says the words.
REFUSALS = [
    ("The wild bootstrap takes one", "standard-errors", "one kind of cluster and no instruments"),
    ("bootstrap cannot be pooled", "standard-errors", "cannot be pooled over imputations"),
    *(refusal for feature in FEATURES for refusal in getattr(feature, "REFUSALS", ())),
]
# A likelihood's last step leaves its variances right to 1.5e-5.
ERROR_TOLERANCE = 1e-4
FIGURES = ["estimate", "std_error", "p_value", "conf_low", "conf_high"]


def check_seed(seed):
    """Check a case, and then the same with one of the features, which take turns."""
    case, rng = draw_case(seed), np.random.default_rng([seed, 1])
    feature = FEATURES[seed % len(FEATURES)]
    for check in (check_case, lambda case: feature.check(case, rng)):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", oblong.OblongWarning)
                check(case)
        except Exception as error:
            is_refusal = isinstance(error, oblong.InputError)
            if not (is_refusal and any(re.search(said, str(error)) for said, *_ in REFUSALS)):
                error.add_note(f"Seed {seed}, {feature.__name__}: {case}")
                raise


def estimated(model):
    return model.tidy().set_index("term").dropna(subset="estimate")


def assert_same_fit(model, other, rtol=ERROR_TOLERANCE):
    ours, theirs = estimated(model), estimated(other)
    assert list(ours.index) == list(theirs.index)
    assert model.summary().n_obs == other.summary().n_obs
    assert_allclose(ours[FIGURES], theirs[FIGURES], rtol=rtol, atol=rtol / 10)


def check_case(case):
    model = fit_case(case)
    tidied = case.tidied()
    plain = oblong.fit(tidied.formula, case.table, **case.options)
    assert_same_fit(model, plain)
    assert set(case.redundant) <= set(model.dropped_)
    if case.instruments:
        ours, theirs = (fit.summary().extras["first_stage"]["p"] for fit in (model, plain))
        assert_allclose(ours["statistic"], theirs["statistic"], rtol=ERROR_TOLERANCE)
    elif case.entry == "arrays":
        rows = case.table.dropna(subset=["y", "x", *_role_columns(case)])
        X = pd.DataFrame(matrix(rows, model.labels), rows.index, model.labels)
        ours, theirs = estimated(fit_arrays(case, X)), estimated(model)
        shared = ["x"] if "x" in theirs.index and set(ours.index) == set(theirs.index) else []
        # A combination comes to the estimator as one key, so its parts cannot be default clusters.
        hides_parts = any(":" in key for key in case.effects) and "clusters" not in case.options
        figures = FIGURES[:1] if hides_parts else FIGURES
        assert_allclose(ours.loc[shared, figures], theirs.loc[shared, figures], 1e-4, 1e-5)
    compare_with_dense(tidied, model, plain)


def _role_columns(case):
    keys = [*as_list(case.options.get("clusters")), *case.effects]
    return [name for key in keys for name in key.split(":")] + ["w"] * ("weights" in case.options)


def compare_with_dense(case, model, without_redundant=None):
    """Estimates and predictions always; errors and tests where their kind is named."""
    table, rows = estimated(model), used_rows(case)
    try:
        dense = DenseFit(case, list(table.index))
    except SeparatedError:
        return
    if model.summary().extras.get("n_separated"):
        raise AssertionError("The dense fit is finite, so no row is separated.")
    offered = np.hstack([matrix(rows, (without_redundant or model).labels), dense.design])
    assert np.linalg.matrix_rank(offered) == dense.design.shape[1], "the wrong columns were kept"
    assert model.summary().n_obs == len(rows)
    assert_allclose(table.estimate, dense.estimates, rtol=1e-6, atol=1e-6)
    assert_allclose(model.predict(rows), dense.mean(dense.predictor), rtol=1e-6, atol=1e-6)
    once = rows[~rows.index.duplicated()]
    effect = (without_redundant or model).marginal_effects(once).set_index("term").loc["x"]
    assert_allclose(effect.estimate, dense.marginal_effect(dense.coefficients), 1e-5, 1e-6)
    is_repaired = "negative eigenvalues" in " ".join(model.summary().warnings)
    if "cov_type" in case.options and not is_repaired:
        _compare_errors(model, table, dense, effect)


def _compare_errors(model, table, dense, effect):
    covariance, has_error = dense.covariance(), table.std_error.notna().to_numpy()
    assert has_error[table.index == "x"].all()
    expected = np.sqrt(covariance.diagonal()[has_error])
    assert_allclose(table.std_error[has_error], expected, rtol=ERROR_TOLERANCE)
    tested = np.flatnonzero(table.index.isin(["x", "x2"]))
    gaps, test = dense.estimates[tested], model.wald_test(list(table.index[tested]))
    wald = gaps @ np.linalg.solve(covariance[np.ix_(tested, tested)], gaps)
    statistic = test.statistic * (1 if test.df_denominator is None else test.df)
    assert_allclose(statistic, wald, rtol=3 * ERROR_TOLERANCE, atol=1e-6)
    if not (dense.family and dense.case.effects):  # test_marginal_effects.py has those.
        steps = (
            1e-4 * np.eye(len(dense.coefficients))[: len(table)] / np.abs(dense.design).max(axis=0)
        )
        gradient = np.array(
            [
                np.subtract(
                    *(
                        dense.marginal_effect(dense.coefficients + h, step=1e-3)
                        for h in (step, -step)
                    )
                )
                / (2 * step.sum())
                for step in steps
            ]
        )
        assert_allclose(effect.std_error, np.sqrt(gradient @ covariance @ gradient), rtol=1e-3)
