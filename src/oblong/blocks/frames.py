"""Frames with columns of text: to the codes that the imputers take, and back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from oblong.core.errors import InputError, quote_names
from oblong.core.records import Array
from oblong.core.rows.labels import encode_labels, is_dictionary, too_many_levels

Levels = Mapping[str, tuple[str, ...]]


_MOST_LEVELS = 1000  # Each is a column of its own in every regression.


def count_levels(labels: Sequence[str], levels: Mapping[str, Sequence[str]]) -> Array:
    """For each column; 0 if it is no category."""
    counts = np.array([len(levels.get(label, ())) for label in labels], dtype=np.int64)
    if counts.max() > _MOST_LEVELS:
        raise InputError(
            f"Column {labels[int(counts.argmax())]!r} has {counts.max():,} levels, and "
            f"imputation takes at most {_MOST_LEVELS:,}. Merge some, or leave it out."
        )
    return counts


def _is_frame(X: Any) -> bool:
    return isinstance(X, pl.DataFrame) or (hasattr(X, "iloc") and hasattr(X, "columns"))


def _label(X: Any, name: Any) -> str:
    """pandas numbers the columns of a bare array from 0, and those numbers name nothing."""
    is_numbered = isinstance(name, int) and list(X.columns) == list(range(X.shape[1]))
    return f"x{name}" if is_numbered else str(name)


def _is_category(column: Any) -> bool:
    if isinstance(column, pl.Series):
        return column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean)
    if column.dtype == object:
        return any(isinstance(value, str | bool | np.bool_) for value in column)
    dtype = column.dtype
    return dtype.name in ("category", "string", "str", "boolean") or is_dictionary(dtype)


def find_levels(X: Any) -> dict[str, tuple[str, ...]]:
    """The levels that occur in each of a frame's columns of text, categories or truth values."""
    if not _is_frame(X) or len(set(X.columns)) < len(X.columns):
        return {}
    levels = {}
    for name, dtype in zip(X.columns, X.dtypes, strict=True):
        if getattr(dtype, "kind", "O") in "fiu" or not _is_category(X[name]):
            continue
        labels = encode_labels(X[name])
        codes = labels.codes[~labels.is_missing()]
        own = tuple(dict.fromkeys(labels.names.gather(np.unique(codes))))
        if too_many_levels(len(own), len(codes)):
            raise InputError(
                f"Column {name!r} holds text with {len(own):,} different values in {len(codes):,} "
                "rows, too many for a category. Drop it, or make it the index."
            )
        levels[_label(X, name)] = own if labels.declared else tuple(sorted(own))
    return levels


def coded(X: Any, levels: Levels) -> Any:
    """A frame with each category as positions among its levels, and NaN in the gaps."""
    if not (levels and _is_frame(X)):
        return X
    codes = {
        name: _codes(X[name], levels[_label(X, name)])
        for name in X.columns
        if _label(X, name) in levels
    }
    return _replaced(X, codes)


def _codes(column: Any, levels: Sequence[str]) -> Array:
    labels = encode_labels(column).like(levels)
    known = {level: k for k, level in enumerate(levels)}
    codes = np.array([*(known.get(name, -1) for name in labels.names), np.nan])[labels.codes]
    if (codes < 0).any():
        raise InputError(
            f"Column {column.name!r} holds {labels.text()[codes < 0][0]!r}, a level that the model "
            f"does not have. Its levels are {quote_names(levels)}."
        )
    return codes


def _replaced(X: Any, columns: Mapping[Any, Any]) -> Any:
    if isinstance(X, pl.DataFrame):
        return X.with_columns(pl.Series(name, values) for name, values in columns.items())
    X = X.copy()
    for name, values in columns.items():
        X[name] = values
    return X


def level_names(codes: Array, levels: Iterable[object]) -> Array:
    """The levels at some positions, as objects, with None for NaN."""
    return np.array([*levels, None], dtype=object)[np.nan_to_num(codes, nan=-1).astype(np.intp)]


def as_array(table: Array, labels: Sequence[str], levels: Levels) -> Array:
    """A table with its categories spelled out: as floats if every level is a number."""
    spelled = {name: pl.Series(own, dtype=pl.String) for name, own in levels.items()}
    numbers = {name: own.cast(pl.Float64, strict=False) for name, own in spelled.items()}
    if any(number.has_nulls() for number in numbers.values()):
        table = table.astype(object)
    for j, name in enumerate(labels):
        if name in levels:
            own = (spelled if numbers[name].has_nulls() else numbers)[name].to_list()
            table[:, j] = level_names(table[:, j].astype(np.float64), own)
    return table


def like(X: Any, table: Array, labels: Sequence[str], levels: Levels) -> Any:
    """A filled table as a frame of X's kind, with its index and categories, or else as an array."""
    if not _is_frame(X):
        return as_array(table, labels, levels)
    names = {_label(X, name): name for name in X.columns}
    own = [names[label] for label in labels] if set(labels) <= set(names) else list(X.columns)
    if isinstance(X, pl.DataFrame):
        frame = pl.DataFrame(table, own, orient="row")
    else:
        frame = type(X)(table, index=X.index, columns=own)
    filled = {
        name: _with_levels(X[name], level_names(codes, levels[label]))
        for name, label, codes in zip(own, labels, table.T, strict=True)
        if label in levels
    }
    # Floats would round a long id, and whole numbers that had no gap stay what they were.
    whole = (name for name, label in zip(own, labels, strict=True) if label not in levels)
    filled |= {name: _with_whole(X[name], frame[name]) for name in whole if _is_whole(X[name])}
    return _replaced(frame, filled) if filled else frame


def _is_whole(column: Any) -> bool:
    return column.dtype.is_integer() if isinstance(column, pl.Series) else column.dtype.kind in "iu"


def _with_whole(column: Any, filled: Any) -> Any:
    """A column of integers in its own type, unless a fill is no whole number."""
    if not (filled.to_numpy() % 1 == 0).all():
        return filled
    if isinstance(column, pl.Series):
        return column.zip_with(column.is_not_null(), filled.cast(column.dtype, strict=False))
    return column.mask(column.isna(), filled.where(column.isna(), 0).astype(column.dtype))


def _with_levels(column: Any, names: Array) -> Any:
    """A column with some levels in its gaps, each as the column itself holds that level."""
    labels = encode_labels(column).like(filter(None, names))
    is_polars = isinstance(column, pl.Series)
    values = np.array(column.to_list(), dtype=object)
    gaps, known = labels.is_missing(), {"True": True, "False": False}
    if categories := list(getattr(column.dtype, "categories", ())) if not is_polars else []:
        known |= dict(zip(encode_labels(categories).text(), categories, strict=True))
    known |= dict(zip(labels.text()[~gaps], values[~gaps], strict=True))
    values[gaps] = [known.get(name, name) for name in names[gaps]]
    if is_polars:
        filled = pl.Series(values.tolist(), strict=False)
        typed = filled.cast(column.dtype, strict=False)
        return filled if typed.has_nulls() else typed
    filled = type(column)(values, index=column.index)
    fits = column.dtype.name in ("string", "str", "boolean") or (
        column.dtype.name == "category" and set(values) <= set(categories)
    )
    return filled.astype(column.dtype) if fits else filled
