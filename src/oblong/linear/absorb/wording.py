"""What a summary says about absorbed effects."""

from typing import Any

import numpy as np

from oblong.linear.absorb.records import AbsorbedEffects, CategoryEffects


def normalisation(absorbed: AbsorbedEffects, category: CategoryEffects) -> str:
    if category.anchor is None:
        return "includes the constant"
    if any(other.slopes for other in absorbed.categories):
        return "is the smallest that fits, in mean square over the rows"
    if category.groups is None:
        return "averages zero over the rows"
    anchor = absorbed.categories[category.anchor].name
    return f"averages zero over the rows of each group connected by {anchor}"


def absorbed_facts(absorbed: AbsorbedEffects | None) -> dict[str, Any]:
    if absorbed is None:
        return {}
    sizes = (
        f"{category.title} ({np.count_nonzero(category.counts):,})"
        for category in absorbed.categories
    )
    return {
        "Singleton rows dropped": absorbed.n_singletons,
        "Absorbed (levels)": ", ".join(sizes),
    }


def absorbed_notes(absorbed: AbsorbedEffects | None) -> list[str]:
    if absorbed is None:
        return []
    each = "; ".join(
        f"{category.name} {normalisation(absorbed, category)}" for category in absorbed.categories
    )
    notes = [f"Among the absorbed effects, {each}."]
    for category in absorbed.categories:
        for slope in category.slopes:
            if n_unfixed := np.count_nonzero(category.counts[slope.unfixed]):
                notes.append(
                    f"{n_unfixed:,} level(s) of {category.name} have too few different values of "
                    f"{slope.name} for a slope of their own."
                )
    if absorbed.n_unfixed:
        notes.append(
            "The absorbed categories overlap further, as age, year and birth year do. The slopes "
            "are not affected, but single effects are not identified."
        )
    return notes


def absorbed_extras(absorbed: AbsorbedEffects | None) -> dict[str, Any]:
    if absorbed is None:
        return {}
    return {
        "absorbed": [category.title for category in absorbed.categories],
        "n_singletons": absorbed.n_singletons,
        "within_r_squared": absorbed.within_r_squared,
    }
