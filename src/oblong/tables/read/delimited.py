"""CSV and its kin, cut into chunks of whole rows that are parsed apart from each other."""

import io
import math
import re
from codecs import BOM_UTF8, lookup
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from oblong.core.errors import Caution, InputError
from oblong.core.files import Stamp
from oblong.tables.read.cells import NO_ANNOTATIONS, ReadOptions
from oblong.tables.read.dialect import Dialect, sniff
from oblong.tables.read.edges import EDGE_LINES, FEW_EDGE_LINES, Edges
from oblong.tables.read.parsing import DelimitedChunk, SniffedChunk, records
from oblong.tables.read.spelling import Spelling
from oblong.tables.read.structure import count_bytes, is_regular
from oblong.tables.read.text import Reader, Text
from oblong.tables.read.totals import Totals, columns_to_add, find_totals

CHUNK_BYTES = 2**23
PART_BYTES = 2**26
_BYTES_PER_COLUMN = 2**12
_SAMPLE_BYTES = 2**16
_LONGEST_QUOTE = 2**20
_MOST_GUESSED_BYTES = 2**28
# How workbooks and other archives, Parquet, Arrow, Stata, SPSS and tar files begin.
_BINARY = re.compile(rb"PK\x03\x04|\xd0\xcf\x11|PAR1|ARROW1|<stata_dta>|\$FL[23]|.{257}ustar", re.S)


class FileSpan(NamedTuple):
    """Where some rows lie in a file."""

    table: "DelimitedTable"
    offset: int
    length: int


def open_delimited(
    name: str, content: Stamp | bytes, options: ReadOptions, like: "DelimitedTable | None" = None
) -> "DelimitedTable":
    """Open a text table. One that starts ``like`` another takes its dialect, which saves time."""
    text = Text(name, content, options.encoding, lookup(options.encoding).name != "utf-8")
    n_above = options.header if isinstance(options.header, int) else 0
    with text.open_bytes() as (stream, _):
        head = stream.read(_SAMPLE_BYTES)
    if _BINARY.match(head):
        raise InputError(
            f"{name} holds a binary format, not text. Unpack it, or correct its extension."
        )
    if b"\r" in head and b"\n" not in head:  # As old Macs end their lines.
        text = replace(text, recode=True)
    if text.recode or len(head) == _SAMPLE_BYTES:
        with text.open() as (read, _):
            head = b"".join(read(0) for _ in range(min(n_above, _LONGEST_QUOTE))) + read(
                _SAMPLE_BYTES
            )
            head += b"".join(read(0) for _ in range(4))  # A few rows, however long they are.
            head = _close_quote(head, read)
            is_all = not read(0)
    else:
        is_all = True
    if like is not None and like.has_layout_of(head):
        n_lines = EDGE_LINES if like.has_totals or not is_all else FEW_EDGE_LINES
        table = DelimitedTable(text, like.dialect, like.above, len(like.above), n_lines)
    else:
        with text.decoding():
            lines = io.StringIO(head.decode(), newline="").readlines()
        if not lines:
            raise InputError(f"{name} is empty.")
        first = lines[0].removeprefix(BOM_UTF8.decode())
        dialect, sample = sniff([first, *lines[1:]], name, options)
        above = "".join(lines[: dialect.n_lines_above]).encode()
        above = above or (BOM_UTF8 if head.startswith(BOM_UTF8) else b"")
        table = DelimitedTable(text, dialect, above, len(above), EDGE_LINES, sample)
    return table.without_first_totals(head[table.start :], is_all)


