"""The fitted effects, as a model keeps them."""

from dataclasses import dataclass

from oblong.core.records import Array, Record


@dataclass(frozen=True)
class PackedLabels(Record):
    """Whole numbers; or, with ``ends``, the UTF-8 bytes of texts that end at those positions."""

    values: Array
    ends: Array | None = None


@dataclass(frozen=True)
class LevelSlopes(Record):
    """Each level's slope in one column. It is 0 at the ``unfixed`` levels, whose rows fix none.

    In the rows of each of those, its row of ``relations`` times [1, the slopes' columns] is zero.
    """

    name: str
    values: Array
    unfixed: Array
    relations: Array


@dataclass(frozen=True, eq=False)
class CategoryEffects(Record):
    """One category's levels, with a column of ``labels`` for each column that it combines.

    ``values`` is NaN for a level with no estimate. ``counts`` are the rows used. The effects
    average zero in each group of levels that rows connect through the category at ``anchor``. If
    there are several, ``groups`` and ``anchor_groups`` number them for the levels of both.
    """

    name: str
    labels: tuple[PackedLabels, ...]
    values: Array
    counts: Array
    anchor: int | None = None
    groups: Array | None = None
    anchor_groups: Array | None = None
    slopes: tuple[LevelSlopes, ...] = ()

    @property
    def title(self) -> str:
        """As a formula writes it."""
        names = ", ".join(slope.name for slope in self.slopes)
        return f"{self.name}[{names}]" if names else self.name


@dataclass(frozen=True)
class AbsorbedEffects(Record):
    """The categories in the order that they were named, and the ``rank`` of their dummies.

    ``n_unfixed`` counts the redundancies found that the normalisation leaves open.
    """

    categories: tuple[CategoryEffects, ...]
    rank: int
    n_singletons: int
    n_unfixed: int = 0
    within_r_squared: float | None = None

    @property
    def names(self) -> list[str]:
        return [category.name for category in self.categories]
