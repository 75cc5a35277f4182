"""Keeps the means of measures within their limits.

While it trains, the learner pays a price for each limited measure. A price rises while the policy exceeds the
limit, and falls otherwise. That would hold the limits on average, over policies that draw their actions. But
`decide` plays one policy, which does not draw. So a search then picks, near the trained θ, the one that earns
most among those that keep every limit.
"""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, beside, copy_of, to_host
from onlineco.core.rng import Purpose
from onlineco.evaluation.scores import exceeds
from onlineco.learning.episodes import Evaluation, measures_in
from onlineco.learning.programs import Sampling
from onlineco.learning.sampling import Simulator
from onlineco.training.plan import Stage
from onlineco.training.progress import Progress

_BLOCK_WORK, _MOST_IN_A_BLOCK = 2**22, 2**14  # of the episodes that are played at a time
_STRIDE, _LEAST_STRIDE = 0.3, 0.02  # of a price's logarithm, in an iteration
_AT_ONCE = 2.0  # strides by which a price runs ahead, since the policy follows it late
_CHEAPEST, _DEAREST = -6.0, 12.0  # logarithms, against the first price
_DEARER = 4.0  # the factor on one price, for the direction that lowers its measure
_ROUNDS = ((4.0, 24, 1), (1.5, 24, 1), (0.5, 16, 2), (0.2, 12, 8), (0.08, 8, 32))  # steps, candidates, blocks
_PRECISE, _MARGIN = 0.002, 2.0  # a standard error, as a share of the limit; and standard errors to spare


class Price(NamedTuple):
    """Amounts are logarithms."""

    level: float
    first: float
    mean: float  # over the later iterations
    spread: float = 0.0  # the recent distance of the measure from its limit
    excess: float = 0.0  # the last distance, in those
    crossings: float = 0.0

    @property
    def stride(self) -> float:
        return max(_STRIDE / (1 + self.crossings / 2), _LEAST_STRIDE)

    @property
    def amount(self) -> float:
        return math.exp(self.level + _AT_ONCE * self.stride * self.excess)

    def after(self, distance: float, iteration: int) -> "Price":
        """Neither the measure's units nor the reward's matter, and each crossing makes the steps finer."""
        spread = 0.8 * self.spread + 0.2 * abs(distance)
        excess = max(-1.0, min(distance / spread, 1.0)) if distance else -1.0
        level = min(max(self.level + self.stride * excess, self.first + _CHEAPEST), self.first + _DEAREST)
        mean = self.mean + 4 / (iteration + 4) * (level - self.mean)
        return Price(level, self.first, mean, spread, excess, self.crossings + (excess * self.excess < 0))


class Trial(NamedTuple):
    reward: float
    means: np.ndarray  # of the limited measures
    errors: np.ndarray


