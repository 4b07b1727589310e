"""What a clustering fit keeps."""

from dataclasses import dataclass, field

from oblong.core.errors import Caution
from oblong.core.linalg.scaling import Scaling
from oblong.core.records import Array, Record

CHECK_LEVEL = 0.01 / 3


@dataclass(frozen=True)
class ClusterCount(Record):
    """One test's answer.

    Attributes
    ----------
    test
        ``"valley"``, ``"residual"`` or ``"asymptotic"``.
    p_values
        Entry K - 1 is the p-value for "K groups suffice".
    n_clusters
        The first K accepted, or None.
    noise_variance
        The estimate that a CluStErr test used.
    statistics, kappa, critical_value
        The published test's statistic for each K, the standard deviation of the squared
        standardised noise, and the statistic above which a K is rejected.
    checks
        The p-value of each check of the noise model at ``n_clusters``.
    """

    test: str
    p_values: Array
    n_clusters: int | None
    statistics: Array | None = None
    noise_variance: float | None = None
    kappa: float | None = None
    critical_value: float | None = None
    checks: dict[str, float] = field(default_factory=dict)

    @property
    def failed_checks(self) -> list[str]:
        return [name for name, p_value in self.checks.items() if p_value < CHECK_LEVEL]


@dataclass(frozen=True)
class ClusterRule(Record):
    """Labels a row x, once scaled and, if asked, centred.

    The label is ``owners[k]`` for the k that maximises ``directions[k] @ x - offsets[k]``.
    """

    scaling: Scaling
    center_rows: bool
    directions: Array
    offsets: Array
    owners: Array


@dataclass(frozen=True)
class ClusterFit(Record):
    """A whole fit.

    Attributes
    ----------
    count, second_count
        The chosen test's answer, and the one shown beside it: ``"residual"`` beside ``"valley"``
        (None where it cannot be computed), and ``"valley"`` beside the other two.
    alpha
        The level of both.
    labels, centres, sizes
        Each row's group, and each group's mean row and row count, largest group first. When no K
        is accepted, every label is -1 and there are no groups.
    projection, projection_labels
        At most 1,000 random rows on their two leading principal axes, and their labels. The
        second coordinate is zero for one column.
    """

    count: ClusterCount
    second_count: ClusterCount | None
    alpha: float
    standardized: bool
    rule: ClusterRule
    labels: Array
    centres: Array
    sizes: Array
    projection: Array
    projection_labels: Array
    notes: tuple[str, ...]
    cautions: tuple[Caution, ...]
