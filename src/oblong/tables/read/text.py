"""The bytes of a text file, unpacked and in UTF-8."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from typing import IO, Any

from oblong.core.errors import InputError, quote_names
from oblong.core.files import Stamp
from oblong.core.option_names import option

MAX_LINE_BYTES = 2**26
# Reads some bytes, and the rest of the line that they end in.
Reader = Callable[[int], bytes]


def _open_zstd(raw: IO[bytes]) -> Any:
    import pyarrow as pa

    return io.BufferedReader(pa.CompressedInputStream(raw, "zstd"))


def _open_zip(raw: IO[bytes]) -> Any:
    archive = zipfile.ZipFile(raw)
    names = [member.filename for member in archive.infolist() if not member.is_dir()]
    names = [name for name in names if not PurePath(name).name.startswith(".")]  # macOS adds those.
    if len(names) != 1:
        raise InputError(f"it holds {len(names):,} files, not one: {quote_names(names)}")
    return archive.open(names[0])


_UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
    ".zip": _open_zip,
}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@dataclass(frozen=True)
class Text:
    """A file, or bytes in memory, read as UTF-8 with line feeds. Offsets count those bytes."""

    name: str
    content: Stamp | bytes
    encoding: str
    recode: bool = False

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.size

    @property
    def unpacker(self) -> Callable[[IO[bytes]], Any] | None:
        return _UNPACKERS.get("." + self.name.rpartition(".")[2].lower())

    @property
    def is_plain(self) -> bool:
        """Whether offsets are those of the file itself."""
        return not (self.recode or self.unpacker)

    @contextmanager
    def open_bytes(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The unpacked stream, and the raw file under it."""
        with ExitStack() as stack:
            content = self.content
            raw = io.BytesIO(content) if isinstance(content, bytes) else content.path.open("rb")
            stack.enter_context(raw)
            if not isinstance(content, bytes):
                stack.enter_context(content.unchanged())
            try:
                stream = stack.enter_context(self.unpacker(raw)) if self.unpacker else raw
            except (InputError, RuntimeError, *_DAMAGE) as error:  # RuntimeError is a password.
                raise InputError(f"Cannot unpack {self.name}: {error}.") from error
            try:
                with self.decoding():
                    yield stream, raw
            except _DAMAGE as error:
                raise InputError(f"{self.name} is damaged: {error}.") from error

    @contextmanager
    def open(self, offset: int = 0) -> Iterator[tuple[Reader, IO[bytes]]]:
        """A reader that starts at the line at ``offset``, and the raw file under it."""
        with self.open_bytes() as (unpacked, raw):
            stream: Any = io.TextIOWrapper(unpacked, self.encoding) if self.recode else unpacked

            def read(size: int) -> bytes:
                if size and stream is raw:  # Find the line's end first, to read with no copy.
                    here = raw.seek(size, io.SEEK_CUR) - size
                    size += len(read(0))
                    raw.seek(here)
                    return raw.read(max(0, min(size, self.size - here)))
                start, rest = stream.read(size), stream.readline(MAX_LINE_BYTES)
                if len(rest) == MAX_LINE_BYTES:
                    raise InputError(f"{self.name} has a line over {MAX_LINE_BYTES >> 20} MB long.")
                return (start + rest).encode() if self.recode else start + rest

            if stream is raw:
                raw.seek(offset)
            else:  # Sizes may count characters here, of up to four bytes each.
                while offset > 0 and (skipped := read(min(offset // 8, MAX_LINE_BYTES // 8))):
                    offset -= len(skipped)
            yield read, raw

    def check_unchanged(self) -> None:
        if isinstance(self.content, Stamp):
            self.content.check()

    @contextmanager
    def decoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise InputError(
                f"{self.name} is not {self.encoding.upper()} text. Name its encoding with "
                f"{option('encoding')}, such as cp1252 or utf-16."
            ) from error
