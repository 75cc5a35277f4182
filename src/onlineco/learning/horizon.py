"""The truncation horizon: how far a choice is followed, until the future no longer depends on it.

The same samples are followed for ever more steps, which gives the part of the gradient that arises within
each stretch. The horizon ends some way past the last stretch whose part stands out from its own noise.
It also ends well past the *onset*, where the rewards first differ much, since noise can hide what follows
a delay. Near an optimum every part is small, so the horizon shrinks only to where branches have all but
met. Where they are still far apart after about a hundred steps, a value takes over.
"""

import math
from collections.abc import Callable

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, library_of
from onlineco.learning.npg import dense, linearised
from onlineco.learning.recipe import Horizon, Recipe
from onlineco.policies.basis import Basis, Batch

VALUED = 0  # stands for the horizon once branches end in a value


def is_reviewed(iteration: int) -> bool:
    """Whether the horizon is measured again: at 8, 16, 32, and so on."""
    return iteration >= 8 and iteration.bit_count() == 1


class Gauge:
    """Tells how noisy a gradient is, in the metric of a step: the damped inverse of that batch's F."""

    def __init__(
        self, iteration: int, recipe: Recipe, engine: Engine, basis: Basis, theta: Array, batch: Batch
    ) -> None:
        self.local = linearised(basis, theta, batch, iteration, recipe.step, engine)
        self.rule = recipe.horizon
        fisher, _ = self._dense(batch)
        xp, ridge = library_of(fisher), self.rule.ridge * fisher.diagonal().mean().clip(min=1e-100)
        self.metric = xp.linalg.inv(fisher + xp.diag(ridge * xp.ones_like(fisher[0])))

    def stands_out(self, batch: Batch) -> bool:
        """Whether this batch adds to the gradient.

        If its true mean is 0, its squared length has the mean tr(A) and the variance 2 tr(A²).
        """
        noise, mean = self._noise(batch)
        excess = mean @ self.metric @ mean - noise.trace()
        return bool(excess > self.rule.stands_out * (2 * (noise * noise.T).sum()) ** 0.5)

    def variance(self, batch: Batch) -> float:
        return float(self._noise(batch)[0].trace())

    def _noise(self, batch: Batch) -> tuple[Array, Array]:
        slope = batch.slope
        # With this curvature, the "Fisher matrix" is the spread of what each state adds to the gradient.
        spread, mean = self._dense(batch._replace(curvature=slope[:, None] * slope[None]))
        return self.metric @ spread / math.prod(slope.shape[1:]), mean

    def _dense(self, batch: Batch) -> tuple[Array, Array]:
        fisher, gradient = self.local.statistics(batch)
        return dense(fisher, gradient, batch)


def measured_horizon(
    cut_at: Callable[[int], Batch],
    basis: Basis,
    theta: Array,
    gauge_of: Callable[[Basis, Array, Batch], Gauge],
    delay: Callable[[], int],
    former: int,
    longest: int,
    may_end_in_a_value: bool,
    rule: Horizon,
) -> int:
    steps = last_signal = rule.shortest
    batch = cut_at(steps)
    gauges = [gauge_of(*part) for part in basis.parts(theta, batch)]
    differences = {steps: float((batch.slope**2).mean()) / steps}  # for each step of a stretch, by its end
    longest_usual = 4 * rule.first_look  # a longer horizon rests on a delay, for which no value stands in
    furthest = 2 * rule.first_look
    if not may_end_in_a_value or former > longest_usual:
        furthest = max(rule.most_growth * former, furthest)

    def are_apart() -> bool:
        return may_end_in_a_value and differences[steps] >= rule.apart * max(differences.values())

    while steps < min(
        max(2 * last_signal, former or rule.first_look, rule.first_look * are_apart()), furthest, longest
    ):
        length = steps // 2 if steps.bit_count() == 1 else steps // 3  # 4, 6, 8, 12, 16, 24, ...
        steps, earlier = steps + length, batch.slope
        batch = cut_at(steps)
        added = batch._replace(slope=batch.slope - earlier)
        if any(x.stands_out(part) for x, (*_, part) in zip(gauges, basis.parts(theta, added))):
            last_signal = steps
        differences[steps] = float((added.slope**2).mean()) / length

    largest = max(differences.values())
    is_silent = differences[steps] <= rule.faded * largest
    if not former and is_silent and _stay_apart(batch, rule) and (late := delay()):
        return max(late, longest_usual + 1)
    if not largest:  # nothing has been seen of the choice yet
        return min(max(2 * former, steps), longest)
    if are_apart():
        return VALUED
    onset = min(end for end, difference in differences.items() if difference >= largest / 2)
    faded = max(end for end, difference in differences.items() if difference >= rule.faded * largest)
    return min(int(max(rule.margin * last_signal, rule.onsets * onset, min(faded, former))), longest)


def delay_of(cut_at: Callable[[int], Batch], longest: int, rule: Horizon) -> int:
    """Only branches that meet in the end count. Others may differ by chance at any time."""
    steps, delay, echoes = rule.first_look // 2, 0, 0
    earlier = cut_at(steps)
    audible = rule.faded * float((earlier.slope**2).mean())
    while _stay_apart(earlier, rule):
        if steps >= longest or echoes > 2 or delay == rule.first_look:
            return 0
        steps = min(2 * steps, longest)
        later = cut_at(steps)
        if ((later.slope - earlier.slope) ** 2).mean() > audible:
            delay, echoes = steps, echoes + 1
        earlier = later
    return delay if delay > rule.first_look else 0


def _stay_apart(batch: Batch, rule: Horizon) -> bool:
    return batch.apart is not None and bool(batch.apart.mean() > rule.met)
