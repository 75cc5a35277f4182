"""A batch of sampled states, and the shards in which it is summed."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, library_of

Sums = tuple[Array, ...]

TWINS = 4  # runs that share their arrivals
_MOST_SHARDS = 16
_MOST_KEPT = 2**25  # numbers in all the shards' Fisher matrices
_ON_A_GPU = 64  # times as many states at a time, since each operation is a launch


class Batch(NamedTuple):
    """Algorithm 2's samples: N lanes at each of H steps, with K options and V variables.

    The score of action a is Σ_k ([a = k] − π_k) φ_k, so a lane adds Σ_jk curvature_jk φ_j φ_kᵀ to the
    Fisher matrix and Σ_k slope_k φ_k to the gradient. An episode that ended earlier has zeros.
    """

    variables: Array  # [K, V, H, N]
    curvature: Array  # [K, K, H, N]
    slope: Array  # [K, H, N]
    steps: Array  # [H]: the step of each row
    played: Array | None = None  # the environment steps that it took, if they were counted
    signs: tuple[float, ...] | None = None  # if each curvature is rrᵀ, with r_k = sign_k · √curvature_kk
    apart: Array | None = None  # in the long run: whether each sample's branches ended in different states

    @property
    def samples(self) -> tuple[Array, Array, Array]:
        return self.variables, self.curvature, self.slope

    @property
    def weights(self) -> Array:
        """[K, H, N]: each option's own curvature."""
        return library_of(self.slope).einsum("kkhn->khn", self.curvature)

    def flattened(self) -> tuple[Array, Array, Array]:
        """`samples`, with one axis for the H·N states."""
        variables, curvature, slope = (x.reshape(*x.shape[:-2], -1) for x in self.samples)
        return variables, curvature, slope

    def piece(self, rows: slice, lanes: slice) -> "Batch":
        variables, curvature, slope = (x[..., rows, lanes] for x in self.samples)
        return Batch(variables, curvature, slope, self.steps[rows], signs=self.signs)


def of_pairs(
    variables: Array, signs: Array, weights: Array, gains: Array, steps: Array, **more: Any
) -> Batch:
    """From pairs of actions a and b: F = E[w (φ_a − φ_b)(φ_a − φ_b)ᵀ] and ∇ = E[w gain (φ_a − φ_b)].

    `signs` [K, H, N] are those of each φ in that difference. Declining has φ = 0, so one option needs K = 1.
    """
    curvature, slope = signs[:, None] * signs * weights, signs * (weights * gains)
    return Batch(variables, curvature, slope, steps, signs=(1.0, -1.0)[: len(signs)], **more)


def mean_over(batch: Batch, sums: Callable[[Batch], Sums], engine: Engine, states: int, size: int) -> Sums:
    """The mean of what `sums` adds up over a piece of at most that many states, for `size` features.

    The pieces are dealt to shards, and the engine's threads share those. Neither depends on the number of
    threads, so neither does the order of the additions.
    """
    _, steps, lanes = batch.slope.shape
    states *= 1 if engine.device == "cpu" else _ON_A_GPU
    across = even_slices(lanes, math.ceil(lanes / states))
    needed = math.ceil(steps / max(1, states // lanes))
    down = even_slices(steps, min(steps, 2 ** math.ceil(math.log2(needed))))  # which threads share evenly
    pieces = [(rows, some) for rows in down for some in across]
    count = min(len(pieces), _MOST_SHARDS, max(1, _MOST_KEPT // size**2))

    def of_shard(shard: int) -> Sums:
        return _added(sums(batch.piece(*place)) for place in pieces[shard::count])

    return tuple(total / (steps * lanes) for total in _added(engine.map(of_shard, range(count))))


def even_slices(length: int, count: int) -> list[slice]:
    return [slice(length * k // count, length * (k + 1) // count) for k in range(count)]


def _added(each: Iterable[Sums]) -> Sums:
    rest = iter(each)
    totals = list(next(rest))
    for sums in rest:
        for place, part in enumerate(sums):
            totals[place] += part
    return tuple(totals)
