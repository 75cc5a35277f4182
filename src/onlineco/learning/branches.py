"""A sampler that spends its rollouts where the policy is undecided.

A state counts in the Fisher matrix and the gradient with the weight w = p(1 − p), which is next to nothing
in most states of a trained policy. So a batch is drawn in three moves.

1. *Survey* whole episodes, and note w at every step.
2. *Pick* states with chances in proportion to w. Each then stands for the same share of the total w.
3. Play those episodes again as far as the picked step, and *branch* there into two actions.

With several options the two are draws a ≠ b of the learner's, and w = ½ P(a ≠ b), since
F = ½ E[(φ_a − φ_b)(φ_a − φ_b)ᵀ] and ∇ = ½ E[(Q_a − Q_b)(φ_a − φ_b)].
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Engine, Grid, NamedKernel, NamedProgram, Results
from onlineco.compiler.interpreter import leaves
from onlineco.compiler.recorder import ChangingTable
from onlineco.contract.task import Task
from onlineco.core.devices import Array, beside, cast, library_of, running_sum
from onlineco.core.options import Choices
from onlineco.core.rng import Purpose, Stream, numpy_stream, starting_words
from onlineco.core.rules import Rule, Values, surprise
from onlineco.evaluation.episodes import Episode, Playing, are_alike, begin, play
from onlineco.learning.along import Along
from onlineco.learning.horizon import VALUED, delay_of
from onlineco.learning.recipe import Recipe
from onlineco.learning.sampler import Sampler, Size
from onlineco.learning.sampling import Sampling, Visit, curvature, sides
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if
from onlineco.policies.basis import TWINS, Batch, of_pairs
from onlineco.policies.learned import LearnedBasis

LANES = 32  # of a group, which all branch at the same step
_MOST_SURVEYED_STEPS = 10**7
_MOST_ENTRIES = 32  # entries of a state; larger ones seldom meet again, and take long to compare


class Picks(NamedTuple):
    """Each group's step, and what a lane needs to find its episode there."""

    steps: Array  # [groups]
    offsets: Array  # [groups], from 0 to 1
    ends: Array  # [steps, blocks]: the running sum of the weights, after each block of `LANES` episodes
    rests: Array  # what float32 loses of those
    weights: Array  # [steps, episodes]

    def episode(self, grid: Grid, step: Lanes, blocks: int) -> Lanes:
        """In a kernel, where the fields are flat tables. A group's points are spaced evenly over its step."""
        first, strides = step * blocks, 2 ** np.arange(blocks.bit_length())[::-1]

        def end_of(block: Lanes) -> Lanes:
            return ops.double(ops.lookup(self.ends, first + block)) + ops.lookup(self.rests, first + block)

        share = (ops.double(grid.lane) + ops.lookup(self.offsets, grid.group)) * (1 / LANES)
        point = share * end_of(blocks - 1)

        def halve(k: Lanes, passed: Values) -> Values:
            trial = passed[0] + ops.lookup(strides, k)
            end = end_of(trial - 1)
            is_passed = (trial < blocks) & (end <= point)
            return ops.where(is_passed, trial, passed[0]), ops.where(is_passed, end, passed[1])

        block, start = ops.fold(halve, (0, 0 * point), len(strides))

        def add(k: Lanes, passed: Values) -> Values:
            end = passed[1] + ops.lookup(self.weights, (first + block) * LANES + k)
            return passed[0] + (end <= point), end

        return ops.fold(add, (block * LANES, start), LANES - 1)[0]


class Surveyed(NamedTuple):
    episode: Lanes
    total: Lanes
    actions: ChangingTable | None  # [n × choices, episodes], if they were noted


