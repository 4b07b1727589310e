"""The options that commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter, validators

Files = Annotated[
    list[Path],
    Parameter(help="Tables with the same columns, or globs: CSV, Parquet, Excel, Stata, h5ad...."),
]
Response = Annotated[str | None, Parameter(help="The column to explain.")]
Out = Annotated[Path | None, Parameter(help="The table to write, such as a .csv or .parquet file.")]
Flag = Annotated[bool, Parameter(negative=())]
Seed = Annotated[int | None, Parameter(validator=validators.Number(gte=0))]
Names = Annotated[
    tuple[str, ...],
    Parameter(negative=(), json_list=False, consume_multiple=False, show_default=False),
]


@Parameter(name="*", group=Group("Columns", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read the files.

    Parameters
    ----------
    encoding
        The encoding of text files, such as cp1252 or utf-16.
    decimal
        The decimal mark, for files whose numbers leave it in doubt.
    missing
        A further spelling of a missing value, such as --missing=-999. May be repeated.
    not_missing
        A usual spelling of a missing value that is a real category here, such as NA.
    sheet
        The sheet of a workbook to read, if not the first that shows a table.
    separator
        The character between the cells of a text file, or tab, or space for any run of blanks.
    header
        The number of the line or row that holds the column names, counted from 1, or none.
    transpose
        Each row of the file is a variable, such as a gene, with its name in the first column.
    join
        A table whose columns are added to the rows with the same id, such as a sample sheet.
    on
        The column of ids for --join. A table without that column gives the names of its rows.
    """

    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    missing: Annotated[Names, Parameter(allow_leading_hyphen=True)] = ()
    not_missing: Names = ()
    sheet: str | None = None
    separator: str | None = None
    header: str = "auto"
    transpose: Flag = False
    join: Path | None = None
    on: str | None = None


@Parameter(name="*", group=Group("Columns", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class ColumnOptions(Reading):
    """Which columns to use.

    Parameters
    ----------
    x
        The columns to use, separated by commas. The default is every other column.
    drop
        Columns to leave out, separated by commas.
    formula
        A formula in place of --y and --x, such as "log(wage) ~ education * region".
    categories
        Columns to code as categories even though they hold numbers.
    where
        Use only the rows that meet a condition, such as "year >= 1990 & region == 'west'".
    """

    x: Names = ()
    drop: Names = ()
    formula: str | None = None
    categories: Names = ()
    where: str | None = None


@Parameter(name="*", group=Group("Results", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class Output:
    """What to do with the fit.

    Parameters
    ----------
    json
        Print one JSON object in place of the summary.
    save
        Save the model to this file, for oblong predict.
    report
        Write the summary and its plots to this HTML page.
    """

    json: Flag = False
    save: Path | None = None
    report: Path | None = None


# The flags that are not spelled like their keywords in Python.
FLAGS = {
    "cov_type": "--cov",
    "random_state": "--seed",
    "n_groups": "--groups",
    "n_imputations": "--imputations",
    "n_folds": "--folds",
    "n_outer_folds": "--outer-folds",
}

AS_WRITTEN = Reading()
EVERY_COLUMN = ColumnOptions()
PRINT_ONLY = Output()
