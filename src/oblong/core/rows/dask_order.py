"""Whether a Dask collection holds its rows in the order of the values that are given with it."""

from typing import Any

import numpy as np

from oblong.core.errors import InputError


def check_dask_order(X: Any, other: Any, name: str) -> None:
    """Refuse to pair rows by position when Dask has put those of one side in another order."""
    if other is None or np.isscalar(other):
        return
    if hasattr(X, "__dask_graph__") and hasattr(other, "__dask_graph__"):
        is_frames = hasattr(X, "expr") and hasattr(other, "expr")
        differs = is_frames and _was_sorted(X) != _was_sorted(other)
    else:
        differs = _differs(*((X, other) if hasattr(X, "__dask_graph__") else (other, X)))
    if differs:
        raise InputError(
            f"The rows of X and {name} do not line up: Dask holds them in another order, as "
            "from_pandas does when it sorts by the index. Pass both as columns of one Dask frame, "
            "or give from_pandas sort=False."
        )


def _differs(lazy: Any, held: Any) -> bool:
    index = held.index if hasattr(held, "iloc") else None
    if not hasattr(lazy, "expr"):  # An array keeps only the names of the steps that made it.
        from_pandas = any("frompandas" in str(key) for key in lazy.__dask_graph__())
        return from_pandas and index is not None and not index.is_monotonic_increasing
    if index is None:
        return _was_sorted(lazy)
    own = lazy.index.compute()
    if own.equals(index):
        return False
    return _was_sorted(lazy) or bool(own.isin(index).all() and index.isin(own).all())


def _was_sorted(frame: Any) -> bool:
    """Whether ``from_pandas`` moved any of the rows that a frame comes from."""
    return any(
        type(step).__name__ == "FromPandas"
        and step.operand("sort")
        and not step.operand("frame").index.is_monotonic_increasing
        for step in frame.expr.walk()
    )
