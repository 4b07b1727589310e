"""Pictures of missing blocks and of the factors that fill them."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from oblong.blocks.multiple.records import ImputedColumn
from oblong.blocks.records import Imputation
from oblong.blocks.summary import source_names
from oblong.report import drawing as draw
from oblong.report.chain_panels import chain_panels
from oblong.report.drawing import Panel

_MISSING = "#e4e4e4"
_MAX_PATTERNS = 200
_MAX_FACTORS = 10
_MAX_IMPUTED = 4


def _gaps(imputation: Imputation, sources: Sequence[str], ax: Axes) -> None:
    gaps = imputation.gaps
    edges = np.append(0, np.cumsum(gaps.rows[:_MAX_PATTERNS]))
    colours = ListedColormap([_MISSING, draw.BLUE])
    lanes = np.arange(len(sources) + 1) - 0.5
    ax.pcolormesh(
        edges,
        lanes,
        gaps.present[:_MAX_PATTERNS].T.astype(float),
        cmap=colours,
        vmin=0,
        vmax=1,
        rasterized=True,
    )
    ax.hlines(lanes[1:-1], 0, edges[-1], color="white", linewidth=2)
    draw.name_rows(ax, sources)
    draw.write_values(ax, [f"{share:.0%} missing" for share in gaps.missing_share])
    title = draw.of_total("Missing blocks", len(edges) - 1, len(gaps.rows), "the commonest")
    draw.finish(ax, title, "Rows, by pattern (dark: present)")


def _scree(imputation: Imputation, ax: Axes) -> None:
    factors = imputation.filler.factors
    explained = np.square(factors.loadings).sum(axis=0)
    shares = 100 * explained / (explained.sum() + factors.noise.sum())
    ax.bar(np.arange(1, len(shares) + 1), shares, color=draw.BLUE, width=0.7)
    draw.whole_ticks(ax)
    if not len(shares):
        draw.say_empty(ax, "No factor was found")
    draw.finish(ax, "Scree", "Factor", "Variance explained (%)")


def _loadings(
    imputation: Imputation, names: Sequence[str], sources: Sequence[str], ax: Axes
) -> None:
    loadings, source = imputation.filler.factors.loadings[:, :_MAX_FACTORS], imputation.gaps.source
    if not loadings.size:
        draw.say_empty(ax, "No factor was found")
        draw.finish(ax, "Loadings")
        return
    if len(loadings) <= draw.MAX_NAMED:
        order = np.arange(len(loadings))
        draw.name_rows(ax, [names[j] for j in imputation.filler.columns])
    else:
        order, ends = np.lexsort((-loadings[:, 0], source)), np.cumsum(np.bincount(source))
        middles = ends - np.bincount(source) / 2 - 0.5
        ax.set_yticks(middles, [draw.plain(name) for name in sources], fontsize="small")
        ax.hlines(ends[:-1] - 0.5, 0.5, loadings.shape[1] + 0.5, color="black", linewidth=0.8)
    limit, extent = np.abs(loadings).max(), (0.5, loadings.shape[1] + 0.5, len(order) - 0.5, -0.5)
    image = ax.imshow(
        loadings[order],
        cmap="RdBu_r",
        vmin=-limit,
        vmax=limit,
        aspect="auto",
        extent=extent,
        interpolation="nearest",
    )
    ax.figure.colorbar(image, ax=ax, aspect=30)
    draw.whole_ticks(ax)
    draw.finish(ax, "Loadings", "Factor")


def _imputed(column: ImputedColumn, ax: Axes) -> None:
    styles = zip(column.shares * 100, (draw.BLUE, draw.RED), ("Observed", "Imputed"), strict=True)
    if column.levels:
        shown = draw.leading(column.shares.sum(axis=0))
        rows = draw.name_rows(ax, [column.levels[k] for k in shown])
        for offset, (shares, colour, label) in zip((-0.2, 0.2), styles, strict=True):
            ax.barh(rows + offset, shares[shown], height=0.38, color=colour, label=label)
        axes = ("Share of cells (%)", "")
    else:
        for shares, colour, label in styles:
            ax.stairs(shares, column.edges, fill=True, color=colour, alpha=0.45, label=label)
        axes = (draw.plain(column.name), "Share of cells (%)")
    draw.legend(ax)
    draw.finish(ax, f"{draw.plain(column.name)}: {column.n_missing:,} imputed", *axes)


def _nothing_imputed(ax: Axes) -> None:
    draw.say_empty(ax, "No cell was imputed")
    draw.finish(ax, "Observed and imputed")


def imputed_panels(columns: Sequence[ImputedColumn]) -> dict[str, Panel]:
    """For the columns with the most gaps."""
    caption = (
        "A column's observed values beside all the values imputed for it. The two may rightly "
        "differ, if its gaps depend on other columns; look for values that make no sense."
    )
    leading = sorted(columns, key=lambda column: -column.n_missing)[:_MAX_IMPUTED]
    panels = {
        f"imputed {column.name}": Panel(partial(_imputed, column), caption) for column in leading
    }
    return panels | chain_panels(columns) or {"imputed": Panel(_nothing_imputed, caption)}


def block_panels(imputation: Imputation, names: Sequence[str]) -> dict[str, Panel]:
    sources = source_names(imputation, names)
    return {
        "gaps": Panel(
            partial(_gaps, imputation, sources), "Which rows have which sources of columns."
        ),
        "scree": Panel(
            partial(_scree, imputation),
            "The share of the standardised columns' variance that each factor explains.",
        ),
        "loadings": Panel(
            partial(_loadings, imputation, names, sources),
            "How each standardised column moves with each of the leading factors.",
        ),
    }
