"""The values that a method's response may take."""

from collections.abc import Callable
from dataclasses import dataclass

from oblong.core.errors import InputError
from oblong.core.records import Array


def row_number(row: int, start: int = 0) -> str:
    return f"Row {start + row:,} (counting from 0)"


@dataclass(frozen=True)
class ResponseRange:
    """From ``low`` to ``high``, both included. ``rule`` says so in the words of the method."""

    low: float
    high: float
    rule: str

    def check(self, y: Array, name: str | None, where: Callable[[int], str] = row_number) -> None:
        """Refuse the first value outside the range. ``where`` names a row from its position."""
        if y.min() < self.low or y.max() > self.high:
            row = int(((y < self.low) | (y > self.high)).argmax())
            named = "the response" if name is None else f"the response {name!r}"
            raise InputError(f"{where(row)}: {named} is {y[row]:.15g}. {self.rule}")
