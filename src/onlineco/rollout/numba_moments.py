"""The sums over lanes that `moments` describes, compiled for the CPU."""

import numba
import numpy as np

_BLOCK = 128  # lanes at a time, so that both factors stay in the nearest caches


@numba.njit(cache=True, nogil=True, fastmath=True)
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


@numba.njit(cache=True, nogil=True)
def per_step(
    first_step: int,
    stride: int,
    degrees: tuple[int, ...],
    split: int,
    variables: np.ndarray,
    curvature: np.ndarray,
    slope: np.ndarray,
    second: np.ndarray,
    first: np.ndarray,
) -> None:
    """Fill the rows first_step::stride of `second` and `first` with those steps' moments."""
    narrow = np.array(degrees)
    _weighted_moments(first_step, stride, 2 * narrow - 1, split, variables, curvature, second)
    _weighted_moments(first_step, stride, narrow, split, variables, slope, first)


@numba.njit(cache=True, nogil=True)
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
    left_space, right_space = np.empty(rows * _BLOCK), np.empty(columns * _BLOCK)
    x, product = np.empty((len(degrees), _BLOCK)), np.empty((rows, columns))
    kept = np.empty(_BLOCK, dtype=np.int64)
    for t in range(first_step, steps, stride):
        out[t] = 0
        for start in range(0, lanes, _BLOCK):
            # Ended episodes, and in the gradient those without a reward, weigh nothing.
            count = 0
            for lane in range(start, min(lanes, start + _BLOCK)):
                kept[count] = lane
                count += weights[t, lane] != 0
            if count == 0:
                continue
            left = left_space[: rows * count].reshape(rows, count)
            right = right_space[: columns * count].reshape(columns, count)
            for i in range(count):
                left[0, i], right[0, i] = weights[t, kept[i]], 1.0
            for v in range(len(degrees)):
                for i in range(count):
                    x[v, i] = variables[v, t, kept[i]]
            _expand(left, x, degrees, 0, split)
            _expand(right, x, degrees, split, len(degrees))
            np.dot(left, right.T, product)
            for row in range(rows):
                for column in range(columns):
                    out[t, row * columns + column] += product[row, column]


@numba.njit(cache=True, nogil=True)
def _expand(out: np.ndarray, x: np.ndarray, degrees: np.ndarray, start: int, stop: int) -> None:
    """Fill `out` with its first row times each monomial of x[start:stop], last index fastest."""
    filled = 1
    for v in range(stop - 1, start - 1, -1):
        for row in range(filled, filled * degrees[v]):
            target, source, factor = out[row], out[row - filled], x[v]
            for i in range(out.shape[1]):
                target[i] = source[i] * factor[i]
        filled *= degrees[v]
