"""A basis is a feature map φ, with its log-linear policy and the sums over a batch that Algorithm 1 needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, cast, library_of, with_tensors
from onlineco.core.errors import UserError
from onlineco.core.rules import Rule, Values
from onlineco.core.user_code import is_ours
from onlineco.ops import Lanes

MAX_FEATURES = 4096
MAX_TABLE_ENTRIES = 30_000_000
_PIECE_ENTRIES = 2**19
Sums = tuple[Array, ...]

TWINS = 4  # runs that share their arrivals
_MOST_SHARDS = 16
_MOST_KEPT = 2**25  # numbers in all the shards' Fisher matrices
_ON_A_GPU = 64  # times as many states at a time, since each operation is a launch


class Basis:
    is_sparse = False  # whether `statistics` may give the Fisher matrix in SciPy's form
    allows_fast_math = True
    is_never_negative = False  # whether training keeps every entry of θ at 0 or above

    @property
    def family(self) -> str:
        """Which of the recipe's numbers suit it."""
        return "sparse" if self.is_sparse else "dense"

    @property
    def size(self) -> int:
        raise NotImplementedError

    @property
    def coupled_size(self) -> int:
        """How many entries of θ a step solves for together."""
        return self.size

    @property
    def variable_count(self) -> int:
        raise NotImplementedError

    def variables(self, t: Lanes, state: Values, arrival: Values) -> tuple[Values, ...]:
        """For each option, what φ depends on besides the time."""
        raise NotImplementedError

    def features(self, t: Any, variables: Any) -> Any:
        """φ as [..., size], from steps [...] and variables [V, ...]. NumPy or torch."""
        raise NotImplementedError

    def project(self, x: np.ndarray, variables: np.ndarray) -> np.ndarray:
        """x·φ as [K, H, N], for a batch's variables [K, V, H, N]."""
        raise NotImplementedError

    def fold(self, theta: Any) -> Any:
        """θ → the table that `rule` reads. NumPy or torch."""
        raise NotImplementedError

    def rule(self, table: Any) -> Rule:
        raise NotImplementedError

    def naive(self) -> Rule:
        """The uniformly random policy."""
        return self.policy(np.zeros(self.size))

    def policy(self, theta: np.ndarray) -> Rule:
        return self.rule(self.fold(theta))

    def softened(self, theta: np.ndarray, factor: float) -> np.ndarray:
        """The θ that gives its logits, times that factor."""
        return factor * theta

    def parts(self, theta: Array, batch: Batch) -> Iterable[tuple[Basis, Array, Batch]]:
        """Those that share no weights, and so each take a step of their own."""
        return [(self, theta, batch)]

    def adopt(self, theta: np.ndarray) -> np.ndarray:
        """The θ that plays here as `theta` did on the same kind of problem with another n."""
        return theta

    @property
    def table_shape(self) -> tuple[int, ...]:
        return tuple(self.fold(np.zeros(self.size)).shape)

    @property
    def names(self) -> list[str]:
        """What each entry of θ multiplies."""
        return [f"feature {k}" for k in range(self.size)]

    def statistics(self, batch: Batch, engine: Engine) -> tuple[Any, Array]:
        """`fisher_and_gradient`, which a basis may compute in a quicker way."""
        features = self.features if is_ours(self.features.__module__) else with_tensors(self.features)
        return fisher_and_gradient(features, self.size, batch, engine)


class Featureless(Basis):
    """For a kernel that plays a given rule, and so reads no θ."""

    size = 1

    def __init__(self, allows_fast_math: bool = True) -> None:
        self.allows_fast_math = allows_fast_math

    def fold(self, theta: Any) -> Any:
        return theta[: self.size]  # it may be handed the θ of a policy that is scored beside the rule


class Overruled(Basis):
    """For a stored policy that plays what is known to be better than its θ: a solved table, or a baseline."""

    allows_fast_math = False

    def __init__(self, own: Basis, overrule: Callable[[Rule], Rule]) -> None:
        self.own, self.overrule = own, overrule

    @property
    def size(self) -> int:
        return self.own.size

    @property
    def names(self) -> list[str]:
        return self.own.names

    def policy(self, theta: np.ndarray) -> Rule:
        return self.overrule(self.own.policy(theta))


def fisher_and_gradient(
    features: Callable[[Array, Array], Array], size: int, batch: Batch, engine: Engine
) -> tuple[Array, Array]:
    """Algorithm 1, line 12, divided by H·N: written out plainly, for any `Basis.features` and any K."""
    xp, options = library_of(batch.slope), len(batch.slope)

    def sums(piece: Batch) -> Sums:
        variables, curvature, slope = (cast(x, "float64") for x in piece.flattened())
        t = xp.broadcast_to(piece.steps[:, None], piece.slope.shape[1:]).ravel()
        phi = xp.broadcast_to(features(t, variables.swapaxes(0, 1)), (options, len(t), size)).swapaxes(0, 1)
        weighted = xp.moveaxis(curvature, -1, 0) @ phi if options > 1 else curvature.swapaxes(0, 2) * phi
        phi = phi.reshape(-1, size)
        return phi.T @ weighted.reshape(phi.shape), slope.T.ravel() @ phi

    fisher, gradient = mean_over(batch, sums, engine, max(256, _PIECE_ENTRIES // (options * size)), size)
    return fisher, gradient


def check_size(features: int, entries: int = 0) -> None:
    """`entries` is the size of the largest table that the basis keeps for the whole horizon."""
    if features > MAX_FEATURES:
        raise UserError(
            f"features.kind and features.degree give {features:,} features; the limit is {MAX_FEATURES:,}"
        )
    if entries > MAX_TABLE_ENTRIES:
        raise UserError(
            f"env.n and features.degree need a table of {entries:,} numbers; "
            f"the limit is {MAX_TABLE_ENTRIES:,}"
        )


def product_name(names: Sequence[str], powers: Sequence[int]) -> str:
    factors = [name if power == 1 else f"{name}^{power}" for name, power in zip(names, powers) if power]
    return " * ".join(factors) or "1"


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
    rows_by_part: tuple[slice, ...] = ()  # see `Basis.parts`
    focus: Array | None = None  # of each part, if those are amounts: see `learning.focus`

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

    def piece(self, rows: slice, lanes: slice) -> Batch:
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
