"""A policy for amounts: a network for each, whose score says how far up its range to go.

An amount sees the variables of the last listed option that was taken. The entries of a vector that have rows
of their own also see those, and share one network; without rows, each has its own. θ has the network of any
listed choices first. The policy never draws an amount, so it is for a sampler to add noise.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.contract.amounts import Amounts, Columns, row_names, row_of
from onlineco.contract.dynamics import spread_out
from onlineco.contract.task import Task
from onlineco.core.devices import Array, library_of
from onlineco.core.errors import UserError
from onlineco.core.options import Choices, Mixed
from onlineco.core.rules import Rule, Values
from onlineco.ops import Lanes
from onlineco.policies.basis import Basis, Batch
from onlineco.policies.learned import LearnedBasis, share_for
from onlineco.policies.scorer import AmountScorer, InterpretedBasis
from onlineco.policies.softmax import spun_from

AT_AN_END = 1e-3  # the weight in a batch of an amount that noise does not move from there; others have 1
_MOST_NETWORKS = 64


class Head(NamedTuple):
    """One amount, whose entries begin at `start`."""

    name: str
    basis: LearnedBasis
    start: int
    size: int
    has_rows: bool

    @property
    def copies(self) -> int:
        """Of its network."""
        return 1 if self.has_rows else self.size


class Network(NamedTuple):
    name: str
    basis: LearnedBasis
    entries: range  # that it serves, and none if it is for the listed choices


class Seen(NamedTuple):
    """It stands for the arrival in a head's basis."""

    shared: Values
    rows: dict[str, Columns]


