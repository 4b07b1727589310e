"""A response with two classes."""

import numpy as np

from oblong.core.errors import InputError, quote_names
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.variables import Variables


def two_classes(block: Block, variables: Variables) -> tuple[Array, Array]:
    """The two sorted labels, and 1.0 for each row that has the second; NaN where y is missing."""
    y = block.y
    counted = ~np.isnan(y) if block.weights is None else ~np.isnan(y) & (block.weights > 0)
    values = np.unique(y[counted])
    classes = values if variables.classes is None else variables.classes[values.astype(np.intp)]
    if len(classes) != 2:
        raise InputError(
            f"Only binary classification is supported, and y has {len(classes)} class(es): "
            f"{quote_names(classes.tolist())}."
        )
    return classes, np.where(np.isnan(y), np.nan, y == values[1])
