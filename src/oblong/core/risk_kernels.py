"""The loops over risk sets. `oblong.core.risk_sets` defines their arrays."""

import numpy as np

from oblong.core.jit import kernel, prefetch, subroutine
from oblong.core.records import Array

# Times within this share of each other are tied. A difference of two ages in years, for a stay of
# one day, carries a rounding error of 100 × 365 × 2⁻⁵² = 8e-12 of itself.
_TIED = 1e-10
_AHEAD = 16  # Rows. A tree of many ranks is not in cache, so its leaves are asked for early.
_IS_EARLIER = np.tri(8, k=-1)


@kernel
def number_sets(
    stop: Array, is_event: Array, strata: Array, first: Array, times: Array, set_strata: Array
) -> int:
    """Give each row, in sorted order, its first set, or -1 for none. Returns the number of sets."""
    n_sets = waiting = begin = 0
    while begin < len(stop):
        if strata[begin] != strata[waiting]:
            waiting = begin
        end, has_event = begin + 1, is_event[begin]
        while end < len(stop) and strata[end] == strata[begin]:
            if stop[end] < stop[begin] * (1 - _TIED):
                break
            end, has_event = end + 1, has_event or is_event[end]
        if has_event:
            for i in range(waiting, end):
                first[i] = n_sets
            times[n_sets], set_strata[n_sets] = stop[end - 1], strata[begin]
            n_sets, waiting = n_sets + 1, end
        begin = end
    return n_sets


@kernel
def find_exits(
    start: Array,
    is_event: Array,
    first: Array,
    times: Array,
    set_strata: Array,
    last: Array,
    is_fresh: Array,
) -> None:
    """Each row's first set at or before its start, and the sets that share no row with the last."""
    reach = 0
    for i in range(len(start)):
        if first[i] == len(times):
            continue
        low, high = first[i] + is_event[i], len(times)
        while low < high:
            middle = (low + high) // 2
            if (
                set_strata[middle] == set_strata[first[i]]
                and times[middle] * (1 - _TIED) > start[i]
            ):
                low = middle + 1
            else:
                high = middle
        last[i] = low
        if first[i] >= reach:
            is_fresh[first[i]] = True
        reach = max(reach, low)


@kernel
def sum_risks(
    risks: Array,
    is_event: Array,
    entering: Array,
    entered: Array,
    leaving: Array,
    left: Array,
    is_fresh: Array,
    sums: Array,
    denominators: Array,
) -> None:
    """Fill the rows of ``sums`` with S, D, and the means of c and c², and each event's S - fD."""
    total, event = 0.0, 0
    for g in range(len(is_fresh)):
        if is_fresh[g]:
            total = 0.0
        for k in range(left[g], left[g + 1]):
            total -= risks[leaving[k]]
        tied, n_tied = 0.0, 0
        for k in range(entered[g], entered[g + 1]):
            i = entering[k]
            total += risks[i]
            tied += risks[i] * is_event[i]
            n_tied += is_event[i]
        total = max(total, tied)  # Subtraction may leave less, by rounding.
        denominators[event], mean, square = total, 0.0, 0.0
        for k in range(1, n_tied):
            removed = tied * k / n_tied
            denominators[event + k] = total - removed
            c = removed / (total - removed)
            mean, square = mean + c / n_tied, square + c * c / n_tied
        sums[0, g], sums[1, g], sums[2, g], sums[3, g] = total, tied, mean, square
        event += n_tied


@kernel
def accumulate(steps: Array, is_fresh: Array) -> Array:
    """Sums of each set's row and those of the earlier times, back to a fresh set. Then zeros."""
    sums = np.zeros((len(steps) + 1, steps.shape[1]))
    for g in range(len(steps) - 1, -1, -1):
        goes_on = g + 1 < len(steps) and not is_fresh[g + 1]
        for j in range(steps.shape[1]):
            sums[g, j] = steps[g, j] + (sums[g + 1, j] if goes_on else 0.0)
    return sums


@kernel
def sum_columns(
    X: Array,
    risks: Array,
    is_event: Array,
    entering: Array,
    entered: Array,
    leaving: Array,
    left: Array,
    is_fresh: Array,
    sums: Array,
    begin: int,
    running: Array,
    means: Array,
    gaps: Array,
) -> None:
    """From set ``begin``, fill each one's mean of X, and its excess over that of its tied events.

    ``running`` holds the sum over the set before, and is left as that over the last.
    """
    width = X.shape[1]
    for place in range(len(means)):
        g = begin + place
        if is_fresh[g]:
            running[:] = 0.0
        for k in range(left[g], left[g + 1]):
            i = leaving[k]
            for j in range(width):
                running[j] -= risks[i] * X[i, j]
        is_tied = sums[2, g] > 0
        for k in range(entered[g], entered[g + 1]):
            i = entering[k]
            risk = risks[i]
            for j in range(width):
                running[j] += risk * X[i, j]
            if is_tied and is_event[i]:
                risk /= sums[1, g]
                for j in range(width):
                    gaps[place, j] -= risk * X[i, j]
        inverse = 1 / sums[0, g]
        for j in range(width):
            means[place, j] = running[j] * inverse
        if is_tied:
            for j in range(width):
                gaps[place, j] += means[place, j]


@subroutine
def _add(tree: Array, leaf: int, weight: float) -> None:
    node = np.uint64(leaf)
    while node:
        tree[node] += weight
        node >>= np.uint64(3)


@subroutine
def _below(tree: Array, leaf: int) -> float:
    """The weight of the earlier leaves, and half of this one's."""
    node = np.uint64(leaf)
    total = tree[node] / 2
    while node:
        place = node & np.uint64(7)
        for k in range(7):  # Always all, since a loop of uneven length is mispredicted.
            total += tree[node - place + np.uint64(k)] * _IS_EARLIER[place, k]
        node >>= np.uint64(3)
    return total


@kernel
def count_pairs(
    ranks: Array,
    weights: Array,
    is_event: Array,
    last: Array,
    entering: Array,
    entered: Array,
    leaving: Array,
    left: Array,
    is_fresh: Array,
) -> tuple[float, float]:
    """The weight of the concordant pairs, a tie counting half, and of all the comparable ones.

    Each rank is a leaf of a tree whose node k holds the weight at risk in nodes 8k to 8k + 7.
    """
    base = 8
    while base < len(ranks):
        base *= 2
    tree = np.zeros(2 * base)
    concordant = comparable = at_risk = 0.0
    cleared = 0
    for g in range(len(is_fresh)):
        if is_fresh[g]:
            for i in entering[cleared : entered[g]]:
                if last[i] == len(is_fresh):
                    _add(tree, base + ranks[i], -weights[i])
            cleared, at_risk = entered[g], 0.0
        for k in range(left[g], left[g + 1]):
            _add(tree, base + ranks[leaving[k]], -weights[leaving[k]])
            at_risk -= weights[leaving[k]]
        for k in range(entered[g] + _AHEAD, min(entered[g + 1] + _AHEAD, len(entering))):
            prefetch(tree, base + ranks[entering[k]])
            prefetch(tree, (base + ranks[entering[k]]) >> 3)
        for are_events in (False, True):
            for k in range(entered[g], entered[g + 1] if are_events else 0):
                i = entering[k]
                if is_event[i]:
                    concordant += weights[i] * _below(tree, base + ranks[i])
                    comparable += weights[i] * at_risk
            for k in range(entered[g], entered[g + 1]):
                i = entering[k]
                if is_event[i] == are_events:
                    _add(tree, base + ranks[i], weights[i])
                    at_risk += weights[i]
    return concordant, comparable
