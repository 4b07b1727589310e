"""A table for a paper as rows of cells, from which every format is written."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """An ``indented`` row is a level, under the row that names its category."""

    label: str
    cells: Sequence[str]
    indented: bool = False


@dataclass(frozen=True)
class Span:
    """A heading over the columns ``start`` to ``stop``. That of the labels is not counted."""

    text: str
    start: int
    stop: int


@dataclass(frozen=True)
class Layout:
    """Rows of ``spans`` stand over the ``head``. Rules set off the ``body`` and the ``foot``."""

    spans: Sequence[Sequence[Span]]
    head: Sequence[str]
    body: Sequence[Row]
    foot: Sequence[Row]
    notes: Sequence[str]
    caption: str | None = None
    label: str | None = None

    def filled(self, spans: Sequence[Span]) -> list[Span]:
        """A row of spans, with an empty one over each column that has none."""
        covered = {k for span in spans for k in range(span.start, span.stop)}
        empty = [Span("", k, k + 1) for k in range(len(self.head)) if k not in covered]
        return sorted([*spans, *empty], key=lambda span: span.start)

    @property
    def grid(self) -> list[list[str]]:
        """The head, the body and the foot, each row starting with its label."""
        return [["", *self.head], *([row.label, *row.cells] for row in (*self.body, *self.foot))]

    @property
    def full_head(self) -> list[str]:
        """Each heading after those that span it, for formats that cannot span."""
        above = [
            [span.text for row in self.spans for span in row if span.start <= k < span.stop]
            for k in range(len(self.head))
        ]
        return [": ".join([*texts, own]) for texts, own in zip(above, self.head, strict=True)]
