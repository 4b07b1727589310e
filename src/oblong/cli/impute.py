"""``oblong impute``: a table written back with its gaps filled."""

from pathlib import Path
from typing import Literal

from oblong.blocks.method import ImputerMethod
from oblong.cli.options import EVERY_COLUMN, PRINT_ONLY, ColumnOptions, Files, Output, Seed
from oblong.cli.steps import finish, fit_files, open_files, write_rows


def impute(
    files: Files,
    /,
    *,
    out: Path,
    method: Literal["auto", "gaussian", "em", "complete-rows"] = ImputerMethod.method,
    n_factors: int | Literal["auto", "ic1", "ic2", "ic3", "ratio"] = ImputerMethod.n_factors,
    holdout: float | None = None,
    max_iter: int = ImputerMethod.max_iter,
    tol: float = ImputerMethod.tol,
    seed: Seed = ImputerMethod.random_state,
    columns: ColumnOptions = EVERY_COLUMN,
    output: Output = PRINT_ONLY,
) -> None:
    """Fill in the missing cells of a table.

    Observed cells, text columns and the order of rows and columns stay as they are. A column with
    no value at all stays empty.

    Parameters
    ----------
    out
        The table to write: .csv, .tsv, .parquet or .arrow.
    method
        A factor model (em), its Gaussian refinement, or the procedure of Zhang, Tang and Qu
        (complete-rows). The default refines where that is affordable.
    n_factors
        The number of factors, or a rule for it.
    holdout
        Report the error on blocks hidden in this share of the rows, such as 0.2.
    max_iter
        The most rounds of EM.
    tol
        EM stops when the fitted table moves by less than this many standard deviations.
    seed
        The seed of the start and of the holdout.
    """
    import numpy as np

    from oblong.blocks.filling import filled_table

    imputer = ImputerMethod(
        method=method,
        n_factors=n_factors,
        holdout=holdout,
        max_iter=max_iter,
        tol=tol,
        random_state=seed,
    )
    fitted = fit_files(imputer, open_files(files, columns, output, out), columns, output)
    X = fitted.dataset.gather().X.to_numpy()
    filled = filled_table(imputer.result_.filler, X)
    filled[:, np.isnan(X).all(axis=0)] = np.nan
    write_rows(fitted.dataset, out, fill=dict(zip(fitted.dataset.labels, filled.T, strict=True)))
    finish(fitted.model, output)
