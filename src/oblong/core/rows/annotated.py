"""AnnData objects, known by their attributes so that anndata need not be loaded."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np

from oblong.core.errors import InputError

CELL = "cell"  # The name of the cells' names, if their index has none.


def is_anndata(data: Any) -> bool:
    return hasattr(type(data), "var_names") and hasattr(type(data), "obs")


def matrix_of(data: Any, name: str = "The AnnData object") -> Any:
    """``X`` in memory, as an array or a sparse matrix. Layers and ``raw`` are not read."""
    if (values := data.X) is None:
        raise InputError(f"{name} has no X. Put the layer to use there.")
    if hasattr(values, "to_memory"):
        return values.to_memory()
    return values if hasattr(values, "tocsr") else np.asarray(values)


def distinct_names(names: Sequence[str], taken: Iterable[str] = ()) -> list[str]:
    """The names, with -1, -2... after each repeat, as scanpy has them."""
    used = set(taken)
    reserved, distinct = used | set(names), []
    for name in names:
        if name in used:
            name = next(new for k in count(1) if (new := f"{name}-{k}") not in reserved)
            reserved.add(name)
        used.add(name)
        distinct.append(name)
    return distinct
