"""Loops of the penalised solver.

Every penalty has the derivative ``max(0, level - taper * max(0, |b| - flat * level))``: constant
up to one knot, then falling to zero at a second. The lasso has ``taper = 0``.

``range(max(start, 0), stop)`` tells the compiler that no index is negative, so it can vectorise.
"""

import numpy as np

from oblong.core.jit import lean_kernel, subroutine
from oblong.core.records import Array

# Added to each pivot. Along a direction in which columns are dependent, a Newton step is then
# long enough to bring one of them to zero.
_DAMPING = 1e-12
# A sweep is cheaper than taking a wrongly chosen column back out of the Cholesky factor.
_SWEEPS_PER_ROUND = 8


@lean_kernel
def combine(basis: Array, slopes: Array, size: int, out: Array) -> None:
    """The linear predictor of the working set. BLAS's order of sums loses digits to outliers."""
    for i in range(len(out)):
        out[i] = 0.0
    for slot in range(size):
        slope = slopes[slot]
        if slope != 0.0:
            for i in range(len(out)):
                out[i] += slope * basis[slot, i]


@subroutine
def _correlate(columns: Array, j: int, centre: float, residual: Array) -> float:
    total = 0.0
    for i in range(len(residual)):
        total += (columns[j, i] - centre) * residual[i]
    return total


@lean_kernel
def gather(
    columns: Array, centres: Array, inverse_scales: Array, chosen: Array, out: Array
) -> None:
    """Some of the columns, standardised."""
    for k in range(len(chosen)):
        j = chosen[k]
        centre, inverse = centres[j], inverse_scales[j]
        for i in range(out.shape[1]):
            out[k, i] = (columns[j, i] - centre) * inverse


@lean_kernel
def renew_likely(
    columns: Array,
    centres: Array,
    inverse_scales: Array,
    residual: Array,
    gradients: Array,
    costs: Array,
    likely: float,
    most: int,
) -> bool:
    """Renew each |gradient| that exceeded ``likely`` times its cost, if ``most`` or fewer did."""
    count = 0
    for j in range(len(gradients)):
        count += gradients[j] >= likely * costs[j]
    if count > most:
        return False
    for j in range(len(gradients)):
        if gradients[j] >= likely * costs[j]:
            gradients[j] = abs(_correlate(columns, j, centres[j], residual)) * inverse_scales[j]
    return True


@lean_kernel
def renew_all(
    columns: Array,
    centres: Array,
    inverse_scales: Array,
    residual: Array,
    gradients: Array,
    spreads: Array,
    products: Array,
) -> None:
    """Each |gradient|, from the ``products`` of the uncentred columns with the residual."""
    total = 0.0
    for i in range(len(residual)):
        total += residual[i]
    for j in range(len(gradients)):
        product = products[j] - centres[j] * total
        # Centring after the product would lose the digits of a column that lies far from zero.
        if abs(centres[j]) * inverse_scales[j] > 100.0 * spreads[j]:
            product = _correlate(columns, j, centres[j], residual)
        gradients[j] = abs(product) * inverse_scales[j]


@lean_kernel
def list_violators(
    gradients: Array, inverse_scales: Array, costs: Array, slack: Array, alpha: float, out: Array
) -> int:
    """List the columns outside the working set that want to enter it, and count them."""
    count = 0
    for j in range(len(gradients)):
        if gradients[j] > alpha * costs[j] + slack[j] and inverse_scales[j] != 0.0:
            out[count] = j
            count += 1
    return count


