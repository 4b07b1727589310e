"""When each unit's treatment starts, and whether it then stays on."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from oblong.core.records import Array
from oblong.core.rows.matrix import read_only
from oblong.staggered import kernels


@dataclass(frozen=True)
class Timing:
    """Each unit's first treated period and last untreated one, as ranks among ``n_periods``.

    A unit without the first has ``n_periods``, and one without the second has -1.
    """

    first_on: Array
    last_off: Array
    n_periods: int

    @classmethod
    def of(
        cls, parts: Iterable[tuple[Array, Array, Array]], n_units: int, ranks: Array
    ) -> "Timing":
        """From the rows' units, periods and treatment. ``ranks`` puts the periods in order."""
        n_periods, ranks = int(ranks.max()) + 1, read_only(ranks.astype(np.int32))
        first_on, last_off = (np.full(n_units, start, np.int32) for start in (n_periods, -1))
        for units, periods, is_on in parts:
            given = (read_only(units), read_only(periods), ranks, read_only(is_on))
            kernels.mark_periods(*given, first_on, last_off)
        return cls(first_on, last_off, n_periods)

    @property
    def switched_off(self) -> Array:
        """The units that have an untreated row in or after their first treated period."""
        return np.flatnonzero(self.last_off >= self.first_on)

    @property
    def is_adopter(self) -> Array:
        """Marks the units that are seen both before and under the treatment."""
        return (self.first_on < self.n_periods) & (self.last_off >= 0)
