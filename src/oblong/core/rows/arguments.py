"""The arguments of an estimator's ``fit`` as a block and the names of its variables."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from oblong.core.errors import Caution, InputError
from oblong.core.forking import can_use_polars
from oblong.core.records import Array
from oblong.core.rows.annotated import is_anndata
from oblong.core.rows.block import Block
from oblong.core.rows.inputs import as_vector, as_weights
from oblong.core.rows.keys import Keys
from oblong.core.rows.matrix import Matrix
from oblong.core.rows.variables import ARGUMENTS, KEY_ROLES, NUMBER_ROLES, Roles


def check_aligned(X: Any, **others: Any) -> None:
    """Refuse pandas objects that hold X's rows in another order: they would pair up wrongly."""
    X = X.obs if is_anndata(X) else X
    for name, other in others.items():
        if isinstance(other, Mapping | list | tuple):
            columns = list(other.values()) if isinstance(other, Mapping) else other
            if len(columns) and _is_column(columns[0]):
                for column in columns:
                    check_aligned(X, **{name: column})
                continue
        if _is_lazy(X) or _is_lazy(other):
            from oblong.core.rows.dask_order import check_dask_order

            check_dask_order(X, other, name)
            continue
        if not nw.dependencies.is_pandas_dataframe(X):
            continue
        if not hasattr(other, "iloc") or len(other) != len(X) or other.index.equals(X.index):
            continue
        if other.index.isin(X.index).all() and X.index.isin(other.index).all():
            raise InputError(
                f"{name} has the index of X in another order, so their rows do not line up. "
                f"Pass {name}.loc[X.index], or {name}.to_numpy() to pair them as they lie."
            )


def _is_lazy(values: Any) -> bool:
    return hasattr(values, "__dask_graph__")


def is_frame(values: Any) -> bool:
    # A Dask series also has columns.
    return hasattr(values, "columns") and getattr(values, "ndim", 2) == 2


def name_of(values: Any, otherwise: str) -> str:
    name = None if is_frame(values) else getattr(values, "name", None)
    return name if isinstance(name, str) and name and not hasattr(values, "chunks") else otherwise


def key_columns(values: Any, name: str) -> dict[str, Any]:
    """Columns of labels by name, from a vector, a frame, a dict, or a list of vectors."""
    if values is None:
        return {}
    if isinstance(values, Mapping):
        return {str(label): column for label, column in values.items()}
    if is_frame(values):
        return {str(label): values[label] for label in values.columns}
    if isinstance(values, list | tuple) and values and _is_column(values[0]):
        columns = list(values)
    else:
        columns = list(values.T) if getattr(values, "ndim", 1) == 2 else [values]
    if len(columns) == 1:
        return {name_of(columns[0], name): columns[0]}
    named = {name_of(column, f"{name}{k}"): column for k, column in enumerate(columns)}
    return (
        named
        if len(named) == len(columns)
        else {f"{name}{k}": column for k, column in enumerate(columns)}
    )


def _is_column(item: Any) -> bool:
    return isinstance(item, Keys | list) or bool(getattr(item, "shape", ()))


def as_keys(values: Any, name: str, n_rows: int) -> tuple[Keys, ...]:
    """One key for each column of labels, which may be of any type."""
    return tuple(_as_key(column, name, n_rows) for column in key_columns(values, name).values())


def _as_key(column: Any, name: str, n_rows: int) -> Keys:
    from oblong.core.rows.labels import encode_labels

    if isinstance(column, Keys):
        return column
    if np.shape(column) != (n_rows,):
        raise InputError(f"{name} must hold one label for each of the {n_rows:,} rows of X.")
    labels = encode_labels(column)
    if (missing := labels.is_missing()).any():
        raise InputError(f"{name} is missing at row {missing.argmax():,} (counting from 0).")
    return Keys.of([labels])


