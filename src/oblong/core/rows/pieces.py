"""Summaries with an entry for each key, which may number millions."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

Piece = TypeVar("Piece", bound=Sized)


@dataclass(frozen=True)
class Pieces(Generic[Piece]):
    """The summaries of some blocks, kept apart while they hold at most ``room`` entries.

    Combining at every merge would copy each entry once for each level of the tree. This way the
    work stays near linear, and memory within a small multiple of the distinct keys.
    """

    pieces: tuple[Piece, ...]
    combine: Callable[[Sequence[Piece]], Piece]
    room: int

    def merge(self, other: "Pieces[Piece]") -> "Pieces[Piece]":
        pieces = self.pieces + other.pieces
        sizes = list(map(len, pieces))
        # Under 2, so that two pieces which both hold every key, as unsorted rows give, become one.
        if sum(sizes) > max(self.room, 1.5 * max(sizes, default=0)):
            pieces = (self.combine(pieces),)
        return replace(self, pieces=pieces)

    def combined(self) -> Piece:
        return self.pieces[0] if len(self.pieces) == 1 else self.combine(self.pieces)


def merge_each(left: list[Pieces[Piece]], right: list[Pieces[Piece]]) -> list[Pieces[Piece]]:
    return list(map(Pieces.merge, left, right))
