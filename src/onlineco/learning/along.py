"""Batches for a system that forgets slowly: short branches along long runs, which end in a learned value.

Each lane plays one run. From a window of steps it picks a state, with a chance in proportion to the weight of
`branches`, and branches there. The branch of its own action carries the run on to the next window, so a run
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
from onlineco.compiler.engine import Engine, Grid, NamedKernel, NamedProgram, Results
from onlineco.compiler.interpreter import leaves
from onlineco.compiler.recorder import ChangingTable
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import spread_out
from onlineco.core.devices import Array, cast, library_of, on_device
from onlineco.core.rng import Purpose, Stream, starting_words
from onlineco.core.rules import DECLINE, Values
from onlineco.evaluation.episodes import Episode, Playing, are_alike, begin, play, repeat_while, where_all
from onlineco.learning.progress import Memory
from onlineco.learning.recipe import Recipe
from onlineco.learning.sampling import Sampling, sides
from onlineco.learning.value import StateValue
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if
from onlineco.policies.basis import Batch, of_pairs
from onlineco.policies.softmax import spun_from

STRETCHES = 3  # of a branch, after its first step
_LANES = 16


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


class Along:
    def __init__(self, engine: Engine, program: Sampling, states: int, recipe: Recipe, state: Memory) -> None:
        self.program, self.task, self.rule, self.state = program, program.task, recipe.value, state
        self.runs = max(self.rule.runs, recipe.batches.lanes_to_fill)
        self.picks = max(STRETCHES, states // (2 * self.runs))  # a value needs many fits more than large ones
        self.window = max(self.rule.window // self.task.choices.count, 2)
        size, options = self.task.dynamics.state_size, min(self.task.options, 2)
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
        kept = state.value  # the span, and then the value's own
        self.span = (
            on_device(np.array(self.rule.spans[:1], float), engine.device) if kept is None else kept[:1]
        )
        self.value = StateValue(engine, size, self.rule.units, self.rule, None if kept is None else kept[1:])
        self.steps = on_device(np.zeros(self.picks, np.int64), engine.device)

    @property
    def forgets_at_once(self) -> bool:
        """Then it was only random play that kept its branches apart."""
        return bool(self.span == self.rule.spans[0])

    def __call__(self, iteration: int, theta: Array) -> Batch:
        xp, rule, span = library_of(self.span), self.rule, self.span.round()
        given = {"span": span, "restarts": np.array([rule.restarts_fall**self.value.fits])}
        found = self.kernel(iteration, policy=self.program.basis.fold(theta), **given)
        variables, signs, weight, rewards, states = (
            found[name].reshape(*shape, self.picks, -1) for name, shape in self.shapes.items()
        )
        counts = (weight / weight.mean().clip(min=1e-30)).clip(max=1)  # a run that is lost for good has none
        gains, remembered = self._gains(rewards, states, counts, span)
        factor = xp.where(remembered > rule.remembered, *rule.span_factors)
        longest = max(rule.spans[1], rule.affordable // self.task.dynamics.state_size)
        self.span = (factor * self.span).clip(rule.spans[0], longest)
        self.state.value = xp.concat([self.span, self.value.memory])
        branch = STRETCHES * span[0]
        played = self.runs * ((rule.uncounted + 1) * branch + self.picks * (3 * self.window + 2 * branch))
        return of_pairs(variables, signs, weight, gains, self.steps, played=played)

    def _gains(self, rewards: Array, states: Array, counts: Array, span: Array) -> tuple[Array, Array]:
        """What the first branch earns beyond the second for ever, and how much of their difference lasts.

        `rewards` [stretches, H, N] are their differences in each stretch, and `states` [2, V, stretches, H,
        N] those at its end. The value is fitted to such differences, so shared noise never enters it.
        """
        xp, trust, discount = library_of(rewards), self.rule.trust, self.task.discount or 1.0
        fading, ends = cast(discount**span, "float32"), self.value(states[0]) - self.value(states[1])
        first = counts * ends[0]
        kept = (first * ends[-1]).sum() / (first * first).sum().clip(min=1e-30)
        later = [ends[-1]]
        for k in reversed(range(1, len(rewards))):
            later.insert(0, rewards[k] + fading * (trust * ends[k] + (1 - trust) * later[0]))
        rows = xp.arange(rewards.shape[1], device=rewards.device)
        stretch = rows % STRETCHES  # each row teaches at one of its stretches
        self.value.fit(
            states[:, :, stretch, rows], xp.stack(later)[stretch, rows], ends[stretch, rows], counts
        )
        return rewards[0] + discount * later[0], fading**STRETCHES * kept

    def _run(self, grid: Grid, policy: ChangingTable, span: Any, restarts: Any) -> Results:
        learner, key = self.program.learner(policy), self.program.key
        span = ops.floor(ops.lookup(span, 0 * grid.group))
        restarts = ops.lookup(restarts, 0 * grid.group)
        leeway = ops.floor(span * ops.maximum(1 - self.picks * restarts, 0.0))  # none while most runs restart
        uncounted = self.rule.uncounted * STRETCHES * leeway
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
            state = where_all(
                draw() < restarts, self.task.dynamics.start(draw), where_all(pick.weight > 0, end, walk.state)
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
            return now._replace(words=step.words, state=where_all(t < stop, step.state, now.state))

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
                pick = Pick(pick.weight + weight, *where_all(is_new, (*at, *found), pick[1:]))

            step = dynamics.advance(t, words, state, learner, look=look)
            return Walk(step.words, stream.words, step.state), pick

        arrival = dynamics.arrive(start, walk.state, Draw(walk.words))
        action = self.task.choices.action([0] * self.task.choices.count)
        nothing = Pick(0.0, 0, walk.state, arrival, (action, action), walk.spare)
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
        partway, options = task.choices.parting(pick.arrival, pick.actions)
        pair = sides(self.program.basis, (pick.t, pick.state, partway), options, counts)
        for name, planes in zip(("signs", "variables"), pair):
            for plane, x in enumerate(planes):
                note(name, plane, x)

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
