"""``oblong slopes``: which effects vary between individuals."""

from typing import Literal

from oblong.cli.options import (
    EVERY_COLUMN,
    PRINT_ONLY,
    ColumnOptions,
    Files,
    Flag,
    Out,
    Output,
    Response,
)
from oblong.cli.steps import finish, fit_files, open_files, write_rows
from oblong.slopes.method import RandomCoefficientMethod


def slopes(
    files: Files,
    /,
    *,
    y: Response = None,
    method: Literal["weighted", "adaptive-lasso"] = RandomCoefficientMethod.method,
    sparse_means: Flag = RandomCoefficientMethod.sparse_means,
    out: Out = None,
    scheduler: str | None = None,
    columns: ColumnOptions = EVERY_COLUMN,
    output: Output = PRINT_ONLY,
) -> None:
    """Find which effects vary between individuals.

    With --out, the table is copied with each row's predicted coefficients added.

    Parameters
    ----------
    method
        Weighted stepwise selection, or Hermann and Holzmann's adaptive lasso.
    sparse_means
        Also set some of the mean slopes to zero.
    scheduler
        The address of a Dask scheduler whose workers see the files at the same paths.
    """
    from oblong.core.inference import INTERCEPT
    from oblong.fitting.route import connect

    regression = RandomCoefficientMethod(method=method, sparse_means=sparse_means)
    source = open_files(files, columns, output, out)
    with connect(scheduler):
        fitted = fit_files(regression, source, columns, output, y=y, on_dask=bool(scheduler))
        regression.result_.require_variation()
        if out is not None:
            block = fitted.dataset.gather()
            names = [f"coef_{term}" for term in [INTERCEPT, *regression.labels]]
            predicted = fitted.model.estimator_.predict_coefficients(block.X, block.y)
            write_rows(fitted.dataset, out, add=dict(zip(names, predicted.T, strict=True)))
    finish(fitted.model, output)
