"""A design: the saved recipe that turns a table's columns into a model's."""

from dataclasses import dataclass

from oblong.core.records import Array, Record
from oblong.core.rows.calendar import Calendar
from oblong.core.rows.variables import Key
from oblong.tables.formula.expressions import UserCode


@dataclass(frozen=True)
class Factor(Record):
    """One part of a term, such as ``log(x)`` or ``region``, which gives one column per name.

    In ``expression``, ``_k`` stands for ``columns[k]``; those in ``texts`` are read as text. A
    category has ``levels``, and gives an indicator for each, or else its row of ``contrasts``.
    The column at ``reference`` is left out, because other terms span it. A category coded in full
    has a ``base`` instead: the level to give up first if its columns prove redundant.
    """

    label: str
    expression: str | UserCode
    columns: tuple[str, ...]
    texts: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    levels: tuple[str, ...] | None = None
    contrasts: Array | None = None
    reference: int | None = None
    base: int | None = None


@dataclass(frozen=True)
class AbsorbedSlope(Record):
    """Each level of an absorbed ``key`` has its own slope in each column of a ``factor``."""

    key: Key
    factor: Factor


@dataclass(frozen=True)
class Design(Record):
    """The columns of X, term by term. A term is a numeric column's name or a product of factors.

    ``missing`` holds the user's own spellings of a missing value, and ``not_missing`` the usual
    ones that are levels here. New tables share both.
    ``response`` has levels if it is read as classes. Any lags follow the ``calendar``.
    """

    terms: tuple[str | tuple[Factor, ...], ...]
    response: Factor | None = None
    intercept: bool = True
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    slopes: tuple[AbsorbedSlope, ...] = ()
    calendar: Calendar | None = None
