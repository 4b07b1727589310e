"""``oblong slopes``: which effects vary between individuals."""

from typing import Literal

from oblong.cli.options import (
    EVERY_COLUMN,
    PRINT_ONLY,
    ColumnOptions,
    Files,
    Flag,
    Names,
    Out,
    Output,
    Response,
)
from oblong.cli.steps import finish, fit_files, open_files, split_names, write_rows
from oblong.slopes.method import RandomCoefficientMethod


def slopes(
    files: Files,
    /,
    *,
    y: Response = None,
    random: Names = (),
    weights: str | None = None,
    clusters: Names = (),
    curvature: bool = RandomCoefficientMethod.curvature,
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
    random
        The regressors whose slopes may vary, separated by commas. A category stands for all its
        dummies. The others enter only the mean. The default is every regressor.
    weights
        A column of sampling weights.
    clusters
        Columns that say which clusters each row is in, separated by commas.
    curvature
        Give the mean the powers, logarithms and products that it needs.
    method
        Weighted stepwise selection, or Hermann and Holzmann's adaptive lasso.
    sparse_means
        Also set some of the mean slopes to zero.
    scheduler
        The address of a Dask scheduler whose workers see the files at the same paths.
    """
    from oblong.core.inference import INTERCEPT
    from oblong.fitting.route import connect

    source = open_files(files, columns, output, out)
    regression = RandomCoefficientMethod(
        method=method,
        random=_rejoined(split_names(source, random)) if random else None,
        curvature=curvature,
        sparse_means=sparse_means,
    )
    with connect(scheduler):
        fitted = fit_files(
            regression,
            source,
            columns,
            output,
            y=y,
            on_dask=bool(scheduler),
            weights=weights,
            clusters=clusters,
        )
        regression.result_.require_variation()
        if out is not None:
            block = fitted.dataset.gather()
            names = [f"coef_{term}" for term in [INTERCEPT, *regression.labels]]
            predicted = fitted.model.estimator_.predict_coefficients(block.X, block.y)
            write_rows(fitted.dataset, out, add=dict(zip(names, predicted.T, strict=True)))
    finish(fitted.model, output)


def _rejoined(pieces: list[str]) -> list[str]:
    """Rejoin the pieces of a term such as ``poly(x, 2)``, whose comma is inside brackets."""
    terms: list[str] = []
    for piece in pieces:
        if terms and terms[-1].count("(") > terms[-1].count(")"):
            terms[-1] += f",{piece}"
        else:
            terms.append(piece)
    return terms
