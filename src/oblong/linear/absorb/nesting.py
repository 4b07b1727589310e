"""Absorbed effects as grouped errors see them: nested in the groups, or crossing them.

Clustered errors take the factor G / (G - 1) × (n - 1) / (n - K). As in fixest, K counts the slopes
and only those effects that are not nested in the clusters.
"""

from dataclasses import dataclass, field

from oblong.core.linalg.r_factor import RFactor
from oblong.core.rows.passes import Rows
from oblong.core.rows.variables import Key
from oblong.linear.absorb.crossing import Crossing
from oblong.linear.absorb.levels import Levels
from oblong.linear.absorb.projection import project
from oblong.linear.absorb.structure import find_nested
from oblong.linear.grouping import with_clusters
from oblong.linear.scores import CrossedLevels


@dataclass(frozen=True)
class Nesting:
    """The ``GroupedEffects`` of the ``source`` rows. ``counts`` are each term's free values."""

    source: Rows
    levels: Levels
    counts: tuple[int, ...]
    _found: dict[tuple[Key, ...], list[bool]] = field(default_factory=dict)

    def _nested(self, keys: tuple[Key, ...]) -> list[bool]:
        if keys not in self._found:
            self._found[keys] = find_nested(with_clusters(self.source, keys), self.levels)
        return self._found[keys]

    def n_counted_in_df(self, keys: tuple[Key, ...]) -> int:
        """fixest's count, which takes every category to be connected to the others."""
        nested, pairs = self._nested(keys), zip(self.levels.codes.terms, self.counts, strict=True)
        return 1 + sum(count for term, count in pairs if not nested[term.category])

    def are_nested(self, keys: tuple[Key, ...]) -> bool:
        return all(self._nested(keys))

    def crossed_levels(self, keys: tuple[Key, ...]) -> CrossedLevels | None:
        nested, codes = self._nested(keys), self.levels.codes
        if codes.slopes:
            return None
        return Crossing(codes, nested.index(True) if any(nested) else None)

    def partial_out(self, rows: Rows) -> RFactor:
        return project(rows, self.levels).r_factor