@lean_kernel
def _sweep(
    gram: Array,
    gradient: Array,
    slopes: Array,
    levels: Array,
    flat: float,
    taper: float,
    least_curvature: float,
) -> None:
    for _ in range(_SWEEPS_PER_ROUND):
        for j in range(len(slopes)):
            curvature, level = max(gram[j, j], least_curvature), levels[j]
            target = curvature * slopes[j] + gradient[j]
            size = 0.0
            if abs(target) > level and curvature > 0.0:
                size = (abs(target) - level) / curvature
                if taper > 0.0 and size > flat * level:
                    size = (abs(target) - level - taper * flat * level) / (curvature - taper)
                    size = min(size, abs(target) / curvature)
            updated = np.copysign(size, target) if size else 0.0
            change = updated - slopes[j]
            if change != 0.0:
                slopes[j] = updated
                for k in range(len(slopes)):
                    gradient[k] -= change * gram[j, k]


@subroutine
def _imbalance(gradient: float, slope: float, level: float, flat: float, taper: float) -> float:
    """How far one coordinate is from its optimality condition, with its sign."""
    if slope == 0.0:
        return np.copysign(max(abs(gradient) - level, 0.0), gradient)
    derivative = max(0.0, level - taper * max(0.0, abs(slope) - flat * level))
    return gradient - np.copysign(derivative, slope)


@subroutine
def _piece(size: float, level: float, flat: float, taper: float) -> tuple[float, float, float]:
    """The ends of the quadratic piece of the penalty that holds ``size``, and its concavity."""
    if level == 0.0:
        return -np.inf, np.inf, 0.0
    if taper == 0.0:
        return 0.0, np.inf, 0.0
    first, second = flat * level, flat * level + level / taper
    if size < first:
        return 0.0, first, 0.0
    return (first, second, taper) if size < second else (second, np.inf, 0.0)


@subroutine
def _forward(factor: Array, rank: int, values: Array) -> None:
    for i in range(rank):
        value = values[i] / factor[i, i]
        values[i] = value
        for k in range(i + 1, rank):
            values[k] -= value * factor[i, k]


@subroutine
def _backward(factor: Array, rank: int, values: Array) -> None:
    for i in range(rank - 1, -1, -1):
        total = 0.0
        for k in range(max(i + 1, 0), rank):
            total += factor[i, k] * values[k]
        values[i] = (values[i] - total) / factor[i, i]


@subroutine
def _remove(factor: Array, order: Array, concavities: Array, rank: int, position: int) -> int:
    """Take one variable out of the Cholesky factor, by Givens rotations."""
    concavities[order[position]] = -1.0
    rank -= 1
    for i in range(rank + 1):
        for k in range(max(position, i - 1, 0), rank):
            factor[i, k] = factor[i, k + 1]
    for i in range(max(position, 0), rank):
        order[i] = order[i + 1]
        upper, lower = factor[i, i], factor[i + 1, i]
        length = np.sqrt(upper * upper + lower * lower)
        cosine, sine = upper / length, lower / length
        for k in range(i, rank):
            upper, lower = factor[i, k], factor[i + 1, k]
            factor[i, k] = cosine * upper + sine * lower
            factor[i + 1, k] = cosine * lower - sine * upper
    return rank


@lean_kernel
def _refresh_factor(
    gram: Array,
    slopes: Array,
    levels: Array,
    flat: float,
    taper: float,
    factor: Array,
    order: Array,
    concavities: Array,
    rank: int,
    column: Array,
) -> int:
    """Update the factor to the Hessian of the nonzero slopes, short of any that spoil convexity."""
    for position in range(rank - 1, -1, -1):
        j = order[position]
        if slopes[j] == 0.0 or concavities[j] != _piece(abs(slopes[j]), levels[j], flat, taper)[2]:
            rank = _remove(factor, order, concavities, rank, position)
    for j in range(len(slopes)):
        if slopes[j] == 0.0 or concavities[j] >= 0.0:
            continue
        for i in range(rank):
            column[i] = gram[j, order[i]]
        _forward(factor, rank, column)
        concavity = _piece(abs(slopes[j]), levels[j], flat, taper)[2]
        pivot = gram[j, j] * (1.0 + _DAMPING) - concavity
        for i in range(rank):
            pivot -= column[i] * column[i]
            factor[i, rank] = column[i]
        if pivot > 0.0:
            factor[rank, rank] = np.sqrt(pivot)
            order[rank], concavities[j] = j, concavity
            rank += 1
    return rank


