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

    @property
    def shown_p_values(self) -> Array:
        """The p-values up to one past the answer."""
        return self.p_values[: self.n_clusters and self.n_clusters + 1]


@dataclass(frozen=True)
class GroupMetric(Record):
    """Centres, and the covariance around them.

    In units of ``spreads``, that is the identity plus ``loadings @ loadings.T``. The columns of
    ``loadings`` are orthogonal. A row's score for a centre is its bias, less half the squared
    distance.
    """

    centres: Array
    spreads: Array
    loadings: Array
    biases: Array | float = 0.0

    def linear_scores(self) -> tuple[Array, Array]:
        """The directions and offsets that find a complete row's nearest centre."""
        centres, loadings = self.centres / self.spreads, self.loadings
        shares = centres @ loadings / (1 + (loadings**2).sum(axis=0))
        directions = (centres - shares @ loadings.T) / self.spreads
        return directions, (directions * self.centres).sum(axis=1) / 2 - self.biases


@dataclass(frozen=True)
class ClusterRule(Record):
    """Labels a row x, once scaled and, if asked, centred.

    The label is ``owners[k]`` for the k that maximises ``directions[k] @ x - offsets[k]``.
    A row with gaps takes the nearest centre of ``metric``. A rule without one refuses gaps.
    """

    scaling: Scaling
    center_rows: bool
    directions: Array
    offsets: Array
    owners: Array
    metric: GroupMetric | None = None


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
        second coordinate is zero for one column. Columns that the test rescaled are standardised.
    views
        The views in which the valley test found its cuts, the first one first.
    chosen
        Whether the groups follow a count that the user chose, in place of ``count``.
    deviations
        Each column's standard deviation.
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
    views: tuple[str, ...] = ()
    chosen: bool = False
    deviations: Array | None = None

    @property
    def shown_counts(self) -> list[ClusterCount]:
        """The chosen test's count, and the second unless its noise model does not fit."""
        second = self.second_count
        if second and (second.test == "valley" or (second.n_clusters and not second.failed_checks)):
            return [self.count, second]
        return [self.count]
