"""``oblong factors``: regression when whole blocks of columns are missing."""

from typing import TYPE_CHECKING, Any, Literal

from oblong.blocks.method import FactorClassificationMethod, FactorRegressionMethod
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
from oblong.core.method import Method

if TYPE_CHECKING:
    from oblong.core.records import Array
    from oblong.fitting.route import TableFit
    from oblong.tables.formula.draft import Draft
    from oblong.tables.read.source import Source


def factors(
    files: Files,
    /,
    *,
    y: Response = None,
    method: Literal["em", "complete-rows"] = FactorRegressionMethod.method,
    n_factors: int
    | Literal["auto", "ic1", "ic2", "ic3", "ratio", "cv"] = FactorRegressionMethod.n_factors,
    head: Literal["auto", "ridge", "factor", "sparse", "ols"] = FactorRegressionMethod.head,
    fill: Literal["auto", "factor", "neighbours", "gaussian"] = FactorRegressionMethod.fill,
    screen: float | Literal["auto", "cv"] | None = None,
    screen_score: Literal["auto", "weighted", "correlation"] = FactorRegressionMethod.screen_score,
    unpenalized: Names = (),
    event: str | None = None,
    weights: str | None = None,
    clusters: Names = (),
    folds: int = FactorRegressionMethod.n_folds,
    max_iter: int = FactorRegressionMethod.max_iter,
    tol: float = FactorRegressionMethod.tol,
    level: float = 0.95,
    seed: Seed = FactorRegressionMethod.random_state,
    out: Out = None,
    columns: ColumnOptions = EVERY_COLUMN,
    output: Output = PRINT_ONLY,
) -> None:
    """Regress on factors, when whole blocks of columns are missing.

    A response of text, or of two values, is classified. With --out, the table is copied with each
    row's prediction, its interval or probabilities, and its factor scores added. Without a
    response, only the factors are fitted.

    Parameters
    ----------
    method
        Factors of all observed cells, or of the complete rows as in Zhang, Tang and Qu.
    n_factors
        The number of factors, or a rule for it.
    head
        Ridge on the filled columns, least squares on the factors (ols), or the factors with a
        ridge (factor) or a lasso (sparse) on what they leave. The default is ridge, or ols for
        complete-rows.
    fill
        How the gaps are filled for the regression.
    screen
        Keep the columns most correlated with the response: a number, a share, or a rule.
    screen_score
        Whether screening allows for how many rows have each column. By default, only em does.
    unpenalized
        Columns that are never screened out or shrunk, separated by commas.
    event
        Of two classes, the one whose log-odds are modelled.
    weights
        A column of each row's weight in the regression and in its held-out error.
    clusters
        A column, such as the patient, whose rows are held out together.
    folds
        The number of folds of the held-out error, and of any other cross-validation.
    max_iter
        The most rounds of EM.
    tol
        EM stops when the fitted table moves by less than this many standard deviations.
    level
        The coverage of the intervals that --out writes.
    seed
        The seed of the start and of the folds.
    """
    from oblong.core.options import check_fraction
    from oblong.fitting.response import advise_on_whole_numbers, by_response

    check_fraction("level", level)
    source = open_files(files, columns, output, out)
    regression = FactorRegressionMethod(
        method=method,
        n_factors=n_factors,
        head=head,
        fill=fill,
        screen=int(screen) if isinstance(screen, float) and screen.is_integer() else screen,
        screen_score=screen_score,
        unpenalized=split_names(source, unpenalized) or None,
        n_folds=folds,
        max_iter=max_iter,
        tol=tol,
        random_state=seed,
    )
    with_response = by_response(
        regression, FactorClassificationMethod(event=event, **regression.options())
    )

    def choose(source: "Source", draft: "Draft") -> Method[Any]:
        return (
            regression.without_response()
            if draft.response is None
            else with_response(source, draft)
        )

    fitted = fit_files(choose, source, columns, output, y=y, weights=weights, clusters=clusters)
    advise_on_whole_numbers(fitted)
    if out is not None:
        write_rows(fitted.dataset, out, add=_added_columns(fitted, level))
    finish(fitted.model, output)


def _added_columns(fitted: "TableFit", level: float) -> dict[str, "Array"]:
    from oblong.fitting.predictions import block_results

    block, estimator, added = fitted.dataset.gather(), fitted.model.estimator_, {}
    if hasattr(estimator, "predict"):
        has_intervals = estimator.held_out_ is not None and hasattr(estimator, "predict_interval")
        added = block_results(fitted.model, level if has_intervals else None)[0](block)
    scores = estimator.factor_scores(block.X).T
    return added | {f"factor{k}": column for k, column in enumerate(scores, start=1)}