@lean_kernel
def _newton(
    gram: Array,
    gradient: Array,
    slopes: Array,
    levels: Array,
    flat: float,
    taper: float,
    factor: Array,
    order: Array,
    concavities: Array,
    rank: int,
    scratch: Array,
) -> int:
    """Minimise over the factored slopes. One that reaches the end of its piece is held there."""
    before, step, imbalances = scratch[0], scratch[1], scratch[2]
    for j in range(len(slopes)):
        before[j] = slopes[j]
        imbalances[j] = _imbalance(gradient[j], slopes[j], levels[j], flat, taper)
    while rank:
        for i in range(rank):
            step[i] = imbalances[order[i]]
        _forward(factor, rank, step)
        _backward(factor, rank, step)
        length, blocker, stop = 1.0, -1, 0.0
        for i in range(rank):
            j = order[i]
            low, high, _ = _piece(abs(before[j]), levels[j], flat, taper)
            end = (high if step[i] * before[j] > 0.0 else low) * np.sign(before[j])
            if abs(end - slopes[j]) < length * abs(step[i]):
                length, blocker, stop = abs((end - slopes[j]) / step[i]), i, end
        for i in range(rank):
            slopes[order[i]] += length * step[i]
            imbalances[order[i]] *= 1.0 - length
        if blocker < 0:
            break
        slopes[order[blocker]] = stop
        rank = _remove(factor, order, concavities, rank, blocker)
    for j in range(len(slopes)):
        change = slopes[j] - before[j]
        if change != 0.0:
            for k in range(len(slopes)):
                gradient[k] -= change * gram[j, k]
    return rank


@lean_kernel
def is_optimal(
    gradient: Array, slopes: Array, levels: Array, slack: Array, flat: float, taper: float
) -> bool:
    worst = 0.0
    for j in range(len(slopes)):
        worst = max(
            worst, abs(_imbalance(gradient[j], slopes[j], levels[j], flat, taper)) - slack[j]
        )
    return worst <= 0.0


def descend(
    gram: Array,
    gradient: Array,
    slopes: Array,
    levels: Array,
    slack: Array,
    flat: float,
    taper: float,
    least_curvature: float,
    factor: Array,
    order: Array,
    concavities: Array,
    rank: int,
    max_rounds: int,
) -> tuple[int, bool]:
    """Minimise a penalised quadratic: sweeps find the support, and Newton steps solve on it.

    ``gradient`` is the negative gradient of the quadratic at ``slopes``. ``factor[:rank, :rank]``
    is the upper Cholesky factor of the Hessian of the variables ``order[:rank]``, kept between
    calls; ``concavities`` is -1 for the others. Returns the new rank and whether it converged.

    This loop is not compiled: it has few rounds, and each step would be compiled again inside it.
    """
    scratch = np.empty((3, len(slopes)))
    for _ in range(max_rounds):
        if is_optimal(gradient, slopes, levels, slack, flat, taper):
            return rank, True
        _sweep(gram, gradient, slopes, levels, flat, taper, least_curvature)
        rank = _refresh_factor(
            gram, slopes, levels, flat, taper, factor, order, concavities, rank, scratch[0]
        )
        rank = _newton(
            gram, gradient, slopes, levels, flat, taper, factor, order, concavities, rank, scratch
        )
    return rank, False


@lean_kernel
def total_penalty(slopes: Array, levels: Array, flat: float, taper: float) -> float:
    total = 0.0
    for j in range(len(slopes)):
        size, level = abs(slopes[j]), levels[j]
        if size > 0.0:
            if taper > 0.0:
                size = min(size, flat * level + level / taper)
            total += level * size - taper * max(0.0, size - flat * level) ** 2 / 2
    return total
