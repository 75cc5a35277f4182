"""Where training starts: at the best rule that is known, which the policy first learns to imitate.

That is the solver's, the user's `start`, or else the best of the baselines and the scout's plan.
"""

import logging
import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.contract.task import Task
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
from onlineco.learning.plan import Plan
from onlineco.learning.progress import Progress, Standing
from onlineco.learning.recipe import Start
from onlineco.learning.runs import runs_for
from onlineco.learning.scouting import Scouted, scouted
from onlineco.policies.basis import Basis

log = logging.getLogger(__name__)

SCOUTED, GIVEN = "the scout's plan", "the rule that was given as `start`"
_MOST_JUDGED = 4096


class Judged(NamedTuple):
    keeps_limits: bool
    value: float
    totals: np.ndarray


def started(plan: Plan, progress: Progress, engine: Engine) -> Progress:
    """With a first θ, if some rule is better than what the stage would start from."""
    began, starter = time.perf_counter(), Starter(plan, progress, engine)
    found = starter.progress_from_the_best()
    found.seconds["warmup"] += time.perf_counter() - began
    return found


class Starter:
    def __init__(self, plan: Plan, progress: Progress, engine: Engine) -> None:
        self.plan, self.progress, self.engine, self.rule = plan, progress, engine, plan.recipe.start
        # A taught policy needs no easier problems, unless the real one is too large to train on.
        self.place = progress.stage if plan.final.is_optional and not plan.exact else len(plan.stages) - 1
        self.stage, self.task = plan.stages[self.place], plan.stages[self.place].task
        self.seconds = plan.budget.left(progress) * plan.recipe.schedule.warmup_share / 3  # for each part

    def progress_from_the_best(self) -> Progress:
        plan, task, progress = self.plan, self.task, replace(self.progress, stage=self.place)
        if plan.exact:
            rule = Lineup({}, plan.settings.aim).player(plan.exact, task).rule
            return replace(
                progress, theta=self._imitating(rule, self.stage.basis), standing=Standing(is_skipped=True)
            )
        scout, rules = self._scouted(), self._candidates()
        rules |= {SCOUTED: scout.plan} if scout and plan.start is None else {}
        if not rules:
            return self.progress
        judged = {name: self._judged(rule) for name, rule in rules.items()}
        name, untaught = max(judged, key=lambda name: judged[name][:2]), self._judged(self._untaught())
        if plan.start is None and not self._is_better(judged[name], untaught):
            return self.progress
        log.info(f"It starts from {name}.")
        basis, least = self.stage.basis, self.rule.worth_a_table * abs(judged[name].value - untaught.value)
        theta, pupil = None, None
        if not (scout and scout.names and len(scout.names.flags) > basis.most_flagged):  # type: ignore[attr-defined]
            theta = self._imitating(rules[name], basis)
        if scout and scout.names:
            pupil = None if theta is None else self._judged(basis.policy(theta).likeliest())
            if pupil is None or self._is_better(judged[name], pupil, least):
                basis = self.stage.features._replace(cells=scout.names).basis(task)
                tabled = self._imitating(rules[name], basis)
                if pupil is None or self._is_better(
                    self._judged(basis.policy(tabled).likeliest()), pupil, least
                ):
                    log.info(f"It sees {scout.names.total:,} states as names, with a table of weights.")
                    theta, progress = tabled, progress.with_features(cells=scout.names.as_json())
        error = float(judged[name].totals.std()) / math.sqrt(len(judged[name].totals))
        return replace(progress, theta=theta, previous_theta=None, teacher=[name, judged[name].value, error])

    def _scouted(self) -> Scouted | None:
        samples, task = check_code(self.plan.final.task).samples, self.task
        if samples is None or not self.plan.settings.hands_on or task.limits or self.plan.final.is_optional:
            return None
        if self.stage.features.kind != "learned" or (task.obstacle and not check_code(task).layout.is_shared):  # type: ignore[union-attr]
            return None
        more = len(self.stage.basis.variable_names) - samples.shape[-1]  # type: ignore[attr-defined]
        if more:  # a planner's forecast
            return None
        samples = samples.copy()
        for place, origin, factor in self.stage.features.scales:
            samples[..., place] = (samples[..., place] - origin) * factor
        key, deadline = Key(self.plan.settings.seed, Purpose.SCOUTING), time.perf_counter() + self.seconds
        return scouted(self.engine, task, self.stage.features, samples, key, self._affordable, deadline)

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

    def _untaught(self) -> Rule:
        theta, basis = self.progress.previous_theta, self.stage.basis
        return basis.naive() if theta is None else basis.policy(basis.adopt(to_host(theta))).likeliest()

    @property
    def _affordable(self) -> Start:
        steps = self.plan.budget.steps(self.task, self.seconds / self.rule.iterations)
        return self.rule._replace(round=min(self.rule.round, steps))

    def _imitating(self, teacher: Rule, basis: Basis) -> np.ndarray:
        """Algorithm 1, where the teacher's action gains 1 until just `doubt` is left for the others."""
        task, rule, key = self.task, self._affordable, Key(self.plan.settings.seed, Purpose.IMITATION)
        runs = runs_for(
            self.engine, task, basis, key, rule, teacher=Teacher(_held(task, teacher), rule.straying)
        )
        theta = mean = np.zeros(basis.size)
        deadline = time.perf_counter() + self.seconds
        for iteration in range(rule.iterations):
            others = (walked := runs(iteration, theta)).others
            batch = runs.batch(
                walked, (others > 0) * (others + rule.doubt), (others - rule.doubt) / (others + rule.doubt)
            )
            theta, _ = update(theta, batch, iteration, basis, SOLVERS["kl"], rule.step, self.engine)
            mean = averaged(mean, theta, iteration)
            if time.perf_counter() > deadline:
                break
        return mean

    def _judged(self, rule: Rule) -> Judged:
        task, key = self.task, Key(self.plan.settings.seed, Purpose.SELECTION)
        usual = min(self.rule.judging_work // task.work, _MOST_JUDGED)
        episodes = self.plan.budget.episodes(task, usual, self.plan.recipe.schedule.probing_share)
        results = Simulator(self.engine, Evaluation(task, self.stage.basis, key, rule), episodes).results()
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
