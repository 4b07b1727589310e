"""A response of classes."""

import numpy as np

from oblong.core.errors import InputError, quote_names
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.variables import Variables

_MOST_CLASSES = 100  # Each has its own slopes, and its own line and column in a confusion table.


def _present_classes(block: Block, variables: Variables) -> tuple[Array, Array]:
    """The labels of the classes that have some weight, and their values in ``block.y``."""
    y = block.y
    counted = ~np.isnan(y) if block.weights is None else ~np.isnan(y) & (block.weights > 0)
    values = np.unique(y[counted])
    classes = values if variables.classes is None else variables.classes[values.astype(np.intp)]
    return classes, values


def two_classes(block: Block, variables: Variables) -> tuple[Array, Array]:
    """The two sorted labels, and 1.0 for each row that has the second; NaN where y is missing."""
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
    most = min(_MOST_CLASSES, max(np.count_nonzero(~np.isnan(block.y)) // 2, 2))
    if not 2 <= len(classes) <= most:
        raise InputError(
            f"y has {len(classes):,} class(es): {quote_names(classes.tolist(), 4)}. A classifier "
            f"needs at least 2, and takes at most {_MOST_CLASSES} or one for every two rows."
        )
    # A class that only rows of weight zero have counts for nothing, so any position serves it.
    positions = values.searchsorted(block.y).clip(max=len(values) - 1)
    return classes, np.where(np.isnan(block.y), np.nan, positions)
