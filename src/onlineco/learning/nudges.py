"""A sampler for amounts. Two branches differ in one entry, which they nudge by the same noise, up and down.

If an amount is its score plus Gaussian noise ε, then F = E[φφᵀ] and ∇ = E[ε (Q₊ − Q₋) φ], up to factors that
the solver takes out. So no derivative of the simulator is needed. Each lane plays one noisy run and branches
at several of its steps, and each group of lanes serves one network. Listed choices part as in `branches`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Engine, Grid, NamedKernel, NamedProgram, Results
from onlineco.contract.draws import Draw
from onlineco.core.devices import Array, cast, on_device
from onlineco.core.options import Choices, Mixed
from onlineco.core.rng import Purpose, Stream, starting_words
from onlineco.core.rules import Rule, Values
from onlineco.evaluation.episodes import Playing, begin, play, repeat_while, where_all
from onlineco.learning.recipe import Recipe
from onlineco.learning.sampler import Sampler, Size
from onlineco.learning.sampling import Sampling, Visit, imitation, sides
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if
from onlineco.policies.amounts import AT_AN_END, AmountsBasis
from onlineco.policies.basis import Batch, of_pairs
from onlineco.policies.softmax import spun_from

_LANES = 16
_GOLDEN = 0.618034  # its multiples spread evenly, so every step has its turn


class Sample(NamedTuple):
    """As `of_pairs` takes it."""

    signs: Values
    variables: Values
    weight: Lanes
    gain: Lanes


class NudgedRuns:
    """It has that many `runs` for each network. With a `teacher`, to do as that does is the gain."""

    def __init__(
        self, engine: Engine, program: Sampling, runs: int, recipe: Recipe, teacher: Rule | None = None
    ) -> None:
        basis: Any = program.basis
        rule, self.doubt = recipe.nudging, recipe.start.doubt
        self.program, self.task, self.rule, self.teacher = program, program.task, rule, teacher
        self.basis: AmountsBasis = basis
        self.groups, self.picks = runs // _LANES, min(rule.picks, program.steps)
        count, networks = 1 + basis.has_listed, len(basis.networks)
        self.shapes = {
            "variables": (count, basis.variable_count),
            "signs": (count,),
            "weight": (),
            "gain": (),
        }
        notes = {name: self.picks * int(np.prod(shape)) for name, shape in self.shapes.items()}
        traced = NamedProgram(self._run, program.inputs | {"focus": (networks,)}, notes, self.task.fast_math)
        self.kernel = NamedKernel(engine, traced, networks * self.groups, _LANES)
        self.steps = on_device(np.zeros(networks * self.groups, np.int64), engine.device)
        self.rows = tuple(slice(k * self.groups, (k + 1) * self.groups) for k in range(networks))

    def __call__(self, iteration: int, theta: Array, reach: int = 0, focus: Array = None) -> Batch:
        focus = np.ones(len(self.rows)) if focus is None else focus
        found = self.kernel(iteration, policy=self.basis.fold(theta), reach=np.array([reach]), focus=focus)

        def by_group(name: str) -> Array:
            """A row for each, with all the picks of its lanes."""
            planes = found[name].reshape(*self.shapes[name], self.picks, -1, _LANES)
            return planes.swapaxes(-2, -3).reshape(*self.shapes[name], len(self.steps), -1)

        variables, signs, weight, gain = map(by_group, self.shapes)
        played = cast(found["played"], "float64").sum()
        return of_pairs(variables, signs, weight, gain, self.steps, played=played, rows_by_part=self.rows)

    def _run(self, grid: Grid, policy: Any, focus: Any, reach: Any = None) -> Results:
        program, task, iteration = self.program, self.task, ops.floor(grid.iteration)
        unfocused, length = self.rule.noise_at(iteration), program.steps

        def noise(entry: Lanes) -> Lanes:
            return unfocused * ops.lookup(focus, ops.lookup(self.basis.network_of_entry, entry))

        if task.long_run:  # an early policy may pile up stock without end, and such states teach nothing
            length = ops.minimum(self.picks + iteration, length // 2)
        walker = _Noisy(self.teacher or program.learner(policy), task.choices, noise)
        own = Stream(starting_words(program.key._replace(purpose=Purpose.BRANCHES), *grid[:3]))

        def step_of(number: Lanes) -> Lanes:
            return ops.maximum(ops.floor((number + iteration * _GOLDEN % 0.999) * length / self.picks), 0)

        def pick(number: Lanes, so_far: tuple[Playing, Lanes]) -> tuple[Playing, Lanes]:
            playing = play(grid, task, walker, so_far[0], step_of(number - 1), step_of(number))
            fresh = own.branched(ops.word(number))
            visit = _Visit(program, grid, policy, step_of(number), reach, playing, fresh)
            with only_if(is_alive := visit.reached.alive > 0):
                sample = self._sample(visit, policy, noise)
            counts = is_alive & (sample.weight > 0)
            for name, planes in sample._asdict().items():
                for plane, x in enumerate(planes if self.shapes[name] else [planes]):
                    grid.note(name, plane * self.picks + number, ops.where(counts, x, 0))
            return playing, so_far[1] + visit.steps - visit.reached.steps

        first = begin(grid, task, program.key), 0.0
        (_, (ended,)), branched = repeat_while(grid, lambda so_far: 1.0, pick, first, 0, self.picks)
        return {"played": [ended.steps + branched]}

    def _sample(self, visit: "_Visit", policy: Any, noise: Callable[[Lanes], Lanes]) -> Sample:
        basis, amounts, at = self.basis, self.basis.amounts, visit.at
        for_the_rule, for_the_entry, for_the_pair, normal = visit.uniforms
        network = ops.floor(visit.grid.group) // self.groups
        start = ops.lookup([x.entries.start for x in basis.networks], network)
        count = ops.lookup([len(x.entries) for x in basis.networks], network)  # 0 for the listed choices
        entry = ops.floor(start + ops.double(for_the_entry) * count)
        own = (self.teacher or visit.learner).choose(*at, for_the_rule)
        pair = visit.learner.listed.pair(*at, own.listed, for_the_pair) if basis.has_listed else None
        shares = basis.shares(policy, *at, own.listed)
        if self.teacher:
            moves = amounts.number(entry, shares.inside(entry)) != own.amounts.inside(entry)
            gain = moves * (amounts.share(entry, own.amounts.inside(entry)) - shares.inside(entry))
        else:
            nudge = normal * ops.maximum(noise(entry), ops.lookup(amounts.least_noise, entry))
            up, down = (amounts.number(entry, shares.inside(entry) + x) for x in (nudge, -nudge))
            actions = [own._replace(amounts=own.amounts.set_inside(entry, x)) for x in (up, down)]
            if pair:
                parted = (Mixed(x, amounts.at(basis.shares(policy, *at, x).inside)) for x in pair.actions)
                actions = [where_all(count == 0, *both) for both in zip(parted, actions)]
            one, other = visit.returns(*actions)
            moves, gain = up != down, (one - other) * ops.where(count == 0, 1.0, normal)
        variables, weight = basis.variables_of(*at, own.listed, entry), ops.where(moves, 1.0, AT_AN_END)
        if not pair:
            return Sample((1.0,), variables, weight, gain)
        nudged = Sample((1.0, 0.0), (*variables, *[0.0] * len(variables)), weight, gain)
        return where_all(count == 0, self._of_listed(visit, own.listed, pair, gain), nudged)

    def _of_listed(self, visit: "_Visit", taken: Any, pair: Any, gain: Lanes) -> Sample:
        (t, state, arrival), listed = visit.at, self.basis.listed
        partway, options = self.task.choices.parting(arrival, pair.actions)
        signs, variables = sides(listed, (t, state, partway), options, pair.weight > 0)
        spare = [0.0] * (self.basis.variable_count - listed.variable_count)
        padded = *variables[: listed.variable_count], *spare, *variables[listed.variable_count :], *spare
        if self.teacher:
            weight, gain = imitation(ops.where(pair.weight > 0, 1 - pair.chances[0], 0.0), self.doubt)
        else:
            weight = visit.learner.listed.disagreement(*visit.at, taken) * pair.weight
        return Sample(tuple(signs), padded, weight, gain)


class _Visit(Visit):
    """Of a run that is at that step already. Its branches meet `fresh` random numbers."""

    learner: Any

    def __init__(
        self, program: Sampling, grid: Grid, policy: Any, h: Lanes, reach: Any, at: Playing, fresh: Stream
    ) -> None:
        self.playing, self.fresh = at, fresh
        super().__init__(program, grid, policy, h, reach)

    def _reach(self) -> Playing:
        return self.playing

    def _uniforms(self, stream: Stream) -> Values:
        draw = Draw(self.fresh.words)
        found = draw(), draw(), draw(), draw.normal()
        stream.words = draw.words
        return found


@dataclass(frozen=True)
class _Noisy(Rule):
    rule: Rule
    choices: Choices
    noise: Callable[[Lanes], Lanes]  # of an entry

    is_constrained = True

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Mixed:
        action = self.rule.choose(t, state, arrival, uniform)
        amounts, spun = self.choices.amounts, spun_from(uniform)

        def share(entry: Lanes) -> Lanes:
            noise = self.noise(entry) * 12**0.5 * (spun(self.choices.options + entry) - 0.5)
            return amounts.share(entry, action.amounts.inside(entry)) + noise

        return Mixed(action.listed, amounts.at(share))


class Nudges(Sampler):
    """N is the number of runs for each network."""

    multiple = _LANES

    def batches(self, iteration: int, theta: Array) -> Callable[[int], Batch]:
        return lambda horizon: self._kernel()(iteration, theta, horizon, self.state.focus)

    def _built(self, program: Sampling, n: int) -> NudgedRuns:
        return NudgedRuns(self.engine, program, n, self.recipe)

    def _usual(self) -> int:
        rule = self.recipe.nudging
        return rule.states // min(rule.picks, self.program.steps)

    def _sized(self, n: int) -> Size:
        lanes = n * len(self.basis.networks)  # type: ignore[attr-defined]
        states = lanes * min(self.recipe.nudging.picks, self.program.steps)
        return Size(n, states, lanes, 2, lanes + 2 * states, self._episodes(lanes + 2 * states))
