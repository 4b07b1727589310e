"""Stata, SPSS and SAS files, which an optional package reads whole."""

from importlib import import_module
from pathlib import Path
from typing import Any

import polars as pl

from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.tables.read.cells import Annotations, ReadOptions
from oblong.tables.read.typed import PolarsTable

STATS_READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{purpose} needs an extra: pip install 'oblong[{extra}]'.") from error


def open_stats_file(name: str, path: Path, options: ReadOptions) -> PolarsTable:
    pyreadstat = import_extra("pyreadstat", "stats-files", f"Reading {name}")
    suffix = path.suffix.lower()
    # The default leaves the choice to the file. A portable file has its own table of characters.
    is_named = options.encoding != ReadOptions.encoding and suffix != ".por"
    encoding = {"encoding": options.encoding} if is_named else {}
    try:
        frame, about = getattr(pyreadstat, STATS_READERS[suffix])(
            str(path), output_format="polars", **encoding
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(
            f"{name} cannot be read: {error}. If text is the cause, give its {option('encoding')}."
        ) from error
    # pyreadstat widens Stata's floats, which would turn 5.7 into 5.699999809265137.
    frame = frame.with_columns(
        frame[column].cast(pl.Float32)
        for column, stored in about.readstat_variable_types.items()
        if stored == "float" and frame[column].dtype == pl.Float64
    )
    value_labels = {
        column: {code: label for code, label in labels.items() if not isinstance(code, str)}
        if frame[column].dtype.is_numeric()
        else {}
        for column, labels in about.variable_value_labels.items()
    }
    annotations = Annotations(
        value_labels={column: labels for column, labels in value_labels.items() if labels},
        descriptions={
            name: column_names_to_label
            for name, column_names_to_label in about.column_names_to_labels.items()
            if column_names_to_label
        },
    )
    return PolarsTable.of(name, frame, options.spelling, annotations)
