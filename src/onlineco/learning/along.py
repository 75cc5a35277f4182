"""Batches for a system that forgets slowly: short branches along long runs, which end in a learned value.

Each lane plays one run. From a window of steps it picks a state, with a chance in proportion to the weight of
`undecided`, and branches there. The branch of its own action carries the run on to the next window, so a run
is long at no cost. Two actions that lead to the same state have no weight: a server with nothing to do is
undecided for ever, and teaches nothing.

All lengths follow from the *span* of a branch's stretches, which grows until the branches have forgotten most
of their choice.

A policy that lets a queue grow for ever would only meet states that teach it nothing. So there is a
curriculum: at first a run returns to the problem's start after every branch, and then ever more seldom.
"""

from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Engine, Grid
from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.compiler.named import NamedKernel, NamedProgram, Results
from onlineco.compiler.recorder import ChangingTable
from onlineco.contract.draws import Draw
from onlineco.contract.variables import spread_out
from onlineco.core.devices import Array, cast, library_of, on_device
from onlineco.core.rng import Purpose, Stream, starting_words
from onlineco.core.rules import DECLINE, Values
from onlineco.learning.episodes import Episode, Playing, are_alike, begin, play, repeat_while
from onlineco.learning.programs import Sampling
from onlineco.learning.value import StateValue
from onlineco.models.batch import Batch, Pace
from onlineco.models.softmax import spun_from
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if

STRETCHES = 3  # of a branch, after its first step
_PACE = Pace(0.5, shrink=2.0, damping=3.0)  # with longer steps, noise decides the fine choices for good
_FEWEST_RUNS, _LANES = 64, 16
_FEWER = 2  # states than a usual batch has, since the value needs many fits more than large ones
_WINDOW = 16  # choices
_UNCOUNTED = 8  # times a branch's length
_RESTARTS_FALL = 0.85  # the factor on their chance, from one batch to the next
_SHORTEST_SPAN, _LONGEST_SPAN = 8, 128
_AFFORDABLE = 768  # a span times the numbers in the state, since a small state can afford a longer one
_REMEMBERED, _LONGER, _SHORTER = 0.2, 1.15, 0.95  # see `StateValue.remembered`; factors on the span


class Pick(NamedTuple):
    weight: Lanes  # of all the window's states so far
    t: Lanes
    state: Values
    arrival: Values
    actions: Values  # the run's own, and another
    words: Values  # for the first step of their branches


class Walk(NamedTuple):
    words: Values  # of the run
    spare: Values  # words for the picks and the branches
    state: Values


