"""The sums of a `PriceBasis` over a batch, compiled for the CPU."""

import numpy as np

from onlineco.compiler import jit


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
