"""Short decision trees over a policy's variables: fitted to its actions, played, and put into words."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from onlineco import ops
from onlineco.contract.aim import Aim
from onlineco.core.options import Mixed, entry
from onlineco.core.rules import Rule, Values, certainty
from onlineco.ops import Lanes
from onlineco.report.visits import STEPS_LEFT, Actions, Observed

_LEAST_SHARE = 0.002  # of the visits, in a leaf
_MOVED = 0.004  # the share of a split's visits that rounding its threshold may move
_TIE = 1e-9
_NO_ORDER = -1e9  # in the place of a level
_MOST_FOR_RATIOS, _MOST_SPELT_OUT = 4, 3  # variables
WORTH_TAKING = 50  # the priority that declining has


class Leaf(NamedTuple):
    value: float
    visits: int


class Split(NamedTuple):
    term: int
    threshold: float
    at_most: "Leaf | Split"
    above: "Leaf | Split"


class Case(NamedTuple):
    """A leaf, with the way to it."""

    value: float
    share: float  # of the visits
    bounds: dict[int, tuple[float, float]]  # by term: it lies above the first, and is at most the second


class Term(NamedTuple):
    """The sum of some variables, perhaps over another."""

    name: str
    parts: tuple[int, ...]
    over: int | None = None

    def of(self, variables: Any) -> Any:
        total = sum(variables[k] for k in self.parts)
        return total if self.over is None else total / ops.maximum(variables[self.over], 1e-30)


@dataclass(frozen=True)
class Tree:
    terms: Sequence[Term]
    least_counts: Sequence[
        float | None
    ]  # for each term that is a whole number: 0, or −∞ if it can be negative
    cases: list[Case]
    room: int  # for cases. All trees with these terms and this room share their compiled code.

    def value(self, variables: Sequence[Lanes]) -> Lanes:
        most = min(self.room - 1, len(self.terms)) or 1  # bounds of one case
        table = np.tile([0, -1e30, 1e30], (self.room, most, 1))
        for own, case in zip(table, self.cases):
            own[: len(case.bounds)] = np.reshape([(k, *x) for k, x in case.bounds.items()], (-1, 3))
        rows, values = table.clip(-1e30, 1e30).reshape(-1, 3), [case.value for case in self.cases]
        values += [0.0] * (self.room - len(values))
        terms = ops.array([ops.real(term.of(variables)) for term in self.terms] or [0.0])

        def enter(back: Lanes, found: Lanes) -> Lanes:
            """From the last case, so that the first one that holds is kept."""
            case = self.room - 1 - back

            def holds(k: Lanes, so_far: Lanes) -> Lanes:
                term, low, high = (ops.lookup(rows, case * most + k, x) for x in range(3))
                return so_far & (terms[term] > low) & (terms[term] <= high)

            return ops.where(ops.fold(holds, True, most), ops.lookup(np.array(values), case), found)

        return ops.fold(enter, 0.0, self.room)

    def conditions(self, case: Case) -> str:
        found = (
            _in_words(self.terms[k].name, *ends, self.least_counts[k]) for k, ends in case.bounds.items()
        )
        return " and ".join(found) or "always"


def fitted(
    terms: Sequence[Term],
    variables: np.ndarray,
    targets: np.ndarray,
    leaves: int,
    room: int,
    rounded: Callable[[float], float] | None = None,
) -> Tree:
    """The targets are mere names, unless their means are to be `rounded`."""
    columns = np.array([term.of(variables) for term in terms] or [0 * targets], float)
    ranks = np.array([np.unique(x, return_inverse=True)[1] for x in columns])  # which float32 can hold
    kind = DecisionTreeRegressor if rounded else DecisionTreeClassifier
    model = kind(max_leaf_nodes=max(leaves, 2), min_samples_leaf=_LEAST_SHARE, random_state=0)
    found = model.fit(ranks.T, targets).tree_

    def built(node: int, chosen: np.ndarray) -> Leaf | Split:
        if found.children_left[node] < 0 or leaves == 1:
            value = found.value[node, 0]
            return Leaf(rounded(value[0]) if rounded else model.classes_[value.argmax()], len(chosen))
        own = columns[found.feature[node], chosen]
        values, rank = np.unique(columns[found.feature[node]]), found.threshold[node]
        threshold = _round((values[int(rank)] + values[int(rank) + 1]) / 2, own)
        low = built(found.children_left[node], chosen[own <= threshold])
        high = built(found.children_right[node], chosen[own > threshold])
        if isinstance(low, Leaf) and isinstance(high, Leaf) and low.value == high.value:
            return Leaf(low.value, len(chosen))
        return Split(int(found.feature[node]), threshold, low, high)

    cases = list(_cases(built(0, np.arange(len(targets))), {}, len(targets)))
    least = [None if np.any(x % 1) else 0.0 if x.min() >= 0 else -math.inf for x in columns]
    return Tree(terms, least, cases, room)


def _cases(node: Any, bounds: dict[int, tuple[float, float]], visits: int) -> Iterator[Case]:
    if isinstance(node, Leaf):
        yield Case(float(node.value), node.visits / visits, bounds)
        return
    low, high = bounds.get(node.term, (-math.inf, math.inf))
    yield from _cases(node.at_most, bounds | {node.term: (low, node.threshold)}, visits)
    yield from _cases(node.above, bounds | {node.term: (node.threshold, high)}, visits)


def _round(threshold: float, values: np.ndarray) -> float:
    """With as few digits as part the values nearly alike."""
    if not np.any(values % 1):
        return math.floor(threshold)
    for digits in range(1, 16):
        short = float(f"{threshold:.{digits}g}")
        is_a_tie = np.isclose(values, short, rtol=_TIE, atol=0)  # which rounding would decide
        if np.mean(is_a_tie | ((values <= short) != (values <= threshold))) <= _MOVED:
            break
    return short


def _in_words(name: str, low: float, high: float, least: float | None) -> str:
    if least is not None and high in (low + 1, least):
        return f"{name} = {high:.15g}"
    if low == -math.inf:
        return f"{name} ≤ {high:.15g}"
    return f"{name} > {low:.15g}" if high == math.inf else f"{low:.15g} < {name} ≤ {high:.15g}"


def plain_terms(names: list[str], variables: np.ndarray) -> list[Term]:
    return [Term(name, (k,)) for k, name in enumerate(names) if np.ptp(variables[k])]


def derived_terms(names: list[str], variables: np.ndarray) -> list[Term]:
    """Totals of variables whose names differ only by a number, and of all that count something."""
    varied = [term.parts[0] for term in plain_terms(names, variables)]
    families = defaultdict(list)
    for k in varied:
        families[re.sub(r"\d+", "…", names[k])].append(k)
    counts = [k for k in varied if names[k] != STEPS_LEFT and not np.any(variables[k] % 1)]
    groups = {tuple(own): stem for stem, own in families.items()}
    groups.setdefault(tuple(counts), "")
    found = []
    for parts, stem in groups.items():
        if 1 < len(parts) <= _MOST_SPELT_OUT:
            found.append(Term(" + ".join(names[k] for k in parts), parts))
        elif len(parts) > 1 and stem:
            found.append(Term(f"the sum of all “{stem}”", parts))
    for top, bottom in itertools.permutations(varied, 2):
        is_rate = names[bottom] == STEPS_LEFT
        are_amounts = top not in counts and bottom not in counts and names[top] != STEPS_LEFT
        is_ratio = len(varied) <= _MOST_FOR_RATIOS and top > bottom and are_amounts
        if (is_rate or is_ratio) and variables[bottom].min() > 0:
            found.append(Term(f"{names[top]} / {names[bottom]}", (top,), bottom))
    return found


class TopUp(NamedTuple):
    """A choice among evenly spaced amounts, whose cases name the level to which they bring a term."""

    term: Term
    least: float
    stride: float

    def levels(self, places: np.ndarray, variables: np.ndarray) -> np.ndarray:
        """In strides."""
        return np.where(places > 0, np.round(places + self.term.of(variables) / self.stride), _NO_ORDER)

    def smooth_levels(self, places: np.ndarray, variables: np.ndarray) -> np.ndarray:
        """For means: where nothing is ordered, the usual level serves if it would order nothing too."""
        levels = places + self.term.of(variables) / self.stride
        return np.where(places > 0, levels, np.minimum(levels, np.median(levels[places > 0])))

    def place(self, level: Lanes, variables: Sequence[Lanes]) -> Lanes:
        return ops.maximum(ops.floor(level - self.term.of(variables) / self.stride + 0.5), 0)

    def in_words(self, level: float, name: str) -> str:
        if level == _NO_ORDER:
            return f"{name} = {self.least:.12g}"
        amount, term = f"{self.least + level * self.stride:.12g}", self.term.name
        return f"order up to {amount} ({name} = {amount} − {f'({term})' if ' + ' in term else term})"


def top_up_for(
    actions: Actions, places: np.ndarray, terms: Sequence[Term], variables: np.ndarray
) -> TopUp | None:
    """If the amounts vary far less once some term is added to them."""
    amounts, orders = [actions.values.get(k) for k in range(len(actions.values))], places > 0
    if len(amounts) < 3 or not all(isinstance(x, int | float) for x in amounts) or not orders.any():
        return None
    strides = np.diff(np.array(amounts, float))
    if strides[0] <= 0 or not np.allclose(strides, strides[0]):
        return None
    found = [TopUp(term, actions.values[0], float(strides[0])) for term in terms if term.over is None]
    spreads = [each.levels(places, variables)[orders].var() for each in found]
    return found[np.argmin(spreads)] if found and min(spreads) < places[orders].var() / 2 else None


@dataclass(frozen=True, eq=False)
class Trees(Rule):
    """A tree for each choice, which names its action. Where that is not allowed, the nearest is taken."""

    observed: Observed
    aim: Aim
    actions: Sequence[Actions]
    trees: Sequence[Tree]
    top_ups: Sequence[TopUp | None]

    is_constrained = True

    @property
    def leaves(self) -> int:
        return max(len(tree.cases) for tree in self.trees)

    def likeliest(self) -> Rule:
        return self

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return certainty(self.choose(t, state, arrival, 0.0), self.observed.task.options)

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        observed, variables = self.observed, self.observed.shared(t, state, arrival)
        if not observed.ladders:
            return self._listed(t, state, arrival, variables)
        rows, found = observed.task.methods.rows(t, state, arrival), observed.amounts.at(lambda entry: 0.0)
        for choice, ladder in enumerate(observed.ladders, start=observed.listed):
            found = ops.fold(partial(self._enter, choice, variables, rows), found, len(ladder.entries))
        padded = *variables, *observed.rows(rows, [0] * len(observed.ladders))
        return Mixed(self._listed(t, state, arrival, padded) if observed.listed else 0, found)

    def _enter(self, choice: int, shared: Values, rows: Any, k: Lanes, found: ops.Array) -> ops.Array:
        """`found`, with entry k of that choice's ladder."""
        observed = self.observed
        ladder = observed.ladders[choice - observed.listed]
        own = observed.rows(rows, [k if x is ladder else 0 for x in observed.ladders])
        number = ladder.least + ladder.stride * self._wanted(choice, (*shared, *own))
        return found.set_inside(
            ladder.entries.start + k, observed.amounts.held(ladder.entries.start + k, number)
        )

    def _wanted(self, choice: int, variables: Values) -> Lanes:
        value, top_up = self.trees[choice].value(variables), self.top_ups[choice]
        return top_up.place(value, variables) if top_up else value

    def _listed(self, t: Lanes, state: Values, arrival: Values, variables: Values) -> Any:
        choices = self.observed.task.choices
        wanted = [self._wanted(choice, variables) for choice in range(choices.count)]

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
        for choice, tree in enumerate(self.trees):
            yield from _table(tree, partial(self._action_in_words, choice), 1)
        if task.has_mask and task.options == 1:
            yield "What is not eligible is declined."
        elif task.options > 1:
            yield "Where that action is not allowed, the nearest one is taken that is."
        for ladder in self.observed.ladders:
            yield f"{ladder.label} is rounded to a multiple of {ladder.stride:g}, and held to its range."

    def _action_in_words(self, choice: int, case: Case) -> str:
        actions, top_up = self.actions[choice], self.top_ups[choice]
        return top_up.in_words(case.value, actions.name) if top_up else actions.in_words(int(case.value))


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
