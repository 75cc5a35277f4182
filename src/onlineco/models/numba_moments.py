"""The sums over lanes that `moments` describes, compiled for the CPU."""

from typing import Any

import numba
import numpy as np

from onlineco.compiler import jit
from onlineco.compiler.workers import JOB, pointer

_BLOCK = 104  # lanes at a time: both factors stay in the nearest caches, and N = 100 is one block


@jit.njit(nogil=True, fastmath=True)
def tabulated(
    phi: np.ndarray, seen: np.ndarray, curvature: np.ndarray, slope: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean Fisher matrix and gradient, where step t's lanes have the features phi[2t + seen]."""
    steps, lanes = slope.shape
    weighted, pull = np.empty_like(phi), np.empty(2 * steps)
    for t in range(steps):
        no, yes, pull_no, pull_yes = 0.0, 0.0, 0.0, 0.0
        for lane in range(lanes):
            x = np.float64(seen[t, lane])
            no += (1 - x) * curvature[t, lane]
            yes += x * curvature[t, lane]
            pull_no += (1 - x) * slope[t, lane]
            pull_yes += x * slope[t, lane]
        pull[2 * t], pull[2 * t + 1] = pull_no / slope.size, pull_yes / slope.size
        for k in range(phi.shape[1]):
            weighted[2 * t, k] = no / slope.size * phi[2 * t, k]
            weighted[2 * t + 1, k] = yes / slope.size * phi[2 * t + 1, k]
    return phi.T @ weighted, pull @ phi


@jit.njit(nogil=True)
def _weighted_moments(
    first_step: int,
    stride: int,
    degrees: np.ndarray,
    split: int,
    variables: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    steps, lanes = weights.shape
    rows, columns = degrees[:split].prod(), degrees[split:].prod()
    left, right = np.zeros((rows + 2, _BLOCK)), np.zeros((columns + 2, _BLOCK))  # padded to whole tiles
    x, product = np.zeros((len(degrees), _BLOCK)), np.empty((rows + 2, columns + 2))
    kept = np.empty(_BLOCK, dtype=np.int64)
    right[0] = 1
    for t in range(first_step, steps, stride):
        product[:] = 0
        for start in range(0, lanes, _BLOCK):
            # Ended episodes, and in the gradient those without a reward, weigh nothing.
            count = 0
            for lane in range(start, min(lanes, start + _BLOCK)):
                kept[count] = lane
                count += weights[t, lane] != 0
            if count == 0:
                continue
            padded = (count + 7) // 8 * 8  # whole vectors
            left[0, count:padded], x[:, count:padded] = 0, 0
            for i in range(count):
                left[0, i] = weights[t, kept[i]]
            for v in range(len(degrees)):
                for i in range(count):
                    x[v, i] = variables[v, t, kept[i]]
            _expand(left, x, degrees, 0, split, padded)
            _expand(right, x, degrees, split, len(degrees), padded)
            _add_product(product, left, right, padded)
        for row in range(rows):
            for column in range(columns):
                out[t, row * columns + column] = product[row, column]


@jit.njit(nogil=True, fastmath=True)
def across_options(
    degrees: np.ndarray, variables: np.ndarray, curvature: np.ndarray, slope: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each step's Σ curvature_jk ψ_j ψ_kᵀ and Σ slope_k ψ_k, where ψ_k are option k's monomials."""
    options, steps, lanes = slope.shape
    size = degrees.prod()
    second, first = np.zeros((steps, size + 2, size + 2)), np.zeros((steps, size))
    psi, mixed = np.ones((options, size + 2, _BLOCK)), np.zeros((size + 2, _BLOCK))
    x = np.zeros((len(degrees), _BLOCK))
    for t in range(steps):
        for start in range(0, lanes, _BLOCK):
            count = min(_BLOCK, lanes - start)
            for k in range(options):
                x[:, :count] = variables[k, :, t, start : start + count]
                _expand(psi[k], x, degrees, 0, len(degrees), count)
            for j in range(options):
                mixed[:] = 0
                pull = slope[j, t, start:]
                for row in range(size):
                    for k in range(options):
                        weights = curvature[j, k, t, start:]
                        for i in range(count):
                            mixed[row, i] += weights[i] * psi[k, row, i]
                    total = 0.0
                    for i in range(count):
                        total += pull[i] * psi[j, row, i]
                    first[t, row] += total
                _add_product(second[t], psi[j], mixed, count)
    return second[:, :size, :size], first


@jit.njit(nogil=True, fastmath=True)
def _add_product(out: np.ndarray, left: np.ndarray, right: np.ndarray, count: int) -> None:
    """out += left · rightᵀ, in 3 × 3 tiles that stay in registers. At 25 × 25, BLAS mostly repacks."""
    for i in range(0, len(left) - 2, 3):
        for j in range(0, len(right) - 2, 3):
            aa = ab = ac = ba = bb = bc = ca = cb = cc = 0.0
            for k in range(count):
                a, b, c = left[i, k], left[i + 1, k], left[i + 2, k]
                x, y, z = right[j, k], right[j + 1, k], right[j + 2, k]
                aa, ab, ac = aa + a * x, ab + a * y, ac + a * z
                ba, bb, bc = ba + b * x, bb + b * y, bc + b * z
                ca, cb, cc = ca + c * x, cb + c * y, cc + c * z
            for row, (x, y, z) in enumerate(((aa, ab, ac), (ba, bb, bc), (ca, cb, cc))):
                out[i + row, j] += x
                out[i + row, j + 1] += y
                out[i + row, j + 2] += z


@jit.njit(nogil=True)
def _expand(out: np.ndarray, x: np.ndarray, degrees: np.ndarray, start: int, stop: int, count: int) -> None:
    """Fill `out` with its first row times each monomial of x[start:stop], last index fastest."""
    filled = 1
    for v in range(stop - 1, start - 1, -1):
        for row in range(filled, filled * degrees[v]):
            source = np.uint64(row - filled)  # unsigned, or Numba checks it for a negative index
            for i in range(count):
                out[np.uint64(row), i] = out[source, i] * x[np.uint64(v), i]
        filled *= degrees[v]


@jit.cfunc(JOB)
def per_step(share: int, words: Any) -> None:
    """Fill the rows share::shares of two tables with those steps' moments of the curvature and the slope."""
    shares, split, count, steps, lanes = words[0], words[1], words[2], words[3], words[4]
    degrees = numba.carray(pointer(words[5]), count, np.int64)
    variables = numba.carray(pointer(words[6]), (count, steps, lanes), np.float32)
    for k, spans in enumerate((2 * degrees - 1, degrees)):
        weights = numba.carray(pointer(words[7 + k]), (steps, lanes), np.float32)
        out = numba.carray(pointer(words[9 + k]), (steps, spans.prod()), np.float64)
        _weighted_moments(share, shares, spans, split, variables, weights, out)


@jit.njit(nogil=True, fastmath=True)
def of_prices(
    cells: tuple[np.ndarray, np.ndarray, np.ndarray],
    width: int,
    clock: np.ndarray,
    variables: np.ndarray,
    curvature: np.ndarray,
    slope: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The summed Fisher matrix and gradient of a `PriceBasis`, from the few entries that each lane has.

    `cells` is in compressed rows, and `clock` has the time's weights for each of the batch's rows.
    """
    (starts, columns, weights), (options, steps, lanes) = cells, slope.shape
    size, most = clock.shape[1] * width, options * variables.shape[1] * np.diff(starts).max()
    fisher, gradient = np.zeros((size, size)), np.zeros(size)
    places, owners, values = np.empty(most, np.uint64), np.empty(most, np.uint64), np.empty(most)
    for t in range(steps):
        times = np.flatnonzero(clock[t])
        for lane in range(lanes):
            count = 0
            for k in range(options):
                for term in range(0, variables.shape[1] if curvature[k, k, t, lane] != 0 else 0, 2):
                    cell = min(max(int(variables[k, term + 1, t, lane]), 0), len(starts) - 2)
                    for time in times:
                        for entry in range(starts[cell], starts[cell + 1]):
                            places[count], owners[count] = time * width + columns[entry], k
                            values[count] = variables[k, term, t, lane] * clock[t, time] * weights[entry]
                            count += values[count] != 0
            for i in range(count):
                gradient[places[i]] += slope[owners[i], t, lane] * values[i]
                row, pull = fisher[places[i]], curvature[owners[i], :, t, lane]
                row[places[i]] += 0.5 * pull[owners[i]] * values[i] ** 2
                for j in range(i):
                    row[places[j]] += pull[owners[j]] * values[i] * values[j]
    return fisher + fisher.T, gradient