def as_classes(y: Any, n_rows: int, *, allow_nan: bool) -> tuple[Array, Array]:
    """The sorted classes, and each row's position among them; NaN where it has none."""
    import pandas as pd
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import column_or_1d

    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    if hasattr(y, "iloc") and y.ndim == 1 and not isinstance(y.dtype, np.dtype):
        y = y.astype(object)
    y = column_or_1d(np.array(y, dtype=object) if _has_text_and_gaps(y) else y, warn=True)
    if len(y) != n_rows:
        raise InputError(f"X has {n_rows:,} rows but y has {len(y):,}.")
    if (blank := pd.isna(y)).any() and not allow_nan:
        raise InputError(f"y is missing at row {blank.argmax():,} (counting from 0).")
    present = y[~blank]
    if present.dtype == object and not any(isinstance(label, str) for label in present):
        present = np.array(present.tolist())
    check_classification_targets(present)
    classes, positions = np.unique(present, return_inverse=True)
    codes = np.full(n_rows, np.nan)
    codes[~blank] = positions
    return classes, codes


def _has_text_and_gaps(y: Any) -> bool:
    """NumPy would turn a NaN in such a list into the text "nan"."""
    return isinstance(y, list) and len({isinstance(label, str) for label in y}) == 2


def name_roles(given: Mapping[str, Any]) -> Roles:
    """The names that summaries use for the arguments that fill some roles.

    Keys are looked up by name, so two different columns never share one. That matters for
    ``clusters=county // 1000``, which pandas still calls county. Absorbed columns keep theirs.
    """
    names: dict[str, Any] = {}
    taken: dict[str, Any] = {}
    for role, values in sorted(given.items(), key=lambda item: item[0] != "absorb"):
        if role in KEY_ROLES:
            columns = tuple(
                name if _are_equal(taken.setdefault(name, column), column) else f"{name} as {role}"
                for name, column in key_columns(values, role).items()
            )
            is_one_key = role == "time" and columns
            names[role] = (columns,) if is_one_key else tuple((name,) for name in columns)
        elif values is not None and role in NUMBER_ROLES:
            names[role] = name_of(values, ARGUMENTS[role])
    return Roles(**names)


def _are_equal(left: Any, right: Any) -> bool:
    if left is right:
        return True
    if _is_lazy(left) or _is_lazy(right):
        from dask.base import tokenize

        plans = (each.simplify() if hasattr(each, "simplify") else each for each in (left, right))
        return len(set(map(tokenize, plans))) == 1
    if type(left) is type(right) and hasattr(left, "equals"):  # It never makes text into objects.
        return bool(left.equals(right))
    values: list[Any] = [each.ids if isinstance(each, Keys) else each for each in (left, right)]
    return np.array_equal(*values)


def key_cautions(block: Block, roles: Roles) -> list[Caution]:
    """Warnings about clusters and absorbed levels that look alike."""
    if not (block.clusters or block.absorb) or not can_use_polars():
        return []
    from oblong.core.rows.label_text import lookalikes
    from oblong.core.rows.labels import WholeNumbers

    return [
        caution
        for role in ("clusters", "absorb")
        for name, keys in zip(roles.key_names(role), getattr(block, role), strict=False)
        for labels in keys.parts
        if not isinstance(labels, WholeNumbers)
        for caution in lookalikes(name, labels.used_names().unique())
    ]


def as_block(X: Matrix, y: Array, given: Mapping[str, Any], start: int = 0) -> Block:
    """Check the arguments that fill some roles, keyed by role, and set them beside X and y."""
    roles: dict[str, Any] = {}
    for role, values in given.items():
        if values is None:
            continue
        if role in KEY_ROLES:
            roles[role] = keys = as_keys(values, role, X.n_rows)
            if role == "time" and len(keys) > 1:  # Such as the year and the month.
                roles[role] = (Keys.of([part for key in keys for part in key.parts]),)
        elif role in ("weights", "frequencies"):
            roles[role] = as_weights(values, X.n_rows, ARGUMENTS[role])
        else:
            roles[role] = as_vector(values, role, X.n_rows, allow_nan=role == "propensity")
    return Block(X, y, start=start, **roles)
