"""Passes over rows in memory, on the thread pool."""

from collections.abc import Callable, Iterable, Iterator

from oblong.core.progress import progress
from oblong.core.rows.block import Block
from oblong.core.rows.passes import Part, Rows, block_length, merge_all, row_ranges
from oblong.core.rows.variables import Variables
from oblong.core.threads import map_threads


class MemoryRows(Rows):
    in_memory = True

    def __init__(self, block: Block, variables: Variables | None = None) -> None:
        self.block = block
        self.variables = variables or Variables(block.X.labels, block.X.names is not None)

    def reduce(
        self,
        summarise: Callable[[Block], Part],
        merge: Callable[[Part, Part], Part],
        description: str = "Fitting",
        *,
        longest: int | None = None,
    ) -> Part:
        X = self.block.X
        ranges = row_ranges(X.n_rows, X.n_columns, longest or block_length(X.n_columns, X.n_held))
        with progress(description, len(ranges)) as advance:
            parts = map_threads(lambda rows: summarise(self.block.select(rows)), ranges)
            return merge_all(_counted(parts, advance), merge)

    def count(self) -> int:
        return self.block.X.n_rows

    def gather(self) -> Block:
        return self.block


def _counted(parts: Iterable[Part], advance: Callable[[float], None]) -> Iterator[Part]:
    for part in parts:
        advance(1)
        yield part
