"""Summaries that grow with the rows, kept on disk when the rows themselves come from there."""

import operator
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Generic, TypeVar

from oblong.core.errors import InputError
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.core.threads import map_threads

Item = TypeVar("Item")
Mapped = TypeVar("Mapped")


@dataclass(frozen=True)
class _OnDisk:
    offset: int


class Shelf(Generic[Item]):
    """Items to go through again and again, in memory or in a temporary file without a name.

    A copy that is sent to another process has no file, so its items travel back in memory.
    """

    def __init__(self, on_disk: bool) -> None:
        self.on_disk = on_disk
        self.tickets: list[Any] = []
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None

    def __reduce__(self) -> Any:
        return Shelf, (False,)

    @classmethod
    def of(cls, rows: Rows, summarise: Callable[[Block], Item], description: str) -> "Shelf[Item]":
        """One item for each block, from one pass."""
        shelf = cls(not rows.in_memory)
        shelf.tickets = rows.reduce(partial(_shelved, shelf, summarise), operator.add, description)
        return shelf

    def map(self, change: Callable[[Item], Mapped]) -> "Shelf[Mapped]":
        """The changed items, kept where these are."""
        shelf = Shelf[Mapped](self.on_disk)
        shelf.tickets = list(map_threads(lambda item: shelf.put(change(item)), self))
        return shelf

    def add(self, item: Item) -> None:
        self.tickets.append(self.put(item))

    def put(self, item: Item) -> Any:
        """The item's ticket, which the caller adds to ``tickets`` in the order that it wants."""
        if not self.on_disk:
            return item
        with self._lock:
            try:
                if self._file is None:
                    self._file = tempfile.TemporaryFile(prefix="oblong-")  # noqa: SIM115
                    weakref.finalize(self, close_quietly, self._file)
                ticket = _OnDisk(self._file.seek(0, 2))
                pickle.dump(item, self._file, protocol=5)
                self._file.flush()
            except OSError as error:
                raise InputError(
                    f"This fit keeps its rows in {tempfile.gettempdir()}, and cannot write there "
                    f"({error.strerror}). Set TMPDIR to a folder with more room."
                ) from error
        return ticket

    def __len__(self) -> int:
        return len(self.tickets)

    def __getitem__(self, position: int) -> Item:
        return self._get(self.tickets[position])

    def __iter__(self) -> Iterator[Item]:
        return map(self._get, self.tickets)

    def _get(self, ticket: Any) -> Item:
        if not isinstance(ticket, _OnDisk):
            return ticket
        assert self._file is not None
        with self._lock:
            self._file.seek(ticket.offset)
            return pickle.load(self._file)


def _shelved(shelf: Shelf[Item], summarise: Callable[[Block], Item], block: Block) -> list[Any]:
    return [shelf.put(summarise(block))]


def close_quietly(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing flushes, which fails again on a full disk.
        file.close()