@dataclass(frozen=True, eq=False)
class AmountsBasis(Basis):
    task: Task
    listed: LearnedBasis

    def __post_init__(self) -> None:
        if len(self.networks) > _MOST_NETWORKS:
            raise UserError(
                f"more than {_MOST_NETWORKS} amounts must share their weights; "
                "let `observe` give a row for each entry of a vector, under its name"
            )

    @property
    def family(self) -> str:
        return "interpreted amounts" if self.task.obstacle else "amounts"

    @property
    def amounts(self) -> Amounts:
        return self.task.choices.amounts

    @cached_property
    def heads(self) -> list[Head]:
        rows, listed, found = self.task.example_rows, self.listed, []
        for name, amount in self.amounts.each.items():
            size = amount.size or 1
            own = row_names(name, rows[name], size) if name in rows else []
            basis = LearnedBasis(
                partial(_observed, name, size),
                Choices(size if own else 1),
                [*listed.all_names, *own],
                (*listed.part_sizes, *[0] * len(own)),
                None,
                listed.hidden,
            )
            found.append(Head(name, basis, self.amounts.starts[name], size, bool(own)))
        return found

    @cached_property
    def networks(self) -> list[Network]:
        found = [Network("the listed choices", self.listed, range(0))] * self.has_listed
        for name, basis, start, size, has_rows in self.heads:
            if has_rows or size == 1:
                found.append(Network(name, basis, range(start, start + size)))
            else:
                found += [
                    Network(f"{name}[{k}]", basis, range(start + k, start + k + 1)) for k in range(size)
                ]
        return found

    @cached_property
    def network_of_entry(self) -> np.ndarray:
        return np.array([number for number, x in enumerate(self.networks) for _ in x.entries])

    @property
    def has_listed(self) -> bool:
        return self.task.choices.turns is not None

    @property
    def size(self) -> int:
        return sum(x.basis.size for x in self.networks)

    @property
    def coupled_size(self) -> int:
        return max(x.basis.size for x in self.networks)

    @property
    def variable_count(self) -> int:
        return max(x.basis.variable_count for x in self.networks)

    @property
    def variable_names(self) -> list[str]:
        own = (x.basis.variable_names[len(self.listed.all_names) :] for x in self.heads)
        return [*self.listed.variable_names, *itertools.chain(*own)]

    @property
    def names(self) -> list[str]:
        return [f"{x.name}: {name}" for x in self.networks for name in x.basis.names]

    def split(self, theta: Array) -> list[Array]:
        ends = itertools.accumulate((x.basis.size for x in self.networks), initial=0)
        return [theta[start:stop] for start, stop in itertools.pairwise(ends)]

    def parts(self, theta: Array, batch: Batch) -> Iterator[tuple[Basis, Array, Batch]]:
        for network, own, rows in zip(self.networks, self.split(theta), batch.rows_by_part, strict=True):
            sides, count = 1 if network.entries else 2, network.basis.variable_count
            variables = batch.variables[:sides, :count, rows]
            curvature = batch.curvature[:sides, :sides, rows]
            signs = (1.0, -1.0)[:sides]
            part = Batch(variables, curvature, batch.slope[:sides, rows], batch.steps[rows], signs=signs)
            yield network.basis, own, part

    def softened(self, theta: np.ndarray, factor: float) -> np.ndarray:
        first, *others = self.split(theta)
        return np.concatenate([self.listed.softened(first, factor), *others]) if self.has_listed else theta

    def fold(self, theta: Any) -> Any:
        tables = [x.basis.fold(own) for x, own in zip(self.networks, self.split(theta))]
        return theta if self.task.obstacle else library_of(theta).concat(tables)

    def rule(self, table: Any) -> Rule:
        if isinstance(self.listed, InterpretedBasis):
            return self._scorer(table)
        listed = self.listed.rule(table) if self.has_listed else None
        return WithAmounts(listed, self.amounts, lambda *at, uniform: self.shares(table, *at).inside)

    def naive(self) -> Rule:
        if self.task.obstacle:
            return replace(self._scorer(np.zeros(self.size)), noise=0.3)

        def shares(*at: Any, uniform: Lanes) -> Callable[[Lanes], Lanes]:
            return lambda entry: spun_from(uniform)(self.task.options + entry)

        return WithAmounts(self.listed.naive() if self.has_listed else None, self.amounts, shares)

    def shares(self, table: Any, t: Lanes, state: Values, arrival: Values, listed: Any) -> ops.Array:
        """Of all entries. One beyond its range is at that end, and firmly so."""
        seen, found = self._seen(t, state, arrival, listed), ops.array([False] * self.amounts.count)
        first = self.listed.table_shape[0] * self.has_listed
        for head in self.heads:
            found = _with_shares(found, head, table, first, seen)
            first += head.copies * head.basis.table_shape[0]
        return found

    def variables_of(self, t: Lanes, state: Values, arrival: Values, listed: Any, entry: Lanes) -> Values:
        """Of that entry's network, and then zeros."""
        seen, found = self._seen(t, state, arrival, listed), [0.0] * self.variable_count
        for head in self.heads:
            place = ops.minimum(ops.maximum(entry - head.start, 0), head.size - 1)
            for k, x in enumerate(spread_out(head.basis.variables_by_option(t, (), seen)(place))):
                found[k] = ops.where(place == entry - head.start, x, found[k])
        return tuple(found)

    def _seen(self, t: Lanes, state: Values, arrival: Values, listed: Any) -> Seen:
        partway, option = self.task.choices.last(arrival, listed)
        rows = self.task.methods.rows(t, state, arrival) if self.task.example_rows else {}
        return Seen(self.listed.variables_by_option(t, state, partway)(option), rows)

    def _scorer(self, theta: np.ndarray) -> Any:
        each = self.split(np.asarray(theta, np.float32))
        scorer: Any = self.listed.rule(each.pop(0) if self.has_listed else np.zeros(self.listed.size))
        rest = iter(each)
        thetas = {x.name: np.array([next(rest) for _ in range(x.copies)]) for x in self.heads}
        with_rows = [x.name for x in self.heads if x.has_rows]
        return replace(scorer, amounts=AmountScorer(self.amounts, thetas, self.listed.hidden, with_rows))


def _observed(name: str, size: int, t: Lanes, state: Values, seen: Seen, option: Lanes) -> Values:
    return *seen.shared, *row_of(seen.rows.get(name, {}), size, option)


def _with_shares(shares: ops.Array, head: Head, table: Any, first: int, seen: Seen) -> ops.Array:
    basis, height = head.basis, head.basis.table_shape[0]

    def of_own_network(entry: Lanes) -> Lanes:
        return basis.logits(table, 0, (), seen, first + entry * height)(0)

    score = basis.logits(table, 0, (), seen, first) if head.copies == 1 else of_own_network

    def enter(entry: Lanes, so_far: ops.Array) -> ops.Array:
        return so_far.set_inside(head.start + entry, share_for(score(entry)))

    return ops.fold(enter, shares, head.size) if head.size > 1 else enter(0, shares)


@dataclass(frozen=True)
class WithAmounts(Rule):
    listed: Any  # their rule, if there are such choices
    amounts: Amounts
    shares: Callable[..., Callable[[Lanes], Lanes]]  # of (t, state, arrival, the listed action, uniform=)

    is_constrained = True

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Mixed:
        listed = self.listed.choose(t, state, arrival, uniform) if self.listed else 0
        return Mixed(listed, self.amounts.at(self.shares(t, state, arrival, listed, uniform=uniform)))

    def likeliest(self) -> Rule:
        return replace(self, listed=self.listed and self.listed.likeliest())
