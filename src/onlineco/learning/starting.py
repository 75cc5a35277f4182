"""Where training starts: at the best rule that is known, which the policy first learns to imitate.

That is the solver's, the user's `start`, or else the best of the baselines and the scout's plan.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.contract.task import Task
from onlineco.core import clock
from onlineco.core.devices import to_host
from onlineco.core.rng import Key, Purpose
from onlineco.core.rules import Rule
from onlineco.evaluation.episodes import Evaluation, measures_in
from onlineco.evaluation.lineup import Lineup
from onlineco.evaluation.playable import check_code
from onlineco.evaluation.scores import exceeds, paired_gain
from onlineco.evaluation.shards import Teacher
from onlineco.evaluation.simulator import Simulator
from onlineco.learning.npg import SOLVERS, averaged, update
from onlineco.learning.nudges import NudgedRuns, Nudges
from onlineco.learning.plan import Plan
from onlineco.learning.progress import Progress, Standing
from onlineco.learning.runs import runs_for
from onlineco.learning.sampling import Sampling, imitation
from onlineco.learning.scouting import Scouted, scouted
from onlineco.policies.basis import Basis, Batch
from onlineco.policies.cells import Cells

log = logging.getLogger(__name__)

SCOUTED, GIVEN = "the scout's plan", "the rule that was given as `start`"
_MOST_JUDGED, _JUDGEMENTS = 4096, 8  # episodes for each, and about how many there are


class Judged(NamedTuple):
    keeps_limits: bool
    value: float
    totals: np.ndarray


def started(plan: Plan, progress: Progress, engine: Engine) -> Progress:
    """With a first θ, if some rule is better than what the stage would start from."""
    began, starter = clock.now(), Starter(plan, progress, engine)
    found = starter.progress_from_the_best()
    found.seconds["warmup"] += clock.now() - began
    return found


class Starter:
    def __init__(self, plan: Plan, progress: Progress, engine: Engine) -> None:
        self.plan, self.progress, self.engine = plan, progress, engine
        # A taught policy needs no easier problems, unless the real one is too large to train on.
        self.place = progress.stage if plan.final.is_optional and not plan.exact else len(plan.stages) - 1
        self.stage, self.task = plan.stages[self.place], plan.stages[self.place].task
        self.seconds = plan.budget.left(progress) * plan.recipe.schedule.warmup_share / 3  # for each part
        self.rule = plan.start_within(self.seconds / plan.recipe.start.iterations)
        self.simulators: dict[tuple[int, bool], tuple[Any, Simulator]] = {}

    def progress_from_the_best(self) -> Progress:
        plan, task, progress = self.plan, self.task, replace(self.progress, stage=self.place)
        if plan.exact:
            rule = Lineup({}, plan.settings.aim).player(plan.exact, task).rule
            return replace(
                progress, theta=self._imitating(rule, self.stage.basis), standing=Standing(is_skipped=True)
            )
        judging = _JUDGEMENTS * plan.budget.fewest_episodes(task) * plan.budget.per_episode(task)
        if plan.start is None and judging > self.seconds and not task.is_environment:
            return self.progress
        deadline = clock.now() + self.seconds
        scout, rules = self._scouted(deadline), self._candidates()
        rules |= {SCOUTED: scout.plan} if scout and plan.start is None else {}
        if not rules:
            return self.progress
        judged = {name: self._judged(rule) for name, rule in rules.items()}
        name, untaught = max(judged, key=lambda name: judged[name][:2]), self._untaught()
        if plan.start is None and not self._is_better(judged[name], untaught):
            return self.progress
        gain, names = abs(judged[name].value - untaught.value), scout.names if scout else None
        scout, least = scout if name == SCOUTED else None, self.rule.worth_a_table * gain
        rival = self._self_taught(deadline) if scout and scout.is_crude else None
        basis, theta = self._pupil(rules[name], judged[name], names, least)
        if scout and not rival and self._is_better(judged[name], self._judged(basis, theta, True), least):
            # On a long way to a reward, one slip loses all. So the plan's own table takes over.
            basis = self.stage.features._replace(cells=scout.cells).basis(task)
            theta = np.append(np.zeros(basis.coupled_size), self.rule.firmness * scout.table)
        if rival and self._is_better(rival, self._judged(basis, theta, True)):
            return self.progress
        log.info(f"It starts from {name}.")
        if basis is not self.stage.basis:
            cells: Cells = basis.cells  # type: ignore[attr-defined]
            log.info(f"It sees {cells.total:,} states as names, with a table of weights.")
            progress = progress.with_features(cells=cells.as_json())
        softer = self._softened(basis, theta, judged[name].value - self.rule.slack * gain)
        error = float(judged[name].totals.std()) / math.sqrt(len(judged[name].totals))
        teacher = [name, judged[name].value, error]
        return replace(progress, theta=softer, previous_theta=None, teacher=teacher)

    def _pupil(
        self, rule: Rule, teacher: Judged, names: Cells | None, least: float
    ) -> tuple[Basis, np.ndarray]:
        """It gets a table only if that earns the `least` more, or stands for the many flags of a text."""
        plain: Any = self.stage.basis
        if not names:
            return plain, self._imitating(rule, plain, teacher, least)
        tabled = self.stage.features._replace(cells=names).basis(self.task)
        if len(names.flags) > plain.most_flagged:
            return tabled, self._imitating(rule, tabled, teacher, least)
        theta = self._imitating(rule, plain, teacher, least)
        if self._is_better(teacher, pupil := self._judged(plain, theta, True), least):
            with_table = self._imitating(rule, tabled, teacher, least)
            if self._is_better(self._judged(tabled, with_table, True), pupil, least):
                return tabled, with_table
        return plain, theta

    def _softened(self, basis: Basis, theta: np.ndarray, enough: float) -> np.ndarray:
        """The same choices, made as doubtfully as still earns enough. A sure policy would learn little."""
        for factor in self.rule.softenings:
            softer = basis.softened(theta, factor)
            if self._judged(basis, softer).value >= enough:
                return softer
        return theta

    def _scouted(self, deadline: float) -> Scouted | None:
        samples, task = check_code(self.plan.final.task).samples, self.task
        if samples is None or not self.plan.settings.hands_on or task.priced or self.plan.final.is_optional:
            return None
        if task.choices.amounts:  # a map has room for a few actions
            return None
        if self.stage.features.kind != "learned" or (task.obstacle and not check_code(task).layout.is_shared):  # type: ignore[union-attr]
            return None
        more = len(self.stage.basis.variable_names) - samples.shape[-1]  # type: ignore[attr-defined]
        if more:  # a planner's forecast
            return None
        samples = samples.copy()
        for scale in self.stage.features.scales:
            samples[..., scale.variable] = scale.of(samples[..., scale.variable])
        key = Key(self.plan.settings.seed, Purpose.SCOUTING)
        scout = scouted(self.engine, task, self.stage.features, samples, key, self.rule, deadline)
        self.progress.samples["warmup"] += scout.episodes if scout else 0
        return scout

    def _candidates(self) -> dict[str, Rule]:
        """A baseline with a state of its own cannot be imitated, and an environment's is random play."""
        task = self.task
        if not isinstance(start := self.plan.start, str | None):
            return {GIVEN: Lineup({}, self.plan.settings.aim).player(start, task).rule}
        own = {
            name: x
            for name, x in task.baselines().items()
            if name == start or not (start or task.is_environment)
        }
        return {f"the baseline {name!r}": x.rule for name, x in own.items() if x.task is task}

    def _untaught(self) -> Judged:
        theta, basis = self.progress.previous_theta, self.stage.basis
        return (
            self._judged(basis) if theta is None else self._judged(basis, basis.adopt(to_host(theta)), True)
        )

    def _self_taught(self, deadline: float) -> Judged:
        """After a few iterations from θ = 0. A worse pupil would keep the plan's faults in its units."""
        basis, plan = self.stage.basis, self.plan
        sampler, theta = plan.sampler(self.stage, self.engine), np.zeros(basis.size)
        for iteration in range(self.rule.trial):
            batch = sampler(iteration, theta)
            theta, _ = update(theta, batch, iteration, basis, plan.solver, plan.recipe.step, self.engine)
            self.progress.samples["warmup"] += sampler.size.samples
            if clock.now() > deadline:
                break
        return self._judged(basis, theta, True)

    def _imitating(
        self, teacher: Rule, basis: Basis, judged: Judged | None = None, least: float = 0.0
    ) -> np.ndarray:
        """Algorithm 1, where the teacher's action gains 1 until just `doubt` is left for the others.

        Further lessons follow while they help, and the pupil is the `least` behind its teacher.
        """
        rule, (lesson, episodes) = self.rule, self._lessons(_held(self.task, teacher), basis)
        theta = mean = np.zeros(basis.size)
        deadline, reached = clock.now() + self.seconds, -math.inf
        for iteration in range(rule.iterations * (rule.lessons if judged else 1)):
            if judged and iteration and not iteration % rule.iterations:
                pupil, enough = self._judged(basis, mean, True), min(least, rule.near * abs(judged.value))
                if not self._is_better(judged, pupil, enough) or pupil.value < reached + enough:
                    break
                reached = pupil.value
            batch = lesson(iteration, theta)
            theta, _ = update(theta, batch, iteration, basis, SOLVERS["kl"], rule.step, self.engine)
            mean = averaged(mean, theta, iteration)
            self.progress.samples["warmup"] += episodes
            if clock.now() > deadline:
                break
        return mean

    def _lessons(self, teacher: Rule, basis: Basis) -> tuple[Callable[[int, np.ndarray], Batch], int]:
        """What draws an iteration's batch, and how many episodes that plays."""
        task, rule, key = self.task, self.rule, Key(self.plan.settings.seed, Purpose.IMITATION)
        if task.choices.amounts and not task.obstacle:
            usual = Nudges(self.engine, Sampling(task, basis, key), self.plan.recipe)
            return NudgedRuns(
                self.engine, usual.program, usual.size.n, usual.recipe, teacher
            ), usual.size.lanes
        runs = runs_for(self.engine, task, basis, key, rule, teacher=Teacher(teacher, rule.straying))

        def lesson(iteration: int, theta: np.ndarray) -> Batch:
            walked = runs(iteration, theta)
            return runs.batch(walked, *imitation(walked.others, rule.doubt))

        return lesson, runs.lanes

    def _judged(
        self, player: Rule | Basis, theta: np.ndarray | None = None, is_deployed: bool = False
    ) -> Judged:
        """A rule, or a basis with its θ."""
        task, key = self.task, Key(self.plan.settings.seed, Purpose.SELECTION)
        usual = min(self.rule.judging_work // task.work, _MOST_JUDGED)
        episodes = self.plan.budget.episodes(task, usual, self.plan.recipe.schedule.probing_share)
        if (id(player), is_deployed) not in self.simulators:
            basis, rule = (player, None) if isinstance(player, Basis) else (self.stage.basis, player)
            program = Evaluation(task, basis, key, rule, is_deployed)
            self.simulators[id(player), is_deployed] = player, Simulator(self.engine, program, episodes)
        results = self.simulators[id(player), is_deployed][1].results(theta)
        means = {name: float(x.mean()) for name, x in measures_in(results).items()}
        keeps_limits = not any(exceeds(means[name], limit) for name, limit in task.limits.items())
        return Judged(keeps_limits, float(results["total"].mean()), results["total"])

    def _is_better(self, one: Judged, other: Judged, least: float = 0.0) -> bool:
        if one.keeps_limits != other.keeps_limits:
            return one.keeps_limits
        gain, error = paired_gain(one.totals, other.totals)
        return gain > max(self.plan.recipe.schedule.clearly * error, least)


def _held(task: Task, rule: Rule) -> Rule:
    return rule if task.obstacle else task.dynamics.deployed(rule, sampled=True)
