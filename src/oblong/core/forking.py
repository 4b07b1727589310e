"""Polars' threads do not survive a fork, and a child that calls on them waits for ever."""

import os

from oblong.core.errors import InputError

_started_in: int | None = None


def can_use_polars() -> bool:
    """Whether this process may start or use Polars' threads. Call it before any query."""
    global _started_in
    _started_in = _started_in or os.getpid()
    return _started_in == os.getpid()


def require_polars() -> None:
    if not can_use_polars():
        raise InputError(
            "This process was forked from one that had already read a table, and Polars, which "
            "reads files and text columns, cannot run after a fork. Start the pool with "
            "multiprocessing.get_context('spawn'), or use joblib or threads."
        )
