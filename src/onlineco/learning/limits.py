"""Keeps the means of measures within their limits.

While it trains, the learner pays a price for each limited measure. A price rises while the policy exceeds the
limit, and falls otherwise. That would hold the limits on average, over policies that draw their actions. But
`decide` plays one policy, which does not draw. So a search then picks, near the trained θ, the one that earns
most among those that keep every limit.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlineco.contract.task import Task
from onlineco.core import clock
from onlineco.core.devices import Array, beside, copy_of, to_host
from onlineco.core.rng import Purpose
from onlineco.core.rules import DECLINE, Deterministic
from onlineco.evaluation.episodes import Evaluation, measures_in
from onlineco.evaluation.scores import exceeds
from onlineco.evaluation.simulator import Simulator
from onlineco.learning.budget import Budget
from onlineco.learning.progress import Progress
from onlineco.learning.recipe import Limits, Step
from onlineco.learning.sampler import Sampler
from onlineco.policies.basis import Batch

_BLOCK_WORK, _MOST_IN_A_BLOCK = 2**21, 2**14  # of the episodes that are played at a time
_BLOCK_SHARE = 1e-3  # of `seconds`, at most


class Price(NamedTuple):
    """Amounts are logarithms."""

    level: float
    first: float
    mean: float  # over the later iterations
    spread: float = 0.0  # the recent distance of the measure from its limit
    excess: float = 0.0  # the last distance, in those
    crossings: float = 0.0
    streak: float = 0.0  # iterations since the last one

    def stride(self, rule: Limits) -> float:
        return max(rule.strides[0] / (1 + self.crossings / 2), rule.strides[1])

    def amount(self, rule: Limits) -> float:
        return math.exp(self.level + rule.at_once * self.stride(rule) * self.excess)

    def after(self, distance: float, iteration: int, rule: Limits) -> "Price":
        """Neither the measure's units nor the reward's matter.

        Each crossing of the limit makes the steps finer. They grow again if the limit stays out of reach,
        since an untrained policy crosses it by chance, however wrong the price.
        """
        spread = 0.8 * self.spread + 0.2 * abs(distance)
        excess = max(-1.0, min(distance / spread, 1.0)) if distance else -1.0
        level = min(
            max(self.level + self.stride(rule) * excess, self.first + rule.bounds[0]),
            self.first + rule.bounds[1],
        )
        mean = self.mean + 4 / (iteration + 4) * (level - self.mean)
        if excess * self.excess < 0:
            return Price(level, self.first, mean, spread, excess, self.crossings + 1)
        crossings = self.crossings * (rule.forgetting if self.streak >= rule.long_streak else 1)
        return Price(level, self.first, mean, spread, excess, crossings, self.streak + 1)


class Trial(NamedTuple):
    reward: float
    means: np.ndarray  # of the limited measures
    errors: np.ndarray


class Keeper:
    def __init__(self, task: Task, sampler: Sampler, progress: Progress, budget: Budget) -> None:
        state = progress.charges
        self.sampler, self.state, self.rule, engine = sampler, state, sampler.recipe.limits, sampler.engine
        self.names, self.limits = list(task.limits), np.array(list(task.limits.values()))
        program = Evaluation(task, sampler.basis, sampler.program.key._replace(purpose=Purpose.SELECTION))
        episodes = engine.enough(
            budget.episodes(task, min(_BLOCK_WORK // task.work, _MOST_IN_A_BLOCK), _BLOCK_SHARE)
        )
        self.simulator = Simulator(engine, replace(program, is_deployed=True), episodes)
        self._per_step = task.measure_divisor(
            1
        )  # a discounted long run's reward is a total, but no measure is
        if not state.prices:
            state.prices = self._first_prices(replace(program, rule=sampler.basis.naive()))
        self.prices = [Price(*(x * 3 if len(x) == 1 else x)) for x in state.prices.values()]
        self._charge([price.amount(self.rule) for price in self.prices])
        if progress.teacher and state.best is None:
            state.best = copy_of(progress.theta)
        self._best = None if state.best is None else self._tried(state.best)

    def after_step(self, theta: Array, iteration: int) -> None:
        trial = self._tried(theta)
        distances = (trial.means - self.limits).tolist()
        self.prices = [x.after(y, iteration, self.rule) for x, y in zip(self.prices, distances)]
        self.state.prices = {name: list(price) for name, price in zip(self.names, self.prices)}
        self._charge([price.amount(self.rule) for price in self.prices])
        if self._best is None or self._rank(trial) < self._rank(self._best):
            self.state.best, self._best = copy_of(theta), trial

    def settled(
        self,
        theta: Array,
        iteration: int,
        direction: Callable[[Batch, Step], Array],
        step: Step,
        deadline: float,
    ) -> Array:
        """`direction` gives a step's from that θ."""
        rule, random, slopes = self.rule, np.random.default_rng(self.sampler.program.key.seed), []
        usual = np.exp([price.mean for price in self.prices])
        for number, factors in enumerate(
            [*(1 + (rule.dearer - 1) * np.eye(len(usual))), 1 / rule.dearer], start=1
        ):
            self._charge(usual * factors)
            slopes.append(to_host(direction(batch := self.sampler(iteration + 2 * number + 1, theta), step)))
        fine = step._replace(damping=rule.fine * step.damping, shrink=0.0)
        flips = [to_host(direction(x, fine)) for x in _single_decisions(batch, rule.flips[0], random)]
        kept = [theta, *([] if self.state.best is None else [self.state.best])]
        for number, (longest, count, most_blocks) in enumerate(rule.rounds, start=1):
            is_last = clock.now() > deadline
            moves = [longest * _move(slopes, flips, rule, random) for _ in range(count)]
            near = theta if number == 2 else kept[0]
            candidates = [*kept, *(near + beside(x, theta) for x in moves)]
            blocks = self._blocks(kept[0], most_blocks)
            trials = [self._tried(x, blocks) for x in candidates]
            leaders = (min(range(len(trials)), key=lambda k: self._rank(trials[k], x)) for x in rule.margins)
            kept = [candidates[k] for k in dict.fromkeys(leaders)]
            if is_last:
                break
        return kept[0]

    def cost_of(self, name: str, mean: float) -> float:
        """The reward that one unit less of this measure would lose, given its closing mean."""
        place = self.names.index(name)
        price = self.prices[place]
        is_free = price.level < price.first + self.rule.bounds[0] + 1 and mean < self.limits[place]
        return 0.0 if is_free else math.exp(price.mean) * self._per_step

    def _first_prices(self, program: Evaluation) -> dict[str, list[float]]:
        """At which the reward and the measure vary alike under random play.

        In the long run that may pile up stock without end, so only its first steps count.
        """

        def size(totals: np.ndarray) -> float:
            return float(totals.std() or abs(totals.mean()) or 1.0)

        runs = 1
        if program.task.is_per_step:
            lengths, runs = self.rule.first_lengths, self.rule.first_runs
            program = replace(program, task=replace(program.task, per=None), given_lengths=lengths)
        results = Simulator(self.sampler.engine, program, runs).results()
        measures = measures_in(results)
        return {
            name: [math.log(size(results["total"]) / size(measures[name]) / self._per_step)]
            for name in self.names
        }

    def _charge(self, amounts: np.ndarray | list[float]) -> None:
        assert self.sampler.task.prices is not None
        self.sampler.task.prices[: len(amounts)] = amounts

    def _tried(self, theta: Array, blocks: int = 1) -> Trial:
        """All trials play the same episodes."""
        found = [self.simulator.results(theta, block) for block in range(blocks)]
        measures = np.array([np.concatenate([measures_in(x)[name] for x in found]) for name in self.names])
        errors = measures.std(axis=1) / math.sqrt(measures.shape[1])
        return Trial(float(np.mean([x["total"] for x in found])), measures.mean(axis=1), errors)

    def _blocks(self, theta: Array, most: int) -> int:
        """Enough to judge the limits that are near."""
        _, means, errors = self._tried(theta)
        wanted = np.maximum(self.rule.precise * abs(self.limits), (self.limits - means) / 10)
        return int(np.clip(np.ceil(((errors / (wanted + 1e-100)) ** 2).max()), 1, most))

    def _rank(self, trial: Trial, margin: float = 0.0) -> tuple[float, float]:
        """The least is the best: by how far it exceeds the limits, and then by its reward."""
        highs = zip(trial.means + margin * trial.errors, self.limits, self.prices)
        excesses = ((high - limit) * math.exp(x.first) for high, limit, x in highs if exceeds(high, limit))
        return sum(excesses), -trial.reward


