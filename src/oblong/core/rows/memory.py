"""Passes over rows in memory, on the thread pool."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from oblong.core.progress import progress
from oblong.core.rows.block import Block
from oblong.core.rows.passes import DerivedColumns, Part, Rows, block_length, merge_all, row_ranges
from oblong.core.rows.variables import Variables
from oblong.core.threads import Item, map_threads, one_blas_thread


class MemoryRows(Rows):
    in_memory = is_expanded = True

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
        if len(ranges) == 1:
            return _reduce_items(summarise, merge, description, [self.block])
        return _reduce_items(
            lambda within: summarise(self.block.select(within)), merge, description, ranges
        )

    def count(self) -> int:
        return self.block.X.n_rows

    def gather(self) -> Block:
        return self.block


def _reduce_items(
    summarise: Callable[[Item], Part],
    merge: Callable[[Part, Part], Part],
    description: str,
    items: Sequence[Item],
) -> Part:
    if len(items) == 1:  # The machinery below would cost a small table as much as its sums.
        with one_blas_thread():
            return summarise(items[0])
    with progress(description, len(items)) as advance:
        return merge_all(_counted(map_threads(summarise, items), advance), merge)


def _counted(parts: Iterable[Part], advance: Callable[[float], None]) -> Iterator[Part]:
    for part in parts:
        advance(1)
        yield part


class HeldRows(Rows):
    """Another source's blocks, kept from the first pass, so that they are made only once."""

    in_memory = is_expanded = True

    def __init__(self, rows: Rows) -> None:
        self.variables, self._source = rows.variables, rows
        self._blocks: list[Block] = []

    def derived_columns(self) -> DerivedColumns | None:
        return self._source.derived_columns()

    def reduce(
        self,
        summarise: Callable[[Block], Part],
        merge: Callable[[Part, Part], Part],
        description: str = "Fitting",
        *,
        longest: int | None = None,
    ) -> Part:
        blocks = self._blocks = self._blocks or self._source.blocks()
        if longest is not None:
            blocks = [
                block.select(rows)
                for block in blocks
                for rows in row_ranges(block.X.n_rows, 0, longest)
            ]
        return _reduce_items(summarise, merge, description, blocks)
