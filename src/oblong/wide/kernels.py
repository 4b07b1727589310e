"""Loops that impute missing responses from one column at a time, and that compute shapes.

In imputing, ``donors`` has a column's sorted values on the rows with a response, ``order`` says
which rows those are, and ``targets`` holds its sorted values on the rows without one. A donor
within ``bandwidth`` of a target has weight 1 - (distance / bandwidth)².

Imputing adds, for every set of donors, the sum of the imputed values to ``totals`` and their
products with the column to ``products``. Set k leaves out the donors whose fold is k.
"""

import numpy as np

from oblong.core.jit import kernel, lean_kernel, subroutine
from oblong.core.records import Array

ONE, LINE, BEND, STEP, ASINH = range(5)
# In standard deviations. Beyond this a product would let one outlying row run away.
_REACH = 4.0


@subroutine
def _weight(donor: float, target: float, bandwidth: float) -> float:
    return max(1.0 - ((donor - target) / bandwidth) ** 2.0, 0.0)


@subroutine
def _slide(sums: Array, fold: int, value: float, response: float, sign: float) -> None:
    for power in range(3):
        sums[power, fold] += sign
        sums[power + 3, fold] += sign * response
        sign *= value


@lean_kernel
def impute_means(
    donors: Array,
    order: Array,
    targets: Array,
    y: Array,
    folds: Array,
    fallbacks: Array,
    bandwidth: float,
    products: Array,
    totals: Array,
    sums: Array,
    shares: Array,
) -> None:
    """Impute the weighted mean of the window.

    The weight is a quadratic in the donor, so six running sums per fold give the mean for every
    set as the window slides, at a cost that does not depend on how many donors it holds.
    ``sums`` and ``shares`` are scratch space, with six rows and three, and a column for each set.
    """
    n_donors, n_sets = len(y), len(fallbacks)
    for j in range(len(donors)):
        first, last, origin = 0, 0, 0.0
        for t in range(targets.shape[1]):
            target = targets[j, t]
            if t == 0 or target != targets[j, t - 1]:
                if t == 0 or target - origin > 4 * bandwidth:
                    # Starting afresh keeps the powers small, and with them the rounding error.
                    last, origin = first, target
                    for power in range(6):
                        for k in range(n_sets):
                            sums[power, k] = 0.0
                while first < n_donors and donors[j, first] <= target - bandwidth:
                    if first < last:
                        row = order[j, first]
                        _slide(sums, folds[row], donors[j, first] - origin, y[row], -1.0)
                    first += 1
                last = max(last, first)
                while last < n_donors and donors[j, last] < target + bandwidth:
                    row = order[j, last]
                    _slide(sums, folds[row], donors[j, last] - origin, y[row], 1.0)
                    last += 1
                offset, square = target - origin, -1.0 / (bandwidth * bandwidth)
                constant, linear = 1.0 + square * offset * offset, -2.0 * square * offset
                all_mass, all_moment = 0.0, 0.0
                for k in range(n_sets):
                    shares[0, k] = constant * sums[0, k] + linear * sums[1, k] + square * sums[2, k]
                    shares[1, k] = constant * sums[3, k] + linear * sums[4, k] + square * sums[5, k]
                    all_mass += shares[0, k]
                    all_moment += shares[1, k]
                for k in range(n_sets):
                    mass, moment = all_mass - shares[0, k], all_moment - shares[1, k]
                    if sums[0, k] == last - first:
                        mass = 0.0
                    elif mass < 1e-3:  # Donors at the very edge: the sums have cancelled.
                        mass, moment = 0.0, 0.0
                        for i in range(first, last):
                            if folds[order[j, i]] != k:
                                weight = _weight(donors[j, i], target, bandwidth)
                                mass += weight
                                moment += weight * y[order[j, i]]
                    shares[2, k] = moment / mass if mass > 0.0 else fallbacks[k]
            for k in range(n_sets):
                products[j, k] += target * shares[2, k]
                totals[j, k] += shares[2, k]


@kernel
def impute_draws(
    donors: Array,
    order: Array,
    targets: Array,
    y: Array,
    folds: Array,
    fallbacks: Array,
    bandwidth: float,
    products: Array,
    totals: Array,
    n_draws: int,
    rng: np.random.Generator,
) -> None:
    """Impute the mean of ``n_draws`` donors, drawn from the window by rejection."""
    values, responses = np.empty(len(y)), np.empty(len(y))
    for j in range(len(donors)):
        for k in range(len(fallbacks)):
            count = 0
            for i in range(len(y)):
                values[count], responses[count] = donors[j, i], y[order[j, i]]
                count += folds[order[j, i]] != k
            first, above, last = 0, 0, 0
            for target in targets[j]:
                while first < count and values[first] <= target - bandwidth:
                    first += 1
                while above < count and values[above] < target:
                    above += 1
                while last < count and values[last] < target + bandwidth:
                    last += 1
                ceiling = 0.0
                for i in range(max(above - 1, first), min(above + 1, last)):
                    ceiling = max(ceiling, _weight(values[i], target, bandwidth))
                imputed = fallbacks[k]
                if ceiling > 0.0:
                    total, drawn = 0.0, 0
                    while drawn < n_draws:
                        # The whole part picks the donor, and the fraction accepts it or not.
                        spot = rng.random() * (last - first)
                        i = first + int(spot)
                        accept = (spot - int(spot)) * ceiling < _weight(
                            values[i], target, bandwidth
                        )
                        total += accept * responses[i]
                        drawn += accept
                    imputed = total / n_draws
                products[j, k] += target * imputed
                totals[j, k] += imputed


@lean_kernel
def multiply_factors(
    source: Array, columns: Array, forms: Array, knots: Array, scales: Array, out: Array
) -> None:
    """The values of ``Shapes``, with one row for each shape and for each column of X."""
    for k in range(len(out)):
        high = np.inf if forms[k, 1] == ONE else _REACH
        for side in range(1 if forms[k, 1] == ONE else 2):
            j, knot, inverse = columns[k, side], knots[k, side], 1.0 / scales[k, side]
            form = forms[k, side]
            low, is_step = 0.0 if BEND <= form <= STEP else -high, form == STEP
            for i in range(out.shape[1]):
                value = min(max((source[j, i] - knot) * inverse, low), high)
                value = 1.0 if is_step and value > 0.0 else value
                out[k, i] = out[k, i] * value if side else value