class Keeper:
    def __init__(self, stage: Stage, training: Sampling, progress: Progress, engine: Engine) -> None:
        task, self.progress, self.dial = stage.task, progress, training.task.prices
        self.names, self.limits = list(task.limits), np.array(list(task.limits.values()))
        program = Evaluation(task, stage.basis, training.key._replace(purpose=Purpose.SELECTION), None, True)
        self.simulator = Simulator(engine, program, min(max(_BLOCK_WORK // task.work, 1), _MOST_IN_A_BLOCK))
        self.seed = training.key.seed
        if not progress.prices:
            progress.prices = self._first_prices(Simulator(engine, _at_random(program), 1).results())
        self.prices = [Price(*(x * 3 if len(x) == 1 else x)) for x in progress.prices.values()]
        self._charge([price.amount for price in self.prices])

    def after_step(self) -> None:
        progress = self.progress
        distances = (
            self._tried(progress.theta, range(progress.iteration, progress.iteration + 1)).means - self.limits
        )
        self.prices = [x.after(float(y), progress.iteration - 1) for x, y in zip(self.prices, distances)]
        progress.prices = {name: list(price) for name, price in zip(self.names, self.prices)}
        self._charge([price.amount for price in self.prices])
        if (distances <= 0).all():
            progress.best = copy_of(progress.theta)

    def settled(self, theta: Array, direction: Callable[[int], Array], deadline: float) -> Array:
        """`direction` gives that of a further step, at the prices of the moment."""
        directions, usual = [], np.exp([price.mean for price in self.prices])
        for number, factors in enumerate(
            [*(1 + (_DEARER - 1) * np.eye(len(usual))), 1 / _DEARER, 1], start=1
        ):
            self._charge(usual * factors)
            directions.append(to_host(direction(2 * number + 1)))
        random = np.random.default_rng(self.seed)
        candidates = [theta, *([] if self.progress.best is None else [self.progress.best])]
        for number, (steps, count, most_blocks) in enumerate(_ROUNDS, start=1):
            is_last = number == len(_ROUNDS) or time.perf_counter() > deadline
            moves = steps * random.normal(size=(count // 2, len(directions))) / len(directions) ** 0.5
            candidates += [candidates[0] + beside(x @ directions, theta) for x in (*moves, *-moves)]
            blocks = range(-1, -1 - self._blocks(candidates[0], most_blocks), -1)
            ranks = [self._rank(self._tried(x, blocks), _MARGIN * is_last) for x in candidates]
            order = sorted(range(len(ranks)), key=ranks.__getitem__)
            safest = min(order, key=lambda k: ranks[k][2])
            candidates = [candidates[k] for k in dict.fromkeys([*order[:2], safest])]
            if is_last:
                break
        return candidates[0]

    def cost_of(self, name: str, mean: float) -> float:
        """The reward that one unit less of this measure would lose, given its closing mean."""
        place = self.names.index(name)
        price = self.prices[place]
        is_free = price.mean < price.first + _CHEAPEST + 1 and mean < self.limits[place]
        return 0.0 if is_free else math.exp(price.mean) * self._per_step

    def _first_prices(self, results: dict[str, np.ndarray]) -> dict[str, list[float]]:
        """At which the reward and the measure vary alike."""

        def size(totals: np.ndarray) -> float:
            return float(totals.std() or abs(totals.mean()) or 1.0)

        measures = measures_in(results)
        return {
            name: [math.log(size(results["total"]) / size(measures[name]) / self._per_step)]
            for name in self.names
        }

    @property
    def _per_step(self) -> float:
        """A discounted long run's reward is a total, but its measures are per step."""
        task = self.simulator.task
        return task.measure_divisor if task.discount else 1.0

    def _charge(self, amounts: np.ndarray | list[float]) -> None:
        assert self.dial is not None
        self.dial[:] = amounts

    def _tried(self, theta: Array, blocks: range) -> Trial:
        found = [self.simulator.results(theta, block % 2**30) for block in blocks]
        measures = np.array([np.concatenate([measures_in(x)[name] for x in found]) for name in self.names])
        errors = measures.std(axis=1) / math.sqrt(measures.shape[1])
        return Trial(float(np.mean([x["total"] for x in found])), measures.mean(axis=1), errors)

    def _blocks(self, theta: Array, most: int) -> int:
        """Enough to judge the limits that are near."""
        _, means, errors = self._tried(theta, range(1))
        wanted = np.maximum(_PRECISE * abs(self.limits), (self.limits - means) / 10)
        return int(np.clip(np.ceil(((errors / (wanted + 1e-100)) ** 2).max()), 1, most))

    def _rank(self, trial: Trial, margin: float) -> tuple[float, float, float]:
        """The least is the best: how far it exceeds the limits, its loss, and how near it comes to them."""
        highs = trial.means + margin * trial.errors
        distances = (highs - self.limits) * np.exp([price.first for price in self.prices])
        excess = sum(x for x, high, limit in zip(distances, highs, self.limits) if exceeds(high, limit))
        return excess, -trial.reward, distances.max()


def _at_random(program: Evaluation) -> Evaluation:
    return Evaluation(program.task, program.basis, program.key, program.basis.naive())
