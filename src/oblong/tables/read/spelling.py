"""How numbers and missing values are spelled in text."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from oblong.core.errors import InputError
from oblong.core.option_names import on_command_line, option
from oblong.core.records import Array
from oblong.core.rows.labels import Labels, WholeNumbers, encode_labels

MISSING_LABELS = (
    *("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "."),
)
# "None" and "Na" can be real categories, but never real numbers.
MISSING_NUMBERS = ("", "none", "?", "n.a.", "-nan", *(text.lower() for text in MISSING_LABELS))
_GROUP_MARKS = "[ '’\xa0\u202f]"  # noqa: RUF001
_SIGNS = "$€£¥₹₩₽₺₪₫₱₦"
_CODES = "USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR|SEK|NOK|DKK|kr|zł|Kč"
UNIT = f"%|[A-Z]{{0,2}}[{_SIGNS}]|{_CODES}"
UNIT_MARKS = ("%", *_SIGNS, *_CODES.split("|"))
_DIGITS = r"(?:\d[\d\s.,'’]*?|[.,]\d+)"  # noqa: RUF001
DRESSED_NUMBER = rf"^[-−+(]?(?:{UNIT})?\s?[-−(]?{_DIGITS}\s?(?:{UNIT})?[)-]?$"
_DRESSED = re.compile(DRESSED_NUMBER)
# Keyed by the names that fastexcel gives them.
SHEET_ERRORS = {
    "Div0": "#DIV/0!",
    "NA": "#N/A",
    "Name": "#NAME?",
    "Null": "#NULL!",
    "Num": "#NUM!",
    "Ref": "#REF!",
    "Value": "#VALUE!",
}
# This noncharacter marks a cell such as "NA" as real text, between the reader and the writer.
LITERAL = "\ufdd0"
# What a spreadsheet would run as a formula, unless it is a number. The writer puts an apostrophe
# before such text, and the reader takes one away.
FORMULA = r"'*(?:\s*[=@]|[\t\r]|\s*[-+]+[^-+])"
_GUARDED = re.compile(f"^'({FORMULA})")


def stack(frame: pl.DataFrame) -> pl.Series:
    """The columns end to end, so that one operation serves however many there are."""
    return pl.concat(frame.get_columns(), rechunk=True)


def unstack(cells: pl.Series, names: Sequence[str]) -> pl.DataFrame:
    step = len(cells) // len(names)
    return pl.DataFrame([cells.slice(k * step, step).alias(name) for k, name in enumerate(names)])


def unguard(text: pl.Series) -> pl.Series:
    return text.str.replace(_GUARDED.pattern, "$1")


def unguard_name(name: str) -> str:
    return _GUARDED.sub(r"\1", name)


def is_gap(cell: str) -> bool:
    return cell.strip().lower() in MISSING_NUMBERS


def rough_number(cell: str, decimal: str | None = None) -> float | None:
    """A cell's value if it looks like a number, for judging a table's layout and never a fit."""
    try:
        value = float(cell.replace(".", "").replace(",", ".") if decimal == "," else cell)
    except ValueError:
        if not _DRESSED.match(cell := cell.strip()):
            return None
        whole, _, fraction = cell.partition(decimal or ".")
        digits = (re.sub(r"\D", "", part) for part in (whole, fraction))
        value = float("0{}.{}0".format(*digits)) * (-1 if re.search("[-−(]", cell) else 1)
    return value if math.isfinite(value) else None


def numbers_as_text(numbers: pl.Series, decimal: str | None, unit: str | None = None) -> pl.Series:
    """Numbers as a column with this decimal mark, and perhaps a unit such as "${}", spells them."""
    if unit is not None:
        before, after = unit.split("{}")
        sizes = (numbers.abs() * (100 if "%" in unit else 1)).round(12).round_sig_figs(15)
        digits = pl.Series([np.format_float_positional(size, trim="-") for size in sizes])
        signs = pl.Series(np.where(numbers.to_numpy() < 0, "-", ""))
        return signs + before + digits.str.replace(".", decimal or ".", literal=True) + after
    text = numbers.cast(pl.String).str.strip_suffix(".0")
    return text.str.replace(".", ",", literal=True) if decimal == "," else text


def _grouped(mark: str) -> str:
    return rf"^[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+"


def could_be_thousands(cell: str, mark: str) -> bool:
    return bool(re.fullmatch(_grouped(f"[{mark}]"), cell))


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
        cells = text.gather(odd).str.strip_prefix(LITERAL).str.strip_chars()
        values[odd], stray[odd] = _parse_odd(cells, decimal, missing)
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
    absent = cell.is_in([*MISSING_NUMBERS, *(word.lower() for word in missing)])
    value = number.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    result = (
        text.str.to_lowercase()
        .str.replace("−", "-", literal=True)
        .to_frame("cell")
        .select(value=pl.when(~absent).then(value), stray=~absent & value.is_null())
    )
    return result["value"].to_numpy(), result["stray"].to_numpy()


@dataclass(frozen=True)
class Spelling:
    """How a table spells its values.

    In a table that ``is_text``, a column of text may hold numbers, and words such as NA are gaps.
    ``units`` has, by position, the form of the columns in a currency or in percent, as in "${}".
    """

    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    decimal: str | None = None
    is_text: bool = False
    units: Mapping[int, str] = field(default_factory=dict)

    @property
    def gaps(self) -> list[str]:
        """The spellings of a missing label."""
        usual = MISSING_LABELS if self.is_text else ()
        return [
            *(spelling for spelling in usual if spelling not in self.not_missing),
            *self.missing,
        ]

    def parse(self, text: pl.DataFrame, columns: Mapping[str, int]) -> tuple[Array, Array]:
        """The values of some columns, a row for each, and a mask of the stray text."""
        units = {name: self.units[k] for name, k in columns.items() if k in self.units}
        pieces = text[list(columns)].get_columns()
        pieces = [
            _bare(piece, units[piece.name], self.missing) if piece.name in units else piece
            for piece in pieces
        ]
        found = parse_numbers(pl.concat(pieces, rechunk=True), self.decimal, self.missing)
        values, stray = (part.reshape(len(columns), -1) for part in found)
        if self.missing:
            values = self.without_codes({"": values})[""]
        if percent := [k for k, name in enumerate(columns) if "%" in units.get(name, "")]:
            values[percent] /= 100
        return values, stray

    def read_numbers(
        self, text: pl.DataFrame, columns: Mapping[str, int], locate: Callable[[int], str]
    ) -> dict[str, Array]:
        """Columns of text as numbers, or an error that points at the first stray cell."""
        if not columns:
            return {}
        values, stray = self.parse(text, columns)
        if stray.any():
            row, column = np.argwhere(stray.T)[0].tolist()
            name = list(columns)[column]
            raise stray_text(locate(row), name, text[name][row], self.units.get(columns[name]))
        return dict(zip(columns, values, strict=True))

    def read_labels(self, column: Any, locate: Callable[[int], str]) -> Labels:
        # A chunk may hold several files, so it cannot tell whether 7.0 is a code. A scan does.
        labels = encode_labels(column, self.gaps).spelled(False)
        if not self.is_text or isinstance(labels, WholeNumbers):
            return labels
        errors = [
            sheet_error
            for sheet_error in SHEET_ERRORS.values()
            if sheet_error not in (*MISSING_LABELS, *self.missing)
        ]
        if _any_starts(labels.names, "#") and (is_error := labels.names.is_in(errors)).any():
            row = int(np.isin(labels.codes, is_error.arg_true().to_numpy()).argmax())
            raise InputError(
                f"{locate(row)}: column {column.name!r} holds the error {column[row]!r}. Correct "
                f"it, or name it with {option('missing')}."
            )
        if not _any_starts(labels.names, LITERAL):
            return labels
        names, written = (
            None if text is None else text.str.strip_prefix(LITERAL)
            for text in (labels.names, labels.written)
        )
        assert names is not None
        return Labels(labels.codes, names, labels.declared, written)

    def tell_kinds(self, text: pl.DataFrame, columns: Mapping[str, int]) -> dict[str, bool]:
        """Whether most of each column's values are numbers, for the columns that have any."""
        values, stray = self.parse(text, columns)
        n_numbers, n_words = (~np.isnan(values)).sum(axis=1), stray.sum(axis=1)
        counts = zip(columns, n_numbers.tolist(), n_words.tolist(), strict=True)
        return {name: numbers > words for name, numbers, words in counts if numbers or words}

    def without_codes(self, columns: dict[str, Array]) -> dict[str, Array]:
        """Blank the numbers that the user says stand for a missing value, such as -999."""
        if not self.missing:
            return columns
        codes = []
        for word in self.missing:
            with suppress(ValueError):
                codes.append(float(word.replace(",", ".")))
        # A float32 holds -99.9 as -99.90000153, and may have been widened before it got here.
        both = codes + [float(np.float32(code)) for code in codes if abs(code) < 3e38]
        return {
            name: np.where(np.isin(column, both), np.nan, column)
            for name, column in columns.items()
        }


