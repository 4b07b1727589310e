"""The base of the frozen records that solvers return and saved models hold."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


class Record:
    """Marks a frozen dataclass as plain data that may be saved and loaded.

    Fields hold arrays, numbers, strings, None, other records, and lists, tuples or string-keyed
    dicts of those. ``oblong.store.schema`` lists each record, and the names that files use.
    """
