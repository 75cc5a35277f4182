"""What a basis is: a feature map φ, its log-linear policy, and the sums that Algorithm 1 needs of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onlineco.core.errors import UserError
from onlineco.core.rules import Rule, Values
from onlineco.ops import Lanes

if TYPE_CHECKING:
    from torch import Tensor

    from onlineco.compiler.engine import Engine

MAX_FEATURES = 4096
MAX_TABLE_ENTRIES = 30_000_000
_CHUNK_ENTRIES = 2**22


class Batch(NamedTuple):
    """Algorithm 2's samples: N lanes at each of H steps, with K options and V variables.

    The score of action a is Σ_k ([a = k] − π_k) φ_k, so a lane adds Σ_jk curvature_jk φ_j φ_kᵀ to the
    Fisher matrix and Σ_k slope_k φ_k to the gradient. An episode that ended earlier has zeros.
    """

    variables: Tensor  # [K, V, H, N]
    curvature: Tensor  # [K, K, H, N]
    slope: Tensor  # [K, H, N]
    steps: Tensor | None = None  # [H]: the step of each row, if not 0 to H − 1
    played: Tensor | None = None  # the environment steps that it took, if they were counted
    signs: tuple[float, ...] | None = None  # if each curvature is rrᵀ, with r_k = sign_k · √curvature_kk

    @property
    def samples(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.variables, self.curvature, self.slope

    def rows_of(self, table: Any) -> Any:
        """A table with a row for each step, as one with a row for each of this batch's."""
        if self.steps is None:
            return table
        return table[self.steps.cpu().numpy() if isinstance(table, np.ndarray) else self.steps]


class Advice(NamedTuple):
    """What suits a basis. Each of the first two stands in for a setting that is left at null."""

    tuning: str | None = None  # features.tuning: "sparse" takes the recipe's `if_sparse`, and so on
    reuse_endings: bool = False  # npg.reuse_endings
    has_diagnostics: bool = True  # whether κ and err can be afforded, and it has `project` for them
    cost_grows_with: str | None = None  # "state" or "options", for a step; batches are then smaller
    batch_steps: int | None = None  # N × n at most, where long episodes matter more than many of them
    check_deployed: bool = False  # whether a run scores the policy as `decide` plays it, or as training does


FOR_PRICES = Advice(tuning="sparse", reuse_endings=True, has_diagnostics=False, cost_grows_with="state")


Solve = Callable[[Any, "Tensor"], "Tensor"]  # from F and ∇ to g


class Linearised:
    """A policy near `theta`, as a log-linear one. That is all there is to most bases."""

    def __init__(self, basis: Basis, theta: Tensor) -> None:
        self.basis, self.theta = basis, theta

    def statistics(self, batch: Batch, engine: Engine) -> tuple[Any, Tensor]:
        return self.basis.statistics(batch, engine)

    def direction(self, solve: Solve, fisher: Any, gradient: Tensor, step: float) -> Tensor:
        """g, of which `step` times will be added to θ."""
        return solve(fisher, gradient)


class NeverNegative(Linearised):
    def direction(self, solve: Solve, fisher: Any, gradient: Tensor, step: float) -> Tensor:
        """To the nearest θ ≥ 0, in F's metric. Clipping would keep the rises that a fall was to offset."""
        from onlineco.models.projection import nearest_never_negative  # here, since it needs PyTorch

        wanted = self.theta + step * solve(fisher, gradient)
        return (nearest_never_negative(wanted, fisher) - self.theta) / step


class Basis:
    is_sparse = False  # whether `statistics` may give the Fisher matrix in SciPy's form
    allows_fast_math = True
    is_never_negative = False  # whether training keeps every entry of θ at 0 or above

    @property
    def advice(self) -> Advice:
        return FOR_PRICES if self.is_sparse else Advice()

    @property
    def size(self) -> int:
        raise NotImplementedError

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

    def linearised(self, theta: Tensor, batch: Batch, iteration: int) -> Linearised:
        return (NeverNegative if self.is_never_negative else Linearised)(self, theta)

    def statistics(self, batch: Batch, engine: Engine) -> tuple[Any, Tensor]:
        """`fisher_and_gradient`, which a basis may compute in a quicker way."""
        return fisher_and_gradient(self, batch)


class Featureless(Basis):
    """For a kernel that plays a given rule, and so reads no θ."""

    size = 1

    def __init__(self, allows_fast_math: bool = True) -> None:
        self.allows_fast_math = allows_fast_math

    def fold(self, theta: Any) -> Any:
        return theta


def fisher_and_gradient(basis: Basis, batch: Batch) -> tuple[Tensor, Tensor]:
    """Algorithm 1, line 12, divided by H·N: written out plainly, for any basis and any K."""
    import torch

    options, steps, lanes = batch.slope.shape
    variables, curvature, slope = (part.flatten(-2) for part in batch.samples)
    row_steps = torch.arange(steps, device=slope.device) if batch.steps is None else batch.steps
    t = row_steps.repeat_interleave(lanes)
    fisher = slope.new_zeros((basis.size, basis.size), dtype=torch.float64)
    gradient = fisher.new_zeros(basis.size)
    chunk = max(1, _CHUNK_ENTRIES // (options * basis.size))
    for start in range(0, steps * lanes, chunk):
        part = slice(start, start + chunk)
        phi = basis.features(t[part], variables[..., part].transpose(0, 1).double())
        phi = phi.expand(options, -1, -1)
        weighted = torch.einsum("jkl,kld->jld", curvature[..., part].double(), phi)
        fisher += phi.flatten(0, 1).T @ weighted.flatten(0, 1)
        gradient += slope[:, part].double().flatten() @ phi.flatten(0, 1)
    return fisher / (steps * lanes), gradient / (steps * lanes)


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
