"""Parsed cells, kept so that later passes need not parse them again."""

import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO

from oblong.tables.read.cells import Cells

CACHE_BYTES = 2**27


@dataclass(frozen=True)
class _OnDisk:
    offset: int
    locate: Callable[[int], str]  # It may hold a whole table, so it stays out of the file.


class CellCache:
    """Holds cells in memory if they fit, and otherwise, if it ``spills``, in a temporary file.

    ``spills`` is asked once, with the first cells. The file has no name and only its owner may
    open it, so it goes when the process does. A cache that runs out of room drops everything, and
    ``is_whole`` turns false.
    """

    def __init__(self, spills: Callable[[Cells], bool]) -> None:
        self.spills, self.is_whole = spills, True
        self._held: list[tuple[Cells, float]] = []
        self._spilled: list[tuple[_OnDisk, float]] = []
        self._n_bytes, self._done, self._room = 0, 0.0, 0
        self._file: IO[bytes] | None = None

    def add(self, cells: Cells, share: float) -> None:
        """Keep the next cells, which are ``share`` of all that will come."""
        if not self.is_whole:
            return
        self._held.append((cells, share))
        self._n_bytes, self._done = self._n_bytes + cells.n_bytes, self._done + share
        # Memory is given up as soon as the rows so far point to a total well past the limit.
        fits = self._n_bytes <= CACHE_BYTES * min(1, 2 * self._done)
        if self._file is None and (fits or share == 1):  # A lone chunk is in memory anyway.
            return
        try:
            self.is_whole = self._spill()
        except OSError:
            self.is_whole = False
        self._held.clear()
        if not self.is_whole and self._file is not None:
            _close(self._file)

    def _spill(self) -> bool:
        if self._file is None:
            if not self.spills(self._held[0][0]):
                return False
            # Other programs need the disk too.
            self._room = shutil.disk_usage(tempfile.gettempdir()).free // 2
            self._file = tempfile.TemporaryFile(prefix="oblong-")  # noqa: SIM115
            weakref.finalize(self, _close, self._file)
        if self._n_bytes > self._room:
            return False
        for cells, share in self._held:
            self._spilled.append((_OnDisk(self._file.tell(), cells.locate), share))
            pickle.dump(replace(cells, locate=str), self._file, protocol=5)
        self._file.flush()
        return True

    def __iter__(self) -> Iterator[tuple[Cells, float]]:
        yield from self._held
        for stored, share in self._spilled:
            assert self._file is not None
            self._file.seek(stored.offset)
            yield replace(pickle.load(self._file), locate=stored.locate), share


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing flushes, which fails again on a full disk.
        file.close()
