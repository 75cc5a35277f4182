"""The end of a run: which policy it returns, what that earns, and what the user should know of it."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from onlineco.contract.task import Player
from onlineco.core.devices import to_host
from onlineco.core.rng import Key, Purpose
from onlineco.evaluation.ceiling import attempt, ceiling_of
from onlineco.evaluation.episodes import Evaluation, measures_in
from onlineco.evaluation.lineup import LEARNED, Lineup
from onlineco.evaluation.scores import exceeds, half_width
from onlineco.evaluation.simulator import Estimate, Played, Results, Simulator, estimate_of, played
from onlineco.learning.learner import StageRun
from onlineco.learning.planner import on_cpu
from onlineco.learning.scouting import fenced
from onlineco.learning.starting import GIVEN, SCOUTED
from onlineco.policies.basis import Featureless
from onlineco.policies.saved import SavedPolicy, ranges_of
from onlineco.report.terminal import number

_FEWER = 8  # episodes for the rules after the reference
_ROUNDING = 1e-4  # of a value: a smaller loss does not count
_STANDARD_ERRORS = 3
_LARGE_GAP, _OF_THE_GAIN = (
    0.02,
    (0.01, 0.05),
)  # a share of the value, held within these of the gain over chance
_LATE, _LATE_GAIN = 2 / 3, 0.01  # of the iterations; of the value, or of that gain if it is smaller


class Closing:
    """All rules play the same episodes. `results` are those of the `policy` that the run returns."""

    def __init__(self, run: StageRun) -> None:
        self.run, self.plan, self.task = run, run.plan, run.stage.task
        self.baselines, self.model = self.task.baselines(), self.task.exact_model(run.stage.basis)
        policy = self.plan.saved_policy(to_host(run.theta), ranges_of(self.task))
        if self.task.long_run and policy.features.kind == "learned" and run.progress.iteration:
            engine, key = on_cpu(self.plan.settings), Key(self.plan.settings.seed, Purpose.SCOUTING)
            rule = self.plan.start_within(
                self.plan.recipe.schedule.probing_share * self.plan.budget.seconds / 4
            )
            policy = replace(
                policy, features=fenced(engine, self.task, policy.features, policy.theta, key, rule)
            )
        self._close_with(policy)
        self.learned_value = self.value.value
        for name in self._better_baselines() if self._may_fall_back else ():
            before = vars(self).copy()
            self._close_with(replace(self.policy, baseline=name))  # as `decide` would play it
            if self._is_better(self.results, before["results"]):
                break
            vars(self).update(before)

    def _close_with(self, policy: SavedPolicy) -> None:
        self.policy, first = policy, list(self.baselines.items())[:1]
        if self.model and policy.source == LEARNED:
            values = {LEARNED: self.model.value(policy.theta)} | {
                name: self.model.reference_value() for name, _ in first
            }
            self.played = Played({name: {"total": np.array([x])} for name, x in values.items()}, 1, [])
        else:
            player = (
                None if policy.source == LEARNED else Lineup({}, policy.aim).player(policy, self.task, True)
            )
            programs = {name: self._program(x) for name, x in [(LEARNED, player), *first]}
            episodes = self.plan.settings.log.final_episodes or self.run.engine.enough(
                self.plan.closing_episodes
            )
            theta = None if player else self.run.theta
            self.played = played(self.run.engine, programs, episodes, theta, bool(self.plan.settings.seconds))
        self.results, *of_reference = self.played.results.values()
        self.value = (
            Estimate(attempt(self.task).solution.value, 0.0) if policy.table else self._estimate(self.results)
        )
        self.reference = self._estimate(of_reference[0]) if of_reference else None

    def _program(self, player: Player | None) -> Evaluation:
        """Without a player, of the learner."""
        key, basis = Key(self.plan.settings.seed, Purpose.FINAL_VALUE), self.policy.features.basis(self.task)
        if player:
            basis = basis if self.policy.source == LEARNED else Featureless(False)
            return Evaluation(player.task, basis, key, player.rule)
        return Evaluation(
            self.task, basis, key, None, self.plan.recipe.schedule.checks_deployed or bool(self.task.limits)
        )

    def _estimate(self, results: Results) -> Estimate:
        totals = results["total"]
        return (
            Estimate(float(totals[0]), 0.0)
            if len(totals) == 1
            else estimate_of(totals, self.task.reward_scale)
        )

    def _results_of(self, player: Player) -> Results:
        program = replace(self._program(player), lengthened=self.played.lengthened)
        episodes = self.run.engine.enough(len(self.results["total"]) // _FEWER)
        return Simulator(self.run.engine, program, episodes).results()

    @property
    def _may_fall_back(self) -> bool:
        """A rule that was fitted on a table's rows cannot be stored, and an environment's is random play."""
        is_storable = self.task.table.rows is None and not self.task.is_environment
        return self.plan.settings.fallback and is_storable and not self.policy.table

    @cached_property
    def _of_baselines(self) -> dict[str, Results]:
        found = dict(list(self.played.results.items())[1:])
        others = {} if len(self.results["total"]) == 1 or self.policy.table else self.baselines
        return found | {name: self._results_of(x) for name, x in others.items() if name not in found}

    def _better_baselines(self) -> list[str]:
        """The best first. One with a state of its own cannot be played by a policy."""
        own = {name: x for name, x in self._of_baselines.items() if self.baselines[name].task is self.task}
        better = [name for name, x in own.items() if self._is_better(x, self.results)]
        return sorted(better, key=lambda name: -own[name]["total"].mean())

    def _is_better(self, one: Results, other: Results) -> bool:
        """Clearly, and first by whether the limits are kept."""
        if self._broken(one) or self._broken(other):
            return not self._broken(one)
        count = min(len(one["total"]), len(other["total"]))  # fewer episodes are the first of the same ones
        is_paired = count > 1 or len(one["total"]) == len(other["total"])
        gains = (
            one["total"][:count] - other["total"][:count]
            if is_paired
            else one["total"] - other["total"].mean()
        )
        excess = gains.mean() - _ROUNDING * abs(one["total"].mean())
        return bool(excess > (2 * half_width(gains) if len(gains) > 1 else 0))

    def _broken(self, results: Results) -> list[str]:
        measures, found = measures_in(results), []
        for name, limit in self.task.limits.items():
            mean, stderr = _mean_and_error(measures.get(name, np.zeros(1)))
            found += [name] * exceeds(mean - _STANDARD_ERRORS * stderr, limit)
        return found

    @property
    def measures(self) -> dict[str, dict[str, Any]]:
        found = {}
        for name, totals in measures_in(self.results).items():
            (mean, stderr), limit, price = _mean_and_error(totals), self.task.limits.get(name), None
            if self.run.keeper and limit is not None and name not in self._broken(self.results):
                price = None if self.policy.baseline else self.run.keeper.cost_of(name, mean)
            found[name] = {"mean": mean, "stderr": stderr, "limit": limit, "price": price}
        return found

    def verdict(self) -> list[str]:
        """Warnings, in whole sentences."""
        found = list(self.played.warnings)
        if self.policy.table:
            return found
        for name in self._broken(self.results):
            limit, mean = self.task.limits[name], self.measures[name]["mean"]
            found.append(
                f"The limit of {limit:g} on {name} is not met: the nearest policy found has {mean:.4g}."
            )
        return [
            *found,
            *self._losses(),
            *(self._unused_limits() if self.task.limits else self._left_to_gain()),
        ]

    def _losses(self) -> list[str]:
        found = []
        for name, own in self._of_baselines.items():
            if (
                name != self.policy.baseline
                and self._is_better(own, self.results)
                and not self._broken(self.results)
            ):
                mean = float(own["total"].mean())
                loss = mean - float(self.results["total"][: len(own["total"])].mean())
                share = f" ({loss / abs(mean):.1%})" if mean else ""
                found.append(f"The policy loses to the baseline {name!r}, by {number(loss)}{share}.")
        name, value, error = self.run.progress.teacher or (None, 0, 0)
        if (
            name in (GIVEN, SCOUTED)
            and not self.task.limits
            and self._is_far_below(value - _STANDARD_ERRORS * error)
        ):
            found.append(f"The policy loses to {name}, which earns {number(value)}.")
        return found

    def _unused_limits(self) -> list[str]:
        found = []
        for name, x in self.measures.items():
            unused = (x["limit"] - x["mean"] - _STANDARD_ERRORS * x["stderr"]) if x["price"] else 0
            if (
                unused > 0
                and unused * x["price"] > _OF_THE_GAIN[1] * abs(self.value.value) + _ROUNDING * x["price"]
            ):
                found.append(
                    f"The policy has {x['mean']:.4g} of the {x['limit']:g} that {name} may have, and the rest is worth "
                    f"about {unused * x['price']:.3g}. No policy was found that uses it without drawing its actions."
                )
        return found

    def _left_to_gain(self) -> list[str]:
        """With a known optimum, that alone says whether there is much."""
        ceiling, standing, value = ceiling_of(self.task), self.run.progress.standing, self.value.value
        advice = "give it more seconds" if standing.is_out_of_time else "raise iterations.final"
        if ceiling and ceiling.name == "optimum":
            top, error, *_ = ceiling.found
            if not self._is_far_below(top - error):
                return []
            more = f" It was still improving; {advice}." if self._is_improving() else ""
            return [
                f"The policy earns {number(value)}, which is {number(top - value)} less than the optimum.{more}"
            ]
        if self.run.schedule.every and not self.results["total"].any() and not standing.idle_checks:
            return [
                "The policy earns exactly 0. If more is possible, random play does not find it: "
                "write `resized` or `relaxed`, for easier problems in which it does."
            ]
        return (
            [f"The policy was still improving when training ended; {advice}."] if self._is_improving() else []
        )

    def _is_far_below(self, top: float) -> bool:
        gap = top - self.value.value - _STANDARD_ERRORS * self.value.stderr
        if gap <= _ROUNDING * abs(top):
            return False
        least, most = (share * abs(top - self._at_random) for share in _OF_THE_GAIN)
        return gap > min(max(_LARGE_GAP * abs(top), least), most)

    def _is_improving(self) -> bool:
        """Whether its last third brought much. A run too short to tell is taken to be."""
        progress, value = self.run.progress, self.value.value
        if not self.run.schedule.limit or self.policy.baseline:
            return False
        if self.run.schedule.every:
            values, error = progress.standing.values, 0.0
            if len(values) < 3 or progress.standing.gained_at <= _LATE * progress.iteration:
                return not progress.standing.idle_checks
        else:
            rows = [row for row in progress.rows if row["phase"] == "final"]
            values = [row["reward"] for row in rows]
            scatter = float(np.diff(values[len(rows) // 2 :]).std()) if len(rows) > 8 else 0.0
            error = max(math.sqrt(2) * rows[-1]["reward_stderr"], scatter)
        late = int(_LATE * (len(values) - 1))
        gain = (
            max(values[late:]) - max(values[: late + 1])
            if self.run.schedule.every
            else values[-1] - values[late]
        ) - _STANDARD_ERRORS * error
        return gain > 0 and gain > _LATE_GAIN * min(abs(value), abs(value - self._at_random))

    @cached_property
    def _at_random(self) -> float:
        basis = self.run.stage.basis
        if self.model:
            return self.model.value(np.zeros(basis.size))
        return float(self._results_of(Player(self.task, basis.naive()))["total"].mean())


def _mean_and_error(totals: np.ndarray) -> tuple[float, float]:
    return float(totals.mean()), float(totals.std()) / len(totals) ** 0.5
