"""The Fisher matrix of monomials, from its few distinct entries.

An entry is Σ curvature · (a product of two monomials), which depends only on the sums of their
exponents. So a step needs Π(2·degree − 1) moments, and they are one small matrix product: the
monomials of the first half of the variables against those of the second.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onlineco import ops
from onlineco.learning import npg
from onlineco.models.bases import Basis, PolynomialBasis, TabulatedBasis, monomials


class Layout:
    def __init__(self, basis: PolynomialBasis) -> None:
        self.clock = basis.clock
        self.split = len(basis.degrees) // 2
        self.spans = tuple(2 * degree - 1 for degree in basis.degrees)
        self.sizes = math.prod(self.spans), math.prod(basis.degrees)

        columns = self.clock.shape[1]
        rows, others = np.triu_indices(columns)
        self.clock_pairs = np.ascontiguousarray((self.clock[:, rows] * self.clock[:, others]).T)
        pair = np.zeros((columns, columns), dtype=np.int64)
        pair[rows, others] = pair[others, rows] = np.arange(len(rows))
        exponents = np.indices(basis.degrees).reshape(len(basis.degrees), -1)
        moment = np.asarray(np.ravel_multi_index(tuple(exponents), self.spans))
        position = pair[:, None, :, None] * self.sizes[0] + (moment[:, None] + moment)[None, :, None, :]
        self.position = position.reshape(basis.size, basis.size)

    def assemble(self, second: Any, first: Any, count: int) -> tuple[Any, Any]:
        """Each step's moments of the curvature and of the slope → the mean Fisher matrix and gradient."""
        distinct = ops.like(self.clock_pairs, second) @ second / count
        gradient = ops.like(self.clock, first).T @ first / count
        return distinct.take(ops.like(self.position, second)), gradient.ravel()


@functools.lru_cache(maxsize=4)
def layout_of(basis: PolynomialBasis) -> Layout:
    return Layout(basis)


def on_device(basis: Basis, batch: npg.Batch) -> tuple[Tensor, Tensor]:
    """`npg.fisher_and_gradient` by moments, in tensor operations that never wait for a GPU."""
    if len(batch.slope) > 1:
        return npg.fisher_and_gradient(basis, batch)
    variables, curvature, slope = (
        batch.variables[0].double(),
        batch.curvature[0, 0].double(),
        batch.slope[0].double(),
    )
    count = slope.numel()
    if isinstance(basis, TabulatedBasis):
        cell = torch.stack([1 - variables[0], variables[0]], dim=1)
        weight, pull = ((cell * x[:, None]).sum(-1).flatten() / count for x in (curvature, slope))
        phi = ops.like(basis.flat, weight)
        return phi.T @ (weight[:, None] * phi), pull @ phi

    assert isinstance(basis, PolynomialBasis)
    layout = layout_of(basis)

    def per_step(weight: Tensor, degrees: tuple[int, ...]) -> Tensor:
        left = monomials(weight[..., None], variables[: layout.split], degrees[: layout.split])
        right = monomials(
            torch.ones_like(weight)[..., None], variables[layout.split :], degrees[layout.split :]
        )
        return (left.mT @ right).flatten(1)

    return layout.assemble(per_step(curvature, layout.spans), per_step(slope, basis.degrees), count)
