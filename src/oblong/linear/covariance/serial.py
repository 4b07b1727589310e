"""Heteroskedasticity- and autocorrelation-consistent (HAC) covariances.

The meat is Σ (1 - |t - u| / (L + 1)) s_t s_u' over periods at most L apart, where s_t is a row's
score (Newey and West, 1987) or the sum of a period's (Driscoll and Kraay, 1998).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from oblong.core.errors import InputError
from oblong.core.linalg.buckets import KeySums, bucket_sums, combine_sums
from oblong.core.option_names import option
from oblong.core.ranges import ranges_of
from oblong.core.records import Array
from oblong.core.rows.block import Block
from oblong.core.rows.key_index import KeyIndex
from oblong.core.rows.keys import Keys, stack_keys
from oblong.core.rows.periods import period_ranks
from oblong.core.rows.pieces import Pieces
from oblong.linear.covariance.confined import DOMINANT_SHARE, find_confined, join_bases
from oblong.linear.covariance.groups import sum_by_group, whiten_scores
from oblong.linear.covariance.leave_out import confined_to
from oblong.linear.covariance.leverage import Leverage, effective_count
from oblong.linear.covariance.persistence import allow_for_persistence
from oblong.linear.covariance.sandwich import Covariance, Meat, square_root
from oblong.linear.grouping import GroupOf, group_ids
from oblong.linear.scores import Scores
from oblong.linear.solution import Solution

_WINDOWS_AT_ONCE = 2**14
_WAITING_CELLS = 2**18


@dataclass(frozen=True)
class SerialCorrelation(Covariance):
    """Products of scores up to ``lags`` periods apart, with Bartlett's weights.

    Scores are summed by period, or with clusters by period within each, and then only those of one
    cluster are paired. Periods count by rank, so one that no row has is no gap. The factor is that
    of clusters, with the periods for G.

    If ``adjusted``, the default window is long, and a term's degrees of freedom are the effective
    number of windows behind it, less one. Persistent noise widens the errors further.
    """

    name: str = "hac"
    lags: int | None = None
    adjusted: bool = False

    def meat(self, scores: Scores) -> Meat:
        roles, solution = scores.rows.variables.roles, scores.solution
        if len(roles.clusters) > 1:
            raise InputError("Newey-West errors take at most one kind of cluster: the units.")
        cell = tuple(name for key in (*roles.clusters, *roles.time) for name in key)
        cell_of = partial(group_ids, roles, cell)
        leverage = Leverage.of(solution) if self.adjusted or scores.effects else None
        summarise = partial(_sum_cells, solution, leverage, cell_of)
        summed = scores.rows.reduce(summarise, Pieces.merge, "Summing periods").combined()
        width = len(solution.shift) + 1
        sums, plain, partial_leverages = np.split(summed.sums.sums, [width, 2 * width], axis=1)
        counted, whitened = whiten_scores(solution, sums)
        units, unit = np.unique(summed.units[counted], return_inverse=True)
        period = period_ranks(summed.periods.select(np.flatnonzero(counted)))
        n_periods = int(period.max()) + 1
        if n_periods < 2:
            raise InputError("Errors that allow for serial correlation need at least 2 periods.")
        places = 2 * n_periods * unit + period  # No window reaches from one unit to the next.
        order = np.argsort(places)
        places, whitened = places[order], whitened[order]
        is_series = n_periods == scores.n_rows
        lags = self._lags(scores, n_periods, whitened if is_series else None)

        products, term_df = np.zeros((whitened.shape[1],) * 2), None
        for window in _window_sums(places, whitened, lags):
            products += window.T @ window
        if self.adjusted:
            squares = sum(
                np.vecdot(window.T, window.T)
                for window in _window_sums(
                    places, partial_leverages[np.flatnonzero(counted)[order]], lags
                )
            )
            windows = effective_count(partial_leverages.sum(axis=0), np.asarray(squares))
            term_df = np.clip(windows - 1, 1, n_periods - 1)
        variant = "Newey-West" if is_series or roles.clusters else "Driscoll-Kraay"
        details = {
            "groups": (*roles.key_names("clusters"), *roles.key_names("time")),
            "n_groups": (len(units), n_periods) if roles.clusters else (n_periods,),
            "lags": lags,
            "variant": variant,
        }
        is_dominant = (partial_leverages > DOMINANT_SHARE * partial_leverages.sum(axis=0)).any(
            axis=1
        )
        beside_effects = confined_to(scores, cell, summed.sums.ids[is_dominant])
        confined = join_bases([find_confined(scores, products, cell_of), beside_effects])
        # As in fixest, no effect counts as nested.
        root = square_root(products * scores.clustered_by(()).group_factor(n_periods))
        meat = Meat(root, n_periods - 1, term_df, confined, "period", details)
        if not self.adjusted or roles.clusters:
            return meat
        plain = plain[counted][order]
        return allow_for_persistence(scores, meat, plain[:, 0], plain @ scores.whitened.multipliers)

    def _lags(self, scores: Scores, n_periods: int, series: Array | None) -> int:
        if self.lags is not None:
            if self.lags >= n_periods:
                raise InputError(
                    f"{option('lags').removesuffix('=')} is {self.lags:,}, but there are only "
                    f"{n_periods:,} periods."
                )
            return int(self.lags)
        if self.adjusted:  # A window of 1.3 √T, from Lazarus, Lewis, Stock and Watson's advice.
            return int(min(1.3 * n_periods**0.5, n_periods / 4))
        if series is None:
            return int(n_periods**0.25)
        return min(_plug_in_lags(scores, series), n_periods - 1)


def _plug_in_lags(scores: Scores, whitened: Array) -> int:
    """Newey and West's rule on the slopes' prewhitened scores, which is fixest's default."""
    solution = scores.solution
    raw = np.linalg.solve(solution.root[solution.kept].T, whitened.T).T
    if solution.kept[0] and solution.rank > 1:
        raw = raw[:, 1:] + raw[:, :1] * solution.shift[:-1][solution.kept[1:]]
    total, earlier = raw[1:].sum(axis=1), raw[:-1] / np.abs(raw).max(axis=0, initial=1e-300)
    fitted = earlier @ np.linalg.lstsq(earlier.T @ earlier, earlier.T @ total)[0]
    series = (total - fitted) / np.abs(total).max(initial=1e-300)
    lags = np.arange(1, int(3 * (len(raw) / 100) ** (2 / 9)) + 1)
    covariances = np.array([series[:-lag] @ series[lag:] for lag in lags])
    spectrum = series @ series + 2 * covariances.sum()
    ratio = 2 * lags @ covariances / spectrum if spectrum else 0.0
    return int(1.1447 * (ratio**2 * len(raw)) ** (1 / 3))


