"""Whole runs that note a pair of actions at each choice: the one taken, and a draw from the others.

Each `TWINS` lanes share their arrivals. Twins learn from these runs, and so do scouting and imitation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Engine, Grid, NamedKernel, NamedProgram, Results
from onlineco.contract.dynamics import spread_out
from onlineco.contract.task import Task
from onlineco.core.devices import Array, cast, on_device
from onlineco.core.options import Partway
from onlineco.core.rng import Key, Purpose, Stream, starting_words
from onlineco.core.rules import DECLINE, Rule, Values
from onlineco.evaluation.episodes import Episode, Playing, begin, repeat_while
from onlineco.evaluation.shards import Teacher, Walked, Workers, twinned
from onlineco.learning.recipe import Nudging, Start
from onlineco.learning.sampling import Sampling, sides
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if
from onlineco.policies.amounts import AT_AN_END, AmountsBasis
from onlineco.policies.basis import TWINS, Basis, Batch, of_pairs
from onlineco.policies.softmax import spun_from

_SHARD, _WIDEST, _MOST_SHARDS = 16, 64, 16  # lanes, lanes, shards


@dataclass
class Runs:
    """Of at most `length` steps, after some `uncounted` ones. States are noted only for a scout."""

    engine: Engine
    program: Sampling
    lanes: int
    length: int
    uncounted: int = 0
    teacher: Teacher | None = None
    is_scouting: bool = False
    nudging: Nudging = Nudging()  # noqa: RUF009

    def __post_init__(self) -> None:
        task, basis, self.rows = (
            self.program.task,
            self.program.basis,
            self.length * self.program.task.choices.count,
        )
        count = min(task.options, 2)
        self.shapes: dict[str, tuple[int, ...]] = {"rewards": ()}
        if self.is_scouting:
            self.shapes |= {"seen": (len(basis.variable_names),), "taken": (), "is_alive": ()}  # type: ignore[attr-defined]
        else:
            self.shapes |= {"variables": (count, basis.variable_count), "signs": (count,), "others": ()}
        notes = {name: self.rows * math.prod(shape) for name, shape in self.shapes.items()}
        traced = NamedProgram(self._run, {"policy": basis.table_shape}, notes, task.fast_math)
        self.kernel = NamedKernel(self.engine, traced, 1, self.lanes)
        steps = self.program.steps_for_basis(np.arange(self.rows) // task.choices.count)
        self.steps = on_device(steps, self.engine.device)

    def __call__(self, iteration: int, theta: Array) -> Walked:
        found = self.kernel(iteration, policy=self.program.basis.fold(theta))
        self.played = cast(found["played"], "float64").sum()
        planes = {name: found[name].reshape(*shape, self.rows, -1) for name, shape in self.shapes.items()}
        return Walked(**dict.fromkeys(Walked._fields) | planes | {"steps": np.arange(self.rows)})  # type: ignore[arg-type]

    def batch(self, walked: Walked, weights: Array, gains: Array) -> Batch:
        """From its last call."""
        return of_pairs(walked.variables, walked.signs, weights, gains, self.steps, played=self.played)

    def _run(self, grid: Grid, policy: Any) -> Results:
        program, task = self.program, self.program.task
        own = Stream(starting_words(program.key._replace(purpose=Purpose.BRANCHES), *grid[:3]))

        def advance(t: Lanes, now: Playing) -> Playing:
            (episode,) = now.episodes

            def note(choice: Lanes, name: str, plane: Lanes, value: Lanes) -> None:
                """The uncounted steps all write to the first rows."""
                row = ops.maximum(t - self.uncounted, 0) * task.choices.count + choice
                grid.note(name, plane * self.rows + row, ops.where(episode.alive > 0, value, 0))

            rule = _Noting(self, program.learner(policy), own.branched(ops.word(t))(), grid.lane, note)
            with only_if(episode.alive > 0):
                step = task.dynamics.advance(t, now.words, episode.state, rule)
            note(task.choices.count - 1, "rewards", 0, step.reward / task.reward_scale)
            alive = ops.where(step.done, 0.0, episode.alive)
            return Playing(step.words, (Episode(alive, 0.0, step.state, episode.steps + episode.alive),))

        first = begin(grid._replace(lane=grid.lane >> (TWINS.bit_length() - 1)), task, program.key)
        stop = self.uncounted + self.length
        (ended,) = repeat_while(grid, lambda now: now.episodes[0].alive, advance, first, 0, stop).episodes
        return {"played": [ended.steps]}


@dataclass(frozen=True)
class _Noting(Rule):
    """The learner, on a random number of its own."""

    runs: Runs
    learner: Any
    uniform: Lanes
    lane: Lanes
    note: Callable[..., None]  # of the choice, a name, a plane and a value

    is_constrained = True

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        task, teacher = self.runs.program.task, self.runs.teacher
        taught = teacher and task.dynamics.obeying(teacher.rule).choose(t, state, arrival, uniform)

        def choose(partway: Any) -> Lanes:
            at = t, state, partway
            if not teacher:
                return self._noted(at, *self._pair(at))
            first = task.choices.option(partway, taught)
            (_, second), others = self._pair(at, first)
            # Once an earlier choice has strayed, the teacher's later ones may not be allowed.
            is_barred = (first >= 0) & ~ops.flag(task.choices.menu(*at).allowed(ops.maximum(first, 0)))
            self._noted(at, (first, second), ops.where(is_barred, 0.0, others))
            strays = spun_from(self.uniform)(-2) < ops.lookup(teacher.straying, self.lane & (TWINS - 1))
            return ops.where((others > 0) & (strays | is_barred), second, first)

        return task.choices.chosen(arrival, choose)

    def _pair(self, at: Values, first: Lanes = None) -> tuple[Values, Lanes]:
        """A draw or that action, a draw from the others, and the chance of those."""
        if self.runs.program.task.options == 1:
            declining, taking = self.learner.chances(*at)
            first = ops.where(self.uniform < taking, 0, DECLINE) if first is None else first
            return (first, DECLINE - first), ops.where(first == 0, declining, taking)
        each = getattr(self.learner, "each", self.learner)
        if first is None:
            actions, _, others = each.with_runner_up(*at, self.uniform)
            return actions, others
        pair = each.pair(*at, first, self.uniform)
        return pair.actions, ops.where(pair.weight > 0, 1 - pair.chances[0], 0.0)

    def _noted(self, at: Any, actions: Values, others: Lanes) -> Lanes:
        basis: Any = self.runs.program.basis
        if self.runs.is_scouting:
            with only_if(False):  # that option may not be eligible
                seen = spread_out(basis.variables_by_option(*at)(0))[: len(basis.variable_names)]
            found = {"seen": seen, "taken": [actions[0]], "is_alive": [1]}
        else:
            signs, variables = sides(basis, at, actions, others > 0)
            found = {"signs": signs, "variables": variables, "others": [others]}
        for name, planes in found.items():
            for plane, x in enumerate(planes):
                self.note(at[2].choice if isinstance(at[2], Partway) else 0, name, plane, x)
        return actions[0]


class InterpretedRuns(Runs):
    """It plays as many episodes as it has lanes, in shards for processes, and more if they end early."""

    workers: Any

    def __post_init__(self) -> None:
        self.rows, self.workers = self.length * self.program.task.choices.count, None

    def __call__(self, iteration: int, theta: Array, focus: Array = None) -> Walked:
        task, runs, basis = self.program.task, self.lanes, self.program.basis
        rule: Any = basis.policy(theta)
        if isinstance(basis, AmountsBasis):
            factors = 1 if focus is None else focus[basis.network_of_entry]
            rule = replace(rule, noise=self.nudging.noise_at(iteration) * factors)
        if self.workers is None or task.prices is not None:  # they would have the last iteration's
            self.workers = Workers(self.engine.cores, task, self.teacher)
        shards = min(2 ** math.floor(math.log2(max(runs // _SHARD, 1))), _MOST_SHARDS)
        lanes = min(TWINS * (runs // shards // TWINS), _WIDEST)
        decisions = self.rows * (runs // shards // lanes) * lanes * 3 // 4
        stop = self.length if task.has_clock or task.long_run or self.is_scouting or self.teacher else None
        names = (f"{self.program.key} {iteration} {k}" for k in range(shards))
        *planes, steps = zip(*self.workers.map(twinned, [(rule, x, lanes, decisions, stop) for x in names]))
        walked = Walked(*(np.concatenate(x, axis=-2) for x in planes), np.concatenate(steps))  # type: ignore[call-arg]
        self.steps, self.played = walked.steps, walked.is_alive.sum()
        return walked

    def batch(self, walked: Walked, weights: Array, gains: Array) -> Batch:
        """With amounts, each entry has all the rows again, below those of any listed choices."""
        basis: Any = self.program.basis
        if not self.program.task.choices.amounts:
            return super().batch(walked, weights, gains)
        sides, (height, lanes) = 1 + basis.has_listed, weights.shape
        blocks = basis.has_listed + len(walked.nudges)
        variables = np.zeros((sides, basis.variable_count, blocks, height, lanes), np.float32)
        signs, shared = np.zeros((sides, blocks, height, lanes), np.float32), walked.variables.shape[1]
        of_entries, rest = variables[0, :, basis.has_listed :], walked.rows
        of_entries[:shared], signs[0] = walked.variables[0][:, None], 1
        for head in basis.heads:
            own, rest = np.split(rest, [head.size * (head.basis.variable_count - shared)])
            own = own.reshape(head.size, len(own) // head.size, height, lanes).swapaxes(0, 1)
            of_entries[shared : shared + len(own), head.start : head.start + head.size] = own
        pairs = [
            (np.where(x != 0, 1, AT_AN_END * walked.is_alive), x if self.teacher else x * gains)
            for x in walked.nudges
        ]
        if basis.has_listed:
            variables[:, :shared, 0], signs[:, 0] = walked.variables, walked.signs
            pairs.insert(0, (weights, gains))
        weights, gains = (np.vstack(x, dtype=np.float32) for x in zip(*pairs))
        edges = np.cumsum([0, *(height * (len(x.entries) or 1) for x in basis.networks)]).tolist()
        return of_pairs(
            variables.reshape(sides, -1, *weights.shape),
            signs.reshape(sides, *weights.shape),
            weights,
            gains,
            np.tile(self.steps, blocks),
            played=self.played,
            rows_by_part=tuple(map(slice, edges, edges[1:])),
        )


def runs_for(engine: Engine, task: Task, basis: Basis, key: Key, rule: Start, **purpose: Any) -> Runs:
    """For a round of scouting or of imitation."""
    length = rule.run_length if task.long_run else task.n if task.has_clock else min(task.n, rule.run_length)
    multiple = TWINS if task.obstacle else _SHARD  # a kernel plays fewer in the same time
    lanes = multiple * max(1, rule.round // (length * task.choices.count * multiple))
    kind = InterpretedRuns if task.obstacle else Runs
    return kind(engine, Sampling(task, basis, key), lanes, length, **purpose)
