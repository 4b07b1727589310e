"""pandas' periods and intervals in Arrow, read as the text that a frame of them gives."""

import json
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

import polars as pl

_registry = threading.Lock()


@contextmanager
def without_pandas_types() -> Iterator[None]:
    """With pandas' types registered, PyArrow cannot open a Feather file with a ``pd.cut``."""
    import pyarrow as pa

    with _registry:
        types = sys.modules.get("pandas.core.arrays.arrow.extension_types")
        registered = (
            [types.ArrowPeriodType("D"), types.ArrowIntervalType(pa.int64(), "left")]
            if types
            else []
        )
        for kind in registered:
            pa.unregister_extension_type(kind.extension_name)
        try:
            yield
        finally:
            for kind in registered:
                pa.register_extension_type(kind)


def pandas_values(stored: pl.Series, dtype: Any) -> list[Any]:
    """The periods behind some ordinals, or the intervals behind some pairs of ends."""
    import pandas as pd

    def end(value: Any) -> Any:
        if isinstance(value, datetime):
            return pd.Timestamp(value)
        return pd.Timedelta(value) if isinstance(value, timedelta) else value

    about = json.loads(dtype.ext_metadata())
    if "freq" in about:
        return list(pd.PeriodIndex.from_ordinals(stored.to_numpy(), freq=about["freq"]))
    return [pd.Interval(end(ends["left"]), end(ends["right"]), about["closed"]) for ends in stored]


def as_text(column: str, stored: pl.Series, texts: Sequence[str]) -> pl.Expr:
    """A column with a text for each of its ``stored`` values."""
    cells = pl.col(column)
    if stored.dtype == pl.Struct:
        cells, stored = cells.struct.json_encode(), stored.struct.json_encode()
    return cells.replace_strict(stored, texts, default=None, return_dtype=pl.String)
