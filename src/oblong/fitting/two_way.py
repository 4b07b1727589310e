"""Noticing a staggered treatment in a two-way fit, whose slope then need not be its effect.

That slope weighs some effects negatively (de Chaisemartin and D'Haultfœuille, 2020).
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from oblong.core.errors import InputError
from oblong.core.method import Method
from oblong.core.option_names import on_command_line
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.keys import Keys
from oblong.core.rows.matrix import take_columns
from oblong.core.rows.periods import looks_like_periods, period_ranks
from oblong.core.rows.shelf import Shelf
from oblong.core.rows.variables import Key
from oblong.tables.dataset import Dataset
from oblong.tall.method import ExactMethod

if TYPE_CHECKING:
    from oblong.core.rows.key_index import KeyIndex

_GLANCE = 64  # Rows that spare nearly every table without a 0/1 column a pass.


def staggered_finding(method: Method, dataset: Dataset) -> str:
    """Empty, unless a 0/1 column switches on at different dates and stays on."""
    absorbed = dataset.variables.roles.absorb
    if not isinstance(method, ExactMethod) or len(absorbed) < 2 or dataset.variables.instruments:
        return ""
    fit, names = method.result_, _binary_columns(dataset)
    if not (names := [name for name in names if fit.kept[1 + fit.labels.index(name)]]):
        return ""
    from oblong.linear.absorb.lookup import level_keys

    assert fit.absorbed is not None
    levels = list(map(level_keys, fit.absorbed.categories))
    for name, unit, period in _staggered(dataset, names, levels):
        keys = ":".join(absorbed[unit]), ":".join(period)
        call = f'treatment="{name}", panel=("{keys[0]}", "{keys[1]}")'
        call = f"--treatment {name} --panel {','.join(keys)}" if on_command_line() else call
        return (
            f"{name!r} switches on at different dates, so its slope also compares later with "
            "earlier adopters. It need not be the average effect, or even have its sign. For that "
            f"effect, leave it out of the terms and give {call}."
        )
    return ""


def _binary_columns(dataset: Dataset) -> list[str]:
    plain = [term for term in dataset.design.terms if isinstance(term, str)]
    if not plain:
        return []
    cells = next(dataset.scan.complete_cells(""))
    glance = cells.select(np.arange(0, cells.n_rows, 1 + cells.n_rows // _GLANCE))
    return [name for name in plain if np.isin(glance.numbers[name], (0, 1)).all()]


def _orders(
    absorbed: Sequence[Key], panel: Sequence[Key], levels: Sequence[Keys]
) -> Iterator[tuple[int, Key, Array, bool]]:
    """Each category, a part that may be the period, its levels' ranks, and if it looks like one."""
    for f, (key, keys) in enumerate(zip(absorbed, levels, strict=True)):
        parts = dict(zip(key, keys.parts, strict=True))
        for period in panel[-1:] or [(name,) for name in key]:
            if set(period) <= set(key):
                try:
                    ranks = period_ranks(Keys.of([parts[name] for name in period]))
                except InputError:  # Labels with no order in time.
                    continue
                yield f, period, ranks, looks_like_periods(period[0], parts[period[0]])


def _staggered(
    dataset: Dataset, names: Sequence[str], levels: Sequence[Keys]
) -> Iterator[tuple[str, int, Key]]:
    from oblong.core.rows.key_index import KeyIndex
    from oblong.staggered.timing import Timing

    roles, indexes = dataset.variables.roles, [KeyIndex.of(keys.ids)[0] for keys in levels]
    columns = list(map(dataset.variables.labels.index, names))
    shelf = Shelf.of(dataset, partial(_switches, indexes, columns), "Looking for a treatment")
    is_binary = np.all([checked for _, _, checked in shelf], axis=0)
    orders = sorted(_orders(roles.absorb, roles.panel, levels), key=lambda order: not order[3])
    for f, period, ranks, _ in orders:
        for unit in (g for g, key in enumerate(roles.absorb) if not set(period) & set(key)):
            for j in np.flatnonzero(is_binary):
                parts = ((codes[unit], codes[f], is_on[j]) for codes, is_on, _ in shelf)
                timing = Timing.of(parts, len(levels[unit].ids), ranks)
                if timing.is_staggered and not len(timing.switched_off):
                    yield names[j], unit, period


def _switches(
    indexes: Sequence["KeyIndex"], columns: list[int], block: Block
) -> tuple[Array, Array, Array]:
    """The rows' levels, where each column is 1, and whether it is 0 everywhere else."""
    codes = np.empty((len(indexes), block.X.n_rows), dtype=np.int64)
    for index, keys, out in zip(indexes, block.absorb, codes, strict=True):
        index.find(keys.ids, out)
    values = take_columns(block.X, columns).to_numpy().T
    is_on = np.ascontiguousarray(values == 1)
    return codes.astype(np.int32), is_on, (is_on | (values == 0)).all(axis=1)
