"""Splitting text into records and fields, without letting a stray quote swallow rows.

The csv module runs on to the next quote wherever that is, and drops the quotes of `"big" deal`.
"""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, count, pairwise, repeat
from typing import NamedTuple

from oblong.tables.read.spelling import is_gap, rough_number

_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)")


class Line(NamedTuple):
    """A record: the number of its last line, where it starts in the text, and its fields."""

    number: int
    start: int
    fields: list[str]
    has_stray_quote: bool = False


@dataclass(frozen=True)
class Splitter:
    """A space as the ``separator`` stands for any run of blanks.

    ``cuts`` are the positions between the columns of aligned text whose cells may be empty or hold
    spaces. ``width`` and ``numeric``, the positions of numbers, say what a whole row looks like.
    """

    separator: str
    cuts: tuple[int, ...] = ()
    width: int = 0
    numeric: tuple[int, ...] = ()

    def split(self, text: str) -> Iterator[Line]:
        """Every record, including the empty lines, which have no field."""
        lines = io.StringIO(text, newline="").readlines()
        if (rows := self._line_by_line(text, lines)) is None:
            return self._field_by_field(text)
        records = zip(count(1), accumulate(map(len, lines), initial=0), rows, repeat(False))
        return map(tuple.__new__, repeat(Line), records)  # Line(...) takes three times as long.

    def _line_by_line(self, text: str, lines: Sequence[str]) -> Iterable[list[str]] | None:
        """The fields of each line, unless a quote is out of place or holds a line break."""
        mark, has_quotes = self.separator, '"' in text
        if self.cuts or (mark == " " and not has_quotes):
            return (self._plain_fields(line.rstrip("\r\n")) for line in lines)
        if not has_quotes:
            return [
                line.rstrip("\r\n").split(mark) if mark in line or line.strip() else []
                for line in lines
            ]
        is_short = max(map(len, lines)) < csv.field_size_limit()
        if mark == " " or not (is_short and self._well_quoted.fullmatch(text)):
            return None
        filled = (line if mark in line or line.strip() else "" for line in lines)
        return csv.reader(filled, delimiter=mark)

    @cached_property
    def _well_quoted(self) -> re.Pattern[str]:
        inner = rf"[^{re.escape(self.separator)}\r\n]"
        return re.compile(rf'(?:[^"]*+(?<!{inner})(?:"[^"\r\n]*+")++(?!{inner}))*+[^"]*+')

    def _field_by_field(self, text: str) -> Iterator[Line]:
        number, start = 0, 0
        while start < len(text):
            match = _LINE.match(text, start)
            assert match is not None
            line, end, is_stray = match[1], match.end(), False
            if '"' not in line:
                fields = self._plain_fields(line)
            elif not (fields := self._simply_quoted(line)):
                fields, end, is_stray = self._quoted_fields(text, start, line)
                number += text.count("\n", start, end - 1)
            number += 1
            yield Line(number, start, fields, is_stray)
            start = end

    def _plain_fields(self, line: str) -> list[str]:
        if not line.strip():
            return line.split(self.separator) if "\t" in line and self.separator == "\t" else []
        if self.cuts and not any(line[cut : cut + 1].strip() for cut in self.cuts):
            return [line[a:b].strip() for a, b in pairwise((0, *self.cuts, None))]
        return line.split() if self.separator == " " else line.split(self.separator)

    def _simply_quoted(self, line: str) -> list[str]:
        """The fields of a line whose quotes hold no separator and no quote, and otherwise none."""
        cells = self._plain_fields(line)
        fields = [
            cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell for cell in cells
        ]
        return [] if '"' in "".join(fields) else fields

    @cached_property
    def _field(self) -> re.Pattern[str]:
        """The inside of a quoted field or else a bare one, and the line end if one follows."""
        marks = " \t" if self.separator == " " else re.escape(self.separator)
        end = r"(\r\n|\r|\n|\Z)"
        if self.separator == " ":
            return re.compile(rf'[ \t]*(?:"((?:[^"]++|"")*+)"|([^ \t\r\n]*))(?:[ \t]*{end}|[ \t])')
        return re.compile(rf'(?: *"((?:[^"]++|"")*+)" *|([^{marks}\r\n]*))(?:{end}|{marks})')

    def _quoted_fields(self, text: str, start: int, line: str) -> tuple[list[str], int, bool]:
        fields, is_stray = [], False
        while True:
            match = self._field.match(text, start)
            assert match is not None
            quoted, bare, line_end = match.groups()
            if quoted is not None and "\n" in quoted and self._swallows(text, match, line):
                # Read the field again without sight of the closing quote.
                opening = _LINE.match(text, start)
                assert opening is not None
                match = self._field.match(text, start, opening.end())
                assert match is not None
                quoted, bare, line_end = match.groups()
            if quoted is not None:
                fields.append(quoted.replace('""', '"'))
            else:
                fields.append(bare)
                # A quote alone is a ditto mark, and a pair is part of the text.
                word = bare.strip()
                is_stray |= word.startswith('"') and len(word) > 1 and word.count('"') == 1
            start = match.end()
            if line_end is not None:
                return fields, start, is_stray

    def _swallows(self, text: str, field: re.Match[str], line: str) -> bool:
        """Whether a quoted field runs from one line that is a whole row by itself into another."""
        if self.width < 2 or not self._is_row(line):
            return False
        last = _LINE.match(text, field.end(1))
        assert last is not None
        return any(map(self._is_row, text[field.start(1) : last.end()].split("\n")[1:]))

    def _is_row(self, line: str) -> bool:
        fields = next(self.split(line.rstrip("\r")), Line(0, 0, [])).fields
        return len(fields) == self.width and all(
            is_gap(fields[k]) or rough_number(fields[k]) is not None for k in self.numeric
        )


def is_blank(fields: Sequence[str]) -> bool:
    return not any(map(str.strip, fields))


def find_cuts(lines: Sequence[str]) -> tuple[int, ...]:
    """Positions that part the columns of aligned text, whose first line holds the headings.

    There are none if some word could belong to either of two columns.
    """
    width = max(map(len, lines))
    columns = zip(*(line.ljust(width) for line in lines), strict=True)
    filled = "".join(" " if set(column) == {" "} else "x" for column in columns)
    spans, k = [match.span() for match in re.finditer("x+", filled)], 0
    while k < len(spans) > 1:
        heading, *cells = (line[slice(*spans[k])].strip() for line in lines)
        if any(cells) and (heading or k == 0):
            k += 1
            continue
        # This is one word of a longer cell or heading.
        left, right = (
            _distance(lines, spans, k, side, is_heading=bool(heading)) for side in (-1, 1)
        )
        if left == right:
            return ()
        k -= left < right
        spans[k : k + 2] = [(spans[k][0], spans[k + 1][1])]
    return tuple((before[1] + after[0]) // 2 for before, after in pairwise(spans))


def _distance(
    lines: Sequence[str], spans: Sequence[tuple[int, int]], k: int, side: int, is_heading: bool
) -> tuple[float, ...]:
    """How poorly a word fits a neighbour, which may hold numbers, be distant, or face away."""
    if not 0 <= k + side < len(spans):
        return (math.inf,)
    start, stop = spans[k + side]
    heading, *cells = (line.ljust(stop)[start:stop] for line in lines)
    is_numeric = not is_heading and all(
        is_gap(cell) or rough_number(cell) is not None for cell in cells
    )
    gap = spans[k][0] - stop if side < 0 else start - spans[k][1]
    # A heading is flush with the edge that its column grows away from.
    return is_numeric, gap, heading[0 if side < 0 else -1] == " "