@dataclass(frozen=True)
class DelimitedTable:
    """The rows of a text table from the offset ``start``, or only those in a ``span`` of offsets.

    ``above`` holds the lines down to the header, and ``sample`` the cells that showed the dialect.
    ``remarks`` is filled as the table is read.
    """

    text: Text
    dialect: Dialect
    above: bytes
    start: int
    n_edge_lines: int
    sample: pl.Series | None = field(default=None, compare=False)
    span: tuple[int, int | None] | None = None
    remarks: dict[Caution, None] = field(default_factory=dict)
    annotations = NO_ANNOTATIONS

    @property
    def name(self) -> str:
        return self.text.name

    @property
    def headings(self) -> Sequence[str]:
        return self.dialect.headings

    @property
    def spelling(self) -> Spelling:
        return self.dialect.spelling

    @property
    def expected_rows(self) -> float:
        """Going by its first lines. Neither a packed file's size nor a long one's tells enough."""
        if self.text.unpacker or self.text.size > _MOST_GUESSED_BYTES:
            return math.inf
        return self.text.size / self.dialect.line_length

    def other_types(self, columns: Mapping[str, int]) -> Collection[str]:
        return ()

    def has_layout_of(self, head: bytes) -> bool:
        """Whether another file has this header, and no number with another decimal mark."""
        separator, decimal = self.dialect.separator, self.spelling.decimal
        if not head.startswith(self.above) or separator == " ":
            return False
        if any(
            unit.replace("{}", "").strip().encode() not in head
            for unit in self.spelling.units.values()
        ):
            return False
        if not self.dialect.n_lines_above:
            n_separators = head.partition(b"\n")[0].count(separator.encode())
            if n_separators != len(self.headings) - 1 or head.startswith(BOM_UTF8) != bool(
                self.above
            ):
                return False
        comma = rb'"[^",\n]*\d,\d' if separator == "," else rb",(?<=\d,)\d"
        others = [comma] if decimal != "," else []
        if decimal == "," or (decimal is None and separator == ";"):
            others.append(rb"\.(?<=\d\.)\d")
        return not any(re.search(pattern, head) for pattern in others)

    def chunks(
        self, positions: Collection[int], *, small: bool = False
    ) -> Iterator[DelimitedChunk]:
        if small:
            yield from self.sniffed()
        for piece, data, share in self.pieces(_chunk_bytes(positions, small)):
            yield self.chunk([piece], data, share)

    def sniffed(self) -> Iterator[DelimitedChunk]:
        if self.sample is not None:
            yield SniffedChunk(self.text, self.dialect, b"", 0.0, str, self.sample)

    def chunk(self, pieces: Sequence[FileSpan], data: bytes, share: float) -> DelimitedChunk:
        return DelimitedChunk(self.text, self.dialect, data, share, partial(_locate, pieces))

    def pieces(
        self, size: int, skips_totals: bool = True
    ) -> Iterator[tuple[FileSpan, bytes, float]]:
        """Whole rows of about ``size`` bytes, with their place and their share of the file."""
        offset, stop = self.span or (self.start, None)
        with self.text.open(offset) as (read, raw):
            if stop is not None:
                yield FileSpan(self, offset, stop - offset), raw.read(stop - offset), 1.0
                return
            data, done = _close_quote(read(size), read), 0
            while data:
                following = _close_quote(read(size), read)
                # The last rows must share a chunk with whatever stands under them.
                if following and (len(following) < size // 8 or not self._edges.trimmed(following)):
                    data += following
                    continue
                if not following:
                    data = self._ending(offset, data, skips_totals)
                self.text.check_unchanged()
                here = self.text.size if raw.closed else min(raw.tell(), self.text.size)
                if data:
                    yield FileSpan(self, offset, len(data)), data, (here - done) / self.text.size
                offset, data, done = offset + len(data), following, here

    def _ending(self, offset: int, data: bytes, skips_totals: bool) -> bytes:
        """The last chunk without its notes, totals and empty lines."""
        if (key := (offset, skips_totals)) not in self._last_lengths:
            self._last_lengths[key] = self._edges.rows_length(offset, data, skips_totals)
        data = data[: self._last_lengths[key]]
        if len(self.headings) > 1 and data[-3:].endswith((b"\n\n", b"\n\r\n")):
            data = data.rstrip(b"\r\n")
        return data + b"\n" if data and not data.endswith(b"\n") else data

    @cached_property
    def _last_lengths(self) -> dict[tuple[int, bool], int]:
        return {}

    def without_first_totals(self, head: bytes, is_all: bool) -> "DelimitedTable":
        n_bytes = self._edges.first_totals_length(head, is_all)
        return replace(self, start=self.start + n_bytes) if n_bytes else self

    @property
    def _edges(self) -> Edges:
        return Edges(
            self.text,
            self.dialect,
            len(self.above),
            self.n_edge_lines,
            self.remarks,
            totals=lambda: self._totals,
            locate=lambda offset: _locate([FileSpan(self, offset, 1)], 0),
        )

    @cached_property
    def _totals(self) -> Totals:
        columns = {str(k): k for k in columns_to_add(self.dialect.splitter.numeric)}
        whole = replace(self, start=len(self.above), span=None)
        pieces = whole.pieces(CHUNK_BYTES, skips_totals=False)
        chunks = (whole.chunk([piece], data, share) for piece, data, share in pieces)
        blocks = (self.spelling.parse(chunk.verbatim(columns), columns)[0].T for chunk in chunks)
        return find_totals(blocks, self.name)

    @cached_property
    def has_totals(self) -> bool:
        """Whether a short table has totals, which makes them likely in others like it."""
        return self.text.size < _SAMPLE_BYTES and self._totals != Totals()

    def split(self) -> Sequence["DelimitedTable"]:
        """Cut before lines that are whole rows. A cut inside quotes would fail to parse."""
        if not self.text.is_plain or isinstance(self.text.content, bytes):
            return [self]
        edges, last = [self.start], self.text.size - PART_BYTES // 8
        with self.text.open() as (read, raw):
            while raw.seek(edges[-1] + PART_BYTES) < last:
                read(0)
                while (line := read(0)) and not self._is_whole_row(line):
                    pass
                if raw.tell() >= last:
                    break
                edges.append(raw.tell())
        return [
            replace(self, sample=None, span=(a or 0, b), remarks=dict(self.remarks))
            for a, b in pairwise([*edges, None])
        ]

    def _is_whole_row(self, line: bytes) -> bool:
        is_bare = self.dialect.separator == " " and b'"' not in line
        return is_bare or is_regular(line, self.dialect.separator, len(self.headings), 1)


@dataclass(frozen=True)
class DelimitedFiles:
    """Text files of one dialect as one table, so that small ones share a chunk."""

    tables: Sequence[DelimitedTable]
    annotations = NO_ANNOTATIONS

    @property
    def name(self) -> str:
        return self.tables[0].name

    @property
    def headings(self) -> Sequence[str]:
        return self.tables[0].headings

    @property
    def spelling(self) -> Spelling:
        return self.tables[0].spelling

    @property
    def remarks(self) -> list[Caution]:
        return [remark for table in self.tables for remark in table.remarks]

    def other_types(self, columns: Mapping[str, int]) -> Collection[str]:
        return ()

    def chunks(
        self, positions: Collection[int], *, small: bool = False
    ) -> Iterator[DelimitedChunk]:
        if small:
            yield from self.tables[0].sniffed()
        size = _chunk_bytes(positions, small)
        waiting: list[tuple[FileSpan, bytes, float]] = []
        n_waiting = 0
        for item in (item for table in self.tables for item in table.pieces(size)):
            # A quote left open must not reach into the next file.
            is_open = b'"' in item[1] and count_bytes(item[1], '"') % 2
            if waiting and n_waiting + len(item[1]) > size:
                yield self._joined(waiting)
                waiting, n_waiting = [], 0
            waiting.append(item)
            n_waiting += size if is_open else len(item[1])
        if waiting:
            yield self._joined(waiting)

    def _joined(self, items: Sequence[tuple[FileSpan, bytes, float]]) -> DelimitedChunk:
        pieces, data, shares = zip(*items, strict=True)
        return pieces[0].table.chunk(pieces, b"".join(data), sum(shares) / len(self.tables))

    def split(self) -> Sequence["DelimitedTable | DelimitedFiles"]:
        parts: list[DelimitedTable | DelimitedFiles] = []
        small: list[DelimitedTable] = []
        n_bytes = 0
        for table in self.tables:
            is_small = table.text.size < PART_BYTES // 8
            if small and (not is_small or n_bytes > PART_BYTES // 8):
                parts.append(DelimitedFiles(small))
                small, n_bytes = [], 0
            if is_small:
                small.append(table)
                n_bytes += table.text.size
            else:
                parts += table.split()
        return [*parts, DelimitedFiles(small)] if small else parts


def _chunk_bytes(positions: Collection[int], small: bool) -> int:
    return max(CHUNK_BYTES, _BYTES_PER_COLUMN * len(positions)) // (128 if small else 1)


def _locate(pieces: Sequence[FileSpan], row: int) -> str:
    """The file and line of a row of a chunk. Only an error pays for counting lines."""
    for table, offset, length in pieces:
        with table.text.open(offset) as (read, _):
            data = read(length - 1)
        lines = records(
            b"\n".join(data.split(b"\n")[: data.count(b"\n", 0, length - 1) + 1]) + b"\n",
            table.dialect,
        )
        if row < len(lines):
            with table.text.open() as (read, _):
                n_above = 0
                while offset > 0 and (data := read(CHUNK_BYTES)):
                    n_above += data.count(b"\n", 0, offset)
                    offset -= len(data)
            return f"{table.name}, line {n_above + lines[row].number:,}"
        row -= len(lines)
    return pieces[-1].table.name


def _close_quote(data: bytes, read: Reader) -> bytes:
    """Read on to the end of a quoted field that holds a line break."""
    if b'"' not in data or count_bytes(data, '"') % 2 == 0:
        return data
    more = bytearray()
    while len(more) < _LONGEST_QUOTE and (line := read(0)):
        more += line
        if line.count(b'"') % 2:
            break
    return data + more
