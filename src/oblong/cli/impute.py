"""``oblong impute``: a table written back with its gaps filled."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from oblong.blocks.method import ImputerMethod
from oblong.blocks.multiple.method import MultipleMethod
from oblong.cli.options import EVERY_COLUMN, PRINT_ONLY, ColumnOptions, Files, Output, Seed
from oblong.cli.steps import finish, fit_files, open_files, write_draws, write_rows

if TYPE_CHECKING:
    from oblong.core.method import Method
    from oblong.core.records import Array
    from oblong.core.rows.variables import Variables
    from oblong.tables.formula.draft import Draft
    from oblong.tables.read.source import Source


def impute(
    files: Files,
    /,
    *,
    out: Path,
    draws: int | None = None,
    y: str | None = None,
    method: Literal["auto", "gaussian", "em", "complete-rows", "chained", "factors"] = "auto",
    n_factors: int | Literal["auto", "ic1", "ic2", "ic3", "ratio"] | None = None,
    possible_values: bool | None = None,
    holdout: float | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    rounds: int | None = None,
    seed: Seed = ImputerMethod.random_state,
    columns: ColumnOptions = EVERY_COLUMN,
    output: Output = PRINT_ONLY,
) -> None:
    """Fill in the missing cells of a table, with one best guess or with several draws.

    A category gets a level, a column of whole numbers gets whole numbers, and no fill leaves its
    column's range. Observed cells, identifiers and the order of rows and columns stay as they are.
    A column with no value at all stays empty. For tests or intervals, use oblong regress --gaps
    impute, or --draws.

    Parameters
    ----------
    out
        The table to write: .csv, .tsv, .parquet or .arrow.
    draws
        Write this many imputed tables, one below another, numbered in a column named draw.
    y
        With --draws: the response of the analysis to come, which then guides every column's draws.
    method
        For one filling: a factor model (em), its Gaussian refinement, or the procedure of Zhang,
        Tang and Qu (complete-rows). The default is the blend that best restores hidden cells. With
        --draws: chained equations, or factors.
    n_factors
        The number of factors, or a rule for it.
    possible_values
        Whether to keep fills in range, and whole in a column of whole numbers, as is the default.
    holdout
        Report the error on blocks hidden in this share of the rows, such as 0.2.
    max_iter
        The most rounds of EM.
    tol
        EM stops when the fitted table moves by less than this many standard deviations.
    rounds
        With --draws: how often a chain visits each column. By default this suits the gaps.
    seed
        The seed of every random choice.
    """
    from oblong.core.errors import InputError
    from oblong.core.options import check_optional_count

    check_optional_count("draws", draws)
    check_optional_count("rounds", rounds)
    imputer = ImputerMethod() if draws is None else MultipleMethod()
    given = {
        "n_imputations": draws,
        "method": method,
        "n_factors": n_factors,
        "possible_values": possible_values,
        "holdout": holdout,
        "max_iter": max_iter,
        "tol": tol,
        "n_rounds": rounds,
        "random_state": seed,
    }
    if draws is None and (y is not None or rounds is not None or method in ("chained", "factors")):
        raise InputError("--y, --rounds and --method chained or factors all need --draws.")
    imputer.set_options(**{name: value for name, value in given.items() if value is not None})
    imputer.check_options()

    def choose(source: "Source", draft: "Draft") -> "Method":
        from oblong.tables.formula.design import is_whole_column

        left = [(draft.response,)] if draft.response else []
        if not all(map(is_whole_column, [*draft.terms, *left])):
            raise InputError("Only plain columns can be filled in. Name them with --x.")
        return imputer

    fitted = fit_files(choose, open_files(files, columns, output, out), columns, output, y=y)
    dataset = fitted.dataset
    names = [term if isinstance(term, str) else term[0].columns[0] for term in dataset.design.terms]
    names += dataset.design.response.columns if dataset.design.response else ()
    if isinstance(imputer, ImputerMethod):
        import numpy as np

        from oblong.blocks.filling import completed_table

        X = dataset.gather().X.to_numpy()
        filled = completed_table(imputer.result_, X)
        filled[:, np.isnan(X).all(axis=0)] = np.nan
        write_rows(dataset, out, fill=_by_column(filled, names, dataset.variables))
    else:
        tables = map(imputer.result_.completed, range(imputer.n_imputations))
        write_draws(dataset, out, (_by_column(table, names, dataset.variables) for table in tables))
    finish(fitted.model, output)


def _by_column(table: "Array", names: list[str], variables: "Variables") -> dict[str, "Array"]:
    """The table has the columns of X, and then any response."""
    from oblong.blocks.frames import level_names

    levels = [*map(variables.levels.get, variables.labels), variables.classes]
    return {
        name: cells if own is None else level_names(cells, own)
        for name, cells, own in zip(names, table.T, levels, strict=False)
    }
