"""CSV and its kin, cut into chunks of whole rows that are parsed apart from each other."""

import csv
import gzip
import io
import re
import zlib
from codecs import BOM_UTF8, lookup
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from oblong.core.errors import InputError
from oblong.core.option_names import option
from oblong.core.records import Array
from oblong.core.rows.labels import encode_labels
from oblong.tables.read.cells import Cells, ReadOptions, columns_of
from oblong.tables.read.dialect import MAX_LINE_BYTES, Dialect, records, sniff
from oblong.tables.read.spelling import MISSING_LABELS, read_numbers, tell_kinds, without_codes

CHUNK_BYTES = 2**23
PART_BYTES = 2**26
_BYTES_PER_COLUMN = 2**12
_SAMPLE_BYTES = 2**16
_LONGEST_QUOTE = 2**20
_TOTAL = re.compile(rb'(?i)(?:^|[,;|\t])[ "]*((?:grand )?totals?|sum):?[ "]*[,;|\t]')


@dataclass(frozen=True)
class Text:
    """A file, or bytes in memory, read as UTF-8 with line feeds. Offsets count those bytes."""

    name: str
    content: Path | bytes
    encoding: str
    recode: bool = False

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    @property
    def is_gzip(self) -> bool:
        return self.name.lower().endswith(".gz")

    @contextmanager
    def open(self) -> Iterator[tuple[Callable[[int], bytes], IO[bytes]]]:
        """Give a function that reads some bytes and the rest of their line, and the raw file."""
        with ExitStack() as stack:
            content = self.content
            raw = io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")
            stream: Any = stack.enter_context(raw)
            if self.is_gzip:
                stream = stack.enter_context(gzip.open(stream))
            if self.recode:
                stream = stack.enter_context(io.TextIOWrapper(stream, self.encoding))

            def read(size: int) -> bytes:
                if size and stream is raw:  # Find the line's end first, to read with no copy.
                    here = raw.seek(size, io.SEEK_CUR) - size
                    size += len(read(0))
                    raw.seek(here)
                    return raw.read(size)
                start, rest = stream.read(size), stream.readline(MAX_LINE_BYTES)
                if len(rest) == MAX_LINE_BYTES:
                    raise InputError(f"{self.name} has a line over {MAX_LINE_BYTES >> 20} MB long.")
                return (start + rest).encode() if self.recode else start + rest

            with self.explaining():
                yield read, raw

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise InputError(
                f"{self.name} is not {self.encoding.upper()} text. Name its encoding with "
                f"{option('encoding')}, such as cp1252 or utf-16."
            ) from error
        except (EOFError, zlib.error, gzip.BadGzipFile, csv.Error) as error:
            raise InputError(f"{self.name} is damaged or is not a table: {error}.") from error


def open_delimited(name: str, content: Path | bytes, options: ReadOptions) -> "DelimitedTable":
    try:
        "".encode(options.encoding)
    except (LookupError, ValueError) as error:
        raise InputError(f"{options.encoding!r} is not a known encoding.") from error
    text = Text(name, content, options.encoding, lookup(options.encoding).name != "utf-8")
    with text.open() as (_, raw), gzip.open(raw) if text.is_gzip else raw as stream:
        opening = stream.read(_SAMPLE_BYTES)
    if b"\r" in opening and b"\n" not in opening:  # As old Macs end their lines.
        text = replace(text, recode=True)
    with text.open() as (read, _):
        head = read(_SAMPLE_BYTES)
        head += b"".join(read(0) for _ in range(4))  # A few rows, however long they are.
        head = _close_quote(head, read)
        lines = [line.decode() for line in head.splitlines(keepends=True)]
        if not lines:
            raise InputError(f"{name} is empty.")
        dialect = sniff([lines[0].removeprefix(BOM_UTF8.decode()), *lines[1:]], name, options)
    start = sum(len(line.encode()) for line in lines[: dialect.n_lines_above])
    return DelimitedTable(text, dialect, options.missing, start)


