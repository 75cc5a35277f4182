"""`features.kind` and `features.degree`, as a basis for one problem."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from onlineco import ops
from onlineco.contract.aim import Target
from onlineco.contract.dynamics import named_parts, parts_of
from onlineco.contract.members import member_of
from onlineco.contract.probe import Layout
from onlineco.contract.signatures import by_option, observer_of
from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.core.options import Choices
from onlineco.core.rules import Observer, Values
from onlineco.ops import Lanes
from onlineco.policies.amounts import AmountsBasis
from onlineco.policies.basis import MAX_FEATURES, Basis
from onlineco.policies.cells import Cells
from onlineco.policies.exact_table import ExactTable, Hashing, Sight
from onlineco.policies.learned import HIDDEN_UNITS, LearnedBasis, Levels, Scale
from onlineco.policies.polynomial import PolynomialBasis, time_powers
from onlineco.policies.scorer import InterpretedBasis

FEATURE_KINDS = ("polynomial", "one_hot", "tailored", "learned")
EXACT = "exact"  # the kind of a solved policy, whose degree is the number of its table's rows
HASHED = "exact, by hash"  # for states that a table of reals cannot hold
EXACT_KINDS = EXACT, HASHED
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


class FeatureSet(NamedTuple):
    """`features.*`. A kind of one's own is described by `kind`, and built by `own(problem, degree)`."""

    kind: str | dict[str, Any]
    degree: int | None
    own: Any = None
    names_options: bool = False
    layout: Layout | None = None  # of the variables, if the interpreter plays the problem
    levels: tuple[Levels, ...] = ()
    scales: tuple[Scale, ...] = ()
    cells: Cells | None = None

    def changed(self, fields: Mapping[str, Any]) -> "FeatureSet":
        """From plain values."""
        levels = tuple(Levels(*each) for each in fields.get("levels", self.levels))
        scales = tuple(Scale(*each) for each in fields.get("scales", self.scales))
        cells = Cells.read(fields["cells"]) if fields.get("cells") else self.cells
        return self._replace(**{**fields, "levels": levels, "scales": scales, "cells": cells})

    def as_json(self) -> dict[str, Any]:
        fields = {name: x for name, x in self._asdict().items() if name != "own"}
        layout, cells = self.layout and self.layout._asdict(), self.cells and self.cells.as_json()
        return fields | {"layout": layout, "cells": cells}

    def basis(self, task: Task) -> Basis:
        found: Any
        if self.layout:
            found = self._learned(InterpretedBasis.of(task, self.layout, self.degree), task)
        elif task.obstacle:
            raise UserError(
                f"these features need a problem that compiles, and {task.name} does not: {task.obstacle}"
            )
        elif self.kind == "learned" and not task.is_endless:
            found = self._learned(learned_basis(task, self.degree), task)
        elif self.kind in EXACT_KINDS:
            sight = Sight(task) if self.kind == EXACT else Hashing(Sight(task))
            found = ExactTable(self.degree or 1, sight.width, task.choices, sight)
        elif isinstance(self.kind, str):
            found = fixed_basis(task, self.kind, self.degree)
        else:
            found = self.own(task.problem, self.degree)
        if not isinstance(found, Basis):
            raise UserError(f"features.kind must give an onlineco.kit.Basis, not {type(found).__name__}")
        if not task.choices.amounts:
            return found
        if not isinstance(found, LearnedBasis):
            raise UserError("amounts need features.kind=learned")
        return AmountsBasis(task, found)

    def _learned(self, plain: LearnedBasis, task: Task) -> LearnedBasis:
        count = len(plain.variable_names)
        if self.cells and self.cells.shape != (count, task.options):
            raise UserError(
                "this policy has a table for the states of a problem with {} variables and {} options; "
                "train on this problem, which has others".format(*self.cells.shape)
            )
        fields = {name: getattr(self, name) for name in ("names_options", "levels", "scales", "cells")}
        return dataclasses.replace(plain, lengths=(0,) * count if self.scales else plain.lengths, **fields)
