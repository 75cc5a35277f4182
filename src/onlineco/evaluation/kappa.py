"""The relative condition number κ = sup_x xᵀΣ*x / xᵀΣx (Definition 4), as its logarithm."""

import math

import numpy as np

_RESOLUTION = 1e-13  # of a float64 eigenvalue, as a share of the largest
_NEEDED = 1e-9  # Σ* "sees" a direction that holds this share of its trace


def ln_kappa_of_matrices(star: np.ndarray, sampler: np.ndarray) -> tuple[float, np.ndarray | None]:
    """ln κ and the direction that attains it. Infinite if Σ* sees a direction that Σ does not."""
    from scipy import linalg  # here, since it is slow to import

    if not star.any():
        return -math.inf, None
    diagonal = sampler.diagonal()
    if star.diagonal()[diagonal == 0].any():
        return math.inf, None
    unit = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    star, sampler = (matrix * np.outer(unit, unit) for matrix in (star, sampler))
    values, vectors = np.linalg.eigh(sampler)
    seen = values > _RESOLUTION * values[-1]
    unseen = vectors[:, ~seen]
    if (unseen * (star @ unseen)).sum() > _NEEDED * star.trace():
        return math.inf, None
    whitening = vectors[:, seen] / np.sqrt(values[seen])
    last = whitening.shape[1] - 1
    largest, direction = linalg.eigh(whitening.T @ star @ whitening, subset_by_index=(last, last))
    return math.log(largest[0]), unit * (whitening @ direction[:, 0])
