"""``oblong average``: many columns, and some responses missing."""

from typing import Literal

from oblong.cli.options import (
    EVERY_COLUMN,
    PRINT_ONLY,
    ColumnOptions,
    Files,
    Names,
    Out,
    Output,
    Response,
    Seed,
)
from oblong.cli.steps import finish, fit_files, open_files, split_names, write_rows
from oblong.wide.method import ModelAveragingMethod


def average(
    files: Files,
    /,
    *,
    y: Response = None,
    method: Literal["crossfit", "jackknife"] = ModelAveragingMethod.method,
    constraint: Literal["box", "simplex"] = ModelAveragingMethod.constraint,
    groups: int = ModelAveragingMethod.n_groups,
    group_size: int | None = None,
    imputations: int | None = None,
    propensity: str | None = None,
    propensity_penalty: Literal["scad", "mcp", "lasso"] = ModelAveragingMethod.propensity_penalty,
    propensity_columns: Names = (),
    folds: int = ModelAveragingMethod.n_folds,
    outer_folds: int | None = None,
    level: float = 0.95,
    seed: Seed = ModelAveragingMethod.random_state,
    out: Out = None,
    columns: ColumnOptions = EVERY_COLUMN,
    output: Output = PRINT_ONLY,
) -> None:
    """Average models over many columns, when some responses are missing.

    With --out, the table is copied with each row's prediction added, and an interval for each
    missing response.

    Parameters
    ----------
    method
        The cross-fitted average, or the jackknife average of Xie, Yan and Tang.
    constraint
        For the jackknife: weights between 0 and 1, or weights that also sum to 1.
    groups
        For the jackknife: the number of candidate models.
    group_size
        For the jackknife: the columns in each. The default is 10, or fewer for few rows.
    imputations
        Draws per missing response in screening. The default is the limit of infinitely many.
    propensity
        A column that holds each row's known chance that the response is observed.
    propensity_penalty
        The penalty of the model for whether the response is observed.
    propensity_columns
        The columns that may drive missingness, separated by commas. The default is all.
    folds
        The number of folds for cross-fitting.
    outer_folds
        Measure the prediction error by repeating the whole fit on this many folds.
    level
        The coverage of the intervals that --out writes.
    seed
        The seed of the folds and the draws.
    """
    import numpy as np

    from oblong.core.errors import InputError
    from oblong.core.options import check_fraction

    check_fraction("level", level)
    source = open_files(files, columns, output, out)
    averaging = ModelAveragingMethod(
        method=method,
        constraint=constraint,
        n_groups=groups,
        group_size=group_size,
        n_imputations=imputations,
        propensity_penalty=propensity_penalty,
        propensity_columns=split_names(source, propensity_columns) or None,
        n_folds=folds,
        n_outer_folds=outer_folds,
        random_state=seed,
    )
    fitted = fit_files(averaging, source, columns, output, y=y, propensity=propensity)
    if out is not None:
        block, estimator = fitted.dataset.gather(), fitted.model.estimator_
        if block.propensity is not None and np.isnan(block.propensity).any():
            raise InputError(f"Column {propensity!r} has gaps. Give every row its probability.")
        limits = estimator.predict_interval(
            block.X, level, kind="missing", propensity=block.propensity
        )
        limits[estimator.result_.missingness.observed] = float("nan")
        added = {
            "prediction": estimator.predict(block.X),
            "lower": limits[:, 0],
            "upper": limits[:, 1],
        }
        write_rows(fitted.dataset, out, add=added)
    finish(fitted.model, output)
