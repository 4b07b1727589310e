"""The clusters that errors rest on when effects are absorbed and none were named."""

from dataclasses import replace
from functools import partial

from oblong.core.rows.block import Block
from oblong.core.rows.passes import Rows
from oblong.linear.absorb.levels import Levels
from oblong.linear.covariance.choice import takes_default_clusters


def with_default_clusters(rows: Rows, levels: Levels, cov_type: str) -> Rows:
    """The same object, unless the category with most levels is to stand in for the clusters."""
    roles, sizes = rows.variables.roles, levels.sizes
    if not takes_default_clusters(cov_type, roles) or max(sizes) < 2:
        return rows
    largest = min(
        f for f, size in zip(levels.codes.order, sizes, strict=True) if size == max(sizes)
    )
    variables = replace(rows.variables, roles=replace(roles, clusters=(roles.absorb[largest],)))
    return rows.map(partial(_clustered_by, largest), variables)


def _clustered_by(category: int, block: Block) -> Block:
    return replace(block, clusters=(block.absorb[category],))
