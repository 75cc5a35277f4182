"""Learn online decision rules with natural policy gradient and curricula.

The names below, `onlineco.ops`, `onlineco.kit`, `onlineco.problems` and `onlineco.gym` are the public
interface.
"""

from onlineco import kit, ops, problems
from onlineco.api import Policy, evaluate, fit, load_policy, solve, train
from onlineco.contract.amounts import Amount
from onlineco.contract.problem import Problem
from onlineco.core.errors import UserError
from onlineco.learning.checker import check_problem

__all__ = [
    "Amount",
    "Policy",
    "Problem",
    "UserError",
    "check_problem",
    "evaluate",
    "fit",
    "kit",
    "load_policy",
    "ops",
    "problems",
    "solve",
    "train",
]
