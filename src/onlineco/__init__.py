"""Learn online decision rules with natural policy gradient and curricula.

The names below, `onlineco.ops`, `onlineco.problems` and `onlineco.gym` are the public interface.
"""

import os
from typing import Any

from onlineco import ops
from onlineco.contract.problem import Problem
from onlineco.core.errors import UserError
from onlineco.evaluation.checker import check_problem
from onlineco.serving.saved import load_policy

__all__ = ["Problem", "UserError", "check_problem", "load_policy", "ops", "train"]


def train(*overrides: str, folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Run `onlineco train OVERRIDES` in `folder`, or continue it there. Returns summary.json's content."""
    from onlineco.training import app  # here, so that using a policy needs neither Hydra nor Lightning

    return app.train(*overrides, folder=folder)