def _any_starts(text: pl.Series, letter: str) -> bool:
    """Unlike ``str.starts_with``, a comparison runs no query, and takes a tenth of the time."""
    return bool(((text >= letter).to_numpy() & (text < chr(ord(letter) + 1)).to_numpy()).any())


def _bare(cells: pl.Series, unit: str, missing: Sequence[str]) -> pl.Series:
    """Amounts without their unit. Any other cell that is not a gap is made to read as stray."""
    before, after = (pl.escape_regex(part.strip()) for part in unit.split("{}"))
    cell = pl.col(cells.name).str.strip_chars()
    amount = rf"^([-−+]?){before}\s?([-−]?)({_DIGITS})\s?{after}$"
    loss = rf"^(?:\({before}|{before}\s?\()\s?({_DIGITS})\s?{after}\)$"  # As accountants write it.
    is_absent = cell.str.to_lowercase().is_in([*MISSING_NUMBERS, *map(str.lower, missing)])
    bare = (
        pl.when(cell.str.contains(amount))
        .then(cell.str.replace(amount, "$1$2$3"))
        .when(cell.str.contains(loss))
        .then(cell.str.replace(loss, "-$1"))
        .when(~is_absent)
        .then(pl.lit("!"))
    )
    return cells.to_frame().select(bare).to_series()