class Pacer:
    """The reward for each unit of a measure is the price of that measure at which a policy just breaks even.

    To earn more at that price is then to raise the ratio, so the learner pays it anew in each iteration.
    """

    def __init__(self, task: Task, sampler: Sampler) -> None:
        self.task, self.prices, engine = task, sampler.task.prices, sampler.engine
        program = Evaluation(task, sampler.basis, sampler.program.key._replace(purpose=Purpose.SELECTION))
        idle = replace(
            program, rule=Deterministic(lambda *at: task.choices.action([DECLINE] * task.choices.count))
        )
        Simulator(engine, idle, 1).results()  # which refuses a measure that need never grow
        self.simulator = Simulator(engine, program, engine.enough(1))

    def charge(self, theta: Array, iteration: int) -> None:
        assert self.prices is not None
        results = self.simulator.results(theta, iteration)
        paid = (
            price * measures_in(results)[name].mean() for name, price in zip(self.task.limits, self.prices)
        )
        self.prices[-1] = results["total"].mean() - sum(paid)


def _single_decisions(batch: Batch, count: int, random: np.random.Generator) -> Iterator[Batch]:
    """Each has the gradient of one undecided state, so its step turns that decision and hardly another."""
    counts = to_host(batch.slope).any(axis=0)
    for place in random.permutation(np.flatnonzero(counts))[:count]:
        is_it = (np.arange(counts.size) == place).reshape(counts.shape)
        yield batch._replace(slope=batch.slope * beside(is_it, batch.slope))


def _move(
    slopes: list[np.ndarray], flips: list[np.ndarray], rule: Limits, random: np.random.Generator
) -> np.ndarray:
    some = [x for x in flips if random.random() < rule.flips[1] / rule.flips[0]]
    directions = slopes if not some or random.random() < 0.25 else some
    return rule.shorter ** -random.random() * random.normal(size=len(directions)) @ directions
