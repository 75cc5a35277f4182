"""The learned score of `learned`, in NumPy over many episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onlineco.contract.amounts import Amounts, row_of
from onlineco.contract.dynamics import spread_out
from onlineco.contract.interpreter import Episode
from onlineco.contract.probe import Layout
from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.core.options import Choices
from onlineco.core.rules import DECLINE, Rule, Values
from onlineco.ops import Lanes
from onlineco.policies.cells import Cells
from onlineco.policies.learned import HIDDEN_UNITS, LearnedBasis, Scale, activation, share_for

_AFFORDABLE_FEATURES = 2048  # with more variables, there are fewer units


class Offers(NamedTuple):
    """What B episodes offer, with room for C options in each."""

    t: int
    rows: np.ndarray  # [B, C or 1, the layout's variables]
    actions: np.ndarray  # [B, 1 + C], where declining comes first
    is_allowed: np.ndarray  # [B, 1 + C]


@dataclass(frozen=True, eq=False)
class InterpretedBasis(LearnedBasis):
    layout: Layout = field(kw_only=True)
    places: list[int] = field(kw_only=True)  # of each option

    family = "interpreted"
    most_flagged = 64  # options. An environment says nothing else about them.

    @classmethod
    def of(cls, task: Task, layout: Layout, hidden: int | None) -> "InterpretedBasis":
        horizon, count = task.n if task.has_clock else None, len(layout.names)
        hidden = hidden or min(max(_AFFORDABLE_FEATURES // count, 2), HIDDEN_UNITS)
        # The entries of an environment's action share the weights of their places.
        sizes = (task.options,) if task.choices.listing else task.choices.sizes
        options = Choices(max(sizes), listing=task.choices.listing)
        places = [k for size in sizes for k in range(size)]
        return cls(tuple, options, layout.names, (0,) * count, horizon, hidden, layout=layout, places=places)

    def fold(self, theta: Any) -> Any:
        return theta

    def rule(self, table: Any) -> "Scorer":
        network, entries = np.split(np.asarray(table, np.float32), [self.coupled_size])
        return Scorer(
            self.layout,
            self._identities,
            self.horizon,
            network,
            self.hidden,
            self.scales,
            self.cells,
            entries,
        )

    def naive(self) -> "Scorer":
        return self.rule(np.zeros(self.size))

    @cached_property
    def _identities(self) -> np.ndarray:
        return np.array([spread_out(self.identity(x).values()) for x in self.places], np.float32)


class AmountScorer(NamedTuple):
    """The networks of `policies.amounts`."""

    amounts: Amounts
    thetas: dict[str, np.ndarray]  # for each amount, [its entries or 1, weights]
    hidden: int
    with_rows: list[str]

    def rows_of(self, episodes: Sequence[Episode]) -> list[np.ndarray]:
        """For each amount, [B, its entries or 1, their own variables]."""
        each = [x.methods.rows(x.t, x.state, x.own_arrival) for x in episodes] if self.with_rows else []
        found = dict.fromkeys(self.thetas, np.zeros((len(episodes), 1, 0), np.float32))
        for name in self.with_rows:
            size = self.amounts.vectors[name]
            found[name] = np.array(
                [[row_of(x[name], size, k) for k in range(size)] for x in each], np.float32
            )
        return list(found.values())

    def shares(self, seen: np.ndarray, rows: list[np.ndarray]) -> np.ndarray:
        """[B, entries], from the variables [B, V] that all of them see."""
        found = []
        for theta, own in zip(self.thetas.values(), rows):
            weights = theta[:, : -self.hidden].reshape(len(theta), -1, self.hidden + 1)
            z = (seen @ weights[:, : seen.shape[1]]).swapaxes(0, 1) + weights[:, -1]
            z = z + own @ weights[0, seen.shape[1] : -1]
            found.append(z[..., -1] + (activation(z[..., :-1])[0] * theta[:, -self.hidden :]).sum(axis=-1))
        return share_for(np.hstack(found).astype(float))


@dataclass(frozen=True, eq=False)
class Scorer(Rule):
    layout: Layout
    identities: np.ndarray  # [options, the variables that name an option]
    horizon: int | None
    theta: np.ndarray
    hidden: int
    scales: tuple[Scale, ...]
    cells: Cells | None
    table: np.ndarray
    is_greedy: bool = False
    amounts: AmountScorer | None = None
    noise: float = 0.0  # on those, as a share of their ranges

    def likeliest(self) -> "Scorer":
        return replace(self, is_greedy=True, noise=0.0)

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        raise UserError("a policy that was trained in the interpreter needs the target that it had there")

    def look_at(self, episodes: Sequence[Episode]) -> Offers:
        """They are all at the same step."""
        first, row, count = episodes[0], self.layout.row, len(self.layout.names)
        is_shared, sizes = self.layout.is_shared, [len(x.options) for x in episodes]
        room = max(*sizes, 1)
        width, padding = 1 if is_shared else room, [[0] * count]
        rows = [list(map(row, x.observed(is_shared))) for x in episodes]
        try:
            kind = np.float64 if self.scales else np.float32
            numbers = np.array([own + padding * (width - len(own)) for own in rows], kind)
            numbers = numbers.reshape(len(episodes), width, count)
        except (TypeError, ValueError):
            raise UserError(f"the observation must be {count} numbers at every step, as at first") from None
        if not np.isfinite(numbers).all():
            raise UserError(f"the observation has NaN or infinity at step {first.t}")
        for scale in self.scales:
            numbers[..., scale.variable] = scale.of(numbers[..., scale.variable])
        actions = np.array([[DECLINE, *x.options, *[0] * (room - size)] for x, size in zip(episodes, sizes)])
        is_allowed = np.arange(room + 1) <= np.array(sizes)[:, None]
        is_allowed[:, 0] = [x.may_decline for x in episodes]
        return Offers(first.t, numbers.astype(np.float32, copy=False), actions, is_allowed)

    def logits(self, sight: Offers) -> np.ndarray:
        """[B, 1 + C], with −∞ for what is not allowed."""
        of_rows, of_options, of_clock, outer = self.weights
        z = sight.rows @ of_rows + self.clock(sight.t) @ of_clock + of_options[sight.actions[:, 1:]]
        units, found = z[..., :-1], np.zeros(sight.actions.shape, np.float32)
        found[:, 1:] = z[..., -1] + (units + np.sqrt(units * units + 1)) @ outer
        if self.cells:
            found[:, 1:] += self.table[self.entries(sight.t, sight.rows, sight.actions[:, 1:])]
        found[~sight.is_allowed] = -np.inf
        return found

    def variables(self, t: Any, rows: np.ndarray, actions: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """[B, V]: of the options in those columns of `Offers`."""
        each = np.arange(len(columns))
        own, options = rows[each, (columns - 1).clip(0, rows.shape[1] - 1)], actions[each, columns]
        found = [own, self.identities[options], self.clock(np.broadcast_to(t, len(each)))]
        return np.hstack(
            [*found, self.entries(t, own, options.clip(min=0))[:, None]] if self.cells else found
        )

    def entries(self, t: Any, rows: np.ndarray, options: np.ndarray) -> np.ndarray:
        """In the table, for the variables [..., V] of those options."""
        assert self.cells
        clock = np.broadcast_to(clock := self.clock(t), (*rows.shape[:-1], clock.shape[-1]))
        return self.cells.of(np.concatenate([rows, clock], axis=-1)) * self.cells.shape[1] + options

    def clock(self, t: Any) -> np.ndarray:
        if self.horizon is None:
            return np.zeros((*np.shape(t), 0), np.float32)
        left = self.horizon - t
        return np.array([left / self.horizon, left**-0.5], np.float32).T

    @cached_property
    def weights(self) -> tuple[np.ndarray, ...]:
        weights, count = self.theta[: -self.hidden].reshape(-1, self.hidden + 1), len(self.layout.names)
        of_rows, of_names, of_clock = np.split(weights[:-1], [count, count + self.identities.shape[1]])
        return of_rows, self.identities @ of_names + weights[-1], of_clock, self.theta[-self.hidden :] / 2


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)