class Revisit(Visit):
    """A `Visit` along a surveyed episode. `taken` is the action that the survey took at step h.

    With `reuses_endings`, the survey's own ending serves as the return of that action, and the other action
    meets the survey's random numbers. That pays with prices, which leave many states of an episode
    undecided. Elsewhere the same few states are picked again and again, and need fresh endings.
    """

    def __init__(
        self, program: Sampling, grid: Grid, policy: Any, h: Lanes, reach: Any, surveyed: Surveyed
    ) -> None:
        self.surveyed = surveyed
        # Only the learner's own, plain and uncut endings are returns of the learner's.
        is_plain = not (program.sampler or program.reg or reach or program.task.discount)
        self.reuses_ending = program.reuses_endings and is_plain
        super().__init__(program, grid, policy, h, reach)

    @property
    def _surveyor(self) -> Rule:
        if self.surveyed.actions:
            return _Repeating(self.surveyed.actions, self.surveyed.episode, self.task.choices)
        return self.task.dynamics.obeying(self.program.sampler or self.learner)

    def _reach(self) -> Playing:
        place = self.grid._replace(group=0, lane=ops.word(self.surveyed.episode))
        first = begin(place, self.task, self.program.key)
        return play(self.grid, self.task, self._surveyor, first, 0, self.h)

    def _uniforms(self, stream: Stream) -> Values:
        grid, key = self.grid, self.program.key._replace(purpose=Purpose.BRANCHES)
        fresh = Stream(starting_words(key, grid.iteration, grid.group, grid.lane))
        uniforms = super()._uniforms(fresh)
        self.taken = self._surveyor.choose(*self.at, stream())
        if not self.reuses_ending:
            stream.words = fresh.words
        return uniforms

    def _returns(self, actions: Sequence[Lanes]) -> list[Lanes]:
        """With a reused ending, one of the two actions is the survey's, and both count from its return."""
        if not self.reuses_ending:
            is_cheap = self.task.dynamics.state_size <= _MOST_ENTRIES
            totals = self._totals(actions, until_alike=is_cheap and self.program.reach is not None)
            return [total / self.task.reward_scale for total in totals]
        first, second = actions
        other = ops.where(first == self.taken, second, first)
        # Added up and rounded as in the survey, so that equal rewards leave exactly nothing.
        (total,) = self._totals([other], so_far=self.reached.total)
        gain = ops.real(ops.single(total) - self.surveyed.total) / self.task.reward_scale
        return [ops.where(action == self.taken, 0.0, gain) for action in actions]


