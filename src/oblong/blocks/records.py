"""What the fits of this family keep. Arrays are in standard units unless they say otherwise."""

from dataclasses import dataclass

from oblong.core.errors import Caution
from oblong.core.linalg.scaling import Scaling
from oblong.core.records import Array, Record
from oblong.penalized.held_out import HeldOut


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
    """The mean of (z, 1)(z, 1)' over ``n_rows`` rows.

    Without a ridge ``penalty``, each row's is its number of cells over ``n_rows``.
    """

    moments: Array
    n_rows: int
    penalty: float | None = None


@dataclass(frozen=True)
class RowRidge(Record):
    """The filled rows of a table wider than long, and the ridge penalty for each column."""

    table: Array
    penalty: float


@dataclass(frozen=True)
class NearestRows(Record):
    """Filled training rows, and which of their cells were ``missing``."""

    table: Array
    missing: Array


@dataclass(frozen=True)
class Blend(Record):
    """A weighted sum of fillings. Weights that sum to less than 1 leave the rest to the mean.

    Attributes
    ----------
    weights : (4,)
        Of the factors, the ridge regression, the two nearest rows and the eight nearest.
    bounds : (2, n_used)
        The least and greatest observed values, between which each filling is held.
    """

    weights: Array
    bounds: Array
    ridge: GaussianMoments | RowRidge | None
    nearest: NearestRows | None


@dataclass(frozen=True)
class PossibleValues(Record):
    """What each column of the table can hold, in its own units.

    A category has ``n_levels`` above 0, and its cells are positions among those. ``low`` and
    ``high`` are NaN where there is no bound.
    """

    n_levels: Array
    low: Array
    high: Array
    whole: Array


@dataclass(frozen=True)
class NeighbourDonors(Record):
    """One source's positions among the used columns, and the scores of rows that have it."""

    columns: Array
    scores: Array


@dataclass(frozen=True)
class GapFiller(Record):
    """Everything needed to fill a new row.

    ``scaling`` covers every column, and ``columns`` lists those that the model uses. The factors
    do the filling, unless there is a ``blend``, ``gaussian`` moments, or ``donors`` for a source.
    """

    scaling: Scaling
    columns: Array
    factors: VariationalFactors | CompleteRowFactors
    gaussian: GaussianMoments | None = None
    donors: tuple[NeighbourDonors, ...] = ()
    blend: Blend | None = None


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
    """A fitted filling. ``at_factor_cap`` says that the data would bear more factors.

    With ``possible``, the filler's columns are the table's with each category made into dummies.
    """

    method: str
    filler: GapFiller
    gaps: GapMap
    n_iter: int
    at_factor_cap: bool
    cautions: tuple[Caution, ...]
    holdout: HoldoutError | None = None
    possible: PossibleValues | None = None


@dataclass(frozen=True)
class FactorHead(Record):
    """A linear prediction from a filled row.

    ``r_squared`` is on the training rows. ``left_out_r_squared`` leaves each out of the ridge fit
    alone, and serves to choose a filling.
    ``penalty`` is None when no column has a slope of its own beside the factors. For more than two
    classes, ``slopes`` has a column for each, and ``intercept`` an entry.
    """

    kind: str
    slopes: Array
    intercept: float | Array
    penalty: float | None
    r_squared: float
    left_out_r_squared: float | None


@dataclass(frozen=True)
class FactorRegression(Record):
    """A filling, and a head fitted on the ``n_responses`` rows that have a response.

    With two ``classes``, the head gives the log-odds of the second. With more, it gives a score
    for each. ``unpenalized_held_out`` scores the unpenalised columns alone.
    """

    imputation: Imputation
    head: FactorHead
    n_responses: int
    n_screened_out: int
    unpenalized: Array | None = None
    held_out: HeldOut | None = None
    classes: Array | None = None
    unpenalized_held_out: HeldOut | None = None
    beats_unpenalized: bool | None = None

    @property
    def cautions(self) -> tuple[Caution, ...]:
        return self.imputation.cautions
