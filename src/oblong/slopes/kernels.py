"""Loops for quadratic forms, and for the sums of w z_i z_j z_k z_l, each distinct sum once.

For i ≤ j ≤ k ≤ l, the sums lie in order of k, then l, then the entry number of (j, i).
"""

import numpy as np

from oblong.core.jit import kernel
from oblong.core.records import Array

_RUN = 256  # The pair products of this many rows stay in cache.


@kernel
def add_fourth_moments(Z: Array, weights: Array, sums: Array) -> None:
    """Add the moments of the columns of Z, which holds one variable in each of its rows."""
    size, n_rows = Z.shape
    pairs = np.zeros((size * (size + 1) // 2 + 3, _RUN))
    weighted = np.zeros((size + 3, _RUN))
    for start in range(0, n_rows, _RUN):
        count = min(_RUN, n_rows - start)
        run_weights = weights[start : start + count]
        n_pairs, offset = 0, 0
        for k in range(size):
            first = Z[k, start : start + count]
            for j in range(size):
                second = Z[j, start : start + count]
                if j <= k:
                    for row in range(count):
                        pairs[n_pairs + j, row] = first[row] * second[row]
                if j >= k:
                    for row in range(count):
                        weighted[j - k, row] = run_weights[row] * first[row] * second[row]
            n_pairs += k + 1
            _add_products(weighted, size - k, pairs, n_pairs, count, sums[offset:])
            offset += (size - k) * n_pairs


@kernel
def _add_products(A: Array, n_a: int, B: Array, n_b: int, count: int, sums: Array) -> None:
    """Add A[:n_a] B[:n_b]' to flat sums, 4 × 4 at a time so that the totals stay in registers."""
    for i in range(0, n_a, 4):
        for j in range(0, n_b, 4):
            s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
            s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
            for row in range(count):
                a0, a1, a2, a3 = A[i, row], A[i + 1, row], A[i + 2, row], A[i + 3, row]
                b0, b1, b2, b3 = B[j, row], B[j + 1, row], B[j + 2, row], B[j + 3, row]
                s00, s01, s02, s03 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2, s03 + a0 * b3
                s10, s11, s12, s13 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2, s13 + a1 * b3
                s20, s21, s22, s23 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2, s23 + a2 * b3
                s30, s31, s32, s33 = s30 + a3 * b0, s31 + a3 * b1, s32 + a3 * b2, s33 + a3 * b3
            tile = (s00, s01, s02, s03, s10, s11, s12, s13, s20, s21, s22, s23, s30, s31, s32, s33)
            for down in range(min(4, n_a - i)):
                for across in range(min(4, n_b - j)):
                    sums[(i + down) * n_b + j + across] += tile[4 * down + across]


@kernel
def unpack_fourth_moments(sums: Array, index: Array, counts: Array, gram: Array) -> None:
    """Fill the Gram matrix of v(z): each sum serves the three ways to pair up its indices."""
    size, position = len(index), 0
    for k in range(size):
        for m in range(k, size):
            for j in range(k + 1):
                for i in range(j + 1):
                    for a, b in (
                        (index[i, j], index[k, m]),
                        (index[i, k], index[j, m]),
                        (index[i, m], index[j, k]),
                    ):
                        gram[a, b] = gram[b, a] = sums[position] * counts[a] * counts[b]
                    position += 1


@kernel
def add_quadratic_forms(Z: Array, coefficients: Array, forms: Array) -> None:
    """Add to each form its coefficient for every entry (k,j), times z_k z_j, on all rows."""
    n_rows = Z.shape[1]
    for start in range(0, n_rows, _RUN):
        stop = min(start + _RUN, n_rows)
        entry, k, j = 0, 0, 0
        while entry < len(coefficients):
            first, second = Z[k, start:stop], Z[j, start:stop]
            for number in range(len(forms)):
                coefficient = coefficients[entry, number]
                if coefficient != 0.0:
                    form = forms[number, start:stop]
                    for row in range(stop - start):
                        form[row] += coefficient * first[row] * second[row]
            entry, j = entry + 1, j + 1
            if j > k:
                k, j = k + 1, 0
