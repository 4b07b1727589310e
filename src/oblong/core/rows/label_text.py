"""How a label is spelled.

A label means the same however it arrives. 7, 7.0 and "7 " are one label, and so are a date and
its midnight, whether from an array, a frame or a file. But text that spells one number in two
ways, as the diagnosis codes 250 and 250.0 do, is a column of codes, and stays as it is written.
A moment keeps its time zone in its name, but has one id in every zone.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache

import polars as pl

from oblong.core.errors import Caution, quote_names
from oblong.core.forking import can_use_polars

_TRUTH_VALUES = {"true": "True", "TRUE": "True", "false": "False", "FALSE": "False"}
_ZERO_DECIMALS = re.compile(r"^-?\d+\.0+$")
_MINUS_ZERO = re.compile(r"-0(\.0+)?")
_TIME = re.compile(r"[T ]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?(Z|[-+]\d\d:?\d\d)?")
# Every label that ``spell`` could change matches this, so Polars can sift many for it.
_MAY_CHANGE = r"^\s|\s$|[^\x01-\x7f]|^-0(\.0+)?$|^(true|TRUE|false|FALSE)$|^\d{4}-\d\d-\d\d[T ]"
# A moment to the second, any fraction of that, and an offset other than UTC's.
_ZONED = re.compile(r"^([\d-]{10} [\d:]{8})(\.\d+)?([-+](?:0[1-9]|[12]\d):[\d:]+)$")
_FEW_NAMES = 500
_RECENT = 2048  # More than the minutes in a day.


def spell(label: str) -> str:
    """Give one spelling to a label that sources write in several ways."""
    label = unicodedata.normalize("NFC", label.strip(" \t\r\n\0\xa0"))
    if label.startswith("-0") and _MINUS_ZERO.fullmatch(label):
        return label[1:]
    if (
        label[13:14] == ":"
        and _is_date(day := label[:10])
        and (rest := _time(label[10:])) is not None
    ):
        return day + rest
    return _TRUTH_VALUES.get(label, label)


# Many moments share few days and few times of day.
@lru_cache(maxsize=_RECENT)
def _is_date(day: str) -> bool:
    with suppress(ValueError):
        return str(date.fromisoformat(day)) == day
    return False


@lru_cache(maxsize=_RECENT)
def _time(written: str) -> str | None:
    """What follows the date in a moment's spelling, which for midnight is nothing."""
    with suppress(ValueError):
        if _TIME.fullmatch(written):
            return f" {time.fromisoformat(written[1:])}".removesuffix(" 00:00:00")
    return None


def as_whole(label: str) -> str:
    """7 for 7.0, and any other label as it is."""
    return label.partition(".")[0] if ".0" in label and _ZERO_DECIMALS.match(label) else label


def has_zero_decimals(labels: Iterable[str]) -> bool:
    return any(map(_ZERO_DECIMALS.match, labels))


def spelled_twice(written: pl.Series) -> list[str]:
    """Those of some labels that spell the same whole number as another does."""
    distinct = dict.fromkeys(written.to_list())
    counts = Counter(map(as_whole, distinct))
    return sorted(label for label in distinct if counts[as_whole(label)] > 1)


def _changed(names: pl.Series, change: Callable[[str], str], pattern: str) -> pl.Series:
    """The very same series if no name changes. Only those that match the pattern can."""
    if len(names) <= _FEW_NAMES or not can_use_polars():
        before = list(map(str, names.to_list()))
        after = list(map(change, before))
        return names if after == before and names.dtype == pl.String else as_text(after)
    odd = names.str.contains(pattern).arg_true()
    if not len(odd):
        return names
    return names.clone().scatter(odd, list(map(change, names.gather(odd).to_list())))


def spell_all(names: pl.Series) -> pl.Series:
    return _changed(names, spell, _MAY_CHANGE)


def without_zeros(names: pl.Series) -> pl.Series:
    return _changed(names, as_whole, _ZERO_DECIMALS.pattern)


def in_utc(label: str) -> str:
    """One spelling for a moment in whatever time zone, and any other label as it is."""
    if label[13:14] == ":" and (parts := _ZONED.match(label)):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(parts[1] + parts[3]).astimezone(UTC)
            return f"{str(moment)[:19]}{parts[2] or ''}+00:00"
    return label


def all_in_utc(names: pl.Series) -> pl.Series:
    return _changed(names, in_utc, _ZONED.pattern)


def spell_values(values: Sequence[object]) -> list[str]:
    """The labels that some Python values stand for."""
    return [
        spell(value) if isinstance(value, str) else as_whole(spell(str(value))) for value in values
    ]


def lookalikes(column: str, names: Sequence[str]) -> list[Caution]:
    """A warning, if some of a category's distinct levels may be one level mistyped."""
    # As one text, so that a million levels cost no loop in Python.
    text = unicodedata.normalize("NFKC", "\0".join([*names, ""])).lower().replace(".\0", "\0")
    plain = "".join(text.split()).split("\0")[:-1]
    if len(set(plain)) == len(plain):
        return []
    counts = Counter(plain)
    pairs = [pair for pair in zip(plain, names, strict=False) if counts[pair[0]] > 1]
    message = (
        f"Levels of {column} that differ only in letter case, spacing or a final period "
        f"were kept apart: {quote_names([name for _, name in sorted(pairs)])}."
    )
    return [Caution("data", message)]


def as_text(values: Sequence[object]) -> pl.Series:
    return pl.Series(list(map(str, values)), dtype=pl.String)
