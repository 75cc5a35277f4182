"""Trees as rules that can be played, and as text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from onlineco import ops
from onlineco.contract.aim import Aim
from onlineco.core.rules import Rule, Values, certainty
from onlineco.core.turns import entry
from onlineco.evaluation.actions import Actions
from onlineco.evaluation.visits import Observed
from onlineco.explaining.trees import Case, Tree
from onlineco.ops import Lanes

WORTH_TAKING = 50  # the priority that declining has


@dataclass(frozen=True, eq=False)
class Trees(Rule):
    """A tree for each choice, which names its action. Where that is not allowed, the nearest is taken."""

    observed: Observed
    aim: Aim
    actions: Sequence[Actions]
    trees: Sequence[Tree]

    is_constrained = True

    @property
    def leaves(self) -> int:
        return max(len(tree.cases) for tree in self.trees)

    def likeliest(self) -> Rule:
        return self

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return certainty(self.choose(t, state, arrival, 0.0), self.observed.task.options)

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        choices, variables = self.observed.task.choices, self.observed.shared(t, state, arrival)
        wanted = [tree.value(variables) for tree in self.trees]

        def nearest(at: Any) -> Lanes:
            own = (
                entry(wanted, at.choice) + entry(choices.turns.starts, at.choice)
                if choices.turns
                else wanted[0]
            )
            declining = ops.where(own < 0, 0.0, -2.0 * choices.options)
            return choices.menu(t, state, at).best(lambda option: -abs(option - own + 0.25), declining)

        action = choices.chosen(arrival, nearest)
        return (
            ops.where(choices.must_accept(t, state, arrival), 0, action) if choices.options == 1 else action
        )

    def lines(self) -> Iterator[str]:
        task = self.observed.task
        for actions, tree in zip(self.actions, self.trees):
            yield from _table(tree, lambda case: actions.in_words(int(case.value)), 1)  # noqa: B023
        if task.has_mask and task.options == 1:
            yield "What is not eligible is declined."
        elif task.options > 1:
            yield "Where that action is not allowed, the nearest one is taken that is."


class Priorities(Trees):
    """One tree, which gives each option a priority from that option's own variables."""

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        at, (tree,) = (t, state, arrival), self.trees
        shared, menu = self.observed.shared(*at), self.observed.task.choices.menu(*at)
        return menu.best(lambda option: tree.value((*self.observed.own(*at, option), *shared)), WORTH_TAKING)

    def lines(self) -> Iterator[str]:
        yield from _table(self.trees[0], lambda case: f"priority {case.value:g}", -1)
        yield (
            "The first allowed option with the highest priority is taken. "
            f"If that is {WORTH_TAKING} or less, and declining is allowed, none is."
        )


def _table(tree: Tree, label: Callable[[Case], str], order: int) -> Iterator[str]:
    cases = sorted(tree.cases, key=lambda case: order * case.value)
    width = max(len(label(case)) for case in cases)
    for case in cases:
        share = f"{case.share:4.0%}" if case.share >= 0.005 else " <1%"
        yield f"{share}  {label(case):{width}}  {'if ' * bool(case.bounds)}{tree.conditions(case)}"
