"""The policies and hand-written rules that are scored on the same episodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from onlineco.contract.aim import Aim, Unaware
from onlineco.contract.signatures import as_rule
from onlineco.contract.task import Player, Task
from onlineco.core.errors import UserError
from onlineco.core.rules import Observer, Rule
from onlineco.policies.basis import Basis, Featureless
from onlineco.policies.descriptions import is_a
from onlineco.policies.saved import LEARNED, SavedPolicy

RULE = "rule"  # the first entrant's name, unless it is `LEARNED`
DRAWING = "learned, drawing its actions"

Entrant = SavedPolicy | Rule | Observer


def is_learned(rule: str) -> bool:
    """Whether that is the learned policy, in whichever way it plays."""
    return rule.partition(", ")[0] == LEARNED


@dataclass(frozen=True)
class Lineup:
    """The problem's baselines follow the `entrants`. The first of them all is compared with each other."""

    entrants: Mapping[str, Entrant]
    aim: Aim = field(default_factory=Aim)

    @property
    def learned(self) -> SavedPolicy | None:
        found = self.entrants.get(LEARNED)
        return found if isinstance(found, SavedPolicy) else None

    @property
    def rules(self) -> dict[str, Rule | Observer]:
        """The entrants that are written by hand."""
        return {name: x for name, x in self.entrants.items() if not isinstance(x, SavedPolicy)}

    def basis(self, task: Task) -> Basis:
        """For a kernel that plays one of the rules."""
        policies = [x for x in self.entrants.values() if isinstance(x, SavedPolicy)]
        return Featureless(all(x.on(x.task)[0].allows_fast_math for x in policies))

    def players(self, task: Task) -> dict[str, Player]:
        """A policy plays as in `decide`. The one that is `LEARNED` also plays as in training."""
        found, baselines, draws = {}, task.baselines(), task.options > 1 or not task.choices.amounts
        for name, entrant in self.entrants.items():
            if name in (*baselines, DRAWING):
                raise UserError(f"the name {name!r} is taken; give that rival another")
            try:
                found[name] = self.player(entrant, task, is_first=entrant is self.learned)
            except UserError as error:
                raise UserError(f"{name!r}: {error}" if name != LEARNED else str(error)) from None
            if name == LEARNED and self.learned and self.learned.source == LEARNED and draws:
                basis, theta = self.learned.on(task)
                found[DRAWING] = Player(task, basis.policy(theta))
        if not (found or baselines):
            raise UserError(f"there is nothing to score: give a policy or rivals, or {task.name} baselines")
        return found | baselines

    def player(self, entrant: Entrant, task: Task, is_first: bool = False) -> Player:
        target, own_target = self.aim.target, getattr(entrant, "aim", Aim()).target
        if own_target not in (None, target):
            raise UserError(f"its target is {own_target}, but the scores are for {target or 'none'}")
        if own_target is None and target is not None:
            outer: Any = task.problem
            inner, rule = replace(self, aim=Aim()).player(
                entrant, replace(task, problem=outer.inner), is_first
            )
            return Player(replace(task, problem=outer.around(inner.problem)), Unaware(rule))
        if task.obstacle and not isinstance(entrant, SavedPolicy):
            adapted = task.problem.adapted(entrant) if task.is_environment else entrant  # type: ignore[attr-defined]
            return Player(task, as_rule(adapted, task.choices))
        if not isinstance(entrant, SavedPolicy):
            return Player(task, task.dynamics.deployed(as_rule(entrant, task.choices), sampled=True))
        if not is_first:
            task = own_task(entrant, task)
        basis, theta = entrant.on(task)
        rule = basis.policy(theta)
        return Player(task, rule.likeliest() if task.obstacle else task.dynamics.deployed(rule))


def own_task(rival: SavedPolicy, task: Task) -> Task:
    """The same episodes, but with the scales that give the rival's features their meaning."""
    if not is_a(task.problem, type(rival.task.problem)):
        raise UserError(f"this policy is for {type(rival.problem).__name__}, not {task.name}")
    return replace(task, problem=task.inputs.fitted_as(rival.task.problem))
