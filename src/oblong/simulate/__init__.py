"""Simulated tables, each with the truth behind it."""

from oblong.simulate.blocks import BlockData, missing_blocks
from oblong.simulate.clusters import ClusterData, clustered_rows, sparse_cells
from oblong.simulate.panels import staggered_panel, worker_firm_panel
from oblong.simulate.slopes import SlopeData, random_slopes
from oblong.simulate.tall import TallData, tall_regression
from oblong.simulate.wide import WideData, missing_responses

__all__ = [
    "BlockData",
    "ClusterData",
    "SlopeData",
    "TallData",
    "WideData",
    "clustered_rows",
    "missing_blocks",
    "missing_responses",
    "random_slopes",
    "sparse_cells",
    "staggered_panel",
    "tall_regression",
    "worker_firm_panel",
]
