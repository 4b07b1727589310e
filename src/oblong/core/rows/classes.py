"""A response of classes, and which of two is the event.

A model keeps its classes in the order that their source declares, or else sorted, with any named
``event`` last. Of two, it gives the log-odds of the later.
"""

from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from oblong.core.errors import Caution, InputError, quote_names
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.variables import Variables
from oblong.core.summary import Summary

_MOST_CLASSES = 100  # Each has its own slopes, and its own line and column in a confusion table.
_FEW_OF_A_CLASS = 5  # Below this, some of five folds lack the class.


def _present_classes(block: Block, variables: Variables) -> tuple[Array, Array]:
    """The labels of the classes that have some weight, and their values in ``block.y``."""
    y = block.y
    counted = ~np.isnan(y) if block.weights is None else ~np.isnan(y) & (block.weights > 0)
    values = np.unique(y[counted])
    classes = values if variables.classes is None else variables.classes[values.astype(np.intp)]
    return classes, values


def two_classes(block: Block, variables: Variables) -> tuple[Array, Array]:
    """The two labels, and 1.0 for each row that has the second; NaN where y is missing."""
    classes, values = _present_classes(block, variables)
    if len(classes) != 2:
        raise InputError(
            f"Only binary classification is supported, and y has {len(classes)} class(es): "
            f"{quote_names(classes.tolist())}."
        )
    return classes, np.where(np.isnan(block.y), np.nan, block.y == values[1])


def find_classes(block: Block, variables: Variables) -> tuple[Array, Array]:
    """Two or more labels, and each row's position among them; NaN where y is missing."""
    classes, values = _present_classes(block, variables)
    if len(classes) == 2:
        return two_classes(block, variables)
    most = min(_MOST_CLASSES, max(int(np.count_nonzero(~np.isnan(block.y))) // 2, 2))
    if not 2 <= len(classes) <= most:
        raise InputError(
            f"y has {len(classes):,} class(es): {quote_names(classes.tolist(), 4)}. A classifier "
            f"needs at least 2, and takes at most {_MOST_CLASSES} or one for every two rows."
        )
    # A class that only rows of weight zero have counts for nothing, so any position serves it.
    positions = values.searchsorted(block.y).clip(max=len(values) - 1)
    return classes, np.where(np.isnan(block.y), np.nan, positions)


def class_sizes(codes: Array, clusters: Array | None) -> Array:
    """How many rows each class has, or in how many ``clusters`` it occurs."""
    codes = codes.astype(np.intp)
    if clusters is not None:
        members = np.unique(clusters, return_inverse=True)[1]
        codes = np.unique(np.column_stack([members, codes]), axis=0)[:, 1]
    return np.bincount(codes)


def rare_class_cautions(classes: Array, codes: Array, clusters: Array | None) -> list[Caution]:
    unit = "row" if clusters is None else "cluster"
    return [
        Caution(
            "data",
            f"The class {quote_names([label])} occurs in only {count} {unit}(s), which is too few "
            "to learn it or to judge the fit by.",
        )
        for label, count in zip_longest(classes.tolist(), class_sizes(codes, clusters), fillvalue=0)
        if count < _FEW_OF_A_CLASS
    ]


def declared_levels(y: Any) -> list[Any] | None:
    """The levels of a pandas categorical, a Polars enum or an ordered Arrow dictionary."""
    if getattr(getattr(y, "type", None), "ordered", False):
        return list(y.unique().dictionary.to_pylist())
    dtype = getattr(y, "dtype", None)
    return list(dtype.categories) if type(dtype).__name__ in ("CategoricalDtype", "Enum") else None  # type: ignore[union-attr]


def in_model_order(y: Any, classes: Array, codes: Array, event: Any) -> tuple[Array, Array]:
    """From the sorted classes of ``y`` and its rows' positions among them, to the model's."""
    order = np.arange(len(classes))
    if (declared := declared_levels(y)) is not None:
        order = np.argsort([declared.index(label) for label in classes.tolist()])
    order = order[event_last(classes[order], event)]
    if (np.diff(order) > 0).all():
        return classes, codes
    places = np.append(np.argsort(order), np.nan)
    return classes[order], places[np.nan_to_num(codes, nan=-1).astype(np.intp)]


def event_last(classes: Array, event: Any) -> Array:
    """The order that ends in the ``event``. A command gives it as text, so 1 matches "1.0"."""
    if event is None:
        return np.arange(len(classes))
    labels = classes.tolist()
    named = [k for k, label in enumerate(labels) if label == event] or [
        k for k, label in enumerate(labels) if _comparable(label) == _comparable(event)
    ]
    if len(labels) != 2 or len(named) != 1:
        raise InputError(
            f"{option('event', str(event))} must name one of two levels, but the response has "
            f"{quote_names([level_name(label) for label in labels])}."
        )
    return np.array([1 - named[0], named[0]])


def _comparable(label: Any) -> float | str:
    text = str(label)
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return text


def level_name(label: Any) -> str:
    """A class as summaries print it."""
    return label if isinstance(label, str) else str(label).removesuffix(".0")


def naming_event(summary: Summary, classes: Array | None) -> Summary:
    """Of two classes, name the one that is modelled in ``tidy()`` and for tables."""
    if classes is None or len(classes) != 2:
        return summary
    name, estimates = level_name(classes[1]), dict(summary.estimates)
    if "term" in estimates:
        estimates["event"] = [name] * len(estimates["term"])
    return replace(summary, estimates=estimates, extras={**summary.extras, "yes": name})
