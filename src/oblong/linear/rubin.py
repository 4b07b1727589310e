"""``oblong.pool``: Rubin's rules for the estimates of any library."""

from typing import TYPE_CHECKING, Any

import numpy as np

from oblong.core.errors import InputError, quote_names
from oblong.core.inference import estimate_columns
from oblong.core.records import Array
from oblong.core.rows.matrix import column_labels
from oblong.linear.pooling import missing_share, pooled_degrees_of_freedom

if TYPE_CHECKING:
    import pandas as pd


def pool(
    estimates: Any, covariances: Any, df: Any = None, *, level: float = 0.95
) -> "pd.DataFrame":
    """Pool the fits of one model to several imputed tables.

    The frame has the columns of a pooled fit's ``tidy()``. Pool on a scale where the estimates are
    about normal: log odds, and not odds.

    Parameters
    ----------
    estimates : array of shape (n_tables, n_terms) or (n_tables,), or list of Series or dicts
        Each table's estimates. Labelled ones are matched by label, and name the terms.
    covariances : list of matrices, or of vectors of variances
        Each table's covariance of those. Not the standard errors.
    df : float, or array of shape (n_terms,), optional
        The degrees of freedom that a complete table would have, such as least squares' residual
        ones. By default they are infinite, as for a large sample.
    level : float, default=0.95
    """
    import pandas as pd

    if isinstance(estimates, pd.DataFrame):
        estimates = [row for _, row in estimates.iterrows()]
    if isinstance(covariances, pd.DataFrame):
        covariances = [row for _, row in covariances.iterrows()]
    if not (np.iterable(estimates) and np.iterable(covariances)):
        raise InputError("Give a list of estimates and a list of covariances, one for each table.")
    estimates, covariances = list(estimates), list(covariances)
    if (count := len(estimates)) < 2 or len(covariances) != count:
        raise InputError(
            f"Pooling needs the estimates and covariances of the same 2 or more tables, not of "
            f"{count:,} and {len(covariances):,}."
        )
    names = _names(estimates[0])
    values = [
        _numbers(own, names, f"The estimates of table {k}") for k, own in enumerate(estimates)
    ]
    variances = []
    for k, (own, covariance) in enumerate(zip(estimates, covariances, strict=True)):
        what, size = f"The covariances of table {k}", values[0].size
        matrix = _numbers(covariance, names, what, _names(own))
        if values[k].shape != (size,) or matrix.shape not in ((size,), (size, size)):
            raise InputError(
                f"Table {k} (counting from 0) has estimates of shape {values[k].shape} and "
                f"covariances of shape {matrix.shape}, but the first has {size:,} terms."
            )
        variances.append(matrix if matrix.ndim == 1 else matrix.diagonal())
        if (variances[-1] < 0).any():
            raise InputError(f"{what} (counting from 0) hold a negative variance.")
    complete_df = np.asarray(np.inf if df is None else df, dtype=np.float64)
    if complete_df.shape not in ((), values[0].shape) or not (complete_df > 0).all():
        raise InputError("df must be a positive number, or one for each term.")
    between = (1 + 1 / count) * np.var(values, axis=0, ddof=1)
    total = np.mean(variances, axis=0) + between
    shares = between / np.where(total > 0, total, 1.0)
    pooled_df = pooled_degrees_of_freedom(shares, complete_df, count)
    terms = column_labels(names, len(total))
    columns = estimate_columns(terms, np.mean(values, axis=0), np.sqrt(total), pooled_df, level)
    return pd.DataFrame(
        columns | {"df": pooled_df, "missing_info": missing_share(shares, pooled_df)}
    )


def _names(given: Any) -> list[Any] | None:
    return list(given.keys()) if hasattr(given, "keys") else None


def _numbers(
    given: Any, names: list[Any] | None, what: str, order: list[Any] | None = None
) -> Array:
    """In the order of ``names``. Without labels of their own, they are taken to be in ``order``."""
    own = _names(given) or order
    try:
        values = np.atleast_1d(
            np.asarray(list(given.values()) if isinstance(given, dict) else given, dtype=np.float64)
        )
    except (TypeError, ValueError):
        raise InputError(f"{what} (counting from 0) are not an array of numbers.") from None
    if names is None or own is None or own == names or set(values.shape) != {len(own)}:
        return values
    if set(own) != set(names):
        raise InputError(
            f"{what} (counting from 0) and the first table's estimates differ in the terms "
            f"{quote_names(sorted(set(own) ^ set(names), key=str))}. Fit one model to every table."
        )
    return values[np.ix_(*[[own.index(name) for name in names]] * values.ndim)]
