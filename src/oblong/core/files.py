"""Writing a file so that it is either complete or absent, and noticing that one has changed."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

from oblong.core.errors import InputError

PathLike = str | os.PathLike[str]
Kind = Literal["model", "page"]
# How each kind begins. A model is a zip archive whose first member is an array or its description.
_STARTS = {
    "model": re.compile(rb"PK\x03\x04.{26}(0|oblong)\.npy", re.DOTALL),
    "page": re.compile(rb"\s*<(!doctype )?html", re.IGNORECASE),
}


@dataclass(frozen=True)
class Stamp:
    """A file's size and time of change, when it was first opened."""

    path: Path
    size: int
    changed: int

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        status = path.stat()
        return cls(path.absolute(), status.st_size, status.st_mtime_ns)

    def check(self) -> None:
        status = self.path.stat()
        if (status.st_size, status.st_mtime_ns) != (self.size, self.changed):
            raise InputError(
                f"{self.path} changed while it was being read. Run again once it is complete."
            )

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Check after a read, even a failed one, since a change is then the likely cause."""
        try:
            yield
        except Exception:
            self.check()
            raise
        self.check()


def check_output(path: PathLike, inputs: Iterable[PathLike] = (), kind: Kind | None = None) -> None:
    """Refuse a path that cannot take a new file, is an input, or holds another kind of file."""
    target = Path(path).expanduser()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if not target.exists():
        return
    if not target.is_file():
        raise InputError(f"Cannot write {path}: it is not an ordinary file. Give a file name.")
    if any(Path(source).exists() and target.samefile(source) for source in inputs):
        raise InputError(f"Cannot write {path}: it is also an input. Choose another name.")
    if kind is not None:
        with target.open("rb") as file:
            start = file.read(64)
        if start and not _STARTS[kind].match(start):
            raise InputError(
                f"Cannot write {path}: it exists and is not a {kind}. Give the {kind} another name."
            )


@contextmanager
def atomic_write(
    path: PathLike, inputs: Iterable[PathLike] = (), kind: Kind | None = None
) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of ``path`` only if the block finishes."""
    check_output(path, inputs, kind)
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".oblong-{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
