"""``oblong average``: many columns, and some responses missing."""

from typing import TYPE_CHECKING, Literal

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
from oblong.wide.method import ClassAveragingMethod, ModelAveragingMethod, SurvivalAveragingMethod

if TYPE_CHECKING:
    from oblong.core.records import Array
    from oblong.fitting.route import TableFit


def average(
    files: Files,
    /,
    *,
    y: Response = None,
    event: str | None = None,
    unpenalized: Names = (),
    max_features: int | None = None,
    weights: str | None = None,
    clusters: str | None = None,
    shapes: bool = ModelAveragingMethod.shapes,
    method: Literal["crossfit", "jackknife"] = ModelAveragingMethod.method,
    constraint: Literal["box", "simplex"] = ModelAveragingMethod.constraint,
    groups: int = ModelAveragingMethod.n_groups,
    group_size: int | None = None,
    imputations: int | None = None,
    propensity: str | None = None,
    propensity_penalty: Literal["scad", "mcp", "lasso"] = ModelAveragingMethod.propensity_penalty,
    propensity_columns: Names = (),
    folds: int | None = None,
    outer_folds: int | None = None,
    level: float = 0.95,
    seed: Seed = ModelAveragingMethod.random_state,
    out: Out = None,
    columns: ColumnOptions = EVERY_COLUMN,
    output: Output = PRINT_ONLY,
) -> None:
    """Average models over many columns, for a number, classes or survival, with gaps anywhere.

    Text, a category or two values are fitted as classes, and --formula "Surv(time, event) ~ ." as
    survival times. With --out, the table is copied with each row's prediction added, and its
    probabilities or an interval for each missing response.

    Parameters
    ----------
    event
        Of two classes, the one whose log-odds are modelled.
    unpenalized
        Columns that enter every candidate and are never shrunk, separated by commas.
    max_features
        Use a short list of at most this many columns, besides the unpenalised.
    weights
        A column that says how much of the population each row stands for.
    clusters
        A column, such as the subject, whose rows share a fold and count as one draw.
    shapes
        Search for squares, products, steps and bends as well as straight lines.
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
        The number of folds for cross-fitting. The default is 10, or 5 from 2,000 responses.
    outer_folds
        Check the held-out error by repeating the whole fit on this many folds.
    level
        The coverage of the intervals that --out writes.
    seed
        The seed of the folds and the draws.
    """
    from oblong.core.options import check_fraction
    from oblong.fitting.response import advise_on_whole_numbers, by_response

    check_fraction("level", level)
    source = open_files(files, columns, output, out)
    survival = SurvivalAveragingMethod(
        unpenalized=split_names(source, unpenalized) or None,
        max_features=max_features,
        shapes=shapes,
        n_imputations=imputations,
        propensity_penalty=propensity_penalty,
        propensity_columns=split_names(source, propensity_columns) or None,
        n_folds=folds,
        n_outer_folds=outer_folds,
        random_state=seed,
    )
    classifier = ClassAveragingMethod(event=event, **survival.options())
    regressor = ModelAveragingMethod(
        method=method,
        constraint=constraint,
        n_groups=groups,
        group_size=group_size,
        **survival.options(),
    )
    choice = by_response(regressor, classifier, survival) if method == "crossfit" else regressor
    fitted = fit_files(
        choice,
        source,
        columns,
        output,
        y=y,
        propensity=propensity,
        weights=weights,
        clusters=clusters,
    )
    advise_on_whole_numbers(fitted)
    if out is not None:
        write_rows(fitted.dataset, out, add=_added_columns(fitted, level, propensity))
    finish(fitted.model, output)


def _added_columns(fitted: "TableFit", level: float, propensity: str | None) -> dict[str, "Array"]:
    import numpy as np

    from oblong.core.errors import InputError
    from oblong.fitting.predictions import block_results

    block, model = fitted.dataset.gather(), fitted.model
    added = block_results(model, None)[0](block)
    if model.result_.classes is not None or model.result_.is_survival:
        return added
    if block.propensity is not None and np.isnan(block.propensity).any():
        raise InputError(f"Column {propensity!r} has gaps. Give every row its probability.")
    limits = model.on_blocks("predict_interval", level, kind="missing")(block)
    limits[model.result_.missingness.observed] = np.nan
    return added | {"lower": limits[:, 0], "upper": limits[:, 1]}