class AlongSource:
    def __init__(self, engine: Engine, program: Sampling, states: int, memory: Array | None) -> None:
        self.program, self.task = program, program.task
        self.runs = max(_FEWEST_RUNS, program.estimator.lanes_to_fill if program.estimator else 0)
        self.picks = max(STRETCHES, states // (_FEWER * self.runs))
        self.window = max(_WINDOW // self.task.choices.count, 2)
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
        inputs = {"policy": program.basis.table_shape, "span": (1,), "restarts": (1,)}
        traced = NamedProgram(self._run, inputs, notes, self.task.fast_math)
        self.kernel = NamedKernel(engine, traced, self.runs // _LANES, _LANES)
        self.span = (
            on_device(np.array([_SHORTEST_SPAN], float), engine.device) if memory is None else memory[:1]
        )
        self.value = StateValue(engine, size, None if memory is None else memory[1:])
        self.steps = on_device(np.zeros(self.picks, np.int64), engine.device)

    @property
    def memory(self) -> Array:
        return library_of(self.span).concat([self.span, self.value.memory])

    @property
    def forgets_at_once(self) -> bool:
        """Then it was only random play that kept its branches apart."""
        return bool(self.span == _SHORTEST_SPAN)

    def __call__(self, iteration: int, theta: Array) -> Batch:
        span, discount = self.span.round(), self.task.discount or 1.0
        given = {"span": span, "restarts": np.array([_RESTARTS_FALL**self.value.fits])}
        found = self.kernel(iteration, policy=self.program.basis.fold(theta), **given)
        variables, signs, weight, rewards, states = (
            found[name].reshape(*shape, self.picks, -1) for name, shape in self.shapes.items()
        )
        counts = (weight / weight.mean().clip(min=1e-30)).clip(max=1)  # a run that is lost for good has none
        gains = self.value.gains(rewards, states, counts, (discount, cast(discount**span, "float32")))
        factor = library_of(span).where(self.value.remembered > _REMEMBERED, _LONGER, _SHORTER)
        longest = max(_LONGEST_SPAN, _AFFORDABLE // self.task.dynamics.state_size)
        self.span = (factor * self.span).clip(_SHORTEST_SPAN, longest)
        branch = STRETCHES * span[0]
        played = self.runs * ((_UNCOUNTED + 1) * branch + self.picks * (3 * self.window + 2 * branch))
        curvature, slope = signs[:, None] * signs * weight, signs * weight * gains
        return Batch(variables, curvature, slope, self.steps, played, self.signs, _PACE)

    def _run(self, grid: Grid, policy: ChangingTable, span: Any, restarts: Any) -> Results:
        learner, key = self.program.learner(policy), self.program.key
        span = ops.floor(ops.lookup(span, 0 * grid.group))
        restarts = ops.lookup(restarts, 0 * grid.group)
        leeway = ops.floor(span * ops.maximum(1 - self.picks * restarts, 0.0))  # none while most runs restart
        uncounted = _UNCOUNTED * STRETCHES * leeway
        words, (episode,) = play(grid, self.task, learner, begin(grid, self.task, key), 0, uncounted)
        spare = starting_words(key._replace(purpose=Purpose.BRANCHES), grid.iteration, grid.group, grid.lane)
        first = self._led_astray(grid, Walk(words, spare, episode.state), uncounted, leeway)

        def sample(number: Lanes, walk: Walk) -> Walk:
            def note(name: str, plane: Lanes, value: Lanes) -> None:
                grid.note(name, plane * self.picks + number, value)

            start = uncounted + number * (self.window + STRETCHES * span)
            walk, pick = self._picked(grid, learner, walk, start)
            with only_if(pick.weight > 0):
                end = self._branch(grid, learner, pick, note, start + self.window, span)
            draw = Draw(walk.spare)
            state = _where(
                draw() < restarts, self.task.dynamics.start(draw), _where(pick.weight > 0, end, walk.state)
            )
            return Walk(walk.words, draw.words, state)

        repeat_while(grid, lambda walk: 1.0, sample, first, 0, self.picks)
        return {}

    def _led_astray(self, grid: Grid, walk: Walk, start: Lanes, span: Lanes) -> Walk:
        """By a fixed order among the options, for a while. A policy must find its way back from there."""
        task, stream = self.task, Stream(walk.spare)
        liking, basis = spun_from(stream()), self.program.basis
        rule = basis.softmax(lambda *at: lambda option: liking(option) - liking(DECLINE)).likeliest()  # type: ignore[attr-defined]
        stop = start + stream() ** 2 * STRETCHES * span

        def advance(t: Lanes, now: Walk) -> Walk:
            with only_if(t < stop):
                step = task.dynamics.advance(t, now.words, now.state, rule)
            return now._replace(words=step.words, state=_where(t < stop, step.state, now.state))

        first = walk._replace(spare=stream.words)
        return repeat_while(grid, lambda now: 1.0, advance, first, start, start + STRETCHES * span)

    def _picked(self, grid: Grid, learner: Any, walk: Walk, start: Lanes) -> tuple[Walk, Pick]:
        dynamics = self.task.dynamics

        def advance(t: Lanes, both: tuple[Walk, Pick]) -> tuple[Walk, Pick]:
            (words, spare, state), pick = both
            stream = Stream(spare)

            def look(arrival: Values, action: Lanes) -> None:
                nonlocal pick
                at = t, state, arrival
                weight, *found = self._offer(learner, at, action, stream)
                is_new = stream() * (pick.weight + weight) < weight
                pick = Pick(pick.weight + weight, *_where(is_new, (*at, *found), pick[1:]))

            step = dynamics.advance(t, words, state, learner, look=look)
            return Walk(step.words, stream.words, step.state), pick

        arrival = dynamics.arrive(start, walk.state, Draw(walk.words))
        turns = self.task.choices.turns
        nothing = Pick(
            0.0, 0, walk.state, arrival, (turns.as_action(0) if turns else DECLINE,) * 2, walk.spare
        )
        return repeat_while(grid, lambda both: 1.0, advance, (walk, nothing), start, start + self.window)

    def _offer(self, learner: Any, at: Values, action: Lanes, stream: Stream) -> tuple[Lanes, Values, Values]:
        """The weight of a branch here, its actions and its words."""
        t, state, arrival = at
        if self.task.options > 1:
            pair = learner.pair(*at, action, stream())
            weight, actions = learner.disagreement(*at, action) * pair.weight, pair.actions
        else:
            declining, taking = learner.chances(*at)
            weight, actions = declining * taking, (action, DECLINE - action)
        words = stream.branched(0).words
        with only_if(weight > 0):
            one, other = (self.task.dynamics.act(t, state, arrival, each, Draw(words)) for each in actions)
        return ops.where(are_alike(one[:2], other[:2]), 0.0, weight), actions, words

    def _branch(self, grid: Grid, learner: Any, pick: Pick, note: Any, first: Lanes, span: Lanes) -> Values:
        """Gives the state in which the run's own action ends."""
        task, at = self.task, (pick.t, pick.state, pick.arrival)
        counts = pick.weight > 0
        note("weight", 0, pick.weight / self.window)
        self._note_options(pick, note)

        def noted(stretch: Lanes, playing: Playing) -> Playing:
            own, other = playing.episodes
            note("rewards", stretch, ops.where(counts, own.total - other.total, 0.0) / task.reward_scale)
            for place, x in enumerate(spread_out(leaves((own.state, other.state)))):
                note("states", place * (STRETCHES + 1) + stretch, ops.where(counts, x, 0))
            return playing._replace(episodes=(own.afresh(), other.afresh()))

        def one_stretch(number: Lanes, playing: Playing) -> Playing:
            start = first + number * span
            return noted(number + 1, play(grid, task, learner, playing, start, start + span, now=start))

        outcomes = [task.dynamics.act(*at, action, draw := Draw(pick.words)) for action in pick.actions]
        branches = Playing(draw.words, tuple(Episode(1.0, x.reward, x.state) for x in outcomes))
        ended = repeat_while(
            grid, lambda now: 1.0, one_stretch, noted(0 * grid.group, branches), 0, STRETCHES
        )
        return ended.episodes[0].state

    def _note_options(self, pick: Pick, note: Any) -> None:
        basis: Any = self.program.basis
        partway, options = self.task.choices.parting(pick.arrival, pick.actions)
        variables_of = basis.variables_by_option(pick.t, pick.state, partway)
        signs = [sign * (option >= 0) for sign, option in zip((1.0, -1.0), options)]  # declining has φ = 0
        for side, (sign, option) in enumerate(zip(signs if len(self.signs) > 1 else [sum(signs)], options)):
            note("signs", side, sign)
            for place, x in enumerate(spread_out(variables_of(ops.maximum(option, 0)))):
                note("variables", side * basis.variable_count + place, ops.where(pick.weight > 0, x, 0))


def _where(condition: Lanes, one: Values, other: Values) -> Values:
    return shaped_like(other, (ops.where(condition, *pair) for pair in zip(leaves(one), leaves(other))))
