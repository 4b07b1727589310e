"""Dask arrays and frames, given to an estimator's ``fit``, as rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.rows.arguments import as_block, is_frame, key_columns, name_of, name_roles
from oblong.core.rows.block import Block
from oblong.core.rows.inputs import as_matrix, as_vector
from oblong.core.rows.matrix import Matrix, column_labels
from oblong.core.rows.memory import MemoryRows
from oblong.core.rows.partitions import reduce_partitions
from oblong.core.rows.passes import Part, Rows
from oblong.core.rows.variables import KEY_ROLES, Variables

Slot = tuple[str, str]  # A role, or "y", and the name of one of its columns.


class CollectionRows(Rows):
    """Each partition is (its first row's number, X, the vectors that travel apart from X).

    Vectors that come from X's own frame travel as further columns of X. Two graphs over one
    shuffled frame need not give one row order, so they must never be computed apart.
    """

    def __init__(self, X: Any, y: Any, given: Mapping[str, Any]) -> None:
        if X.ndim != 2:
            raise InputError(f"X must have 2 dimensions, not {X.ndim}.")
        if y is None:
            raise InputError("This estimator requires y to be passed, but the target y is None.")
        vectors = {("y", ""): y[y.columns[0]] if is_frame(y) and y.shape[1] == 1 else y}
        for role, values in given.items():
            if role in KEY_ROLES:
                vectors |= {
                    (role, name): value for name, value in key_columns(values, role).items()
                }
            elif values is not None:
                vectors[role, ""] = values
        names = [str(name) for name in X.columns] if is_frame(X) else None
        labels = column_labels(names, X.shape[1])
        self.variables = Variables(
            labels, is_frame(X), response=name_of(y, "") or None, roles=name_roles(given)
        )
        within = [slot for slot, vector in vectors.items() if _shares_frame(X, vector)]
        apart = [slot for slot in vectors if slot not in within]
        if apart:
            _refuse_shuffled([X, *vectors.values()])
        if is_frame(X):
            X = X.assign(**{f"__oblong_{k}": vectors[slot] for k, slot in enumerate(within)})
            pieces = X.to_delayed()
            counts = reduce_partitions(_length, list.__add__, zip(pieces))
            lengths = tuple(counts or ())
        else:
            X = _with_known_chunks(X).rechunk({1: -1})
            lengths, pieces = X.chunks[0], X.to_delayed().ravel()
        cut = [_cut_like(vectors[slot], slot[0], lengths) for slot in apart]
        partitions = zip(accumulate(lengths[:-1], initial=0), pieces, *cut, strict=True)
        self._partitions = [
            partition for partition, n in zip(partitions, lengths, strict=True) if n
        ]
        self._read = partial(_read_partition, labels, [*within, *apart])
        self._n_rows = sum(lengths)

    def reduce(
        self,
        summarise: Callable[[Block], Part],
        merge: Callable[[Part, Part], Part],
        description: str = "Fitting",
        *,
        longest: int | None = None,
    ) -> Part:
        leaf = partial(_summarise_partition, self._read, summarise, merge, longest)
        result = reduce_partitions(leaf, merge, self._partitions)
        if result is None:
            raise InputError("There are no rows to fit.")
        return result

    def count(self) -> int:
        return self._n_rows


def _length(partition: Any) -> list[int]:
    return [len(partition)]


def _shares_frame(X: Any, vector: Any) -> bool:
    if not (is_frame(X) and hasattr(vector, "to_dask_array")):
        return False
    from dask.dataframe.dask_expr._expr import are_co_aligned

    return bool(are_co_aligned(X.expr, vector.expr))


def _refuse_shuffled(collections: Sequence[Any]) -> None:
    from dask.utils import key_split

    for collection in collections:
        if hasattr(collection, "to_dask_array"):
            collection = collection.optimize(fuse=False)
        graph = collection.__dask_graph__() if hasattr(collection, "__dask_graph__") else None
        steps = set(map(key_split, graph or ()))
        # The steps of Dask's shuffles on disk and between workers, which keep no order.
        if any(step.startswith(("zpartd", "shuffle-transfer", "hash-join")) for step in steps):
            raise InputError(
                "X or y comes from a shuffled Dask frame, whose rows can change order each time "
                "it is computed. Pass X and y as columns of that one frame, or persist() it first."
            )


def _read_partition(
    labels: Sequence[str], slots: Sequence[Slot], start: int, X: Any, *apart: Any
) -> Block:
    within = [X.iloc[:, k] for k in range(len(labels), X.shape[1])]
    matrix = as_matrix(X.iloc[:, : len(labels)] if within else X)
    given: dict[str, Any] = {}
    for (role, name), values in zip(slots, [*within, *apart], strict=True):
        given[role] = given.get(role, {}) | {name: values} if role in KEY_ROLES else values
    y = as_vector(given.pop("y"), "y", matrix.n_rows)
    return as_block(Matrix(matrix.data, matrix.n_rows, labels), y, given, start)


def _summarise_partition(
    read: Callable[..., Block],
    summarise: Callable[[Block], Part],
    merge: Callable[[Part, Part], Part],
    longest: int | None,
    start: int,
    *partition: Any,
) -> Part:
    try:
        block = read(start, *partition)
    except InputError as error:
        raise InputError(f"In the partition that starts at row {start:,}: {error}") from None
    return MemoryRows(block).reduce(summarise, merge, longest=longest)


def _with_known_chunks(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _cut_like(vector: Any, name: str, lengths: tuple[int, ...]) -> Sequence[Any]:
    import dask.array as da

    if hasattr(vector, "to_dask_array"):
        vector = vector.to_dask_array(lengths=True)
    elif not isinstance(vector, da.Array):
        vector = np.full(sum(lengths), vector) if np.isscalar(vector) else np.asarray(vector)
        vector = da.from_array(vector, chunks=-1)
    vector = _with_known_chunks(vector)
    if vector.shape not in ((sum(lengths),), (sum(lengths), 1)):
        raise InputError(f"X has {sum(lengths):,} rows but {name} has shape {vector.shape}.")
    return list(vector.reshape(-1).rechunk((lengths,)).to_delayed())
