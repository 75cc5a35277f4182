"""Definition 4's κ for weights on the steps, exactly and as its logarithm."""

import math

import numpy as np
from scipy import linalg


def ln_kappa_on_steps(log_star: np.ndarray, log_sampler: np.ndarray, degree: int | None) -> float:
    """Exact, for weights on the n steps and polynomials of `degree` terms (None: all functions).

    Weights such as 2⁻ⁱ put κ far beyond what float64 resolves in monomials. But κ does not depend on
    the basis, so this takes Newton's, with each node placed where the sampler weighs the polynomial
    so far most. The sampler's matrix then has entries of at most 1 around a unit triangle, and all
    the large numbers stay in logarithms.
    """
    needed = log_star > -np.inf
    if not needed.any():
        return -math.inf
    if degree is None or degree >= len(log_star):
        return float((log_star[needed] - log_sampler[needed]).max())

    steps = np.arange(len(log_star))
    log_size, sign = np.zeros(len(steps)), np.ones(len(steps))
    signs, star, sampler = [], [], []
    for _ in range(degree):
        weighted = log_size + log_sampler / 2
        node = weighted.argmax()
        if weighted[node] == -np.inf:
            # This polynomial vanishes wherever the sampler goes.
            if (log_size + log_star > -np.inf).any():
                return math.inf
            break
        signs.append(sign)
        sampler.append(weighted - weighted[node])
        star.append(log_size + log_star / 2 - weighted[node])
        with np.errstate(divide="ignore"):
            log_size, sign = log_size + np.log(np.abs(steps - node)), sign * np.sign(steps - node)

    scale = np.max(star)
    triangle = linalg.qr((np.array(signs) * np.exp(sampler)).T, mode="economic")[1]
    whitened = np.linalg.solve(triangle.T, signs * np.exp(np.array(star) - scale))
    return float(2 * (scale + np.log(np.linalg.norm(whitened, 2))))
