"""What a problem, an estimator or a basis of your own may build on.

docs/reference.md describes each name.
"""

from collections.abc import Callable
from typing import Any

from onlineco.contract.draws import Categories, Draw
from onlineco.contract.members import part_of
from onlineco.contract.parts import (
    Answers,
    Bound,
    Curves,
    ExactModel,
    Heatmap,
    Holdings,
    Inputs,
    Optimum,
    Panel,
    Picture,
    PolicyView,
    Table,
)
from onlineco.contract.problem import Problem, TableProblem
from onlineco.contract.signatures import choices_of
from onlineco.contract.wrapper import Wrapper
from onlineco.core.errors import SettingError, UserError, check_integer, check_number, check_numbers
from onlineco.core.files import remember
from onlineco.core.rng import MAX_SEED, Key, Purpose, numpy_stream
from onlineco.core.rules import Observer, Rule, Values
from onlineco.learning.sampling import Decision, Estimator
from onlineco.ops import amount_scale, in_units
from onlineco.policies.basis import Basis, check_size
from onlineco.policies.logits import LogitBasis
from onlineco.policies.polynomial import PolynomialBasis, time_powers
from onlineco.policies.prices import PriceBasis, knots
from onlineco.policies.tabulated import Tabulated, TabulatedBasis

__all__ = [
    "MAX_SEED",
    "Answers",
    "Basis",
    "Bound",
    "Categories",
    "Curves",
    "Decision",
    "Draw",
    "Estimator",
    "ExactModel",
    "Heatmap",
    "Holdings",
    "Inputs",
    "LogitBasis",
    "Observer",
    "Optimum",
    "Panel",
    "Picture",
    "PolicyView",
    "PolynomialBasis",
    "PriceBasis",
    "Problem",
    "Rule",
    "SettingError",
    "Table",
    "TableProblem",
    "Tabulated",
    "TabulatedBasis",
    "UserError",
    "Values",
    "Wrapper",
    "amount_scale",
    "check_integer",
    "check_number",
    "check_numbers",
    "check_size",
    "choices_of",
    "in_units",
    "instance_draws",
    "knots",
    "njit",
    "part_of",
    "remember",
    "time_powers",
]


def instance_draws(seed: int, count: int) -> Draw:
    """For an `instance_seed`: each call gives `count` numbers, the same on every machine and in
    every release.
    """
    return Draw(numpy_stream(Key(seed, Purpose.INSTANCE), count).words)


def njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit`, cached on disk where that is possible."""
    from onlineco.compiler import jit

    return jit.njit(**options)


def __getattr__(name: str) -> Any:
    if name in ("Features", "Versions"):
        raise UserError(f"kit has no {name}: write its members on the problem itself")
    if name in ("Endless", "EndlessProblem", "Account"):
        raise UserError(f"kit has no {name}: set `long_run = True`, or subclass problems.Reservations")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
