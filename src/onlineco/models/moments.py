"""The Fisher matrix of monomials, from its few distinct entries.

An entry is Σ curvature · (a product of two monomials), which depends only on the sums of their
exponents. So a step needs Π(2·degree − 1) moments, and they are one small matrix product: the
monomials of the first half of the variables against those of the second.
"""

import functools
import math
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from onlineco import ops
from onlineco.models.basis import Batch
from onlineco.models.monomials import monomials

_SHARES_PER_THREAD = 6  # enough to even out the threads, few enough to reuse buffers


class Polynomials(Protocol):
    """What this needs of a `PolynomialBasis`."""

    @property
    def clock(self) -> np.ndarray: ...

    @property
    def degrees(self) -> tuple[int, ...]: ...

    @property
    def size(self) -> int: ...

    @property
    def options(self) -> int: ...

    def __hash__(self) -> int: ...


class Layout:
    def __init__(self, basis: Polynomials) -> None:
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

    def assemble(self, second: Any, first: Any, batch: Batch) -> tuple[Any, Any]:
        """Each step's moments of the curvature and of the slope → the mean Fisher matrix and gradient."""
        count = batch.slope[0].numel()
        distinct = batch.rows_of(ops.like(self.clock_pairs, second).T).T @ second / count
        gradient = batch.rows_of(ops.like(self.clock, first)).T @ first / count
        return distinct.take(ops.like(self.position, second)), gradient.ravel()


@functools.lru_cache(maxsize=4)
def layout_of(basis: Polynomials) -> Layout:
    return Layout(basis)


def on_cpu(basis: Polynomials, batch: Batch, engine: Any) -> tuple[Tensor, Tensor]:
    """`fisher_and_gradient` in compiled code, on the numba engine's threads."""
    from onlineco.models import numba_moments

    arrays = [np.ascontiguousarray(part.numpy(), np.float32) for part in batch.samples]
    degrees, (_, count, steps, lanes) = np.array(basis.degrees, dtype=np.int64), arrays[0].shape
    if basis.options > 1:
        second, first = numba_moments.across_options(degrees, *arrays)
        clock = batch.rows_of(basis.clock)
        fisher = np.einsum("ta,tb,tij->aibj", clock, clock, second, optimize=True).reshape(
            basis.size, basis.size
        )
        fisher, gradient = fisher / (steps * lanes), (clock.T @ first).ravel() / (steps * lanes)
    else:
        layout, workers = layout_of(basis), engine.workers
        second, first = (np.empty((steps, size)) for size in layout.sizes)
        shares = 1 if workers.threads == 1 else _SHARES_PER_THREAD * workers.threads
        sizes = shares, layout.split, count, steps, lanes
        workers.start(numba_moments.per_step, shares, *sizes, degrees, *arrays, second, first)
        workers.finish()
        fisher, gradient = layout.assemble(second, first, batch)
    return torch.from_numpy(fisher), torch.from_numpy(gradient)


def on_device(basis: Polynomials, batch: Batch) -> tuple[Tensor, Tensor]:
    """`fisher_and_gradient` for one option, in tensor operations that never wait for a GPU."""
    variables, curvature, slope = (
        x.double() for x in (batch.variables[0], batch.curvature[0, 0], batch.slope[0])
    )
    layout = layout_of(basis)

    def per_step(weight: Tensor, degrees: tuple[int, ...]) -> Tensor:
        left = monomials(weight[..., None], variables[: layout.split], degrees[: layout.split])
        right = monomials(
            torch.ones_like(weight)[..., None], variables[layout.split :], degrees[layout.split :]
        )
        return (left.mT @ right).flatten(1)

    return layout.assemble(per_step(curvature, layout.spans), per_step(slope, basis.degrees), batch)
