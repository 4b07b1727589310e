"""``oblong factors``: regression when whole blocks of columns are missing."""

from typing import Literal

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

    A response with two values is classified. With --out, the table is copied with each row's
    prediction, its interval or probabilities, and its factor scores added.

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
    from oblong.fitting.response import by_response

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
    choice = by_response(regression, FactorClassificationMethod(**regression.options()))
    fitted = fit_files(choice, source, columns, output, y=y)
    if out is not None:
        from oblong.fitting.predictions import block_results

        block, estimator = fitted.dataset.gather(), fitted.model.estimator_
        has_intervals = estimator.held_out_ is not None and hasattr(estimator, "predict_interval")
        added = block_results(fitted.model, level if has_intervals else None)[0](block)
        scores = {
            f"factor{k}": scores for k, scores in enumerate(estimator.transform(block.X).T, start=1)
        }
        write_rows(fitted.dataset, out, add=added | scores)
    finish(fitted.model, output)
