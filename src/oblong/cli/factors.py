"""``oblong factors``: regression when whole blocks of columns are missing."""

from typing import Literal

from oblong.blocks.method import FactorRegressionMethod
from oblong.cli.options import (
    EVERY_COLUMN,
    PRINT_ONLY,
    ColumnOptions,
    Files,
    Out,
    Output,
    Response,
    Seed,
)
from oblong.cli.steps import finish, fit_files, open_files, write_rows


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
    folds: int = FactorRegressionMethod.n_folds,
    max_iter: int = FactorRegressionMethod.max_iter,
    tol: float = FactorRegressionMethod.tol,
    seed: Seed = FactorRegressionMethod.random_state,
    out: Out = None,
    columns: ColumnOptions = EVERY_COLUMN,
    output: Output = PRINT_ONLY,
) -> None:
    """Regress on factors, when whole blocks of columns are missing.

    With --out, the table is copied with each row's prediction and factor scores added.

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
    folds
        The number of folds of any cross-validation.
    max_iter
        The most rounds of EM.
    tol
        EM stops when the fitted table moves by less than this many standard deviations.
    seed
        The seed of the start and of the folds.
    """
    regression = FactorRegressionMethod(
        method=method,
        n_factors=n_factors,
        head=head,
        fill=fill,
        screen=int(screen) if isinstance(screen, float) and screen.is_integer() else screen,
        screen_score=screen_score,
        n_folds=folds,
        max_iter=max_iter,
        tol=tol,
        random_state=seed,
    )
    fitted = fit_files(regression, open_files(files, columns, output, out), columns, output, y=y)
    if out is not None:
        X, estimator = fitted.dataset.gather().X, fitted.model.estimator_
        scores = {f"factor{k}": it for k, it in enumerate(estimator.transform(X).T, start=1)}
        write_rows(fitted.dataset, out, add={"prediction": estimator.predict(X), **scores})
    finish(fitted.model, output)
