"""A fitted model's effects: as a table, and for new rows."""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from oblong.core.errors import DataWarning, InputError, quote_names
from oblong.core.records import Array
from oblong.core.rows.key_index import KeyIndex
from oblong.core.rows.keys import Keys
from oblong.core.rows.labels import Labels, WholeNumbers
from oblong.linear.absorb.records import AbsorbedEffects, CategoryEffects, PackedLabels
from oblong.linear.absorb.wording import normalisation

if TYPE_CHECKING:
    import pandas as pd

_RELATION_ROUNDING = 1e-10  # Ten times the share below which the fit took a slope for unfixed.
# Ids may change with Polars' version, so they are found from the labels when first needed.
_indexes: WeakKeyDictionary[CategoryEffects, KeyIndex] = WeakKeyDictionary()


def pack_labels(labels: Labels) -> PackedLabels:
    if isinstance(labels, WholeNumbers):
        return PackedLabels(labels.values)
    names = labels.names_at(slice(None)).cast(pl.Binary).to_list()
    lengths = np.fromiter(map(len, names), np.int64, len(names))
    return PackedLabels(np.frombuffer(b"".join(names), dtype=np.uint8), lengths.cumsum())


def _unpacked(packed: PackedLabels) -> Labels:
    if packed.ends is None:
        return WholeNumbers(packed.values)
    text = packed.values.tobytes()
    names = [text[start:stop].decode() for start, stop in pairwise([0, *packed.ends.tolist()])]
    return Labels(np.arange(len(names)), pl.Series(names, dtype=pl.String))


def level_keys(category: CategoryEffects) -> Keys:
    """A row for each level."""
    return Keys.of(list(map(_unpacked, category.labels)))


def _side_by_side(parts: Sequence[pl.Series]) -> pl.DataFrame:
    return pl.DataFrame({str(k): part for k, part in enumerate(parts)})


def _joined(parts: Sequence[pl.Series]) -> list[str]:
    return _side_by_side(parts).select(pl.concat_str(pl.all(), separator=":")).to_series().to_list()


def _positions(category: CategoryEffects, keys: Keys) -> Array:
    if category not in _indexes:
        _indexes[category] = KeyIndex.of(level_keys(category).ids)[0]
    if any(part.written is not None for part in keys.parts):
        pairs = zip(keys.parts, category.labels, strict=False)
        keys = Keys.of([part.like(_unpacked(levels).names) for part, levels in pairs])
    positions = np.empty(len(keys.ids), dtype=np.int64)
    if not _indexes[category].find(keys.ids, positions):
        unseen = keys.select(np.flatnonzero(positions < 0))
        names = _joined(unseen.names_at(KeyIndex.of(unseen.ids)[0].firsts))
        raise InputError(
            f"The fit saw no level {quote_names(names)} of {category.name}, so it has no effect "
            "for such rows. Leave them out."
        )
    return _indexes[category].firsts.take(positions)  # A saved fit may hold a moment in two zones.


def effects_at(absorbed: AbsorbedEffects, keys: Sequence[Keys]) -> Array:
    """The sum of each row's effects. It is NaN, with a warning, where the fit does not fix it."""
    categories = absorbed.categories
    if len(keys) != len(categories):
        raise InputError(
            f"The fit absorbed {quote_names(absorbed.names)}, so each new row needs a level of "
            f"{'other' if len(categories) == 1 else 'each'} in absorb=."
        )
    positions = list(map(_positions, categories, keys))
    total = np.zeros(len(positions[0]))
    for category, key, at in zip(categories, keys, positions, strict=True):
        total += (values := category.values[at])
        if len(rows := np.flatnonzero(np.isnan(values))):
            names = list(dict.fromkeys(_joined(key.names_at(rows))))
            _warn(f"the fit used no row of level {quote_names(names)} of {category.name}")
        if category.slopes:
            total += _slopes_at(category, key, at)
        if category.groups is None or category.anchor is None or category.anchor_groups is None:
            continue
        apart = (
            category.groups[at] != category.anchor_groups[positions[category.anchor]]
        ) & ~np.isnan(total)
        if apart.any():
            total[apart] = np.nan
            other = categories[category.anchor].name
            _warn(f"no fitted rows connect their levels of {category.name} and {other}")
    return total


def _slopes_at(category: CategoryEffects, key: Keys, at: Array) -> Array:
    if [slope.name for slope in category.slopes] != list(key.slopes):
        raise InputError(
            f"The fit absorbed {category.title}, so predict from a table with oblong.fit's model."
        )
    columns, total = np.column_stack([np.ones(len(at)), *key.slopes.values()]), np.zeros(len(at))
    for slope in category.slopes:
        total += slope.values[at] * key.slopes[slope.name]
        rows = np.flatnonzero(np.isin(at, slope.unfixed) & (category.counts[at] > 0))
        parts = slope.relations[slope.unfixed.searchsorted(at[rows])] * columns[rows]
        is_broken = np.abs(parts.sum(axis=1)) > _RELATION_ROUNDING * np.abs(parts).sum(axis=1)
        if len(rows := rows[is_broken]):
            total[rows] = np.nan
            names = quote_names(list(dict.fromkeys(_joined(key.names_at(rows)))))
            _warn(f"level {names} of {category.name} had too few rows for a slope in {slope.name}")
    return total


def _warn(reason: str) -> None:
    warnings.warn(f"Some rows get NaN, because {reason}.", DataWarning, stacklevel=5)


def effects_columns(absorbed: AbsorbedEffects) -> dict[str, Any]:
    """A row for each level. Levels are sorted, as numbers where all of a column's are."""
    pieces = []
    for category in absorbed.categories:
        parts = level_keys(category).names_at(np.arange(len(category.values)))
        numbers = [part.cast(pl.Float64, strict=False) for part in parts]
        by = [a if b.has_nulls() else b for a, b in zip(parts, numbers, strict=True)]
        frame = _side_by_side(by)
        order = frame.select(pl.arg_sort_by(frame.columns)).to_series().to_numpy()
        pieces.append(
            {
                "category": np.full(len(order), category.name, dtype=object),
                "level": np.array(_joined(parts), dtype=object)[order],
                "effect": category.values[order],
                "n_rows": category.counts[order],
                "group": _groups(absorbed, category)[order],
                "normalisation": np.full(len(order), normalisation(absorbed, category), object),
            }
        )
        for slope in category.slopes:
            values = slope.values.copy()
            values[slope.unfixed] = np.nan
            name = np.full(len(order), f"{category.name}[{slope.name}]", dtype=object)
            pieces.append(pieces[-1] | {"category": name, "effect": values[order]})
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _groups(absorbed: AbsorbedEffects, category: CategoryEffects) -> Array:
    """Labels that two levels of a category share only if their effects can be compared."""
    labels = [] if category.groups is None else [category.groups]
    for other in absorbed.categories:
        if other.anchor is not None and absorbed.categories[other.anchor] is category:
            labels += [] if other.anchor_groups is None else [other.anchor_groups]
    if not labels:
        return np.zeros(len(category.values), dtype=np.int64)
    return np.unique(labels, axis=1, return_inverse=True)[1].ravel()


def effects_frame(absorbed: AbsorbedEffects | None) -> "pd.DataFrame":
    import pandas as pd

    if absorbed is None:
        raise InputError("This fit absorbed no category. Name some after | in the formula.")
    return pd.DataFrame(effects_columns(absorbed))
