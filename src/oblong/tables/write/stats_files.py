"""Writing Stata and SPSS files, and what becomes of their dates in other formats."""

import re
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import polars as pl

from oblong.core.errors import InputError, quote_names
from oblong.tables.read.cells import Annotations
from oblong.tables.read.foreign import STATA_EPOCH, import_extra
from oblong.tables.write.text import as_text
from oblong.tables.write.typed import Staged

STATS_WRITERS = {".dta": "write_dta", ".sav": "write_sav"}
_NAME_RULES = {
    ".dta": "Stata's names have up to 32 letters, digits and underscores, start with no digit, and "
    "are not keywords",
    ".sav": "SPSS's names start with a letter, have up to 64 bytes and no spaces, are not "
    "keywords, and differ in more than case",
}
_LONGEST_STATA_NAME, _STATA_NAME_FIELD = 32, 129  # In characters, and in bytes of the file.
_LONGEST_SPSS_TEXT = 32_767
_SPSS_EPOCH = datetime(1582, 10, 14)
_PERIODS_IN_YEAR = {"m": 12, "q": 4, "h": 2, "w": 52}


def is_own_format(shown: str, suffix: str) -> bool:
    return suffix == (".dta" if shown.startswith("%") else ".sav")


def as_dates(numbers: pl.Series, shown: str) -> pl.Series:
    """What a column of numbers with a display format stands for. A period is its first day."""
    count = pl.col(numbers.name).cast(pl.Float64)
    unit = shown.lstrip("%-").removeprefix("t")[0].lower() if shown.startswith("%") else shown[:2]
    if unit in _PERIODS_IN_YEAR:
        whole, in_year = count.floor().cast(pl.Int64), _PERIODS_IN_YEAR[unit]
        year, within = STATA_EPOCH.year + whole // in_year, whole % in_year
        if unit == "w":
            dates = pl.date(year, 1, 1) + pl.duration(weeks=within)
        else:
            dates = pl.date(year, 1 + within * (12 // in_year), 1)
    elif unit == "d":
        dates = STATA_EPOCH.date() + pl.duration(days=count.floor().cast(pl.Int64))
    elif unit == "c":
        dates = STATA_EPOCH + pl.duration(milliseconds=count.round().cast(pl.Int64), time_unit="us")
    elif unit in ("QY", "MO", "WK"):
        dates = (_SPSS_EPOCH + pl.duration(seconds=count.cast(pl.Int64), time_unit="us")).dt.date()
    else:  # Years, and SPSS's minutes and seconds, read as they are.
        return numbers
    return numbers.to_frame().select(dates.alias(numbers.name)).to_series()


def plain_name(name: str, suffix: str) -> str:
    """A name of oblong's own, such as probability[yes], as these formats can hold it."""
    plain = re.sub(r"\W+", "_", name).strip("_")
    return plain[:_LONGEST_STATA_NAME] if suffix == ".dta" else plain


def check_names(names: Sequence[str], suffix: str) -> None:
    """The library is asked, with no rows, since it knows each program's rules."""

    def accepts(some: Sequence[str]) -> bool:
        try:
            _file_bytes(pl.DataFrame(schema=dict.fromkeys(some, pl.Float64)), suffix, None)
        except _RefusedError:
            return False
        return True

    refused = [] if accepts(names) else [name for name in names if not accepts([name])]
    if suffix == ".sav":
        counts = Counter(name.upper() for name in names)
        refused += [name for name in names if counts[name.upper()] > 1]
    if refused:
        raise InputError(
            f"A {suffix} file cannot have a column named {quote_names(refused)}: "
            f"{_NAME_RULES[suffix]}. Rename it, or write another format."
        )


def check_cells(frame: pl.DataFrame, suffix: str, about: Annotations) -> None:
    for column in frame:
        if suffix == ".sav" and column.dtype in (pl.String, pl.Categorical, pl.Enum):
            if (column.cast(pl.String).str.len_bytes() > _LONGEST_SPSS_TEXT).any():
                raise InputError(
                    f"Column {column.name!r} holds text over {_LONGEST_SPSS_TEXT:,} bytes, more "
                    "than SPSS can keep. Write another format."
                )
        elif suffix == ".dta" and column.dtype.is_float():
            codes = about.value_labels.get(column.name, ())
            if odd := [code for code in codes if code % 1 or abs(code) >= 2**31]:
                raise InputError(
                    f"Column {column.name!r} has a label for {odd[0]:g}, but Stata labels only "
                    "whole numbers of 32 bits. Write another format."
                )


def write_stats_file(file: IO[bytes], suffix: str, rows: Staged, about: Annotations) -> None:
    rows.is_text = False  # These files cannot say that some text stands for a gap.
    frame = pl.concat(rows)
    check_names(frame.columns, suffix)
    check_cells(frame, suffix, about)
    formats = {
        name: shown
        for name, shown in about.formats.items()
        if name in frame.columns and is_own_format(shown, suffix)
    }
    frame = pl.DataFrame([_storable(column, column.name in formats) for column in frame])
    labels = {
        name: dict(value_labels)
        for name, value_labels in about.value_labels.items()
        # Stata has no labels for text.
        if name in frame.columns and (suffix == ".sav" or frame[name].dtype != pl.String)
    }
    stand_ins = _stand_ins(list(labels)) if suffix == ".dta" else {}

    def renamed(by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {stand_ins.get(name, name): value for name, value in by_name.items()}

    content = _file_bytes(
        frame.rename(stand_ins),
        suffix,
        Path(file.name).parent,
        column_labels=[about.descriptions.get(name) for name in frame.columns],
        variable_value_labels=renamed(labels),
        variable_format=renamed(formats),
    )
    for name, stand_in in stand_ins.items():  # The list of names comes before any other text.
        old, new = (word.encode().ljust(_STATA_NAME_FIELD, b"\0") for word in (stand_in, name))
        content = content.replace(old, new, 1)
    file.write(content)


def _stand_ins(labelled: Sequence[str]) -> dict[str, str]:
    """pyreadstat names a set of labels by its column and a number, which must also fit a name."""
    room = _LONGEST_STATA_NAME - len(str(len(labelled)))
    return {name: f"_labels_{k}_" for k, name in enumerate(labelled) if len(name.encode()) > room}


class _RefusedError(InputError):
    pass


def _file_bytes(frame: pl.DataFrame, suffix: str, folder: Path | None, **about: Any) -> bytes:
    """pyreadstat takes only a path, and on Windows only one that nothing else has open."""
    pyreadstat = import_extra("pyreadstat", "stats-files", f"Writing {suffix} files")
    with tempfile.TemporaryDirectory(prefix=".oblong-", dir=folder) as scratch:
        path = Path(scratch, "table" + suffix)
        try:
            getattr(pyreadstat, STATS_WRITERS[suffix])(frame, str(path), **about)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise _RefusedError(f"Cannot write a {suffix} file: {error}") from error
        return path.read_bytes()


def _storable(column: pl.Series, has_format: bool) -> pl.Series:
    """These formats have no 64-bit integers or time zones, and text keeps such cells.

    Their missing text is empty text. A duration is seconds only under SPSS's format for one.
    """
    dtype = column.dtype
    if dtype == pl.Duration and has_format:
        return column.dt.total_microseconds() / 1e6
    if dtype.is_integer() or dtype == pl.Boolean:
        size: Any = column.cast(pl.Float64).abs().max() or 0
        if size < 2**53:
            return column.cast(pl.Int32 if size < 2e9 else pl.Float64)
    has_zone = isinstance(dtype, pl.Datetime) and dtype.time_zone
    is_kept = dtype.is_float() or dtype in (pl.Date, pl.Datetime, pl.Time)
    return column if is_kept and not has_zone else as_text(column).fill_null("")
