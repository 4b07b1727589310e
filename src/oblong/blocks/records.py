"""What the fits of this family keep. Arrays are in standard units unless they say otherwise."""

from dataclasses import dataclass

from oblong.core.errors import Caution
from oblong.core.linalg.scaling import Scaling
from oblong.core.records import Array, Record


@dataclass(frozen=True)
class VariationalFactors(Record):
    """A factor model of all observed cells: z = mean + loadings @ w + e.

    Attributes
    ----------
    mean, noise : (n_used,)
        Each column's mean, and the variance of its e.
    loadings, uncertainty : (n_used, n_factors)
        The posterior mean and variance of each loading.
    """

    mean: Array
    loadings: Array
    noise: Array
    uncertainty: Array


@dataclass(frozen=True)
class CompleteRowFactors(Record):
    """The two sets of principal components of the published procedure.

    Attributes
    ----------
    first_loadings : (n_used, n_factors)
        From the complete rows. These fill the gaps.
    loadings : (n_used, n_factors)
        From the filled table.
    noise : (n_used,)
        The mean square of each filled column that ``loadings`` leave unexplained.
    """

    first_loadings: Array
    loadings: Array
    noise: Array


@dataclass(frozen=True)
class GaussianMoments(Record):
    """The mean of (z, 1)(z, 1)' over ``n_rows`` rows, whose number sets the ridge penalty."""

    moments: Array
    n_rows: int


@dataclass(frozen=True)
class NeighbourDonors(Record):
    """One source's positions among the used columns, and the scores of rows that have it."""

    columns: Array
    scores: Array


@dataclass(frozen=True)
class GapFiller(Record):
    """Everything needed to fill a new row.

    ``scaling`` covers every column, and ``columns`` lists those that the model uses. The factors
    do the filling, unless there are ``gaussian`` moments, or ``donors`` for a source.
    """

    scaling: Scaling
    columns: Array
    factors: VariationalFactors | CompleteRowFactors
    gaussian: GaussianMoments | None = None
    donors: tuple[NeighbourDonors, ...] = ()


@dataclass(frozen=True)
class GapMap(Record):
    """The training table's gaps, by source. A row has a source if it has any column of it.

    Attributes
    ----------
    source : (n_used,)
        The source of each used column.
    present : (n_patterns, n_sources)
        The sources that each pattern has, commonest pattern first.
    rows : (n_patterns,)
        How many rows have each pattern.
    missing_share : (n_sources,)
        The share of each source's cells that are missing.
    n_complete, n_cell_patterns
        The rows without any gap, and the number of patterns when every single cell counts.
    """

    source: Array
    present: Array
    rows: Array
    missing_share: Array
    n_complete: int
    n_cell_patterns: int


@dataclass(frozen=True)
class HoldoutError(Record):
    """For each source, the cells hidden, and the summed squared errors of two ways to fill them."""

    cells: Array
    model: Array
    column_means: Array


@dataclass(frozen=True)
class Imputation(Record):
    """A fitted filling. ``at_factor_cap`` says that the data would bear more factors."""

    method: str
    filler: GapFiller
    gaps: GapMap
    n_iter: int
    at_factor_cap: bool
    cautions: tuple[Caution, ...]
    holdout: HoldoutError | None = None


@dataclass(frozen=True)
class FactorHead(Record):
    """A linear prediction from a filled row.

    ``r_squared`` is on the training rows. ``left_out_r_squared`` leaves each out of the ridge fit.
    ``penalty`` is None when no column has a slope of its own beside the factors.
    """

    kind: str
    slopes: Array
    intercept: float
    penalty: float | None
    r_squared: float
    left_out_r_squared: float | None


@dataclass(frozen=True)
class FactorRegression(Record):
    """A filling, and a head fitted on the ``n_responses`` rows that have a response."""

    imputation: Imputation
    head: FactorHead
    n_responses: int
    n_screened_out: int

    @property
    def cautions(self) -> tuple[Caution, ...]:
        return self.imputation.cautions
