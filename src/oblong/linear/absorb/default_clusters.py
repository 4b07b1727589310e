"""The keys that errors may be clustered by when none were named: a panel's, and those absorbed.

Rows of one unit are dependent over time whatever the data seem to show, and a treatment is
assigned to units (Bertrand, Duflo and Mullainathan, 2004). So the units lead, however many periods
there are. ``covariance.candidates`` lets another key take over where it gives larger errors.
"""

import re
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from oblong.core.records import Array
from oblong.core.rows.periods import looks_like_periods
from oblong.core.rows.variables import Key, Roles
from oblong.linear.covariance.choice import takes_default_clusters
from oblong.linear.scores import Scores

if TYPE_CHECKING:
    from oblong.linear.absorb.levels import Levels

# Fewer levels are kinds, such as sex or region, more often than they are a sample of units. At
# these two counts Student's quantile is 15% and 120% above the normal one.
_MIN_LEVELS, _MIN_UNITS = 10, 3
_MONTHS = 12


def with_default_clusters(scores: Scores, levels: "Levels | None", cov_type: str) -> Scores:
    """The scores with their own clusters, or with candidates if they need some."""
    roles = scores.rows.variables.roles
    if not takes_default_clusters(cov_type, roles):
        return scores.clustered_by(roles.clusters) if levels else scores
    scores, sizes = _with_dummies(scores)
    keys = _candidates(roles, sizes, levels, scores.n_rows, cov_type)
    return scores.with_candidates(keys) if keys else scores.clustered_by(())


def _with_dummies(scores: Scores) -> tuple[Scores, dict[Key, int]]:
    """The scores with a panel's effects marked among the columns, and the levels of those."""
    variables, sizes, dummies = scores.rows.variables, dict[Key, int](), dict[Key, Array]()
    panel = variables.roles.panel
    for name in chain(*panel):
        spelling = re.compile(rf"(C\(\s*)?`?{re.escape(name)}`?\s*([,)].*)?")
        marks = np.zeros(len(scores.solution.kept), dtype=bool)
        for span in variables.terms:
            if any(map(spelling.fullmatch, span.categories)):
                if is_alone := len(span.factors) == 1:
                    sizes[name,] = len(span.levels) or span.stop - span.start
                # A unit's own slopes are nested in it too, but a period's may be an event study.
                marks[1:][span.start : span.stop] = is_alone or name in panel[0]
        if (name,) in sizes:
            dummies[name,] = np.flatnonzero(marks & scores.solution.kept)
    return replace(scores, dummies=dummies) if dummies else scores, sizes


def _candidates(
    roles: Roles, dummies: dict[Key, int], levels: "Levels | None", n_rows: int, cov_type: str
) -> tuple[Key, ...]:
    """The leading key, and then its rivals. ``dummies`` count as absorbed."""
    sizes, periods = _count_levels(roles, levels) if levels else ({}, set())
    sizes, periods = sizes | dummies, periods.union(*roles.time, *roles.panel[-1:])
    absorbed = [key for key in (*roles.absorb, *dummies) if sizes[key] > 1]
    absorbed.sort(key=lambda key: -sizes[key])
    if not (named := roles.panel[:-1]) and not absorbed:
        return ()

    def fills_a_grid(key: Key) -> bool:
        """Whether it and another category index the rows, as those of a panel do."""
        others = (sizes[other] for other in absorbed if other != key)
        return any(1 <= sizes[key] * size / n_rows <= 2 for size in others)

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


def _count_levels(roles: Roles, levels: "Levels") -> tuple[dict[Key, int], set[str]]:
    """The sizes of the absorbed keys and of their parts, and the parts that look like periods."""
    sizes: dict[Key, int] = {}
    periods: set[str] = set()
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
    return sizes, periods
