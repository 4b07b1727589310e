"""What a linear predictor holds besides its columns: nothing, or absorbed effects.

By the theorem of Frisch, Waugh and Lovell, the slopes are those of the columns that are left once
the effects are partialled out. So a fit sees its effects only through this interface, and through
the factor that it returns. Neither says how many numbers a level has.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from oblong.core.linalg.r_factor import factorise
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.linear.factor import JointFactor

# Adds each of some vectors of effects to the matching row of predictors, in place.
Adder = Callable[[Block, Sequence[Array], Array], None]


@dataclass(frozen=True)
class Effects:
    """None, but for an intercept if one is wanted."""

    fit_intercept: bool

    @property
    def n_values(self) -> int:
        """The length of a vector of effects."""
        return 0

    @property
    def adder(self) -> Adder | None:
        """Small enough to travel to Dask's workers."""
        return None

    def factorise(
        self, rows: Rows, previous: JointFactor | None = None, *, rough: bool = False
    ) -> JointFactor:
        """A solver that iterates may start from a ``previous`` factor, and stop when ``rough``."""
        return JointFactor(rows, factorise(rows), self.fit_intercept)