class Survey:
    """Each call surveys `episodes` episodes, and gives a batch of `states` branches."""

    def __init__(self, engine: Engine, program: Sampling, episodes: int, states: int) -> None:
        task = program.task
        self.program, self.task, self.episodes, self.groups = program, task, episodes, states // LANES
        self.has_options = task.options > 1
        # With one option, choosing again is quicker than reading what was chosen.
        self.length = program.first_step + program.steps
        noted_actions = self.length * task.choices.count if self.has_options else 0

        policy = program.basis.table_shape
        notes = {"weight": self.length, "action": noted_actions}
        survey = NamedProgram(self._survey, {"policy": policy}, notes, task.fast_math)
        self.survey = NamedKernel(engine, survey, episodes // LANES, LANES)
        inputs = {
            **program.inputs,
            "steps": (self.groups,),
            "offsets": (self.groups,),
            **dict.fromkeys(("ends", "rests"), (self.length * episodes // LANES,)),
            "weights": (self.length * episodes,),
            "totals": (episodes,),
            "actions": (noted_actions, episodes),
        }
        branch = NamedProgram(self._branch, inputs, fast_math=task.fast_math)
        self.branch = NamedKernel(engine, branch, self.groups, LANES)

    def __call__(self, iteration: int, theta: Array, reach: int = 0) -> Batch:
        policy = self.program.basis.fold(theta)
        surveyed = self.survey(iteration, policy=policy)
        picks, mean_weight = self._pick(surveyed["weight"], iteration)
        branches = self.branch(
            iteration,
            policy=policy,
            reach=np.array([reach]),
            totals=surveyed["total"],
            actions=surveyed["action"],
            **picks._asdict(),
        )
        signs, (weights,), (gains,) = branches["signs"], branches["weight"], branches["gain"]
        return of_pairs(
            branches["variables"].reshape(len(signs), -1, *weights.shape),
            signs,
            cast(mean_weight, "float32") * weights,
            gains,
            self.program.steps_for_basis(picks.steps),
            played=sum(cast(x["played"], "float64").sum() for x in (surveyed, branches)),
            apart=branches.get("apart"),
        )

    def _survey(self, grid: Grid, policy: ChangingTable) -> Results:
        program, task = self.program, self.task
        learner: Any = program.learner(policy)

        def note(t: Lanes, episode: Episode, arrival: Values, action: Lanes) -> None:
            at = t, episode.state, arrival
            if self.has_options:
                weight = learner.disagreement(*at, action)
                for k, place in enumerate(leaves((action,))):
                    grid.note("action", t * task.choices.count + k, place)
            else:
                (weight,) = curvature(program.actor(learner).chances(*at), learner.chances(*at))
            grid.note("weight", t, ops.where((episode.alive > 0) & (t >= program.first_step), weight, 0.0))

        # An episode is known by one number, so that any lane can play it again.
        numbered = grid._replace(group=0, lane=grid.group * LANES + grid.lane)
        first = begin(numbered, task, program.key)
        (ended,) = play(grid, task, program.sampler or learner, first, 0, self.length, look=note).episodes
        return {"played": [ended.steps], "total": [ended.total]}

    def _pick(self, weights: Array, iteration: int) -> tuple[Picks, Array]:
        """Lay the steps' weights end to end, and put a point for each group on that line, evenly spaced.

        Also gives the mean weight of a surveyed state.
        """
        xp, key = library_of(weights), self.program.key._replace(purpose=Purpose.FOCUS)
        offsets = beside(numpy_stream(key, self.groups + 1, iteration)(), weights)
        ends = running_sum(cast(weights @ xp.ones_like(weights[0, 0]), "float64"))
        line = running_sum(ends[:, -1])
        points = (xp.arange(self.groups, device=line.device) + offsets[-1]) * (line[-1] / self.groups)
        steps = xp.searchsorted(line, points, side="right").clip(max=len(line) - 1)
        rests = ends - cast(ends, "float32")
        mean_weight = line[-1] / (self.program.steps * self.episodes)
        return Picks(steps, offsets[:-1], ends, rests, weights), mean_weight

    def _branch(
        self,
        grid: Grid,
        policy: ChangingTable,
        totals: ChangingTable,
        actions: ChangingTable,
        reach: ChangingTable | None = None,
        **picks: ChangingTable,
    ) -> Results:
        """What `of_pairs` takes, as if each state had the weight 1."""
        step = ops.floor(ops.lookup(picks["steps"], grid.group))
        episode = Picks(**picks).episode(grid, step, self.episodes // LANES)
        surveyed = Surveyed(episode, ops.lookup(totals, episode), actions if self.has_options else None)
        visit = Revisit(self.program, grid, policy, step, reach, surveyed)
        with only_if(visit.reached.alive > 0):
            results = self._two_draws(visit) if self.has_options else self._both_actions(visit)
        if self.task.long_run:
            results = {**results, "apart": [ops.where(are_alike(*visit.ends), 0.0, 1.0)]}
        return {**results, "played": [visit.steps]}

    def _both_actions(self, visit: Revisit) -> Results:
        results = self.program.results(visit)
        (weight,), (slope,) = results["curvature"], results["slope"]
        return {
            "variables": results["variables"],
            "signs": [1.0 + 0 * weight],
            "weight": [weight > 0],
            "gain": [ops.where(weight > 0, slope / weight, 0.0)],
        }

    def _two_draws(self, visit: Revisit) -> Results:
        """The first is the survey's own, if that followed the learner. The batch has them as two options."""
        program = self.program
        learner: Any = visit.learner
        first_uniform, second_uniform, _ = visit.uniforms
        first = learner.choose(*visit.at, first_uniform) if program.sampler else visit.taken
        pair = learner.pair(*visit.at, first, second_uniform)
        counts = (pair.weight > 0) & (visit.reached.alive > 0)

        t, state, arrival = visit.at
        partway, options = self.task.choices.parting(arrival, pair.actions)
        signs, variables = sides(program.basis, (t, state, partway), options, counts)
        values = [
            total + program.reg * ops.minimum(surprise(chance), program.entropy_clip)
            for total, chance in zip(visit.returns(*pair.actions), pair.chances)
        ]
        gain = ops.where(counts, values[0] - values[1], 0.0)
        return {"variables": variables, "signs": signs, "weight": [pair.weight], "gain": [gain]}


class Branches(Sampler):
    """In the long run, branches that stay apart are ended in a value: see `along`."""

    def batches(self, iteration: int, theta: Array) -> Callable[[int], Batch]:
        cut_at = super().batches(iteration, theta)
        return lambda horizon: (
            self._along(iteration, theta) if self.has_horizon and horizon == VALUED else cut_at(horizon)
        )

    def delay(self, theta: Array) -> int:
        few = self._built(self.program, TWINS)
        return delay_of(lambda horizon: few(0, theta, horizon), self.longest, self.recipe.horizon)

    @cached_property
    def may_end_in_a_value(self) -> bool:  # type: ignore[override]
        program, is_learned = self.program, isinstance(self.basis, LearnedBasis)
        is_plain = program.reach == "auto" and not (program.sampler or program.reg)
        return is_learned and is_plain and can_have_a_value(self.task, self.recipe)

    @cached_property
    def _along(self) -> Along:
        return Along(self.engine, self.program, self.size.states, self.recipe, self.state)

    def _is_due(self, iteration: int) -> bool:
        if self.state.horizon == VALUED:
            return iteration in self.recipe.value.doubted_at and self._along.forgets_at_once
        return super()._is_due(iteration)

    def _built(self, program: Sampling, n: int) -> Survey:
        states = self.recipe.batches.branches * n
        return Survey(self.engine, program, self._surveyed(program.steps, states), states)

    def _surveyed(self, steps: int, states: int) -> int:
        """Episodes, in whole blocks. Each keeps a number for every step.

        With several options, more of an episode's steps are undecided, and each costs more to survey. In the
        long run branches are short, so a survey would otherwise cost more than they do.
        """
        rule = self.recipe.batches
        picks = steps // 8 if self.task.long_run else rule.picks[self.task.options > 1]
        episodes = min(max(states / picks, rule.lanes_to_fill), _MOST_SURVEYED_STEPS / steps)
        return LANES * max(1, int(episodes / LANES))

    def _affordable(self, steps: int) -> int:
        """Many features need many states."""
        least, most = self.recipe.batches.branch_sizes
        return min(max(self.recipe.batches.branch_steps // steps, self.basis.coupled_size // 8, least), most)

    def _sized(self, n: int) -> Size:
        states = self.recipe.batches.branches * n
        samples = self._surveyed(self.program.steps, states) + 2 * states
        return Size(n, states, states, min(self.task.options, 2), samples, self._episodes(samples))


def can_have_a_value(task: Task, recipe: Recipe) -> bool:
    is_small = 0 < task.dynamics.state_size <= recipe.value.most_variables
    return task.long_run and is_small and not task.dynamics.has_varying_lists


@dataclass(frozen=True)
class _Repeating(Rule):
    actions: ChangingTable
    episode: Lanes
    choices: Choices

    is_constrained = True

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        count = self.choices.count
        places = [ops.floor(ops.lookup(self.actions, t * count + k, self.episode)) for k in range(count)]
        return self.choices.action(places)
