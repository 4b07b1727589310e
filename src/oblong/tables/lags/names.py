"""The name of a shifted column, such as ``lag(x, 2)``, says all that is needed to compute it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from oblong.tables.read.source import Source

_SHIFTED = re.compile(r"(lag|lead)\((.+?)(?:, ([1-9]\d*))?\)", re.DOTALL)


@dataclass(frozen=True)
class Shift:
    """A column as it was so many ``steps`` earlier in the same unit. A lead's are negative."""

    column: str
    steps: int

    @property
    def name(self) -> str:
        if not self.steps:
            return self.column
        is_plain = abs(self.steps) == 1 and not re.search(r", \d+$", self.column)
        count = "" if is_plain else f", {abs(self.steps)}"
        return f"{'lag' if self.steps > 0 else 'lead'}({self.column}{count})"

    @classmethod
    def read(cls, name: str) -> "Shift":
        if not (found := _SHIFTED.fullmatch(name)):
            return cls(name, 0)
        return cls(found[2], int(found[3] or 1) * (1 if found[1] == "lag" else -1))


def shifts_among(source: Source, names: Iterable[str]) -> dict[str, Shift]:
    """A table's own column is never taken for one, whatever its name."""
    found = {name: Shift.read(name) for name in names if name.startswith(("lag(", "lead("))}
    return {name: shift for name, shift in found.items() if shift.steps and not source.has(name)}


def column_kinds(source: Source, names: Iterable[str]) -> dict[str, bool]:
    """``Source.kinds``, for columns of which some may be shifted."""
    columns = {name: name for name in names}
    columns |= {name: shift.column for name, shift in shifts_among(source, columns).items()}
    kinds = source.kinds(columns.values())
    return {name: kinds[column] for name, column in columns.items()}
