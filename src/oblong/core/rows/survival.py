"""A survival response: y has the columns (time, event) or (start, stop, event), as R's ``Surv``.

A row is at risk after its start and up to its stop. Its event is 1.0 if it ended then, and 0.0 if
it was censored.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.records import Array
from oblong.core.rows.response_range import row_number

SURVIVAL_COLUMNS = (("time", "event"), ("start", "stop", "event"))
Where = Callable[[int], str]  # Names a row from its position.


def check_survival(y: Array, where: Where = row_number, censored: float = 0.0) -> None:
    """Refuse the first impossible row. ``censored`` is the code of no event. NaN passes."""
    times, events = y[:, :-1], y[:, -1]
    if (negative := times < 0).any():
        row = int(negative.any(axis=1).argmax())
        raise InputError(
            f"{where(row)}: the time is {times[row].min():.15g}. Times cannot be negative: "
            "measure them from the start of follow-up."
        )
    if y.shape[1] == 3 and (backward := y[:, 1] <= y[:, 0]).any():
        row = int(backward.argmax())
        raise InputError(
            f"{where(row)}: the stop, {y[row, 1]:.15g}, is not after the start, {y[row, 0]:.15g}. "
            "Correct or remove such rows."
        )
    if (odd := (events != censored) & (events != censored + 1) & ~np.isnan(events)).any():
        row = int(odd.argmax())
        raise InputError(
            f"{where(row)}: the event is {events[row]:.15g}. Code censoring and events as 0 and 1, "
            "as 1 and 2, or as booleans. To take one of several codes for the event, compare: "
            f"status == {events[row]:.15g}."
        )


def codes_present(events: Array) -> set[int]:
    return {code for code in (0, 2) if (events == code).any()}


def censored_code(present: set[int]) -> float:
    """1 if the events are coded 1 and 2, and otherwise 0."""
    return float(present == {2})


def as_survival(y: Any, n_rows: int) -> Array:
    """What an estimator is given as y, checked, of shape (n_rows, 2) or (n_rows, 3).

    That is scikit-survival's structured array, whose first field is the event; an array or frame
    whose last column is the event; or a vector of times, none of them censored. One field or column
    of booleans is the event wherever it stands.
    """
    from oblong.core.rows.inputs import as_vector

    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    *times, events = _columns(y)
    if len(times) not in (1, 2):
        raise InputError(
            f"y has {len(times) + 1} columns. Give (time, event), (start, stop, event), or a "
            "structured array as scikit-survival does."
        )
    names = SURVIVAL_COLUMNS[len(times) - 1]
    columns = [as_vector(*pair, n_rows) for pair in zip([*times, events], names, strict=True)]
    response, censored = np.array(columns).T, censored_code(codes_present(columns[-1]))
    check_survival(response, censored=censored)
    response[:, -1] -= censored
    return response


def _columns(y: Any) -> list[Any]:
    """The times, and then the event."""
    if hasattr(y, "columns") and len(y.columns) > 1:
        columns = [y[name] for name in y.columns]
    elif (y := np.asarray(y)).dtype.names:
        columns = [y[name] for name in (*y.dtype.names[1:], y.dtype.names[0])]
    elif y.ndim == 2 and y.shape[1] > 1:
        columns = list(y.T)
    else:
        return [y, np.ones(len(y))]
    return sorted(columns, key=lambda column: str(column.dtype).lower().startswith("bool"))
