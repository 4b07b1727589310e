"""The valley test: rows form several groups only if held-out rows thin out between them.

A reference fit on all the rows proposes where to cut. Each fold then chooses its own view and
finds its own centres from scratch, and only its held-out rows are counted. Starting a fold from
the reference would carry the held-out rows' influence into the fit.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, tee

import numpy as np
from scipy.special import gammaincc

from oblong.clusters.candidates import MixtureCandidate, candidates, clearest_by_size, components
from oblong.clusters.curves import curve_links
from oblong.clusters.edges import edge_p_values
from oblong.clusters.frames import Rules, frames_for
from oblong.clusters.training import most_threads, sample_rows, sample_size
from oblong.clusters.views import View, views_of
from oblong.core.folds import split_folds
from oblong.core.records import Array
from oblong.core.threads import map_threads

_SIZES = (2, 3, 4, 5, 6, 8, 11, 15, 21, 30, 42, 60, 85, 120, 170, 240)
# Even under a low cap, fits are large enough to notice that there are many groups.
MOST_CENTRES = 60
_ROWS_PER_CENTRE = 8
_ROWS_IN_A_CROWD = 15
_CROWDED_AXES = 4
_N_FOLDS = 5
_LEAVE_ONE_OUT_ROWS = 20

# The share of the level for K valleys that goes to the fit with K + 1 centres. Larger fits share
# most of the rest, as 1/2, 1/6, 1/12, ...
_FIRST_SHARE = 0.6
_OTHER_SHARES = 0.35
_FISHER_SHARE = 0.25
# Plain valleys are tested in the first view that shows them, which spares the folds their search.
# That costs this share of the level for each of six views.
_PLAIN_SHARE = 0.008
# A valley is plain if its own rows reject with this much to spare.
_PLAIN = 1e-2
_FEW_CENTRES = 6
# In a small table the folds' luck can decide, so positions are averaged over several rounds of
# folds, unless the first leaves a p-value that they could hardly change.
_REPEATS = 3
_MOST_REPEATED_ROWS = 700
_HOPELESS = 0.6

# A fold's training rows, its held-out rows, and its candidates.
_Fold = tuple[Array, Array, list[MixtureCandidate]]


@dataclass(frozen=True)
class Split:
    """Valleys found among some rows: each row's centre, and each centre's group."""

    view: str
    p_values: Array
    labels: Array
    owners: Array


def find_split(
    X: Array, rules: Rules, most_centres: int, alpha: float, rng: np.random.Generator
) -> tuple[float, Split | None]:
    """The p-value for "these rows are one group", and if it is at most alpha, the groups.

    The p-value is 1 if not even the training rows reject that.
    """
    return _Search(X, rules, most_centres, alpha, rng).run() if len(X) >= 6 else (1.0, None)


class _Search:
    def __init__(
        self, X: Array, rules: Rules, most_centres: int, alpha: float, rng: np.random.Generator
    ) -> None:
        self.rules, self.alpha, self.rng = rules, alpha, rng
        self.every_row, self.threads = np.arange(len(X)), most_threads(X)
        most = max(2, min(most_centres, len(X) // _ROWS_PER_CENTRE))
        self.sizes = [size for size in _SIZES if size <= most]
        self.rows = sample_rows(len(X), sample_size(len(X)), rng)
        # Frames are made as they are needed, and once.
        self.frames, self.frames_again = tee(frames_for(X, self.rows, rules))

    def run(self) -> tuple[float, Split | None]:
        found: list[MixtureCandidate] = []
        for view in views_of(self.frames, self.rows, self.rules, self.rng):
            in_view = self._candidates(view, self.sizes)
            if (plain := self._plainest(in_view, found)) and (split := self._test_plain(plain)):
                return split.p_values[0], split
            found += in_view
        p_value, split = self._test_best(found)
        if not split and found and (split := self._test_crowd(found)):
            p_value = split.p_values[0]
        return p_value, split

    def _candidates(self, view: View, wanted: Sequence[int]) -> Iterator[MixtureCandidate]:
        return candidates(view, self.sizes, wanted, self.rules.rounding)

    def _plainest(
        self, in_view: Iterator[MixtureCandidate], found: list[MixtureCandidate]
    ) -> MixtureCandidate | None:
        """Take candidates into ``found`` until more centres bring no more plain valleys."""
        plainest, most_cuts = None, 0
        for candidate in in_view:
            found.append(candidate)
            if (cuts := self._plain_cuts(candidate)) > most_cuts:
                plainest, most_cuts = candidate, cuts
            elif plainest and candidate.size >= max(1.5 * plainest.size, _FEW_CENTRES):
                break
        # Fainter valleys beside the plain ones need the whole level.
        faint = (
            np.sum(self._adjusted(candidate.size, candidate.p_values) <= self.alpha)
            for candidate in found
        )
        return plainest if plainest and max(faint) == most_cuts else None

    def _plain_cuts(self, candidate: MixtureCandidate) -> int:
        adjusted = self._adjusted(candidate.size, candidate.p_values)
        return int(np.sum(adjusted <= _PLAIN * _PLAIN_SHARE * self.alpha))

    def _test_plain(self, plain: MixtureCandidate) -> Split | None:
        def refit(rows: Array, rng: np.random.Generator) -> list[MixtureCandidate]:
            return list(self._candidates(plain.view.on(rows, rng), [plain.size]))

        return self._test(plain, [self._folds([plain], refit)], _PLAIN_SHARE)[1]

    def _test_crowd(self, found: list[MixtureCandidate]) -> Split | None:
        """Try one very large fit. In few columns, a crowd of groups looks even to smaller ones.

        A part of a table gets this only if it showed plain valleys that its folds did not find.
        """
        view = found[0].view
        sizes = [size for size in _SIZES if size <= len(self.rows) // _ROWS_IN_A_CROWD]
        if view.points.shape[1] > _CROWDED_AXES or max(sizes, default=0) <= self.sizes[-1]:
            return None
        if self.sizes[-1] < MOST_CENTRES and not any(map(self._plain_cuts, found)):
            return None
        self.sizes = sizes[-1:]
        crowd = next(self._candidates(view, self.sizes), None)
        return self._test_plain(crowd) if crowd and self._plain_cuts(crowd) else None

    def _test_best(self, found: list[MixtureCandidate]) -> tuple[float, Split | None]:
        """Test each size in its clearest view, and cut the tree with most valleys."""
        # The training rows must show a valley too, so most candidates need no folds.
        passed = [
            value
            for value in clearest_by_size(found).values()
            if self._adjusted(value.size, value.p_values)[0] <= self.alpha
        ]
        if not passed:
            return 1.0, None
        frames, wanted = list(self.frames_again), [candidate.size for candidate in passed]

        def refit(rows: Array, rng: np.random.Generator) -> list[MixtureCandidate]:
            views = views_of(iter(frames), rows, self.rules, rng)
            return [candidate for view in views for candidate in self._candidates(view, wanted)]

        rounds = [self._folds(passed, refit)]
        results = [self._test(candidate, rounds, 1.0) for candidate in passed]
        passed = [
            candidate
            for candidate, result in zip(passed, results, strict=True)
            if result[0] < _HOPELESS
        ]
        if passed and len(self.every_row) <= _MOST_REPEATED_ROWS:
            wanted = [candidate.size for candidate in passed]
            rounds += [self._folds(passed, refit) for _ in range(_REPEATS - 1)]
            results = [self._test(candidate, rounds, 1.0) for candidate in passed]
        splits = [split for _, split in results if split]
        best = max(
            splits, key=lambda result: (len(result.p_values), -result.p_values[-1]), default=None
        )
        return min(p_value for p_value, _ in results), best

    def _folds(
        self,
        found: list[MixtureCandidate],
        refit: Callable[[Array, np.random.Generator], list[MixtureCandidate]],
    ) -> list[_Fold]:
        """With enough rows outside the reference's sample, that is the only fold."""
        n_rows = len(self.every_row)
        if n_rows >= 3 * len(self.rows):
            return [(self.rows, np.delete(self.every_row, self.rows), found)]

        def fold(job: tuple[tuple[Array, Array], np.random.Generator]) -> _Fold:
            (rows, held_out), rng = job
            rows = rows[sample_rows(len(rows), len(self.rows), rng)]
            return rows, held_out, refit(rows, rng)

        n_folds = _N_FOLDS if n_rows > _LEAVE_ONE_OUT_ROWS else n_rows
        splits = split_folds(n_rows, n_folds, self.rng)
        jobs = zip(splits, self.rng.spawn(len(splits)), strict=True)
        return list(map_threads(fold, jobs, most=self.threads))

    def _test(
        self, reference: MixtureCandidate, rounds: list[list[_Fold]], share: float
    ) -> tuple[float, Split | None]:
        """Count each held-out row along its own fold's version of each edge."""
        labels = reference.mixture.nearest(reference.view.place(self.every_row))
        edges = reference.edges
        totals, counts = np.zeros((2, len(edges), len(labels)))
        for rows, held_out, found in chain(*rounds):
            if own := clearest_by_size(found).get(reference.size):
                twins = _twins(labels[rows], own.mixture.labels, len(edges) + 1)
                along = own.positions(held_out, twins[edges])
                counted = ~np.isnan(along)
                totals[:, held_out] += np.where(counted, along, 0)
                counts[:, held_out] += counted
        positions = totals / np.where(counts, counts, np.nan)
        # A fold's centre can sit in a group while its reference twin straddles two, so the
        # reference must show the valley too.
        p_values = edge_p_values(positions, labels, edges, reference.stations)
        p_values = np.maximum(p_values, reference.p_values)
        adjusted = self._adjusted(reference.size, p_values) / share
        cuts = adjusted[adjusted <= self.alpha]
        if not len(cuts):
            return adjusted[0], None
        owners = reference.groups(len(cuts), p_values)
        links = curve_links(reference.view, owners[reference.mixture.labels])
        owners = components(len(cuts) + 1, links)[owners]
        if not owners.any():
            return 1.0, None
        return cuts[0], Split(reference.view.name, cuts[: owners.max()], labels, owners)

    def _adjusted(self, size: int, p_values: Array) -> Array:
        """The p-values for 1, 2, ... valleys in a tree, corrected for its edges and other sizes."""
        ordered, spare = np.sort(p_values), np.arange(len(p_values), 0, -1)
        # Holm's method finds one clear valley among many edges, and Fisher's many faint ones.
        fisher = gammaincc(spare, -np.log(ordered[::-1] + 1e-300).cumsum()[::-1])
        adjusted = np.minimum(ordered * spare / (1 - _FISHER_SHARE), fisher / _FISHER_SHARE)
        adjusted[-1] = ordered[-1]
        adjusted = np.maximum.accumulate(adjusted) / _shares(size, self.sizes[-1])[: len(adjusted)]
        # Evidence for more valleys is also evidence for fewer.
        return np.minimum.accumulate(adjusted[::-1])[::-1]


@cache
def _shares(size: int, largest: int) -> Array:
    """A fit's share of the level for 1, 2, ... valleys, less for each smaller fit with room."""
    smaller = _SIZES.index(size) - np.searchsorted(_SIZES, np.arange(2, size + 1))
    # The smallest also gets what would go to fits beyond the largest.
    first = _FIRST_SHARE + _OTHER_SHARES / (_SIZES.index(largest) - _SIZES.index(size) + 1) ** 2
    return np.where(smaller, _OTHER_SHARES / np.maximum(smaller * (smaller + 1), 1), first)


def _twins(reference_labels: Array, labels: Array, n_groups: int) -> Array:
    """The group that shares most rows with each reference group, or -1 if that is not mutual."""
    width = labels.max() + 1
    shared = np.bincount(reference_labels * width + labels, minlength=n_groups * width)
    shared = shared.reshape(n_groups, width)
    twins = shared.argmax(axis=1)
    mutual = (shared.argmax(axis=0)[twins] == np.arange(n_groups)) & shared.any(axis=1)
    return np.where(mutual, twins, -1)
