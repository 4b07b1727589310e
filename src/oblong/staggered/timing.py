"""When each unit's treatment starts, and whether it then stays on."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from oblong.core.records import Array
from oblong.core.rows.matrix import read_only


@dataclass(frozen=True)
class Timing:
    """Each unit's first treated period, and its first and last untreated ones, as ranks.

    Where it has none, a first is ``n_periods`` and a last is -1.
    """

    first_on: Array
    first_off: Array
    last_off: Array
    n_periods: int

    @classmethod
    def of(
        cls, parts: Iterable[tuple[Array, Array, Array]], n_units: int, ranks: Array
    ) -> "Timing":
        """From the rows' units, periods and treatment. ``ranks`` puts the periods in order."""
        from oblong.staggered import kernels  # It loads Numba.

        n_periods, ranks = int(ranks.max()) + 1, read_only(ranks.astype(np.int32))
        marks = np.tile(np.array([n_periods, n_periods, -1], dtype=np.int32), (n_units, 1))
        for units, periods, is_on in parts:
            given = (read_only(units), read_only(periods), ranks, read_only(is_on))
            kernels.mark_periods(*given, marks)
        return cls(marks[:, 0], marks[:, 1], marks[:, 2], n_periods)

    @classmethod
    def of_rows(cls, units: Array, ranks: Array, is_on: Array) -> "Timing":
        """The same for a few rows, given each one's rank, without the wait for Numba."""
        n_periods, is_off = int(ranks.max()) + 1, ~is_on
        marks = np.repeat([[n_periods], [n_periods], [-1]], units.max() + 1, axis=1)
        np.minimum.at(marks[0], units[is_on], ranks[is_on])
        np.minimum.at(marks[1], units[is_off], ranks[is_off])
        np.maximum.at(marks[2], units[is_off], ranks[is_off])
        return cls(marks[0], marks[1], marks[2], n_periods)

    @property
    def switched_off(self) -> Array:
        """The units that have an untreated row in or after their first treated period."""
        return np.flatnonzero(self.last_off >= self.first_on)

    @property
    def is_adopter(self) -> Array:
        """Marks the units that are seen both before and under the treatment."""
        return (self.first_on < self.n_periods) & (self.last_off >= 0)

    @property
    def is_staggered(self) -> bool:
        """Whether one of those is still untreated when another has started."""
        first = self.first_on[self.is_adopter].min(initial=self.n_periods)
        return bool((self.last_off[self.is_adopter] >= first).any())
