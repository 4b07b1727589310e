"""What multiple imputation keeps."""

from dataclasses import dataclass

import numpy as np

from oblong.core.errors import Caution
from oblong.core.records import Array, Record


@dataclass(frozen=True)
class ImputedColumn(Record):
    """How a column's imputed values are spread, beside its observed ones.

    Attributes
    ----------
    levels, edges
        The names of its few values, or else the edges of a histogram's bins.
    shares : (2, n_bins)
        Of the observed cells, and of all the draws.
    means : (2,)
        Of the same. A category has NaN.
    chains : (n_chains, n_rounds), optional
        The draws' mean after each round of the first chains. A category, or a column of two values,
        has the share of its commonest level.
    """

    name: str
    n_missing: int
    levels: tuple[str, ...]
    edges: Array
    shares: Array
    means: Array
    chains: Array | None = None


@dataclass(frozen=True)
class Imputations(Record):
    """A table with gaps, and several ways to fill them.

    Attributes
    ----------
    table : (n_rows, n_columns)
        Categories are positions among their levels. An imputer's response is the last column.
    fills : (n_imputations, n_gaps)
        The gaps are in order of column, and then of row.
    method
        "chained" or "factors".
    seed
        From which all the draws follow.
    columns
        The incomplete columns.
    """

    table: Array
    fills: Array
    method: str
    n_rounds: int
    seed: int
    columns: tuple[ImputedColumn, ...]
    cautions: tuple[Caution, ...]

    def completed(self, k: int) -> Array:
        table = self.table.T.copy()
        table[np.isnan(table)] = self.fills[k]
        return table.T


@dataclass(frozen=True)
class Pooling(Record):
    """How a fit was pooled. ``missing_information`` is in the order of ``tidy()``.

    The ``seed`` and the ``auxiliary`` columns, some of them ``categories``, repeat its draws.
    """

    n_imputations: int
    n_rounds: int
    n_incomplete: int
    missing_information: Array
    columns: tuple[ImputedColumn, ...]
    seed: int | None = None
    auxiliary: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
