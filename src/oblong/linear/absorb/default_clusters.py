"""The keys that errors may be clustered by when effects are absorbed and none were named.

Rows of one unit are dependent over time whatever the data seem to show, and a treatment is
assigned to units (Bertrand, Duflo and Mullainathan, 2004). So the units lead, however many periods
there are. ``covariance.candidates`` lets another key take over where it gives larger errors.
"""

import numpy as np

from oblong.core.rows.periods import looks_like_periods
from oblong.core.rows.variables import Key, Roles
from oblong.linear.absorb.levels import Levels
from oblong.linear.covariance.choice import takes_default_clusters
from oblong.linear.scores import Scores

# Fewer levels are kinds, such as sex or region, more often than they are a sample of units. At
# these two counts Student's quantile is 15% and 120% above the normal one.
_MIN_LEVELS, _MIN_UNITS = 10, 3
_MONTHS = 12


def with_default_clusters(scores: Scores, levels: Levels, cov_type: str) -> Scores:
    """The scores with their own clusters, or with candidates if they need some."""
    roles = scores.rows.variables.roles
    keys = _candidates(roles, levels, cov_type) if takes_default_clusters(cov_type, roles) else ()
    return scores.with_candidates(keys) if keys else scores.clustered_by(roles.clusters)


def _candidates(roles: Roles, levels: Levels, cov_type: str) -> tuple[Key, ...]:
    """The leading key, and then its rivals."""
    absorbed, sizes, periods = _count_levels(roles, levels)
    if not (named := roles.panel[:-1]) and not absorbed:
        return ()

    def fills_a_grid(key: Key) -> bool:
        """Whether it and another category index the rows, as those of a panel do."""
        others = (sizes[other] for other in absorbed if other != key)
        return any(1 <= sizes[key] * size / levels.n_rows <= 2 for size in others)

    cross_sectional = [key for key in absorbed if periods.isdisjoint(key)]
    units = [key for key in cross_sectional if sizes[key] >= _MIN_LEVELS or fills_a_grid(key)]
    # With origin:year and destination:year, the unit is the pair.
    parts = (name for key in absorbed if key not in cross_sectional for name in key)
    pair = tuple(dict.fromkeys(name for name in parts if name not in periods))
    if pair and sizes.get(pair, _MIN_LEVELS) >= _MIN_LEVELS:
        units.append(pair)
    # Clusters of periods ignore serial correlation, so even a few units go before them.
    few_units = [key for key in cross_sectional if sizes[key] >= _MIN_UNITS]
    leader = (named or units or few_units or absorbed)[0]
    if cov_type == "auto" and roles.time:
        # Errors that allow for serial correlation cover more than clusters of periods or seasons.
        are_seasons = not named and periods.issuperset(leader) and sizes[leader] <= _MONTHS
        if are_seasons or set(leader) <= set(roles.time[0]):
            return ()

    def is_alternative(key: Key) -> bool:
        if set(leader) <= set(key) or (roles.time and set(key) <= set(roles.time[0])):
            return False
        # Units may be numbered as years are.
        may_be_unit = key in units or (periods.issuperset(leader) and fills_a_grid(key))
        return sizes[key] >= (_MIN_UNITS if may_be_unit else _MIN_LEVELS)

    return leader, *filter(is_alternative, sizes)


def _count_levels(roles: Roles, levels: Levels) -> tuple[list[Key], dict[Key, int], set[str]]:
    """The absorbed keys, largest first; their sizes and their parts'; and the columns of time."""
    sizes: dict[Key, int] = {}
    periods = {name for key in (*roles.time, *roles.panel[-1:]) for name in key}
    for f, keys, span, size in zip(
        levels.codes.order, levels.labels, levels.codes.spans, levels.sizes, strict=True
    ):
        key = roles.absorb[f]
        sizes[key] = size
        for name, labels in zip(key, keys.parts, strict=False):
            if looks_like_periods(name, labels):
                periods.add(name)
            if (name,) not in sizes:
                sizes[name,] = len(np.unique(labels.ids()[levels.counts[span] > 0]))
    absorbed = sorted((key for key in roles.absorb if sizes[key] > 1), key=lambda key: -sizes[key])
    return absorbed, sizes, periods
