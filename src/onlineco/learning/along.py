"""Batches for a system that forgets slowly: short branches along long runs, which end in a learned value.

Each lane plays one run. From every `_WINDOW` steps of it, it picks a state with a chance in proportion to the
weight of `undecided`, and branches there. So no run is played twice, however long it is. Two actions that
lead to the same state have no weight: a server with nothing to do is undecided for ever, and teaches nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Engine, Grid
from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.compiler.named import NamedKernel, NamedProgram, Results
from onlineco.compiler.recorder import ChangingTable
from onlineco.contract.draws import Draw
from onlineco.core.devices import Array, cast, on_device
from onlineco.core.rng import Purpose, Stream, starting_words
from onlineco.core.rules import DECLINE, Values
from onlineco.learning.episodes import Episode, Playing, are_alike, begin, play, repeat_while
from onlineco.learning.programs import Sampling
from onlineco.learning.value import StateValue
from onlineco.models.batch import Batch, Pace
from onlineco.models.logits import spread_out
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if

STRETCHES, SPAN = 3, 32  # of a branch after its first step, and the steps of each
_GROUPS, _LANES = 4, 32
_WINDOW, _UNCOUNTED = 16, 256  # steps
PACE = Pace(0.25, shrink=2.0)  # with longer steps, noise decides the fine choices firmly, and for good


class Pick(NamedTuple):
    weight: Lanes  # of all the window's states so far
    t: Lanes
    state: Values
    arrival: Values
    actions: Values  # two that differ
    words: Values  # for the first step of their branches


class Walk(NamedTuple):
    words: Values  # of the run
    spare: Values  # words for the picks and the branches
    state: Values


class AlongSource:
    def __init__(self, engine: Engine, program: Sampling, states: int, memory: Array | None) -> None:
        self.program, self.task = program, program.task
        self.picks = max(STRETCHES, states // (_GROUPS * _LANES))
        self.signs = (1.0, -1.0) if self.task.options > 1 else (1.0,)
        size, options = self.task.dynamics.state_size, len(self.signs)
        self.shapes = {
            "variables": (options, program.basis.variable_count),
            "signs": (options,),
            "weight": (),
            "rewards": (STRETCHES + 1,),
            "states": (2, size, STRETCHES + 1),
        }
        notes = {name: self.picks * int(np.prod(shape)) for name, shape in self.shapes.items()}
        traced = NamedProgram(self._run, {"policy": program.basis.table_shape}, notes, self.task.fast_math)
        self.kernel = NamedKernel(engine, traced, _GROUPS, _LANES)
        self.value = StateValue(engine, size, memory)
        self.factors = (self.task.discount or 1.0, (self.task.discount or 1.0) ** SPAN)
        self.steps = on_device(np.zeros(self.picks, np.int64), engine.device)

    def __call__(self, iteration: int, theta: Array) -> Batch:
        found = self.kernel(iteration, policy=self.program.basis.fold(theta))
        variables, signs, weight, rewards, states = (
            found[name].reshape(*shape, self.picks, -1) for name, shape in self.shapes.items()
        )
        gains = self.value.gains(rewards, states, cast(weight > 0, "float32"), self.factors)
        played = _GROUPS * _LANES * (_UNCOUNTED + self.picks * (3 * _WINDOW + 2 + 2 * STRETCHES * SPAN))
        curvature, slope = signs[:, None] * signs * weight, signs * weight * gains
        return Batch(variables, curvature, slope, self.steps, played, self.signs, PACE)

    def _run(self, grid: Grid, policy: ChangingTable) -> Results:
        learner, key = self.program.learner(policy), self.program.key
        words, (episode,) = begin(grid, self.task, key)
        spare = starting_words(key._replace(purpose=Purpose.BRANCHES), grid.iteration, grid.group, grid.lane)

        def sample(number: Lanes, walk: Walk) -> Walk:
            def note(name: str, plane: Lanes, value: Lanes) -> None:
                grid.note(name, plane * self.picks + number, value)

            stop = _UNCOUNTED + (number + 1) * _WINDOW
            walk, pick = self._picked(grid, learner, walk, ops.where(number == 0, 0, stop - _WINDOW), stop)
            with only_if(pick.weight > 0):
                self._branch(grid, learner, pick, note)
            return walk

        repeat_while(grid, lambda walk: 1.0, sample, Walk(words, spare, episode.state), 0, self.picks)
        return {}

    def _picked(self, grid: Grid, learner: Any, walk: Walk, start: Lanes, stop: Lanes) -> tuple[Walk, Pick]:
        dynamics = self.task.dynamics

        def advance(t: Lanes, both: tuple[Walk, Pick]) -> tuple[Walk, Pick]:
            (words, spare, state), pick = both
            stream = Stream(spare)

            def look(arrival: Values, action: Lanes) -> None:
                nonlocal pick
                at = t, state, arrival
                weight, *found = self._offer(learner, at, action, stream)
                is_new = stream() * (pick.weight + weight) < weight
                kept = (ops.where(is_new, *x) for x in zip(leaves((*at, *found)), leaves(pick[1:])))
                pick = Pick(pick.weight + weight, *shaped_like(pick[1:], kept))

            step = dynamics.advance(t, words, state, learner, look=look)
            return Walk(step.words, stream.words, step.state), pick

        arrival = dynamics.arrive(start, walk.state, Draw(walk.words))
        turns = self.task.choices.turns
        nothing = Pick(
            0.0, 0, walk.state, arrival, (turns.as_action(0) if turns else DECLINE,) * 2, walk.spare
        )
        return repeat_while(grid, lambda both: 1.0, advance, (walk, nothing), start, stop)

    def _offer(self, learner: Any, at: Values, action: Lanes, stream: Stream) -> tuple[Lanes, Values, Values]:
        """The weight of a branch here, its actions and its words."""
        t, state, arrival = at
        if self.task.options > 1:
            pair = learner.pair(*at, action, stream())
            weight, actions = learner.disagreement(*at, action) * pair.weight, pair.actions
        else:
            declining, taking = learner.chances(*at)
            weight, actions = declining * taking, (0, DECLINE)
        words = stream.branched(0).words
        with only_if(weight > 0):
            one, other = (self.task.dynamics.act(t, state, arrival, each, Draw(words)) for each in actions)
        return ops.where((t < _UNCOUNTED) | are_alike(one[:2], other[:2]), 0.0, weight), actions, words

    def _branch(self, grid: Grid, learner: Any, pick: Pick, note: Any) -> None:
        task, at, basis = self.task, (pick.t, pick.state, pick.arrival), self.program.basis
        actions, weight = pick.actions, pick.weight / _WINDOW
        note("weight", 0, weight)
        partway, options = task.choices.parting(pick.arrival, actions)
        variables_of = basis.variables_by_option(pick.t, pick.state, partway)  # type: ignore[attr-defined]
        for side, (sign, option) in enumerate(zip(self.signs, options)):
            note("signs", side, sign * (option >= 0))  # declining has φ = 0
            for place, x in enumerate(spread_out(variables_of(ops.maximum(option, 0)))):
                note("variables", side * basis.variable_count + place, ops.where(weight > 0, x, 0))

        def noted(stretch: Lanes, playing: Playing) -> Playing:
            first, second = playing.episodes
            note(
                "rewards", stretch, ops.where(weight > 0, first.total - second.total, 0.0) / task.reward_scale
            )
            for place, x in enumerate(spread_out(leaves((first.state, second.state)))):
                note("states", place * (STRETCHES + 1) + stretch, ops.where(weight > 0, x, 0))
            return playing._replace(episodes=(first.afresh(), second.afresh()))

        def one_stretch(number: Lanes, playing: Playing) -> Playing:
            start = _UNCOUNTED + number * SPAN
            return noted(number + 1, play(grid, task, learner, playing, start, start + SPAN, now=start))

        outcomes = [task.dynamics.act(*at, action, draw := Draw(pick.words)) for action in actions]
        branches = Playing(draw.words, tuple(Episode(1.0, x.reward, x.state) for x in outcomes))
        repeat_while(grid, lambda playing: 1.0, one_stretch, noted(0 * grid.group, branches), 0, STRETCHES)
