"""The one encoder of labels: levels of a category, clusters, absorbed effects and periods."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from oblong.core.records import Array
from oblong.core.rows.hashing import equal_rows
from oblong.core.rows.label_text import (
    all_in_utc,
    as_text,
    as_whole,
    has_zero_decimals,
    spell_all,
    spell_values,
    spelled_twice,
    without_zeros,
)

_FEW_OBJECTS = 1000
_MANY_ROWS = 2**17  # Fewer are numbered by NumPy, which spares the loading of Numba.
_LARGEST_WHOLE_FLOAT = 2**53
# More levels than this, with under two rows each, mark an identifier.
_FEW_LEVELS = 20


class Labels:
    """A column of labels, as positions in ``names``, with -1 for a missing value.

    A name may repeat, or go unused. ``declared`` says that the source gave their order. If some
    were text such as 7.0, ``written`` has the names with those zeros.
    """

    written: pl.Series | None = None

    def __init__(
        self,
        codes: Array,
        names: pl.Series,
        declared: bool = False,
        written: pl.Series | None = None,
    ) -> None:
        self.codes, self.names, self.declared, self.written = codes, names, declared, written
        self._name_ids: list[Array] = []  # Found once, and shared by every selection of rows.

    def select(self, rows: slice | Array) -> "Labels":
        codes = self.codes[rows]
        is_all = isinstance(rows, slice) and rows.step is None and len(codes) == len(self.codes)
        return self if is_all else self._with_codes(codes)  # All the rows keep their tallies.

    def _with_codes(self, codes: Array) -> "Labels":
        labels = Labels(codes, self.names, self.declared, self.written)
        labels._name_ids = self._name_ids
        return labels

    def spelled(self, as_written: bool) -> "Labels":
        """The same labels, with 7.0 either apart from 7 or the same."""
        if self.written is None or as_written == (self.names is self.written):
            return self
        names = self.written if as_written else without_zeros(self.written)
        return Labels(self.codes, names, self.declared, self.written)

    def like(self, levels: Iterable[str]) -> "Labels":
        """Spelled as a fit's levels are. A few new rows cannot show that a column holds codes."""
        return self if self.written is None else self.spelled(has_zero_decimals(levels))

    @cached_property
    def tallies(self) -> Array:
        """The rows at each of the names."""
        if self.codes.min(initial=0) == 0:
            return np.bincount(self.codes, None, len(self.names))
        return np.bincount(np.add(self.codes, 1, dtype=np.intp), None, len(self.names) + 1)[1:]

    def used_names(self) -> pl.Series:
        return self.names if self.tallies.all() else self.names[np.flatnonzero(self.tallies)]

    def is_missing(self) -> Array:
        return self.codes < 0

    def ids(self) -> Array:
        """An int64 for each row that depends on its label alone. A whole number is its own."""
        if not self._name_ids:
            self._name_ids.append(self._ids_of_names())
        return self._name_ids[0].take(self.codes)

    def _ids_of_names(self) -> Array:
        whole = self.names.cast(pl.Int64, strict=False)
        hashes = all_in_utc(self.names).hash()
        ids = np.append(hashes.to_numpy().view(np.int64), 0)
        if whole.null_count() == len(whole):
            return ids
        is_whole = whole.cast(pl.String).eq_missing(self.names).to_numpy()
        # Unlike fill_null, these need none of Polars' threads, so they work after a fork.
        ids[:-1][is_whole] = whole.drop_nulls().to_numpy()[is_whole[~whole.is_null().to_numpy()]]
        return ids

    def names_at(self, rows: slice | Array) -> pl.Series:
        return self.names[self.codes[rows]]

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

    def names_at(self, rows: slice | Array) -> pl.Series:
        return pl.Series(self.values[rows]).cast(pl.String)


def stack_labels(pieces: Sequence[Labels]) -> Labels:
    """Consecutive labels, none of them missing, as one column."""
    first = pieces[0]
    if len(whole := [piece.values for piece in pieces if isinstance(piece, WholeNumbers)]) == len(
        pieces
    ):
        return WholeNumbers(np.concatenate(whole))
    if not whole and all(piece.names is first.names for piece in pieces):
        return first._with_codes(np.concatenate([piece.codes for piece in pieces]))
    names = pl.concat([piece.names_at(slice(None)) for piece in pieces], rechunk=True)
    if all(piece.written is None for piece in pieces):
        return Labels(np.arange(len(names)), names)
    written = pl.concat([piece.spelled(True).names_at(slice(None)) for piece in pieces])
    return Labels(np.arange(len(names)), names, written=written)


