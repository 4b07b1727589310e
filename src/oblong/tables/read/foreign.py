"""Stata, SPSS and SAS files, which an optional package reads whole."""

import re
from datetime import datetime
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
# Stata's and SPSS's display formats for dates and times. %tb and %tg count periods of one's own.
_DATED = re.compile(r"%-?(t[cCdwmqhy]|d)|([AEJS]?DATE|DATETIME|YMDHMS|[DM]?TIME|QYR|MOYR|WKYR)\d")
STATA_EPOCH = datetime(1960, 1, 1)
_DAY = 86_400


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{purpose} needs an extra: pip install 'oblong[{extra}]'.") from error


def _unwrapped(times: pl.Series, stored: pl.Series, shown: str) -> pl.Series:
    """pyreadstat takes whatever is shown as a time for a time of day, and drops its whole days."""
    is_stata = shown.startswith("%")
    seconds = stored.cast(pl.Float64) / (1000 if is_stata else 1)
    if seconds.is_between(0, _DAY, closed="left").all() and not shown.startswith("DTIME"):
        return times
    durations = (seconds * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
    return (durations + STATA_EPOCH).alias(times.name) if is_stata else durations


def open_stats_file(name: str, path: Path, options: ReadOptions) -> PolarsTable:
    pyreadstat = import_extra("pyreadstat", "stats-files", f"Reading {name}")
    suffix = path.suffix.lower()
    # The default leaves the choice to the file. A portable file has its own table of characters.
    is_named = options.encoding != ReadOptions.encoding and suffix != ".por"
    encoding = {"encoding": options.encoding} if is_named else {}

    def read(**keywords: Any) -> tuple[pl.DataFrame, Any]:
        reader = getattr(pyreadstat, STATS_READERS[suffix])
        try:
            return reader(str(path), output_format="polars", **encoding, **keywords)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            raise InputError(
                f"{name} cannot be read: {error}. If text is the cause, give its "
                f"{option('encoding')}."
            ) from error

    frame, about = read()
    formats = {column: str(shown) for column, shown in about.original_variable_types.items()}
    if times := [column for column, dtype in frame.schema.items() if dtype == pl.Time]:
        stored = read(usecols=times, disable_datetime_conversion=True)[0]
        frame = frame.with_columns(
            _unwrapped(frame[column], stored[column], formats[column]) for column in times
        )
    # pyreadstat widens Stata's floats, which would turn 5.7 into 5.699999809265137.
    frame = frame.with_columns(
        frame[column].cast(pl.Float32)
        for column, stored in about.readstat_variable_types.items()
        if stored == "float" and frame[column].dtype == pl.Float64
    )
    # Stata's labels of .a to .z have text for codes, in a column of numbers.
    value_labels = {
        column: {
            code: label
            for code, label in labels.items()
            if isinstance(code, str) == (frame[column].dtype == pl.String)
        }
        for column, labels in about.variable_value_labels.items()
        if not frame[column].dtype.is_temporal()
    }
    annotations = Annotations(
        value_labels={column: labels for column, labels in value_labels.items() if labels},
        formats={column: shown for column, shown in formats.items() if _DATED.match(shown)},
        descriptions={
            name: column_names_to_label
            for name, column_names_to_label in about.column_names_to_labels.items()
            if column_names_to_label
        },
    )
    return PolarsTable.of(name, frame, options.spelling, annotations)
