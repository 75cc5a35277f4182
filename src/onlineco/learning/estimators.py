"""Ways to estimate the learner's advantages in a state that the sampler has reached."""

from collections.abc import Sequence
from typing import Any

from onlineco import ops
from onlineco.compiler.engine import Engine
from onlineco.core.rules import certainty, sample
from onlineco.learning.decision import Decision, dot
from onlineco.learning.interpreted_twins import InterpretedTwins
from onlineco.learning.programs import Sampling
from onlineco.learning.sampling import BatchSource
from onlineco.learning.twins import CompiledTwins, TwinSource
from onlineco.learning.undecided import UndecidedSource
from onlineco.ops import Lanes

_AUTOMATIC_STATES = 25_600  # per iteration; fewer leave the Fisher matrix too noisy for long steps
_MOST_SURVEYED_STEPS = 10**7
_TWINS_STEPS, _MOST_TWINS = 2**16, 4096  # in a batch


class Estimator:
    """Write `estimate` without branches, as a problem is written."""

    max_options = 20  # its code grows with their square
    lanes_to_fill = 0  # of the GPU on which a run began, unless `npg.batch_size` is given

    def rollouts(self, options: int) -> int:
        """How many samples a state counts for."""
        return 1

    def batch_size(self, n: int, features: int) -> int:
        """N, where `npg.batch_size` is null."""
        return 16 * max(2, round(_AUTOMATIC_STATES / n / 16))

    def filling_batch_size(self, n: int) -> int:
        return self.lanes_to_fill // self.states(n, 1)

    def states(self, n: int, batch_size: int) -> int:
        """In one batch."""
        return n * batch_size

    def samples(self, n: int, batch_size: int, options: int) -> int:
        return self.states(n, batch_size) * self.rollouts(options)

    def source(self, engine: Engine, program: Sampling, batch_size: int) -> Any:
        """What draws the batches."""
        return BatchSource(engine, program, batch_size)

    def estimate(self, decision: Decision) -> tuple[Sequence[Lanes], Sequence[Lanes]]:
        """For each action a weight and an advantage, whose products are unbiased for weight × A."""
        raise NotImplementedError


class Coin(Estimator):
    """Algorithm 2: one continuation, and a ±2 coin that says whether it stands for Q or for V."""

    def estimate(self, decision: Decision) -> tuple[Sequence[Lanes], Sequence[Lanes]]:
        action_draw, coin_draw, override_draw = decision.uniforms
        drawn, override = sample(decision.weights, action_draw), coin_draw < 0.5
        (total,) = decision.returns(ops.where(override, sample(decision.chances, override_draw), drawn))
        weights = certainty(drawn, len(decision.chances) - 1)
        value = total + decision.reg * decision.entropy
        action_value = total + decision.bonus(dot(weights, decision.chances))
        return weights, [ops.where(override, -2 * value, 2 * action_value)] * len(weights)


class Paired(Estimator):
    """Continues from every action on the same random numbers, and averages over the actions exactly."""

    def rollouts(self, options: int) -> int:
        return options + 1

    def estimate(self, decision: Decision) -> tuple[Sequence[Lanes], Sequence[Lanes]]:
        totals, chances = decision.every_return(), decision.chances
        # Differences first: Q − V would lose the small advantage of an almost certain action.
        return decision.weights, [
            dot(chances, [own - other for other in totals])
            + decision.bonus(chance)
            - decision.reg * decision.entropy
            for own, chance in zip(totals, chances)
        ]


class Undecided(Paired):
    """Surveys whole episodes, and then branches only where the policy is undecided: see `undecided`."""

    max_options = 10_000
    STATES_PER_N = 128  # whatever the horizon

    def batch_size(self, n: int, features: int) -> int:
        """Short episodes are cheap, and many features need many states."""
        return min(max(12_800 // n, features // 8, 32), 256)

    def states(self, n: int, batch_size: int) -> int:
        return self.STATES_PER_N * batch_size

    def surveyed(self, n: int, batch_size: int, options: int, long_run: bool = False) -> int:
        """Episodes, in whole blocks. Each keeps a number for every step.

        With several options, more of an episode's steps are undecided, and each costs more to survey.
        """
        picks_per_episode = 4 if options == 1 else 10
        if long_run:  # branches are short there, so a survey would otherwise cost more than they do
            picks_per_episode = n // 8
        episodes = max(self.states(n, batch_size) / picks_per_episode, self.lanes_to_fill)
        return 32 * max(1, int(min(episodes, _MOST_SURVEYED_STEPS / n) / 32))

    def samples(self, n: int, batch_size: int, options: int) -> int:
        return self.surveyed(n, batch_size, options) + 2 * self.states(n, batch_size)

    def source(self, engine: Engine, program: Sampling, batch_size: int) -> Any:
        n, options = program.steps, program.task.options
        return UndecidedSource(
            engine,
            program,
            self.surveyed(n, batch_size, options, program.task.long_run),
            self.states(n, batch_size),
        )


class Twins(Estimator):
    """Compares whole runs that share their arrivals: see `twins`. N is the number of runs."""

    max_options = Undecided.max_options

    def batch_size(self, n: int, features: int) -> int:
        return min(16 * max(1, round(_TWINS_STEPS / n / 16)), _MOST_TWINS)

    def filling_batch_size(self, n: int) -> int:
        return self.lanes_to_fill

    def samples(self, n: int, batch_size: int, options: int) -> int:
        return batch_size

    def source(self, engine: Engine, program: Sampling, batch_size: int, reach: int | None = None) -> Any:
        if program.task.obstacle:
            return TwinSource(engine, program, InterpretedTwins(engine.cores, program, batch_size), reach)
        return TwinSource(engine, program, CompiledTwins(engine, program, batch_size), reach)


ESTIMATORS = {"coin": Coin(), "paired": Paired(), "undecided": Undecided(), "twins": Twins()}
