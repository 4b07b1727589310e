"""Finding a table's columns by name."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from oblong.core.errors import InputError, quote_names
from oblong.tables.read.cells import InputTable


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


class Header:
    """Finds a table's columns by name. One with no heading is ``column_1``, ``column_2``..."""

    def __init__(self, table: InputTable) -> None:
        self.table = table.name
        tidied = [_tidy(heading) for heading in table.headings]
        self.names = [name or f"column_{k + 1}" for k, name in enumerate(tidied)]
        self.unnamed = {self.names[k] for k, name in enumerate(tidied) if not name}
        stored = table.annotations.row_names
        self.row_names = self.unnamed | {_tidy(heading) for heading in stored}
        self.matrix = table.annotations.matrix
        self._exact = self._index(self.names)

    @staticmethod
    def _index(names: Iterable[str]) -> dict[str, list[int]]:
        index = defaultdict(list)
        for position, name in enumerate(names):
            index[name].append(position)
        return dict(index)

    @cached_property
    def _folded(self) -> dict[str, list[int]]:
        return self._index(name.casefold() for name in self.names)

    def matches(self, name: str) -> list[int]:
        exact = self._exact.get(name) or self._exact.get(_tidy(name))
        return exact or self._folded.get(_tidy(name).casefold(), [])

    def position(self, name: str) -> int:
        found = self.matches(name)
        if len(found) == 1:
            return found[0]
        if found:
            several = quote_names([self.names[k] for k in found])
            raise InputError(
                f"{self.table} has several columns that match {name!r}: {several}. Rename them."
            )
        close = difflib.get_close_matches(name.casefold(), self._folded, n=1)
        hint = f"Its columns are {quote_names(self.names, 12)}."
        if close:
            hint = f"Did you mean {self.names[self._folded[close[0]][0]]!r}?"
        raise InputError(f"{self.table} has no column {name!r}. {hint}")

    def positions(self, names: Iterable[str]) -> dict[str, int]:
        found = {name: self.position(name) for name in names}
        if len(set(found.values())) < len(found):
            lacking = next(name for name in found if name not in self._exact)
            raise InputError(f"{self.table} has no column {lacking!r} in that letter case.")
        return found
