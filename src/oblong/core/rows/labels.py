"""The one encoder of labels: levels of a category, clusters, absorbed effects and periods.

A label means the same however it arrives. 7, 7.0 and "7 " are one label, and so are a date and
its midnight, whether from an array, a frame or a file.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from oblong.core.records import Array

_MOMENT = r"^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d)(:\d\d)?(?:(\.\d*?[1-9])0*|\.0+)?(Z|[-+]\d\d:?\d\d)?$"
_LARGEST_WHOLE_FLOAT = 2**53


class Labels:
    """A column of labels, as positions in ``names``, with -1 for a missing value.

    A name may repeat, or go unused. ``declared`` says that the source gave their order.
    """

    def __init__(self, codes: Array, names: pl.Series, declared: bool = False) -> None:
        self.codes, self.names, self.declared = codes, names, declared

    def select(self, rows: slice | Array) -> "Labels":
        return Labels(self.codes[rows], self.names, self.declared)

    def is_missing(self) -> Array:
        return self.codes < 0

    def ids(self) -> Array:
        """An int64 for each row that depends on its label alone. A whole number is its own."""
        whole = self.names.cast(pl.Int64, strict=False)
        is_whole = (whole.cast(pl.String) == self.names).fill_null(False).to_numpy()
        hashes = self.names.hash().to_numpy().view(np.int64)
        return np.append(np.where(is_whole, whole.fill_null(0).to_numpy(), hashes), 0)[self.codes]

    def names_at(self, rows: Array) -> pl.Series:
        return self.names.gather(self.codes[rows])

    def text(self) -> Array:
        return np.append(self.names.to_numpy(), "")[self.codes]


class WholeNumbers(Labels):
    """Labels that are all whole numbers. They are their own ids, so keys cost no encoding."""

    def __init__(self, values: Array) -> None:
        self.values, self.declared = values.astype(np.int64, copy=False), False

    @cached_property
    def _distinct(self) -> tuple[Array, Array]:
        values = self.values
        if not len(values) or int(values.max()) - int(values.min()) > 4 * len(values):
            return np.unique(values, return_inverse=True)
        offsets = values - values.min()
        present = np.bincount(offsets) > 0
        codes = (np.cumsum(present, dtype=np.int32) - 1)[offsets]
        return np.flatnonzero(present) + values.min(), codes

    @cached_property
    def codes(self) -> Array:  # type: ignore[override]
        return self._distinct[1]

    @cached_property
    def names(self) -> pl.Series:  # type: ignore[override]
        return pl.Series(self._distinct[0]).cast(pl.String)

    def select(self, rows: slice | Array) -> Labels:
        return WholeNumbers(self.values[rows])

    def is_missing(self) -> Array:
        return np.zeros(len(self.values), dtype=bool)

    def ids(self) -> Array:
        return self.values

    def names_at(self, rows: Array) -> pl.Series:
        return pl.Series(self.values[rows]).cast(pl.String)


def spell(names: pl.Series) -> pl.Series:
    """Give one spelling to each label that sources write in several ways."""
    names = names.str.strip_chars(" \t\r\n\0\xa0").str.normalize("NFC")
    names = names.str.replace(r"^(-?\d+)\.0+$", "$1").str.replace(r"^-0$", "0")
    names = names.str.replace(r"^(true|TRUE)$", "True").str.replace(r"^(false|FALSE)$", "False")
    if not names.str.contains(_MOMENT).any():
        return names
    names = names.str.replace(_MOMENT, "$1 $2$3$4$5")
    for pattern, replacement in (
        (r"^(\d{4}-\d\d-\d\d \d\d:\d\d)(Z|[-+].*)?$", "$1:00$2"),
        (r"^(\d{4}-\d\d-\d\d [\d:.]+[-+]\d\d)(\d\d)$", "$1:$2"),
        (r"^(\d{4}-\d\d-\d\d [\d:.]+)Z$", "$1+00:00"),
        (r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1"),
    ):
        names = names.str.replace(pattern, replacement)
    return names


def spell_values(values: Sequence[object]) -> list[str]:
    """The labels that some Python values stand for."""
    return spell(_as_text(values)).to_list()


def encode_labels(column: Any, missing: Sequence[str] = ()) -> Labels:
    """A list, an array or a series of any type as labels. ``missing`` are spellings of a gap."""
    if isinstance(column, pl.Series):
        return _from_polars(column, missing)
    if not hasattr(column, "factorize"):
        column = np.asarray(column, dtype=object if isinstance(column, list | tuple) else None)
    if isinstance(column.dtype, np.dtype) and (whole := _whole(np.asarray(column), missing)):
        return whole
    import pandas as pd

    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if declared:
        categorical = getattr(column, "array", column)
        codes, values = categorical.codes, categorical.categories
    else:
        codes, values = pd.factorize(column)
    if values.dtype.kind == "f":  # Polars then writes a float32 or an exponent as a file would.
        return _coded(codes, pl.Series(np.asarray(values)).cast(pl.String), missing, declared)
    return _coded(codes, _as_text(pd.Index(values).tolist()), missing, declared)


def _as_text(values: Sequence[object]) -> pl.Series:
    return pl.Series(list(map(str, values)), dtype=pl.String)


def _whole(values: Array, missing: Sequence[str]) -> Labels | None:
    is_exact = values.dtype.kind == "f" and (np.abs(values) <= _LARGEST_WHOLE_FLOAT).all()
    if is_exact and (values == np.rint(values)).all():
        values = values.astype(np.int64)
    if values.dtype.kind not in "iu" or not np.can_cast(values.dtype, np.int64):
        return None
    codes = [int(text) for text in missing if text.removeprefix("-").isdecimal()]
    return None if codes and np.isin(values, codes).any() else WholeNumbers(values)


def _from_polars(column: pl.Series, missing: Sequence[str]) -> Labels:
    if column.dtype.is_float():
        column = column.fill_nan(None)
    if len(column) and not column.has_nulls():
        numbers = column
        if column.dtype == pl.String and column[0].isdecimal():
            numbers = column.cast(pl.Int64, strict=False)
            if not numbers.cast(pl.String).equals(column):  # 007 is not 7.
                numbers = column
        is_plain = numbers.dtype.is_numeric() and numbers.dtype not in (pl.Int128, pl.Decimal)
        if is_plain and (whole := _whole(numbers.to_numpy(), missing)):
            return whole
    declared = isinstance(column.dtype, pl.Enum)
    if not declared:
        distinct = column.drop_nulls().unique()
        if column.dtype != pl.String:
            positions = pl.int_range(len(distinct), dtype=pl.Int32, eager=True)
            codes = column.replace_strict(distinct, positions, default=-1).to_numpy()
            is_span = column.dtype == pl.Duration
            names = _as_text(distinct.to_list()) if is_span else distinct.cast(pl.String)
            return _coded(codes.astype(np.int32), names, missing)
        column = column.cast(pl.Enum(distinct))
    codes = column.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    return _coded(codes, column.dtype.categories, missing, declared)  # type: ignore[attr-defined]


def _coded(
    codes: Array, names: pl.Series, missing: Sequence[str], declared: bool = False
) -> Labels:
    names = spell(names)
    absent = names.is_in(["", *(spell_values(missing) if missing else ())]).to_numpy()
    if absent.any():
        codes = np.where(np.append(absent, True)[codes], -1, codes)
    return Labels(codes, names, declared)
