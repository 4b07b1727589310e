"""Noticing a response of two values, for which a logit is usually the better model."""

import numpy as np

from oblong.core.errors import Caution
from oblong.core.option_names import option
from oblong.core.rows.alongside import Alongside
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows

_FIRST_ROWS = 16


def counting_values(rows: Rows) -> Alongside[frozenset[float]]:
    """The same rows. Their first pass finds the response's values, or three if it has more."""
    return Alongside(rows, _few_values, _union)


def _few_values(block: Block) -> frozenset[float]:
    y = block.y
    if len(first := frozenset(y[:_FIRST_ROWS].tolist())) > 2:
        return first
    low, high = y.min(), y.max()
    return frozenset([low, high, y[np.argmax((y != low) & (y != high))]])


def _union(left: frozenset[float], right: frozenset[float]) -> frozenset[float]:
    return left if len(left) > 2 else left | right


def two_values_note(values: frozenset[float] | None) -> tuple[Caution, ...]:
    if values is None or len(values) != 2:
        return ()
    recoded = "" if values == {0, 1} else "code them 0 and 1 and "
    message = (
        "The response has only two values. For odds ratios, and for predictions that stay between "
        f"the two, {recoded}fit it with {option('family', 'binomial')}."
    )
    return (Caution("note", message),)