@dataclass(frozen=True)
class DelimitedTable:
    """The rows of a text table that lie between two offsets."""

    text: Text
    dialect: Dialect
    missing: tuple[str, ...]
    start: int
    stop: int | None = None

    @property
    def name(self) -> str:
        return self.text.name

    @property
    def headings(self) -> Sequence[str]:
        return self.dialect.headings

    def chunks(
        self, positions: Collection[int], *, small: bool = False
    ) -> Iterator["DelimitedChunk"]:
        size = max(CHUNK_BYTES, _BYTES_PER_COLUMN * len(positions)) // (128 if small else 1)
        offset, done, total = self.start, 0, self.text.size
        with self.text.open() as (read, raw):
            if self._is_plain:
                raw.seek(offset)
            else:  # Sizes count characters here, so go a line at a time.
                skipped = 0
                while skipped < offset and (line := read(0)):
                    skipped += len(line)
            if self.stop is not None:
                yield DelimitedChunk(self, offset, raw.read(self.stop - offset), 1.0)
                return
            data = _close_quote(read(size), read)
            while data:
                following = _close_quote(read(size), read)
                if not following:
                    data = self._ending(data)
                if data:
                    yield DelimitedChunk(self, offset, data, (raw.tell() - done) / total)
                offset, data, done = offset + len(data), following, raw.tell()

    def _ending(self, data: bytes) -> bytes:
        """The last chunk without its empty lines. A row of totals would pass for an observation."""
        last = data.rstrip(b' \t\r\n,;|"').rpartition(b"\n")[2]
        if (total := _TOTAL.search(last)) and self._count(total[1]) == 1:
            raise InputError(
                f"{self.name} ends with a row labelled {total[1].decode()!r}, which looks like "
                "totals and not an observation. Delete that row."
            )
        if len(self.headings) > 1:
            data = data.rstrip(b"\r\n")
        return data + b"\n" if data and not data.endswith(b"\n") else data

    def _count(self, word: bytes) -> int:
        """How often a word comes up below the header: one that repeats is an ordinary level."""
        with self.text.open() as (read, _):
            blocks = iter(partial(read, CHUNK_BYTES), b"")
            above = "".join(self.headings).encode().count(word)
            return sum(block.count(word) for block in blocks) - above

    @property
    def _is_plain(self) -> bool:
        return not (self.text.recode or self.text.is_gzip)

    def split(self) -> Sequence["DelimitedTable"]:
        """Cut before lines that are whole rows. A cut inside quotes would fail to parse."""
        if not self._is_plain or isinstance(self.text.content, bytes):
            return [self]
        edges = [self.start]
        with self.text.open() as (read, raw):
            while raw.seek(edges[-1] + PART_BYTES) < self.text.size:
                read(0)
                while (line := read(0)) and not _is_regular(line, self.dialect, 1):
                    pass
                if raw.tell() >= self.text.size:
                    break
                edges.append(raw.tell())
        return [replace(self, start=a, stop=b) for a, b in pairwise([*edges, None])]  # type: ignore[arg-type]

    def locate(self, offset: int, row: int) -> str:
        """The line of a row of the chunk at ``offset``. Only an error pays for counting lines."""
        with self.text.open() as (read, _):
            n_lines, data = 0, b""
            while offset > 0 and (data := read(CHUNK_BYTES)):
                n_lines += data.count(b"\n", 0, offset)
                offset -= len(data)

            def lines() -> Iterator[str]:
                block = data[len(data) + offset :] or read(CHUNK_BYTES)
                while block:
                    yield from _lines(block)
                    block = read(CHUNK_BYTES)

            line, _fields = next(islice(self.records(lines()), row, None))
        return f"{self.name}, line {n_lines + line:,}"

    def records(self, lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
        if len(self.headings) == 1:  # With one column, an empty line is a missing value.
            lines = (line if line.strip() else '""' for line in lines)
        return records(lines, self.dialect.separator)


def _lines(data: bytes) -> Iterator[str]:
    return io.StringIO(data.decode(), newline="")


def _count(data: bytes, character: str) -> int:
    """Ten times as fast as ``bytes.count``, and it releases the GIL."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _may_pad_numbers(data: bytes, separator: str) -> bool:
    """Whether any field starts with a plus, or with a zero and another digit."""
    if re.match(rb"0\d|[+]", data):
        return True
    codes, step = np.frombuffer(data, np.uint8), 2**17  # Steps that stay in the CPU's cache.
    for piece in (codes[k : k + step + 2] for k in range(0, len(codes), step)):
        before, first, second = piece[:-2], piece[1:-1], piece[2:]
        # Line ends, blanks and quotes all come before the other printing characters.
        starts = (before == ord(separator)) | (before <= ord('"'))
        if (starts & ((first == ord("0")) & (second - ord("0") < 10) | (first == ord("+")))).any():
            return True
    return False


def _close_quote(data: bytes, read: Callable[[int], bytes]) -> bytes:
    """Read on to the end of a quoted field that holds a line break."""
    if b'"' not in data or _count(data, '"') % 2 == 0:
        return data
    more = bytearray()
    while len(more) < _LONGEST_QUOTE and (line := read(0)):
        more += line
        if line.count(b'"') % 2:
            break
    return data + more


def _is_regular(data: bytes, dialect: Dialect, n_rows: int) -> bool:
    """Whether every row has one field for each heading, with quotes only around whole fields."""
    codes, width = np.frombuffer(data, np.uint8), len(dialect.headings)
    is_end = (codes == ord(dialect.separator)) | (codes == ord("\n"))
    if b'"' in data:
        is_quote = codes == ord('"')
        before_opening = np.flatnonzero(is_quote)[::2] - 1
        if not (is_end[before_opening] | is_quote[before_opening]).all():
            return False
        is_end &= ~np.logical_xor.accumulate(is_quote)
    ends = np.flatnonzero(is_end)
    return len(ends) == n_rows * width and bool((codes[ends[width - 1 :: width]] == 10).all())


@dataclass(frozen=True)
class DelimitedChunk:
    """Polars parses the regular chunks. It misreads the others, so the csv module takes those."""

    table: DelimitedTable
    offset: int
    data: bytes
    share: float

    def read(self, numbers: Mapping[str, int], labels: Mapping[str, int]) -> Cells:
        table, blank = self.table, None
        locate = partial(table.locate, self.offset)
        frame = None
        # Polars takes a point for a decimal mark even when told that commas are.
        if not ((table.dialect.decimal == "," and b"." in self.data) or numbers.keys() & labels):
            frame = self._parse_typed(numbers, labels)
        if frame is not None:
            values = columns_of(frame.drop(labels) if labels else frame)
        else:
            frame, blank = self._text({**numbers, **labels})
            values = read_numbers(
                frame[list(numbers)], table.dialect.decimal, table.missing, locate
            )
        absent = (*MISSING_LABELS, *table.missing)
        coded = {name: encode_labels(frame[name], absent) for name in labels}
        return Cells(frame.height, without_codes(values, table.missing), coded, locate, blank)

    def _parse_typed(
        self, numbers: Mapping[str, int], labels: Mapping[str, int]
    ) -> pl.DataFrame | None:
        """Labels that are whole numbers are read as integers, unless 007 might pass for 7."""
        dialect, columns = self.table.dialect, {**numbers, **labels}
        dtypes: dict[str, Any] = dict.fromkeys(numbers, pl.Float64())
        whole = [name for name, position in labels.items() if position in dialect.whole]
        if whole and not _may_pad_numbers(self.data, dialect.separator):
            integers = dict.fromkeys(whole, pl.Int64())
            frame = self._parse(columns, dtypes | integers, dialect.common_missing)
            if frame is not None and not any(frame[name].lt(0).any() for name in whole):
                return frame
        return self._parse(columns, dtypes, dialect.common_missing)

    def kinds(self, columns: Mapping[str, int]) -> dict[str, bool]:
        return tell_kinds(self.verbatim(columns), self.table.dialect.decimal, self.table.missing)

    def verbatim(self, columns: Mapping[str, int]) -> pl.DataFrame:
        return self._text(columns)[0][list(columns)]

    def _text(self, columns: Mapping[str, int]) -> tuple[pl.DataFrame, Array | None]:
        frame = self._parse(columns, {}, [])
        return self._parse_irregular(columns) if frame is None else (frame, None)

    def _parse(
        self, columns: Mapping[str, int], dtypes: Mapping[str, Any], missing: list[str]
    ) -> pl.DataFrame | None:
        """Some columns, as text unless ``dtypes`` has them; None if Polars cannot be trusted."""
        dialect, text = self.table.dialect, pl.String()
        width = len(dialect.headings)
        fields: list[tuple[str, Any]] = [(f"\0{k}", text) for k in range(width)]
        for name, position in columns.items():
            fields[position] = (name, dtypes.get(name, text))
        selection = sorted({*columns.values(), width - 1})
        try:
            frame = pl.read_csv(
                self.data,
                has_header=False,
                schema=dict(fields),
                columns=None if len(selection) == width else selection,
                separator=dialect.separator,
                decimal_comma=dialect.decimal == ",",
                null_values=missing or None,
            )
        except pl.exceptions.PolarsError:
            return None
        # A short row ends in a null. With none of those, a long row shows in the separators' count.
        last, n_separators = frame.to_series(-1), frame.height * (width - 1)
        if width - 1 not in columns.values():
            frame = frame.drop(last.name)
        if not last.has_nulls() and b'"' not in self.data:
            return frame if _count(self.data, dialect.separator) == n_separators else None
        if last.has_nulls() and (last.is_null() & frame.to_series(0).is_null()).any():
            blank = re.compile(rb'\n[ "%b]*\r?\n' % re.escape(dialect.separator.encode()))
            if blank.match(b"\n" + self.data[: 4 * width]) or blank.search(self.data):
                return None
        return frame if _is_regular(self.data, dialect, frame.height) else None

    def _parse_irregular(self, columns: Mapping[str, int]) -> tuple[pl.DataFrame, Array]:
        table = self.table
        width = len(table.headings)
        n_named = 1 + max(k for k, heading in enumerate(table.headings) if heading.strip())
        with table.text.explaining():
            # The last line shows whether a quote was left open, since it would be swallowed.
            *rows, end = (fields for _, fields in table.records(_lines(self.data + b"\0\n")))
        if end != ["\0"]:
            raise InputError(f"{table.locate(self.offset, len(rows))}: a quote is never closed.")
        blank = np.array([not "".join(fields).strip() for fields in rows], dtype=bool)
        for row, fields in enumerate(rows):
            if len(fields) == width:
                continue
            if not blank[row] and (len(fields) < n_named or "".join(fields[width:]).strip()):
                raise InputError(
                    f"{table.locate(self.offset, row)} has {len(fields):,} field(s) but the header "
                    f"has {n_named:,}. Correct or delete the line that starts {fields[0][:40]!r}."
                )
            fields += [""] * (width - len(fields))
        cells = {name: [fields[k] or None for fields in rows] for name, k in columns.items()}
        return pl.DataFrame(cells, schema=dict.fromkeys(columns, pl.String)), blank
