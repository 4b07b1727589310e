"""What the imputations must know of the fit that will follow them.

An imputation model that lacks one of the fit's terms pulls that term's coefficient towards zero.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from oblong.core.losses import Loss
from oblong.core.records import Array

if TYPE_CHECKING:
    from oblong.core.risk_sets import RiskSets


@dataclass(frozen=True)
class DerivedTerm:
    """Columns computed from others. ``evaluate`` takes those, and gives (n_rows, width)."""

    columns: tuple[int, ...]
    evaluate: Callable[[Sequence[Array]], Array]


@dataclass(frozen=True)
class Analysis:
    """Columns are named by their positions in the table.

    Attributes
    ----------
    response
        The column that will be regressed on the others.
    scales
        For a column that enters only through one increasing or decreasing function, that function.
    terms
        Every other transform and interaction.
    groups
        For each set of clusters or absorbed effects, the number of each row's group.
    loss, offset
        Those of a generalised linear fit. Least squares has neither.
    has_classes
        Whether the fit is a multinomial logit.
    risk_sets, companions
        Those of Cox's model, and the further columns that stand for its response.
    """

    response: int | None = None
    scales: Mapping[int, Callable[[Array], Array]] = field(default_factory=dict)
    terms: Sequence[DerivedTerm] = ()
    groups: Sequence[Array] = ()
    loss: Loss | None = None
    offset: Array | float = 0.0
    has_classes: bool = False
    risk_sets: "RiskSets | None" = None
    companions: tuple[int, ...] = ()

    @property
    def is_least_squares(self) -> bool:
        return self.loss is None and not self.has_classes and self.risk_sets is None
