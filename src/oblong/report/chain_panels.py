"""The picture of the chains that drew a table's gaps."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from oblong.blocks.multiple.records import ImputedColumn
from oblong.report import drawing as draw
from oblong.report.drawing import Panel

_MOST_COLUMNS = 6


def _chains(columns: Sequence[ImputedColumn], total: int, ax: Axes) -> None:
    rows = draw.name_rows(ax, [column.name for column in columns])
    for row, column in zip(rows, columns, strict=True):
        assert column.chains is not None
        centred = column.chains - column.chains.mean()
        rounds = np.arange(column.chains.shape[1]) + 1
        heights = row - 0.42 * centred / (np.abs(centred).max() or 1.0)
        for k, chain in enumerate(heights):
            colour, marker = draw.PALETTE[k % len(draw.PALETTE)], "o" * (len(rounds) == 1)
            ax.plot(rounds, chain, marker=marker, color=colour, linewidth=0.7, alpha=0.7)
    draw.write_values(ax, [f"{np.min(c.chains):.3g} to {np.max(c.chains):.3g}" for c in columns])  # type: ignore[arg-type]
    draw.whole_ticks(ax)
    title = draw.of_total("Mean imputed value", len(columns), total, "columns,")
    draw.finish(ax, title, "Round" if len(rounds) > 1 else "One round, with no start to forget")


def chain_panels(columns: Sequence[ImputedColumn]) -> dict[str, Panel]:
    """For the columns with the most gaps. Draws from factors have no chains."""
    traced = [column for column in columns if column.chains is not None]
    leading = sorted(traced, key=lambda column: -column.n_missing)[:_MOST_COLUMNS]
    caption = (
        "Each line is one table's mean of a column's imputed values, or share of its commonest "
        "level, after each round. If the lines still drift at the right, ask for more rounds."
    )
    return {"chains": Panel(partial(_chains, leading, len(traced)), caption)} if traced else {}
