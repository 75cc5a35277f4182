"""A small tree, which scikit-learn fits. Its thresholds are round, so that it plays as it reads."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from onlineco import ops
from onlineco.explaining.terms import Term
from onlineco.ops import Lanes

_LEAST_SHARE = 0.002  # of the visits, in a leaf
_MOVED = 0.004  # the share of a split's visits that rounding its threshold may move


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
        terms = ops.array([ops.single(term.of(variables)) for term in self.terms] or [0.0])

        def enter(back: Lanes, found: Lanes) -> Lanes:
            """From the last case, so that the first one that holds is kept."""
            case = self.room - 1 - back

            def holds(k: Lanes, so_far: Lanes) -> Lanes:
                term, low, high = (ops.single(ops.lookup(rows, case * most + k, x)) for x in range(3))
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
    columns = np.array([term.of(variables) for term in terms] or [0 * targets], np.float32)
    kind = DecisionTreeRegressor if rounded else DecisionTreeClassifier
    model = kind(max_leaf_nodes=max(leaves, 2), min_samples_leaf=_LEAST_SHARE, random_state=0)
    found = model.fit(columns.T, targets).tree_

    def built(node: int, chosen: np.ndarray) -> Leaf | Split:
        if found.children_left[node] < 0 or leaves == 1:
            value = found.value[node, 0]
            return Leaf(rounded(value[0]) if rounded else model.classes_[value.argmax()], len(chosen))
        own = columns[found.feature[node], chosen]
        threshold = _round(found.threshold[node], own)
        low = built(found.children_left[node], chosen[own <= np.float32(threshold)])
        high = built(found.children_right[node], chosen[own > np.float32(threshold)])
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
    for digits in range(1, 8):
        short = float(f"{threshold:.{digits}g}")
        if np.mean((values <= np.float32(short)) != (values <= threshold)) <= _MOVED:
            break
    return short


def _in_words(name: str, low: float, high: float, least: float | None) -> str:
    if least is not None and high in (low + 1, least):
        return f"{name} = {high:.8g}"
    if low == -math.inf:
        return f"{name} ≤ {high:.8g}"
    return f"{name} > {low:.8g}" if high == math.inf else f"{low:.8g} < {name} ≤ {high:.8g}"
