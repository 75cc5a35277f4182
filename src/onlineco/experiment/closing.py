"""The end of a run: which policy it returns, and what that earns beside the baselines."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from onlineco.contract.task import Player
from onlineco.core.devices import to_host
from onlineco.core.rng import Key, Purpose
from onlineco.evaluation.ceiling import attempt
from onlineco.evaluation.episodes import Evaluation, measures_in
from onlineco.evaluation.lineup import LEARNED, Lineup
from onlineco.evaluation.scores import exceeds, half_width
from onlineco.evaluation.simulator import Estimate, Played, Results, Simulator, estimate_of, played
from onlineco.learning.learner import StageRun
from onlineco.learning.planner import on_cpu
from onlineco.learning.scouting import fenced
from onlineco.policies.basis import Featureless
from onlineco.policies.saved import SavedPolicy, ranges_of

ROUNDING = 1e-4  # of a value: a smaller loss does not count
STANDARD_ERRORS = 3
_FEWER = 8  # episodes for the rules after the reference


def closings(run: StageRun) -> tuple["Closing", "Closing"]:
    """Of what was learned or solved, and of what the run returns. That may be a baseline."""
    plan, task = run.plan, run.stage.task
    policy = plan.saved_policy(to_host(run.theta), ranges_of(task))
    if task.long_run and policy.features.kind == "learned" and run.progress.iteration:
        rule = plan.start_within(plan.recipe.schedule.probing_share * plan.budget.seconds)
        policy = fenced(on_cpu(plan.settings), policy, Key(plan.settings.seed, Purpose.SCOUTING), rule)
    own = Closing(run, policy)
    # A rule that was fitted on a table's rows cannot be stored, and an environment's is random play.
    if plan.settings.fallback and task.table.rows is None and not task.is_environment:
        for name in (name for name in own.better_baselines if own.baselines[name].task is task):
            other = Closing(run, replace(policy, baseline=name))  # as `decide` would play it
            if own.loses_to(other.results):
                return own, other
    return own, own


class Closing:
    """The `results` of a policy and of the reference, on the same episodes. An exact value is one episode."""

    def __init__(self, run: StageRun, policy: SavedPolicy) -> None:
        self.run, self.policy, self.task, plan = run, policy, run.stage.task, run.plan
        self.baselines, self.basis = self.task.baselines(), policy.on(self.task)[0]
        self.model = self.task.exact_model(self.basis) if policy.source == LEARNED else None
        references = list(self.baselines)[:1]
        if self.model:
            values = [self.model.value(policy.theta), self.model.reference_value()]
            found = {name: {"total": np.array([x])} for name, x in zip([LEARNED, *references], values)}
            self.played = Played(found, 1, [])
        else:
            programs = {LEARNED: self._own_program()} | {
                x: self._program(self.baselines[x]) for x in references
            }
            episodes = plan.settings.log.final_episodes or run.engine.enough(plan.closing_episodes)
            theta = run.theta if policy.source == LEARNED else None
            self.played = played(run.engine, programs, episodes, theta, bool(plan.settings.seconds))
        self.results, *of_reference = self.played.results.values()
        self.reference = self._estimate(of_reference[0]) if of_reference else None
        self.value = self._estimate(self.results)
        if policy.table:
            self.value = Estimate(attempt(self.task).solution.value, 0.0)

    @cached_property
    def better_baselines(self) -> dict[str, Results]:
        """The best first."""
        if self.policy.table:
            return {}
        found = dict(list(self.played.results.items())[1:])
        if not self.model:
            found |= {name: self._results_of(x) for name, x in self.baselines.items() if name not in found}
        better = (x for x in found.items() if x[0] != self.policy.baseline and self.loses_to(x[1]))
        return dict(sorted(better, key=lambda x: -x[1]["total"].mean()))

    def loses_to(self, other: Results) -> bool:
        """Clearly. To keep the limits counts first."""
        if self.broken_limits(self.results) or self.broken_limits(other):
            return not self.broken_limits(other)
        own, theirs = self.results["total"], other["total"]
        # Fewer episodes are the first of the same ones.
        losses = theirs - own if self.model else theirs[: len(own)] - own[: len(theirs)]
        excess = losses.mean() - ROUNDING * abs(theirs.mean())
        needs_proof = len(losses) > 1 and self.run.theta.any()  # a policy that never trained has no claim
        return bool(excess > (2 * half_width(losses) if needs_proof else 0))

    def broken_limits(self, results: Results) -> list[str]:
        measures, found = measures_in(results), []
        for name, limit in self.task.limits.items():
            mean, stderr = _mean_and_error(measures.get(name, np.zeros(1)))
            if exceeds(mean - STANDARD_ERRORS * stderr, limit):
                found.append(name)
        return found

    @cached_property
    def measures(self) -> dict[str, dict[str, Any]]:
        found, keeper = {}, None if self.policy.baseline else self.run.keeper
        for name, totals in measures_in(self.results).items():
            (mean, stderr), limit, price = _mean_and_error(totals), self.task.limits.get(name), None
            if keeper and limit is not None and name not in self.broken_limits(self.results):
                price = keeper.cost_of(name, mean)
            found[name] = {"mean": mean, "stderr": stderr, "limit": limit, "price": price}
        return found

    @cached_property
    def at_random(self) -> float:
        basis = self.run.stage.basis
        if self.model:
            return self.model.value(np.zeros(basis.size))
        return float(self._results_of(Player(self.task, basis.naive()))["total"].mean())

    def _own_program(self) -> Evaluation:
        if self.policy.source != LEARNED:
            return self._program(Lineup({}, self.policy.aim).player(self.policy, self.task, is_first=True))
        is_deployed = self.run.plan.recipe.schedule.checks_deployed or bool(self.task.limits)
        return Evaluation(self.task, self.basis, self._key, None, is_deployed)

    def _program(self, player: Player) -> Evaluation:
        return Evaluation(player.task, Featureless(self.basis.allows_fast_math), self._key, player.rule)

    @property
    def _key(self) -> Key:
        return Key(self.run.settings.seed, Purpose.FINAL_VALUE)

    def _results_of(self, player: Player) -> Results:
        program = replace(self._program(player), lengthened=self.played.lengthened)
        episodes = self.run.engine.enough(len(self.results["total"]) // _FEWER)
        return Simulator(self.run.engine, program, episodes).results()

    def _estimate(self, results: Results) -> Estimate:
        totals = results["total"]
        return Estimate(float(totals[0]), 0.0) if self.model else estimate_of(totals, self.task.reward_scale)


def _mean_and_error(totals: np.ndarray) -> tuple[float, float]:
    return float(totals.mean()), float(totals.std()) / len(totals) ** 0.5
