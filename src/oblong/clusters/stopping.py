"""The stopping rule that the three tests share, and what the CluStErr tests return."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oblong.clusters.records import ClusterCount
from oblong.core.records import Array

# Each test reports shares of its work that add up to 1.
Advance = Callable[[float], None]


@dataclass(frozen=True)
class Decision:
    """A CluStErr count, and its groups' means, or None if no K was accepted."""

    count: ClusterCount
    means: Array | None = None


def first_accepted(p_values: Array, alpha: float) -> int | None:
    """The first K whose p-value exceeds alpha."""
    accepted = np.flatnonzero(p_values > alpha)
    return int(accepted[0]) + 1 if len(accepted) else None
