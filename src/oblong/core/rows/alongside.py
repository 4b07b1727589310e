"""A second summary that shares the next pass over some rows, whoever makes it."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from oblong.core.rows.block import Block
from oblong.core.rows.passes import Part, Rows

Extra = TypeVar("Extra")


class Alongside(Rows, Generic[Extra]):
    """The same rows. ``found`` is None until a pass has been made."""

    def __init__(
        self,
        rows: Rows,
        summarise: Callable[[Block], Extra],
        merge: Callable[[Extra, Extra], Extra],
    ) -> None:
        self.rows, self.summarise, self.merge = rows, summarise, merge
        self.variables, self.in_memory = rows.variables, rows.in_memory
        self.is_expanded = rows.is_expanded
        self.found: Extra | None = None

    def reduce(
        self,
        summarise: Callable[[Block], Part],
        merge: Callable[[Part, Part], Part],
        description: str = "Fitting",
        *,
        longest: int | None = None,
    ) -> Part:
        if self.found is not None:
            return self.rows.reduce(summarise, merge, description, longest=longest)
        both = partial(_summarise_both, summarise, self.summarise)
        merges = partial(merge_pairs, merge, self.merge)
        result, self.found = self.rows.reduce(both, merges, description, longest=longest)
        return result

    def expect_one_pass(self) -> None:
        self.rows.expect_one_pass()

    def expect_one_pass_if(self, test: Callable[[Block], bool]) -> None:
        self.rows.expect_one_pass_if(test)

    def count(self) -> int:
        return self.rows.count()


def _summarise_both(
    first: Callable[[Block], Any], second: Callable[[Block], Any], block: Block
) -> tuple[Any, Any]:
    return first(block), second(block)


def merge_pairs(
    first: Callable[[Any, Any], Any],
    second: Callable[[Any, Any], Any],
    left: tuple[Any, Any],
    right: tuple[Any, Any],
) -> tuple[Any, Any]:
    """With ``functools.partial``, the merge of summaries that have two parts."""
    return first(left[0], right[0]), second(left[1], right[1])