def too_many_levels(n_levels: int, n_rows: int) -> bool:
    """Whether text has so many different values that it cannot be a category."""
    return n_levels == n_rows > 2 or n_levels > max(_FEW_LEVELS, n_rows / 2)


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
    if is_dictionary(column.dtype):
        column = pd.array(column).__arrow_array__().unify_dictionaries().to_pandas()
        if not column.cat.ordered:  # Arrow lists the others as they turn up.
            column = column.cat.reorder_categories(column.cat.categories.sort_values())
        declared = True
    if declared:
        categorical = getattr(column, "array", column)
        codes, values = categorical.codes, categorical.categories
    else:
        codes, values = _factorize(column)
    if values.dtype.kind == "f":  # Polars then writes a float32 or an exponent as a file would.
        names = pl.Series(np.asarray(values)).cast(pl.String)
        return _coded(codes, without_zeros(spell_all(names)), missing, declared)
    if isinstance(values.dtype, pd.StringDtype) and values.dtype.storage == "pyarrow":
        return _coded(codes, pl.Series(pd.array(values).__arrow_array__()), missing, declared)
    items = (values if values.dtype == object else pd.Index(values)).tolist()
    texts = [item if isinstance(item, str) else spell_values([item])[0] for item in items]
    return _coded(codes, as_text(texts), missing, declared)


def _factorize(column: Any) -> tuple[Array, Any]:
    """pandas' own, but an object that recurs is known by its address, and is read only once."""
    import pandas as pd

    if column.dtype != object and getattr(column.dtype, "storage", None) != "python":
        return pd.factorize(column)
    objects = np.ascontiguousarray(column)
    addresses = np.ndarray(len(objects), np.intp, objects)
    if len(objects) < _FEW_OBJECTS or np.diff(np.sort(addresses[:_FEW_OBJECTS])).all():
        return _factorize_objects(objects)
    rows, places = _number_hashes(addresses)
    codes, values = _factorize_objects(objects[rows])
    return places if len(values) == len(rows) else codes.astype(np.int32).take(places), values


def _factorize_objects(objects: Array) -> tuple[Array, Array]:
    """Python takes the two passes through the hour that repeats in autumn for equal."""
    import pandas as pd

    codes, values = pd.factorize(objects)
    if not (len(values) and isinstance(values[0], datetime) and values[0].tzinfo):
        return codes, values
    moments = [it.astimezone(UTC) if getattr(it, "tzinfo", None) else it for it in objects]
    codes = pd.factorize(np.array(moments, dtype=object))[0]
    found, firsts = np.unique(codes, return_index=True)
    return codes, objects[firsts[found >= 0]]


def is_dictionary(dtype: Any) -> bool:
    """Whether a pandas type is Arrow's form of a category."""
    return hasattr(getattr(dtype, "pyarrow_dtype", None), "index_type")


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
    if declared:
        codes = column.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return _coded(codes, column.dtype.categories, missing, declared)  # type: ignore[attr-defined]
    rows, codes = _number_hashes(column.hash().to_numpy().view(np.int64))
    distinct = column[rows]
    if column.dtype == pl.Duration:
        names = as_text(["" if value is None else value for value in distinct.to_list()])
    else:
        names = distinct.cast(pl.String)
        names = names.fill_null("") if names.has_nulls() else names
    if column.dtype.is_numeric():
        names = without_zeros(spell_all(names))
    return _coded(codes.astype(np.int32), names, missing)


def _number_hashes(hashes: Array) -> tuple[Array, Array]:
    """A row for each distinct hash, and each row's position among those."""
    if len(hashes) < _MANY_ROWS:
        peers = equal_rows(hashes)
        rows, places = np.flatnonzero(peers == np.arange(len(peers))), np.empty_like(peers)
        places[rows] = np.arange(len(rows))
        return rows, places.take(peers)
    from oblong.core.rows.key_index import KeyIndex

    index, codes = KeyIndex.of(hashes, are_hashes=True)
    return index.firsts, codes


def _coded(
    codes: Array, names: pl.Series, missing: Sequence[str], declared: bool = False
) -> Labels:
    written, absent = spell_all(names), np.zeros(len(names), dtype=bool)
    names = without_zeros(written)
    for gap in {"", *map(as_whole, spell_values(missing))}:
        absent |= (names == gap).to_numpy()  # Unlike is_in, == needs none of Polars' threads.
    if absent.any():
        codes = np.where(np.append(absent, True).take(codes), -1, codes)
    if names is written:
        return Labels(codes, names, declared)
    return Labels(codes, written if spelled_twice(written) else names, declared, written)
