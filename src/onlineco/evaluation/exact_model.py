"""A problem's states and transitions, found by playing every outcome from its start.

A *situation* is a state with its arrival. A *move* is a situation with an action that is allowed in it.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import leaves
from onlineco.compiler.recorder import MAX_ARRAY
from onlineco.contract.draws import Draw
from onlineco.contract.task import Task
from onlineco.core.rules import Values
from onlineco.evaluation.exact_draws import Chunk, Outcomes
from onlineco.evaluation.exact_limits import Limits, TooLarge, Unsolvable
from onlineco.ops import Lanes
from onlineco.policies.exact_table import Sight

_MOST_FLAGS = 2**22  # of situations times options, at a time
_MIXER = np.uint64(0x9E3779B97F4A7C15)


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
            if self.task.long_run and t == self.limits.patience:
                self._check_capped()
        return [Layer(*both) for both in zip(arrivals.chances(steps), moves.joined(self._joined, steps))]

    def _check_capped(self) -> None:
        """A queue yields few states in each round, and would take long to meet a limit.

        Any number in the code or the state may be its cap. The work doubles while it grows as it last did.
        """
        sizes = abs(self.states.states)
        earlier, largest = sizes[:, : self.states.count // 2].max(axis=1), sizes.max(axis=1)
        grows = (largest > 1.25 * earlier) & (earlier > 0)
        traces = (each.run.trace for each in (self._arrive, self._allow, self._step))
        caps = abs(np.concatenate([largest[~grows], *(x for trace in traces for x in trace.pools.values())]))
        for size, before in zip(largest[grows], earlier[grows]):
            doublings = math.log(min(caps[caps >= size], default=math.inf) / size, size / before)
            if doublings > math.log2(self.limits.outcomes / self.limits.played):
                raise TooLarge(f"an entry of its state has reached {size:,g}, and nothing caps it in time")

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


class Numbering:
    """States are told apart by a 64-bit hash. Among a million, two share one with a chance of 3e-8."""

    def __init__(self, width: int, limits: Limits) -> None:
        self.width, self.limits, self.count = width, limits, 0
        self._hashes, self._numbers = np.zeros(0, dtype=np.uint64), np.zeros(0, dtype=np.int32)
        self._states = np.zeros((width, 1))

    @property
    def states(self) -> np.ndarray:
        """[width, count]."""
        return self._states[:, : self.count]

    def number(self, states: np.ndarray) -> np.ndarray:
        hashes, inverse = np.unique(_hashed(states), return_inverse=True)
        places = np.searchsorted(self._hashes, hashes)
        is_new = places == np.searchsorted(self._hashes, hashes, side="right")
        numbers = np.empty(len(hashes), dtype=np.int32)
        numbers[~is_new] = self._numbers[places[~is_new]]
        if is_new.any():
            example = np.empty(len(hashes), dtype=np.intp)
            example[inverse] = np.arange(len(inverse))
            numbers[is_new] = self.append(states[:, example[is_new]])
            self._hashes = np.insert(self._hashes, places[is_new], hashes[is_new])
            self._numbers = np.insert(self._numbers, places[is_new], numbers[is_new])
        return numbers[inverse]

    def append(self, states: np.ndarray) -> np.ndarray:
        """For states that are known to be new. `number` will not find them."""
        start, stop = self.count, self.count + states.shape[1]
        self.limits.hold(stop, self.width)
        if stop > self._states.shape[1]:
            self._states = np.hstack([self.states, np.empty((self.width, stop))])
        self._states[:, start:stop], self.count = states, stop
        return np.arange(start, stop)


class Dependent:
    """Arrivals whose chances depend on the state."""

    def __init__(self, outcomes: Outcomes, situations: Numbering) -> None:
        self.outcomes, self.situations, self.reads_time = outcomes, situations, outcomes.reads_time
        self.rows = Growing(self._rows, self.reads_time)

    def chances(self, steps: int) -> list[Any]:
        """For each step, a matrix [states, situations]."""
        return self.rows.joined(lambda blocks: stacked(blocks, self.situations.count), steps)

    def _rows(self, t: int, states: np.ndarray) -> Iterator[Any]:
        start = 0
        for chunk in self.outcomes(t, states):
            situations = np.vstack([states[:, start + chunk.cases], chunk.results["arrival"]])
            yield matrix(chunk, self.situations.number(situations), self.situations.count)
            start += chunk.length


class _Alike(NamedTuple):
    """A matrix [states, situations] in which every row has the same chances."""

    columns: np.ndarray  # [states, arrivals]
    chances: np.ndarray  # [arrivals]

    @property
    def nnz(self) -> int:
        return self.columns.size

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        return values[self.columns[:, : len(self.chances)]] @ self.chances


class Independent:
    """Arrivals that are the same in every state. Each state is paired with all that can come at any step."""

    reads_time = False

    def __init__(self, outcomes: Outcomes, situations: Numbering, state_size: int, steps: int) -> None:
        self.situations, self.rows = situations, Growing(self._rows, reads_time=False)
        self.arrivals, self._chances = Numbering(situations.width - state_size, outcomes.limits), []
        times = np.arange(steps if outcomes.reads_time else 1)
        for chunk in outcomes(times, np.zeros((state_size, len(times)))):
            numbers = self.arrivals.number(chunk.results["arrival"])
            self._chances.extend(matrix(chunk, numbers, self.arrivals.count).toarray())

    def chances(self, steps: int) -> list[Any]:
        (columns,) = self.rows.joined(np.vstack, 1)
        return [_Alike(columns, chances) for chances in self._chances] * (steps // len(self._chances))

    def _rows(self, t: int, states: np.ndarray) -> Iterator[np.ndarray]:
        count, situations = states.shape[1], self.situations
        situations.limits.hold(situations.count + count * self.arrivals.count, situations.width)
        pairs = np.vstack([states.repeat(self.arrivals.count, axis=1), np.tile(self.arrivals.states, count)])
        yield situations.append(pairs).reshape(count, -1)


class Growing:
    """Rows for all that a numbering holds. Unless they depend on t, each is worked out just once."""

    def __init__(self, rows: Callable[[int, np.ndarray], Iterator[Any]], reads_time: bool) -> None:
        self.rows, self.reads_time, self.done = rows, reads_time, 0
        self.blocks: list[list[Any]] = []  # for each step, or else one list for all

    def extend(self, t: int, numbering: Numbering) -> None:
        if self.reads_time or not self.blocks:
            self.blocks.append([])
            self.done = 0
        start, self.done = self.done, numbering.count
        if start < self.done:
            self.blocks[-1].extend(self.rows(t, numbering.states[:, start:]))

    def joined(self, join: Callable[[list[Any]], Any], steps: int) -> list[Any]:
        """For each step."""
        return [join(blocks) for blocks in self.blocks] * (steps // len(self.blocks))


def matrix(chunk: Chunk, columns: np.ndarray, width: int) -> Any:
    """Outcomes that lead to the same place are added up."""
    from scipy import sparse  # here, since most problems are refused before they need it

    rows = chunk.cases.astype(np.int32)
    return sparse.csr_array((chunk.chances, (rows, columns)), shape=(chunk.length, width))


def stacked(blocks: Sequence[Any], width: int) -> Any:
    from scipy import sparse

    for block in blocks:
        block.resize(block.shape[0], width)
    return sparse.vstack(blocks, format="csr")


def _hashed(states: np.ndarray) -> np.ndarray:
    hashes = np.zeros(states.shape[1], dtype=np.uint64)
    for numbers in states:
        hashes ^= (numbers + 0.0).view(np.uint64)  # the sum turns −0 into 0
        for _ in range(2):
            hashes ^= hashes >> np.uint64(32)
            hashes *= _MIXER
    return hashes
