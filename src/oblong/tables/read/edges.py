"""The notes, totals and blank rows at the two ends of a delimited table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from oblong.core.errors import Caution
from oblong.tables.read.dialect import Dialect
from oblong.tables.read.fields import Line
from oblong.tables.read.layout import count_notes, notes_skipped
from oblong.tables.read.spelling import rough_number
from oblong.tables.read.text import Text
from oblong.tables.read.totals import (
    N_LAST,
    Totals,
    columns_to_add,
    may_have_totals,
    totals_skipped,
)

# Lines at each end that are searched for notes and totals. Fewer serve in each of many files.
EDGE_LINES, FEW_EDGE_LINES = 500, 12
_EDGE_BYTES = 2**18


@dataclass(frozen=True)
class Edges:
    """The ends of a table whose header stops at ``start``. What is skipped goes in ``remarks``.

    ``totals`` reads the whole table, so it is called only if an end hints at some. ``locate`` names
    the line at an offset.
    """

    text: Text
    dialect: Dialect
    start: int
    n_lines: int
    remarks: dict[Caution, None]
    totals: Callable[[], Totals]
    locate: Callable[[int], str]

    def first_totals_length(self, head: bytes, is_all: bool) -> int:
        """The bytes that a row of totals takes under the header, or 0."""
        *first, rest = head.split(b"\n", self.n_lines)
        is_all = is_all and len(first) < self.n_lines
        with self.text.decoding():
            text = b"\n".join([*first, rest if is_all else b""]).decode()
        lines = list(self.dialect.splitter.split(text))
        if not (self._may_have_totals(lines, 1, is_all) and self.totals().n_first):
            return 0
        k = next(k for k, line in enumerate(lines) if self._has_number(line))
        if any(line.fields for line in lines[:k]):
            return 0
        self._skip_totals(self.start + len(text[: lines[k].start].encode()), [lines[k]])
        return len(text[: lines[k + 1].start].encode())

    def trimmed(self, data: bytes) -> int:
        """The length of some data without the blank rows at their end."""
        blanks = b' \t\r\n"' + self.dialect.separator.encode()
        if data[-64:].rstrip(blanks):  # Spares a copy of the whole chunk.
            return len(data) - len(data[-64:]) + len(data[-64:].rstrip(blanks))
        return len(data.rstrip(blanks))

    def rows_length(self, offset: int, data: bytes, skips_totals: bool) -> int:
        """The length of the last chunk without the notes and totals at its end."""
        splitter = self.dialect.splitter
        end = data.find(b"\n", self.trimmed(data)) + 1 or len(data)
        start = _last_lines(data, end, self.n_lines)
        tail = data[start:end].decode()
        lines = list(splitter.split(tail))
        n_kept = len(lines) - count_notes(
            [line.fields for line in lines], splitter.width, splitter.numeric
        )
        if n_kept < len(lines):
            notes = [line.fields for line in lines[n_kept:]]
            self.remarks[notes_skipped(self.text.name, notes)] = None
        is_all = offset + start == self.start
        if skips_totals and self._may_have_totals(lines[:n_kept][::-1], N_LAST, is_all):
            numbered = [k for k in range(n_kept) if self._has_number(lines[k])]
            body, skipped = replace(self.totals(), n_first=0).trim(range(n_kept), numbered)
            if skipped:
                n_kept = body.stop
                place = offset + start + len(tail[: lines[n_kept].start].encode())
                self._skip_totals(place, [lines[k] for k in skipped])
                while n_kept and not any(map(str.strip, lines[n_kept - 1].fields)):
                    n_kept -= 1
        if n_kept == len(lines):
            return len(data)
        return start + len(tail[: lines[n_kept].start].encode())

    def _has_number(self, line: Line) -> bool:
        columns = columns_to_add(self.dialect.splitter.numeric)
        return any(
            rough_number(line.fields[k]) is not None for k in columns if k < len(line.fields)
        )

    def _may_have_totals(self, lines: Sequence[Line], n_outer: int, is_all: bool) -> bool:
        columns = columns_to_add(self.dialect.splitter.numeric)
        rows = [line.fields for line in lines]
        return may_have_totals(rows, columns, self.dialect.spelling.decimal, n_outer, is_all)

    def _skip_totals(self, offset: int, lines: Sequence[Line]) -> None:
        self.remarks[totals_skipped(self.locate(offset), [line.fields for line in lines])] = None


def _last_lines(data: bytes, end: int, n_lines: int) -> int:
    """Where about the last ``n_lines`` before ``end`` start, if possible outside any quotes."""
    start, n_quotes = end, 0
    for count in range(n_lines + EDGE_LINES):
        is_enough = count >= n_lines or (count >= FEW_EDGE_LINES and end - start > _EDGE_BYTES)
        if not start or (is_enough and n_quotes % 2 == 0):
            break
        start, stop = data.rfind(b"\n", 0, start - 1) + 1, start
        n_quotes += data.count(b'"', start, stop)
    return start
