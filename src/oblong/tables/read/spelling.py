"""How numbers and missing values are spelled in text."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from oblong.core.errors import InputError
from oblong.core.option_names import on_command_line, option
from oblong.core.records import Array

MISSING_LABELS = (
    *("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "."),
)
# "None" and "Na" can be real categories, but never real numbers.
_MISSING_NUMBERS = ("", "none", "?", "n.a.", "-nan", *(text.lower() for text in MISSING_LABELS))
_GROUP_MARKS = "[ '’\xa0\u202f]"  # noqa: RUF001
_DRESSED_NUMBER = r"^[-−+(]?[$€£¥]? ?[-−]?\d[\d\s.,'’]*[%$€£¥)-]?$"  # noqa: RUF001


def stack(frame: pl.DataFrame) -> pl.Series:
    """The columns end to end, so that one operation serves however many there are."""
    return pl.concat(frame.get_columns(), rechunk=True)


def _grouped(mark: str) -> str:
    return rf"^[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+"


def could_be_thousands(text: pl.Series, mark: str) -> pl.Series:
    return text.str.contains(_grouped(f"[{mark}]") + "$")


def count_decimals(text: pl.Series, mark: str) -> int:
    """How many cells make sense only if ``mark`` is the decimal mark."""
    fraction = text.str.contains(
        rf"^[-+]?(\d*|\d{{1,3}}([^\d{mark}]\d{{3}})+)[{mark}]\d+([eE].+)?$"
    )
    return int((fraction & ~could_be_thousands(text, mark)).sum())


def parse_numbers(
    text: pl.Series, decimal: str | None, missing: Sequence[str] = ()
) -> tuple[Array, Array]:
    """The values of some cells, NaN where there is none, and a mask of the stray text.

    With no known decimal mark, 1,5 is read as 1.5 but 1,500 is stray.
    """
    plain = text.replace(list(missing), None) if missing else text
    if decimal == ",":
        plain = plain.str.replace(".", "!", literal=True).str.replace(",", ".", literal=True)
    parsed = plain.cast(pl.Float64, strict=False)
    values, stray = parsed.to_numpy(writable=True), np.zeros(len(text), dtype=bool)
    odd = (parsed.is_null() & plain.is_not_null()).arg_true().to_numpy()
    if len(odd):
        values[odd], stray[odd] = _parse_odd(text.gather(odd).str.strip_chars(), decimal, missing)
    return values, stray


def _parse_odd(text: pl.Series, decimal: str | None, missing: Sequence[str]) -> tuple[Array, Array]:
    cell = pl.col("cell")
    point, other = (",", ".") if decimal == "," else (".", ",")
    marks = _GROUP_MARKS if decimal is None else f"{_GROUP_MARKS}|[{other}]"
    number = (
        pl.when(cell.str.contains(_grouped(f"({marks})") + rf"([{point}]\d*)?$"))
        .then(cell.str.replace_all(marks, ""))
        .when(cell.str.contains(_grouped(f"[{other}]") + "$" if decimal is None else f"[{other}]"))
        .then(None)
        .otherwise(cell.replace({"true": "1", "false": "0"}))
    )
    absent = cell.is_in([*_MISSING_NUMBERS, *(word.lower() for word in missing)])
    value = number.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    result = (
        text.str.to_lowercase()
        .str.replace("−", "-", literal=True)
        .to_frame("cell")
        .select(value=pl.when(~absent).then(value), stray=~absent & value.is_null())
    )
    return result["value"].to_numpy(), result["stray"].to_numpy()


def read_numbers(
    text: pl.DataFrame, decimal: str | None, missing: Sequence[str], locate: Callable[[int], str]
) -> dict[str, Array]:
    """Columns of text as numbers, or an error that points at the first stray cell."""
    if not text.width:
        return {}
    values, stray = parse_numbers(stack(text), decimal, missing)
    if stray.any():
        row, column = np.argwhere(stray.reshape(text.width, -1).T)[0].tolist()
        raise stray_text(locate(row), text.columns[column], text[row, column])
    return dict(zip(text.columns, values.reshape(text.width, -1), strict=True))


def without_codes(columns: dict[str, Array], missing: Sequence[str]) -> dict[str, Array]:
    """Blank the numbers that the user says stand for a missing value, such as -999."""
    if not missing:
        return columns
    codes = pl.Series(missing).str.replace(",", ".").cast(pl.Float64, strict=False).to_numpy()
    return {name: np.where(np.isin(it, codes), np.nan, it) for name, it in columns.items()}


def as_category() -> str:
    """How a user marks a column as a category."""
    return f"{option('categories')} or C()" if on_command_line() else "C()"


def stray_text(place: str, column: str, value: str) -> InputError:
    cell = pl.Series([value.strip()])
    remedy = (
        f"Correct it, name it with {option('missing')}, or code the column with {as_category()}."
    )
    if could_be_thousands(cell, ",").item():
        remedy = (
            "Its comma could mark decimals or thousands: give the decimal mark with "
            f"{option('decimal')}."
        )
    return InputError(f"{place}: column {column!r} holds {value[:60]!r}, not a number. {remedy}")


def looks_numeric(text: pl.Series) -> Array:
    """Which cells are numbers, counting those dressed as money, percentages or accounts."""
    is_number = text.cast(pl.Float64, strict=False).is_not_null()
    return (is_number | text.str.contains(_DRESSED_NUMBER)).to_numpy()


def tell_kinds(text: pl.DataFrame, decimal: str | None, missing: Sequence[str]) -> dict[str, bool]:
    """Whether most of each column's values are numbers, for the columns that have any value."""
    values, stray = parse_numbers(stack(text), decimal, missing)
    n_numbers = (~np.isnan(values)).reshape(text.width, -1).sum(axis=1)
    n_words = stray.reshape(text.width, -1).sum(axis=1)
    counts = zip(text.columns, n_numbers.tolist(), n_words.tolist(), strict=True)
    return {name: numbers > words for name, numbers, words in counts if numbers or words}
