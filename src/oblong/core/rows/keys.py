"""Keys: the groups that rows belong to, with ids that mean the same in every block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from oblong.core.records import Array
from oblong.core.rows.hashing import combine_ids

if TYPE_CHECKING:
    import polars as pl

    from oblong.core.rows.labels import Labels


@dataclass(frozen=True)
class Keys:
    """One group for each row: a column of labels, or the combination of several.

    Text and combinations are hashed to 64 bits, and the hash may change with Polars' version.
    So ``ids`` serve one fit, and a saved model keeps the ``names``.

    An absorbed category may have ``slopes``: columns whose slope is each level's own.
    """

    ids: Array
    parts: tuple["Labels", ...]
    slopes: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, parts: Sequence["Labels"]) -> "Keys":
        return cls(combine_ids([part.ids() for part in parts]), tuple(parts))

    def select(self, rows: slice | Array) -> "Keys":
        slopes = {name: column[rows] for name, column in self.slopes.items()}
        return Keys(self.ids[rows], tuple(part.select(rows) for part in self.parts), slopes)

    def names_at(self, rows: Array) -> list["pl.Series"]:
        """The labels of some rows, as one column of text for each part."""
        return [part.names_at(rows) for part in self.parts]


def stack_keys(keys: Sequence[Keys]) -> Keys:
    """The keys of consecutive blocks as one."""
    from oblong.core.rows.labels import stack_labels

    parts = tuple(map(stack_labels, zip(*(key.parts for key in keys), strict=True)))
    slopes = {name: np.concatenate([key.slopes[name] for key in keys]) for name in keys[0].slopes}
    return Keys(np.concatenate([key.ids for key in keys]), parts, slopes)
