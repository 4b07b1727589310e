"""Passes over Dask partitions: each is summarised where it lies, and summaries meet in a tree."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from oblong.core.rows.passes import Part, merge_all

_FAN_IN = 4


def reduce_partitions(
    summarise: Callable[..., Part | None],
    merge: Callable[[Part, Part], Part],
    arguments: Iterable[tuple[Any, ...]],
) -> Part | None:
    """Merge ``summarise(*each)`` in order on Dask's current scheduler. None stands for no rows."""
    from dask.delayed import delayed

    # Wrapped in a partial, a function's own arguments are not searched for Dask objects.
    leaf = delayed(partial(_call, summarise), name="summarise")
    branch = delayed(partial(_merge_present, merge), name="merge")
    parts = [leaf(*each) for each in arguments]
    while len(parts) > 1:
        parts = [branch(*parts[k : k + _FAN_IN]) for k in range(0, len(parts), _FAN_IN)]
    return parts[0].compute() if parts else None


def _call(function: Callable[..., Part], *arguments: Any) -> Part:
    return function(*arguments)


def _merge_present(merge: Callable[[Part, Part], Part], *parts: Part | None) -> Part | None:
    present = [part for part in parts if part is not None]
    return merge_all(present, merge) if present else None
