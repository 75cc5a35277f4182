"""Keeps the means of measures within their limits.

While it trains, the learner pays a price for each limited measure. A price rises while the policy exceeds the
limit, and falls otherwise. That would hold the limits on average, over policies that draw their actions. But
`decide` plays one policy, which does not draw. So a search then picks, near the trained θ, the one that earns
most among those that keep every limit.
"""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, beside, copy_of, to_host
from onlineco.core.rng import Purpose
from onlineco.evaluation.scores import exceeds
from onlineco.learning.episodes import Evaluation, measures_in
from onlineco.learning.programs import Sampling
from onlineco.learning.sampling import Simulator
from onlineco.models.batch import USUAL_PACE, Batch, Pace
from onlineco.training.plan import Stage
from onlineco.training.progress import Progress

Draw = Callable[[int], Batch]

_BLOCK_WORK, _MOST_IN_A_BLOCK = 2**21, 2**14  # of the episodes that are played at a time
_STRIDE, _LEAST_STRIDE = 0.3, 0.02  # of a price's logarithm, in an iteration
_AT_ONCE = 2.0  # strides by which a price runs ahead, since the policy follows it late
_CHEAPEST, _DEAREST = -6.0, 12.0  # logarithms, against the first price
_SOFT = Pace(
    0.5, shrink=5.0
)  # what was right at one price may be wrong at the next, so nothing must set firm
_FINE = Pace(0.5, shrink=0.0, damping=1e-3)  # for the search, which must move single decisions
_DEARER = 4.0  # the factor on one price, for the direction that lowers its measure
_FLIPS, _FLIPPED = 32, 1.5  # decisions that the search may turn, and how many at a time
# Of each round of the search: its longest move in steps, its candidates, and the most blocks for each.
_ROUNDS = ((16, 64, 1), *[(4, 64, 1)] * 5, (2, 48, 2), (1, 16, 8), (0.3, 8, 32))
_SHORTER = 16  # times, a round's shortest moves
_PRECISE = 0.002  # a standard error, as a share of the limit
_MARGINS = (
    1.5,
    0.0,
    -1.5,
    4.0,
)  # standard errors to spare. The best for each is kept, and the first decides.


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
        self.simulator = Simulator(
            engine, program, engine.enough(min(_BLOCK_WORK // task.work, _MOST_IN_A_BLOCK))
        )
        self.seed = training.key.seed
        if not progress.prices:
            progress.prices = self._first_prices(Simulator(engine, _at_random(program), 1).results())
        self.prices = [Price(*(x * 3 if len(x) == 1 else x)) for x in progress.prices.values()]
        self._charge([price.amount for price in self.prices])
        self._best = None if progress.best is None else self._tried(progress.best)

    def paced(self, batch: Batch) -> Batch:
        return batch._replace(pace=_SOFT) if batch.pace == USUAL_PACE else batch

    def after_step(self) -> None:
        progress, trial = self.progress, self._tried(self.progress.theta)
        distances = (trial.means - self.limits).tolist()
        self.prices = [x.after(y, progress.iteration - 1) for x, y in zip(self.prices, distances)]
        progress.prices = {name: list(price) for name, price in zip(self.names, self.prices)}
        self._charge([price.amount for price in self.prices])
        if self._best is None or self._rank(trial) < self._rank(self._best):
            progress.best, self._best = copy_of(progress.theta), trial

    def settled(
        self, theta: Array, draw: Draw, direction: Callable[[Batch], Array], deadline: float
    ) -> Array:
        """`draw` gives further batches at that θ, and `direction` a step's from one."""
        random, slopes = np.random.default_rng(self.seed), []
        usual = np.exp([price.mean for price in self.prices])
        for number, factors in enumerate([*(1 + (_DEARER - 1) * np.eye(len(usual))), 1 / _DEARER], start=1):
            self._charge(usual * factors)
            slopes.append(to_host(direction(batch := draw(2 * number + 1))))
        flips = [to_host(direction(x)) for x in _single_decisions(batch, random)]
        kept = [theta, *([] if self.progress.best is None else [self.progress.best])]
        for number, (longest, count, most_blocks) in enumerate(_ROUNDS, start=1):
            is_last = number == len(_ROUNDS) or time.perf_counter() > deadline
            moves = [longest * _move(slopes, flips, random) for _ in range(count)]
            near = theta if number == 2 else kept[0]
            candidates = [*kept, *(near + beside(x, theta) for x in moves)]
            blocks = self._blocks(kept[0], most_blocks)
            trials = [self._tried(x, blocks) for x in candidates]
            leaders = (min(range(len(trials)), key=lambda k: self._rank(trials[k], x)) for x in _MARGINS)
            kept = [candidates[k] for k in dict.fromkeys(leaders)]
            if is_last:
                break
        return kept[0]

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
        return task.measure_divisor(1)

    def _charge(self, amounts: np.ndarray | list[float]) -> None:
        assert self.dial is not None
        self.dial[:] = amounts

    def _tried(self, theta: Array, blocks: int = 1) -> Trial:
        """All trials play the same episodes."""
        found = [self.simulator.results(theta, block) for block in range(blocks)]
        measures = np.array([np.concatenate([measures_in(x)[name] for x in found]) for name in self.names])
        errors = measures.std(axis=1) / math.sqrt(measures.shape[1])
        return Trial(float(np.mean([x["total"] for x in found])), measures.mean(axis=1), errors)

    def _blocks(self, theta: Array, most: int) -> int:
        """Enough to judge the limits that are near."""
        _, means, errors = self._tried(theta)
        wanted = np.maximum(_PRECISE * abs(self.limits), (self.limits - means) / 10)
        return int(np.clip(np.ceil(((errors / (wanted + 1e-100)) ** 2).max()), 1, most))

    def _rank(self, trial: Trial, margin: float = 0.0) -> tuple[float, float]:
        """The least is the best: by how far it exceeds the limits, and then by its reward."""
        highs = zip(trial.means + margin * trial.errors, self.limits, self.prices)
        excesses = ((high - limit) * math.exp(x.first) for high, limit, x in highs if exceeds(high, limit))
        return sum(excesses), -trial.reward


def _single_decisions(batch: Batch, random: np.random.Generator) -> Iterator[Batch]:
    """Each has the gradient of one undecided state, so its step turns that decision and hardly another."""
    counts = to_host(batch.slope).any(axis=0)
    for place in random.permutation(np.flatnonzero(counts))[:_FLIPS]:
        is_it = (np.arange(counts.size) == place).reshape(counts.shape)
        yield batch._replace(slope=batch.slope * beside(is_it, batch.slope), pace=_FINE)


def _move(slopes: list[np.ndarray], flips: list[np.ndarray], random: np.random.Generator) -> np.ndarray:
    some = [x for x in flips if random.random() < _FLIPPED / _FLIPS]
    directions = slopes if not some or random.random() < 0.25 else some
    return _SHORTER ** -random.random() * random.normal(size=len(directions)) @ directions


def _at_random(program: Evaluation) -> Evaluation:
    return Evaluation(program.task, program.basis, program.key, program.basis.naive())
