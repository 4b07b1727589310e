"""The one way to compute over rows: summarise each block, and merge the summaries."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from oblong.core.errors import InputError
from oblong.core.records import Array
from oblong.core.rows.block import Block, stack_blocks
from oblong.core.rows.variables import Variables

Part = TypeVar("Part")

# Large enough to hide the cost of handing a block to a thread, small enough to share out evenly.
_BLOCK_CELLS = 2**21
_MIN_BLOCK_ROWS = 4096


class DerivedColumns(NamedTuple):
    """``mask`` marks the columns of X that are made from others, such as their squares.

    ``rates[k, j]`` is the average derivative of such a column j in column k.
    """

    mask: Array
    rates: Array


class Rows:
    """A source of blocks that can be passed over any number of times: memory, files or Dask.

    ``in_memory`` says that a pass costs no reading, and that summaries may grow with the rows.
    ``is_expanded`` says that it does not even compute the terms: the blocks stand ready.
    """

    variables: Variables
    in_memory = is_expanded = False

    @property
    def labels(self) -> Sequence[str]:
        """The names of the columns of X."""
        return self.variables.labels

    def reduce(
        self,
        summarise: Callable[[Block], Part],
        merge: Callable[[Part, Part], Part],
        description: str = "Fitting",
        *,
        longest: int | None = None,
    ) -> Part:
        """Make one pass. Earlier rows are merged from the left, in any grouping.

        Both functions must pickle, so use module-level functions and ``functools.partial``.
        Neither may change its arguments, because Dask repeats the work of a lost worker.
        ``longest`` sets the most rows in a block, for work that costs much or little a row.
        """
        raise NotImplementedError

    def expect_one_pass(self) -> None:
        """Say that the next pass is probably the last, so that files keep no copy on disk."""

    def expect_one_pass_if(self, test: Callable[[Block], bool]) -> None:
        """The same if the first rows pass a test, which is made only when a copy is at stake."""

    def derived_columns(self) -> DerivedColumns | None:
        """Only a formula knows of any."""
        return None

    def count(self) -> int:
        return self.reduce(_count, operator.add, "Counting rows")

    def gather(self) -> Block:
        """All the rows as one block in memory."""
        self.expect_one_pass()
        return stack_blocks(self.blocks(), keep_codes=False)

    def blocks(self) -> list[Block]:
        return self.reduce(_listed, operator.add, "Reading")

    def map(
        self,
        change: Callable[[Block], Block],
        variables: Variables | None = None,
        *,
        copies: bool = False,
        longest: int | None = None,
    ) -> "Rows":
        """The same rows, with ``change`` applied to each block as it is passed over.

        If it ``copies`` X in full, blocks stay as short as those of dense columns. A change
        that makes more of a row than that gives the ``longest`` block to pass to it.
        """
        longest = longest or (block_length(len(self.labels)) if copies else None)
        return _MappedRows(self, change, variables or self.variables, longest)


def _count(block: Block) -> int:
    return block.X.n_rows


def _listed(block: Block) -> list[Block]:
    return [block]


class _MappedRows(Rows):
    def __init__(
        self,
        rows: Rows,
        change: Callable[[Block], Block],
        variables: Variables,
        longest: int | None,
    ) -> None:
        self.rows, self.change, self.longest = rows, change, longest
        self.variables, self.in_memory = variables, rows.in_memory

    def reduce(
        self,
        summarise: Callable[[Block], Part],
        merge: Callable[[Part, Part], Part],
        description: str = "Fitting",
        *,
        longest: int | None = None,
    ) -> Part:
        each = partial(_summarise_changed, self.change, summarise)
        longest = min(filter(None, (longest, self.longest)), default=None)
        return self.rows.reduce(each, merge, description, longest=longest)

    def expect_one_pass(self) -> None:
        self.rows.expect_one_pass()


def _summarise_changed(
    change: Callable[[Block], Block], summarise: Callable[[Block], Part], block: Block
) -> Part:
    return summarise(change(block))


def merge_all(parts: Iterable[Part], merge: Callable[[Part, Part], Part]) -> Part:
    """Merge summaries in order, as a balanced tree, holding only a few at once.

    The tree keeps rounding error small, and the work near linear when summaries grow.
    """
    pending: list[Part] = []
    for count, part in enumerate(parts, start=1):
        while count % 2 == 0:
            part, count = merge(pending.pop(), part), count // 2
        pending.append(part)
    if not pending:
        raise InputError("There are no rows to fit.")
    merged = pending.pop()
    while pending:
        merged = merge(pending.pop(), merged)
    return merged


def block_length(n_columns: int, n_held: int | None = None) -> int:
    """The usual most rows in a block. With codes, a row holds fewer numbers than it has columns."""
    width, held = max(n_columns, 16), max(n_held or n_columns, 16)
    # A summary grows as width², so wide blocks are longer, up to what Ctrl-C may wait for.
    long_enough = min(64 * width, 8 * _BLOCK_CELLS // held)
    return max(_MIN_BLOCK_ROWS, _BLOCK_CELLS // held, long_enough)


def row_ranges(n_rows: int, n_columns: int, longest: int | None = None) -> list[slice]:
    """Even ranges of rows, each a fair share of work for one thread."""
    longest = longest or block_length(n_columns)
    n_ranges = max(1, -(-n_rows // longest))
    if n_ranges < 16:  # A power of two shares out evenly on most machines.
        n_ranges = 1 << (n_ranges - 1).bit_length()
    edges = [n_rows * k // n_ranges for k in range(n_ranges + 1)]
    return [slice(edges[k], edges[k + 1]) for k in range(n_ranges)]
