"""`features.kind` and `features.degree`, as a basis for one problem."""

import math
from collections.abc import Callable
from typing import Any

from onlineco import ops
from onlineco.adapter.signatures import by_option, observer_of
from onlineco.contract.members import member_of
from onlineco.contract.target import Target
from onlineco.contract.task import Task
from onlineco.contract.variables import named_parts, parts_of
from onlineco.core.errors import UserError
from onlineco.core.options import Choices
from onlineco.core.rules import Observer, Values
from onlineco.models.basis import MAX_FEATURES, Basis
from onlineco.models.learned import HIDDEN_UNITS, LearnedBasis
from onlineco.models.polynomial import PolynomialBasis, time_powers
from onlineco.ops import Lanes

_USUAL_DEGREE = 3
_MOST_PRODUCTS = 200  # of the variables, where there are too many to take all products


def fixed_basis(task: Task, kind: str, degree: int | None) -> Basis:
    """The problem's own, or else polynomials."""
    if (own := member_of(task.problem, "basis")(kind, degree)) is not None:
        return own
    if kind == "one_hot":
        raise UserError(f"features.kind=one_hot is for one yes/no observation, not {task.name}")
    # The paper's accept/reject policies are free to take what can do no good.
    choices = task.choices if kind == "tailored" or task.options > 1 else Choices()
    observe, usual = task.methods.observer, degree or _USUAL_DEGREE
    tailored = observer_of(member_of(task.problem, "tailored_features"), task.choices)
    is_tailored = kind == "tailored" and task.dynamics.probe(by_option(tailored)) is not None
    observe = _with_identity(tailored if is_tailored else observe, choices)
    names, total = task.dynamics.names(by_option(observe)), None
    if is_tailored:
        total = 1
    elif not degree and usual ** (len(names) + 1) > MAX_FEATURES:
        total = next((total for total in (3, 2) if math.comb(len(names) + total, total) <= _MOST_PRODUCTS), 1)
    clock, terms = time_powers(task.n, 1 if task.long_run else usual), total + 1 if total else usual
    return PolynomialBasis(observe, clock, (terms,) * len(names), choices, total, names)


def learned_basis(task: Task, hidden: int | None) -> LearnedBasis:
    observe = (isinstance(task.problem, Target) and task.problem.with_forecast()) or task.methods.observer
    parts = parts_of(task.dynamics.probe(by_option(observe)))
    return LearnedBasis(
        observe=observe,
        choices=task.choices,
        variable_names=task.dynamics.names(by_option(observe)),
        lengths=tuple(len(part) if isinstance(part, ops.Array) else 0 for part in parts),
        horizon=None if task.long_run else task.n,
        hidden=hidden or HIDDEN_UNITS,
    )


def _with_identity(observe: Observer, choices: Choices) -> Callable[..., Any]:
    """Powers of an amount tell its values apart, so only labels get flags."""

    def with_identity(t: Lanes, state: Values, arrival: Values, option: Lanes) -> Any:
        identity = choices.listing.identity(option)
        if choices.listing.lists[0].is_numeric:
            identity.pop("option is", None)
        return named_parts(by_option(observe)(t, state, arrival)(option)) | identity

    return with_identity if choices.listing else observe
