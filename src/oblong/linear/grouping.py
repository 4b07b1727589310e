"""Grouping rows by any key that can be made from the columns that have a role."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.keys import Keys
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import KEY_ROLES, Key, Roles

GroupOf = Callable[[Block], Array]


def with_clusters(rows: Rows, keys: Sequence[Key]) -> Rows:
    """The same rows with these clusters in place of their own."""
    roles = rows.variables.roles
    if tuple(keys) == roles.clusters:
        return rows
    variables = replace(rows.variables, roles=replace(roles, clusters=tuple(keys)))
    return rows.map(partial(_clustered, roles, tuple(keys)), variables)


def group_ids(roles: Roles, key: Key, block: Block) -> Array:
    return _keys(roles, key, block).ids


def row_numbers(block: Block) -> Array:
    """The ids that make each row a group of its own."""
    return block.start + np.arange(block.X.n_rows)


def _clustered(roles: Roles, keys: Sequence[Key], block: Block) -> Block:
    return replace(block, clusters=tuple(_keys(roles, key, block) for key in keys))


def _keys(roles: Roles, key: Key, block: Block) -> Keys:
    held = {
        names: keys
        for role in KEY_ROLES
        for names, keys in zip(getattr(roles, role), getattr(block, role), strict=False)
    }
    if key in held:
        return held[key]
    parts = {
        name: part
        for names, keys in held.items()
        for name, part in zip(names, keys.parts, strict=False)
    }
    return Keys.of([parts[name] for name in key])