def number_types(
    parts: Iterable[pl.DataFrame],
    decimal: str | None,
    find_codes: Callable[[list[str]], Collection[str]],
) -> dict[str, Any]:
    """Int64 or Float64, for those columns of a table of text where no cell would change by it.

    ``find_codes`` says which of some columns tell 250 from 250.0. It is not asked about a column in
    one style: the fewest digits, as R writes, or one decimal at least, as Python does, or a fixed
    number of them.
    """
    signs = defaultdict[str, Array](lambda: np.zeros(7, dtype=bool))
    places = defaultdict[str, tuple[float, float]](lambda: (np.inf, -np.inf))
    for text in parts:
        cells = stack(text).str.strip_chars()
        values, stray = parse_numbers(cells, decimal)
        is_whole, is_long, is_code, ends_in_zero, is_padded = (
            cells.str.contains(pattern).fill_null(False).to_numpy()
            for pattern in (
                r"^(0|-?[1-9]\d*)$",
                r"^-?\d{16,}$",
                r"(?i)^(-?0\d|\+\d+$|true|false)",
                r"[.,]\d*0$",
                r"[.,]\d+0$",
            )
        )
        is_integer = is_whole & cells.cast(pl.Int64, strict=False).is_not_null().to_numpy()
        is_number, is_written = ~np.isnan(values), cells.is_not_null().to_numpy()
        kinds = stray | is_code, is_number, is_number & ~is_integer, is_long, is_written
        found = np.array([*kinds, ends_in_zero, is_whole | is_padded])
        mark = cells.str.find(decimal or ".", literal=True)
        digits = (cells.str.len_bytes() - mark).fill_null(0).to_numpy().reshape(text.width, -1)
        counted = is_number.reshape(digits.shape)
        fewest = np.where(counted, digits, np.inf).min(axis=1, initial=np.inf)
        most = digits.max(axis=1, where=counted, initial=0)
        by_column = np.asarray(found.reshape(len(found), text.width, -1).any(axis=2)).T
        for name, seen, low, high in zip(text.columns, by_column, fewest, most, strict=True):
            signs[name] |= seen
            places[name] = min(places[name][0], low), max(places[name][1], high)
    types = {
        name: pl.Int64 if number and not fraction else pl.Float64
        for name, (word, number, fraction, long, written, *_) in signs.items()
        if not (word or (fraction and long) or (written and not number))
    }
    mixed = [name for name in types if signs[name][-2:].all() and places[name][0] < places[name][1]]
    codes = find_codes(mixed) if mixed else ()
    return {name: dtype for name, dtype in types.items() if name not in codes}


def codes_among(parts: Iterable[pl.DataFrame], decimal: str | None) -> set[str]:
    """The columns of text in which two cells spell one number, as 250 and 250.0 do."""
    distinct = defaultdict[str, pl.Series](lambda: pl.Series(dtype=pl.String))
    for column in (column for part in parts for column in part if column.dtype == pl.String):
        cells = column.str.strip_chars().drop_nulls()
        distinct[column.name] = pl.concat([distinct[column.name], cells]).unique()
    found = set()
    for name, cells in distinct.items():
        values = parse_numbers(cells, decimal)[0]
        values = values[~np.isnan(values)]
        if len(np.unique(values)) < len(values):
            found.add(name)
    return found


def number_types_of(frame: pl.DataFrame, decimal: str | None) -> dict[str, Any]:
    """``number_types`` for a whole table in memory."""
    return number_types([frame], decimal, lambda names: codes_among([frame[names]], decimal))


def as_category() -> str:
    """How a user marks a column as a category."""
    return f"{option('categories')} or C()" if on_command_line() else "C()"


def stray_text(place: str, column: str, value: str, unit: str | None = None) -> InputError:
    remedy = (
        f"Correct it, name it with {option('missing')}, or code the column with {as_category()}."
    )
    if could_be_thousands(value.strip(), ","):
        remedy = (
            "Its comma could mark decimals or thousands: give the decimal mark with "
            f"{option('decimal')}."
        )
    kind = "a number" if unit is None else f"written as {unit.format(12)!r} like the others"
    return InputError(f"{place}: column {column!r} holds {value[:60]!r}, not {kind}. {remedy}")


def looks_numeric(text: pl.Series) -> Array:
    """Which cells are numbers, counting those dressed as money, percentages or accounts."""
    numbers = text.cast(pl.Float64, strict=False)
    if not numbers.has_nulls():
        return np.ones(len(text), dtype=bool)
    is_number = numbers.is_not_null()
    return (is_number | text.str.contains(DRESSED_NUMBER)).to_numpy()
