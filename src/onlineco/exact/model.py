"""A problem's states and transitions, found by playing every outcome from its start.

A *situation* is a state with its arrival. A *move* is a situation with an action that is allowed in it.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import leaves
from onlineco.compiler.recorder import MAX_ARRAY
from onlineco.contract.draws import Draw
from onlineco.contract.task import Task
from onlineco.core.rules import Values
from onlineco.exact.arrivals import Dependent, Independent
from onlineco.exact.limits import Limits, TooLarge, Unsolvable
from onlineco.exact.numbering import Numbering
from onlineco.exact.outcomes import Outcomes
from onlineco.exact.rows import Growing, matrix, stacked
from onlineco.exact.sight import Sight
from onlineco.ops import Lanes

_MOST_FLAGS = 2**22  # of situations times options, at a time
_PATIENCE, _FURTHEST = 2048, 64  # rounds of the search for states; it could never take that many times more


class Moves(NamedTuple):
    """Those of consecutive situations."""

    counts: np.ndarray  # [situations]
    actions: np.ndarray  # [moves]
    rewards: np.ndarray  # [moves], on average
    onward: Any  # [moves, states]: the chances, which add up to less than 1 if the episode can end


class Layer(NamedTuple):
    """One step. Its rows are the states and the situations that had been found by then."""

    arrivals: Any  # [states, situations]: the chances
    moves: Moves


class Model:
    """`layers` has an entry for each step. In the long run it has one."""

    def __init__(self, task: Task, limits: Limits) -> None:
        self.task, self.dynamics, self.limits, self.sight = task, task.dynamics, limits, Sight(task)
        self.options = task.choices.combinations
        if self.options > MAX_ARRAY:
            raise TooLarge(f"its choices have {self.options:,} combinations, and the limit is {MAX_ARRAY:,}")
        at, size = (self.dynamics.state, self.dynamics.arrival), self.dynamics.state_size
        self._arrive = Outcomes(self._arrival, at[:1], limits)
        self._allow = Outcomes(self._allowed, at, limits)
        self._step = Outcomes(self._stepped, (*at, self.dynamics.action), limits)
        self.states = Numbering(size, limits)
        self.situations = Numbering(size + len(self.dynamics.arrival_kinds), limits)

        (first,) = Outcomes(self._started, (), limits)(0, np.zeros((0, 1)))
        self.start = np.bincount(self.states.number(first.results["start"]), first.chances)
        self.layers = self._explore()

    def _explore(self) -> list[Layer]:
        moves = Growing(self._move_rows, self._allow.reads_time or self._step.reads_time)
        if self.task.long_run and (moves.reads_time or self._arrive.reads_time):
            raise Unsolvable("it has long_run, but its dynamics depend on t")
        steps = 1 if self.task.long_run else self.task.n
        arrivals = (
            Dependent(self._arrive, self.situations)
            if self._arrive.reads_given
            else Independent(self._arrive, self.situations, self.states.width, steps)
        )
        for t in itertools.count() if self.task.long_run else range(steps):
            if arrivals.rows.done == self.states.count and not (arrivals.reads_time or moves.reads_time):
                break
            arrivals.rows.extend(t, self.states)
            moves.extend(t, self.situations)
            if self.task.long_run and t == _PATIENCE:
                self._check_capped()
        return [Layer(*both) for both in zip(arrivals.chances(steps), moves.joined(self._joined, steps))]

    def _check_capped(self) -> None:
        """A queue without a cap yields a state or two in each round, and would take long to meet a limit."""
        sizes = abs(self.states.states)
        earlier, largest = sizes[:, : self.states.count // 2].max(axis=1), sizes.max(axis=1)
        traces = (each.run.trace for each in (self._arrive, self._allow, self._step))
        caps = abs(np.concatenate([largest, *(pool for trace in traces for pool in trace.pools.values())]))
        for size in largest[largest > 1.5 * earlier]:
            if not ((size < caps) & (caps < _FURTHEST * size)).any() and size not in caps[len(largest) :]:
                raise TooLarge(f"an entry of its state has reached {size:,g}, and nothing caps it")

    def of_situations(self, function: Callable[[Lanes, Values, Values], Values]) -> np.ndarray:
        """[numbers, situations], for a function of (t, state, arrival) at the first step."""
        at, limits = (self.dynamics.state, self.dynamics.arrival), Limits(outcomes=2**62)
        limits.wide = self.limits.wide
        outcomes = Outcomes(lambda t, draw, *at: {"found": function(t, *at)}, at, limits, with_faults=False)
        return np.hstack([chunk.results["found"] for chunk in outcomes(0, self.situations.states)])

    def _started(self, t: Lanes, draw: Draw) -> dict[str, Any]:
        return {"start": self.sight.state(self.dynamics.start(draw))}

    def _arrival(self, t: Lanes, draw: Draw, state: Values) -> dict[str, Any]:
        return {"arrival": self.sight.arrival(self.dynamics.arrive(t, state, draw))}

    def _allowed(self, t: Lanes, draw: Draw, state: Values, arrival: Values) -> dict[str, Any]:
        menu = self.dynamics.choices.whole_menu(t, state, arrival)
        options, is_forced = ops.tabulate(menu.options, menu.allowed) != 0, ops.flag(menu.is_forced)
        if menu.options == 1:  # the only option is forced even if it is not eligible
            return {"flags": (~is_forced, options[0] | is_forced)}
        return {"flags": (~(options.any() & is_forced), options)}

    def _stepped(self, t: Lanes, draw: Any, state: Values, arrival: Values, action: Lanes) -> dict[str, Any]:
        if not all(self.sight.known):  # the rest is drawn now, given what is known
            known, arrival = arrival, self.dynamics.arrive(t, state, draw)
            for mine, theirs in zip(leaves(known), leaves(self.sight.arrival(arrival))):
                draw.require((mine == theirs).all() if isinstance(mine, ops.Array) else mine == theirs)
        later, reward, done, _ = self.dynamics.act(t, state, arrival, action, draw)
        return {"state": self.sight.state(later), "reward": reward, "done": done}

    def _move_rows(self, t: int, situations: np.ndarray) -> Iterator[Moves]:
        self.limits.expect(situations.shape[1] * max(self._step.combinations, self.options // 8))
        size = max(1, _MOST_FLAGS // (self.options + len(situations)))
        for start in range(0, situations.shape[1], size):
            some = situations[:, start : start + size]
            flags = np.hstack([chunk.results["flags"] for chunk in self._allow(t, some)])
            self.limits.play(flags.size // 8)
            situation, place = np.nonzero(flags.T)
            rewards, onward = [], []
            for chunk in self._step(t, np.vstack([some[:, situation], place - 1])):
                rewards.append(
                    np.bincount(chunk.cases, chunk.chances * chunk.results["reward"][0], chunk.length)
                )
                goes_on = chunk.results["done"][0] == 0
                later = self.states.number(chunk.results["state"][:, goes_on])
                chunk = chunk._replace(cases=chunk.cases[goes_on], chances=chunk.chances[goes_on])
                onward.append(matrix(chunk, later, self.states.count))
            yield Moves(
                np.bincount(situation),
                place - 1,
                np.concatenate(rewards),
                stacked(onward, self.states.count),
            )

    def _joined(self, blocks: list[Moves]) -> Moves:
        counts, actions, rewards, onward = zip(*blocks)
        found = Moves(
            np.concatenate(counts),
            np.concatenate(actions),
            np.concatenate(rewards),
            stacked(onward, self.states.count),
        )
        if not np.isfinite(found.rewards).all():
            raise Unsolvable("step gave a reward of NaN or infinity")
        return found
