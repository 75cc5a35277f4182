"""What `seconds` can afford, from the measured time of a step."""

import math
import timeit
from typing import NamedTuple

from onlineco.compiler.engine import Engine
from onlineco.contract.task import Task
from onlineco.core.rng import Key, Purpose
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.playable import check_code
from onlineco.evaluation.simulator import FEWEST_EPISODES, Simulator
from onlineco.learning.progress import Progress
from onlineco.policies.basis import Basis

_SCORING_SECONDS = 2e-5  # that the policy adds to an interpreted step
_QUICK, _TIMINGS = 0.05, 3  # seconds; a quicker run is timed again, since one hitch would leave all too small


class Budget(NamedTuple):
    seconds: float = math.inf
    per_work: float = 0.0  # the seconds for a unit of `Task.work`
    spent: float = 0.0  # on loading and planning

    @classmethod
    def measured(cls, seconds: float, task: Task, basis: Basis, engine: Engine) -> "Budget":
        """Random play may end early, so this goes by the steps that were played."""
        per_step = check_code(task).seconds_per_step + _SCORING_SECONDS
        if not task.obstacle:
            program = Evaluation(task, basis, Key(0, Purpose.REWARD))
            simulator, steps = Simulator(engine, program, FEWEST_EPISODES, FEWEST_EPISODES), []
            taken = timeit.timeit(lambda: steps.append(simulator.results()["played"].max()), number=1)
            if taken < _QUICK:
                taken = min(timeit.repeat(simulator.results, number=1, repeat=_TIMINGS))
            per_step = taken / (FEWEST_EPISODES * steps[0])
        return cls(seconds, float(per_step * task.scored_steps / task.work))

    def left(self, progress: Progress) -> float:
        return self.seconds - self.spent - sum(progress.seconds.values())

    def per_episode(self, task: Task) -> float:
        return self.per_work * task.work * (1 + task.uncounted_steps / task.scored_steps)

    def fewest_episodes(self, task: Task) -> int:
        return 2 if task.obstacle else FEWEST_EPISODES

    def steps(self, task: Task, seconds: float) -> int:
        """That can be played in that time."""
        return (
            int(min(seconds * task.scored_steps / self.per_episode(task), 2**62)) if self.per_work else 2**62
        )

    def episodes(self, task: Task, usual: int, share: float) -> int:
        """Those, or fewer if they would take more than that share of the time."""
        return max(
            self.fewest_episodes(task),
            min(usual, self.steps(task, share * self.seconds) // task.scored_steps),
        )