def _window_sums(places: Array, values: Array, lags: int) -> Iterator[Array]:
    """Rows whose products are Bartlett's: the sum over each window of ``lags + 1`` places.

    A window's sum changes only where a place enters or leaves, so the lags cost nothing.
    """
    running = np.zeros((len(values) + 1, values.shape[1]))
    np.cumsum(values, axis=0, out=running[1:])
    edges = np.sort(np.concatenate([places, places + lags + 1]))
    lengths = np.diff(edges)
    edges, roots = edges[:-1][lengths > 0], np.sqrt(lengths[lengths > 0] / (lags + 1))
    for part in ranges_of(_WINDOWS_AT_ONCE, len(edges)):
        ends = edges[part]
        sums = running[places.searchsorted(ends + 1)] - running[places.searchsorted(ends - lags)]
        yield sums * roots[part, None]


@dataclass(frozen=True)
class _Cells:
    """Sums for each pair of a unit and a period. Without clusters there is one unit."""

    sums: KeySums
    units: Array
    periods: Keys

    def __len__(self) -> int:
        return len(self.sums)


def _sum_cells(
    solution: Solution, leverage: Leverage | None, cell_of: GroupOf, block: Block
) -> Pieces[_Cells]:
    index, codes = KeyIndex.of(cell_of(block))
    sums, shares = sum_by_group(solution, leverage, block, codes, len(index.ids))
    if shares is not None:
        plain = bucket_sums(block, codes, block.weights_or_ones, solution.shift, len(index.ids))
        sums = np.hstack([sums, plain, shares])
    units = block.clusters[0].ids[index.firsts] if block.clusters else np.zeros_like(index.ids)
    cells = _Cells(KeySums(index.ids, sums), units, block.time[0].select(index.firsts))
    return Pieces((cells,), _combine, _WAITING_CELLS)


def _combine(pieces: Sequence[_Cells]) -> _Cells:
    firsts = KeyIndex.of(np.concatenate([piece.sums.ids for piece in pieces]))[0].firsts
    return _Cells(
        combine_sums([piece.sums for piece in pieces]),
        np.concatenate([piece.units for piece in pieces])[firsts],
        stack_keys([piece.periods for piece in pieces]).select(firsts),
    )
