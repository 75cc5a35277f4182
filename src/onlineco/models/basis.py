"""What a basis is: a feature map φ, its log-linear policy, and the sums that Algorithm 1 needs of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, cast, library_of, with_tensors
from onlineco.core.errors import UserError
from onlineco.core.rules import Rule, Values
from onlineco.core.targets import is_ours
from onlineco.models.batch import Batch, Sums, mean_over
from onlineco.ops import Lanes

MAX_FEATURES = 4096
MAX_TABLE_ENTRIES = 30_000_000
_PIECE_ENTRIES = 2**19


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
        return theta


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
