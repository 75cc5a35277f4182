"""Estimates of a policy's value, from episodes that are compiled or interpreted."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine, NamedKernel, NamedProgram
from onlineco.contract.task import Task
from onlineco.core.devices import Array, on_device
from onlineco.core.errors import UserError
from onlineco.core.rng import Purpose
from onlineco.core.rules import Rule
from onlineco.evaluation.episodes import MEASURE, Evaluation
from onlineco.evaluation.lineup import LEARNED, RULE
from onlineco.evaluation.scores import in_a_sentence
from onlineco.evaluation.shards import Scored, Workers, scored
from onlineco.policies.basis import even_slices

_EPISODES_PER_GROUP, FEWEST_EPISODES = 512, 16
_WORK_OF_A_GROUP = 2**25
_MOST_SHARDS = 16
_LEAST_PATIENCE = 1000  # steps
Results = dict[str, np.ndarray]

_LONGER = 8  # times, at each attempt
_STANDARD_ERRORS, _NEGLIGIBLE = 2.5, 1e-3  # the second is a share of the value, for cycles that have no noise
_UNSTABLE = 5  # times the value, from one attempt to the next. Even a critical queue grows by less than 3.
_ALLOWED_WORK, _ALLOWED_STEPS = 2**26, 2**19  # in an attempt, however few episodes were asked for


class Estimate(NamedTuple):
    value: float
    stderr: float


def traced(program: Any) -> NamedProgram:
    fast_math = program.task.fast_math and program.basis.allows_fast_math
    return NamedProgram(program, program.inputs, fast_math=fast_math)


class Compiled:
    """A program on an engine, as a function of the iteration and θ."""

    def __init__(self, engine: Engine, program: Any, groups: int, lanes: int) -> None:
        self.basis, is_a_score = program.basis, isinstance(program, Evaluation)
        self.kernel = NamedKernel(engine, traced(program), groups, lanes, for_host=is_a_score)

    def __call__(self, iteration: int, theta: Array, reach: int = 0) -> Mapping[str, Array]:
        return self.kernel(iteration, policy=self.basis.fold(theta), reach=np.array([reach]))


class Interpreted:
    """An evaluation, as `Compiled` gives it, for a problem that the interpreter plays."""

    def __init__(self, engine: Engine, program: Evaluation, groups: int, lanes: int) -> None:
        self.program, self.workers = program, Workers(engine.cores, program.task, program.rule)
        shares = even_slices(groups, min(groups, _MOST_SHARDS))
        self.shards = [range(share.start * lanes, share.stop * lanes) for share in shares]

    def __call__(self, iteration: int, theta: Array) -> Mapping[str, Array]:
        program, task = self.program, self.program.task
        learner = None if program.rule else program.basis.policy(theta)
        learner = learner.likeliest() if learner and program.is_deployed else learner
        uncounted, counted = program.lengths
        stop: int | None = uncounted + counted
        if task.is_environment:  # while it trains, a policy may go round in circles for ever
            is_training = program.key.purpose in (Purpose.SELECTION, Purpose.REWARD)
            stop = max(2 * task.n, _LEAST_PATIENCE) if is_training else None
        shards = [(learner, f"{program.key} {iteration}", x, uncounted, stop) for x in self.shards]
        found = self.workers.map(_scored, shards)
        divisor = task.measure_divisor(counted)

        def joined(parts: Iterable[np.ndarray]) -> np.ndarray:
            return np.concatenate(list(parts))[None]

        return {
            "total": joined(x.totals for x in found) / (counted if task.is_per_step else 1),
            "early": joined(x.early for x in found),
            "played": joined(x.steps for x in found),
        } | {
            MEASURE + name: joined(x.measures.get(name, 0 * x.totals) for x in found) / divisor
            for name in dict.fromkeys([*task.priced, *(name for x in found for name in x.measures)])
        }


def _scored(task: Task, rule: Rule | None, learner: Any, *where: Any) -> Scored:
    return scored(task, rule or learner, *where)


class Simulator:
    """Plays at least `episodes` fresh episodes for each value of `iteration`."""

    def __init__(self, engine: Engine, program: Evaluation, episodes: int, lanes: int | None = None) -> None:
        task = program.task
        is_large = task.long_run or task.work * _EPISODES_PER_GROUP > _WORK_OF_A_GROUP
        lanes = lanes or (FEWEST_EPISODES if is_large else _EPISODES_PER_GROUP)
        lanes = min(FEWEST_EPISODES, max(episodes, 2)) if task.obstacle else lanes
        kind = Interpreted if task.obstacle else Compiled
        self.compiled = kind(engine, program, math.ceil(episodes / lanes), lanes)
        self.unused_theta, self.device = np.zeros(program.basis.size), engine.device
        self.task = task

    def totals(self, theta: Array | None = None, iteration: int = 0) -> np.ndarray:
        return self.results(theta, iteration)["total"]

    def results(self, theta: Array | None = None, iteration: int = 0) -> dict[str, np.ndarray]:
        """With a number for each episode, on the host."""
        found = self.compiled(
            iteration, on_device(self.unused_theta if theta is None else theta, self.device)
        )
        results = {name: planes.sum(axis=0, dtype=np.float64).ravel() for name, planes in found.items()}
        for name in (name for name, x in results.items() if not np.isfinite(x).all()):
            what = "a reward" if name == "total" else f"the {name} a value"
            raise UserError(f"step gave {what} of NaN or infinity; `onlineco check` says at which step")
        return as_ratios(results, self.task) if self.task.per else results

    def __call__(self, theta: Array | None = None, iteration: int = 0) -> Estimate:
        return estimate_of(self.totals(theta, iteration), self.task.reward_scale)


def as_ratios(results: Results, task: Task) -> Results:
    """For each unit of `task.per`, from means for each step.

    The ratio is that of the sums over all runs. Each run counts as that ratio plus its own pull on it, so
    that means, intervals and paired gains are those of the delta method.
    """
    if (spent := results.get(own := f"{MEASURE}{task.per}")) is None:
        raise UserError(f'per names {task.per}, so `step` must give {{"reward": ..., "{task.per}": ...}}')
    if not (spent > 0).all():
        raise UserError(
            f"a whole run took {spent.min():g} {task.per}, so per={task.per} needs every way to take some"
        )

    def ratio(amounts: np.ndarray) -> np.ndarray:
        mean = amounts.mean() / spent.mean()
        return mean + (amounts - mean * spent) / spent.mean()

    found = {name: x if name in (own, "played") else ratio(x) for name, x in results.items()}
    return found | {"early": found["total"] - (results["total"] - results["early"]) / spent.mean()}


def estimate_of(totals: np.ndarray, reward_scale: float) -> Estimate:
    stderr = float(totals.std(ddof=1)) / math.sqrt(len(totals))
    # 0 would mean exact. If all episodes agree, take the error as if one had differed by a reward.
    return Estimate(float(totals.mean()), stderr or reward_scale / len(totals))


def usual_episodes(task: Task, work: int = 2**28) -> int:
    """Fewer where an episode is very long, or each step has many options or a large state."""
    width = (
        task.work // task.scored_steps if task.obstacle else max(task.options, task.dynamics.state_size // 4)
    )
    return max(1, min(2**18, work // (task.scored_steps * width)))


class Played(NamedTuple):
    results: dict[str, Results]  # by rule, all on the same episodes
    lengthened: int  # see `Evaluation`
    warnings: list[str]


def played(
    engine: Engine,
    programs: Mapping[str, Evaluation],
    episodes: int,
    theta: Array = None,
    is_hurried: bool = False,
) -> Played:
    """Longer runs are fewer, so that each attempt takes about as long. If it `is_hurried`, none is longer."""
    results, first = _results(engine, programs, episodes, theta), next(iter(programs.values()))
    if not first.task.is_per_step:
        return Played(results, 1, [])
    steps, unstable = episodes * sum(first.lengths), list[str]()
    allowed = max(
        steps, _ALLOWED_WORK * first.task.n // first.task.work, _ALLOWED_STEPS * (not first.task.obstacle)
    )
    while drifting := [name for name, own in results.items() if name not in unstable and _drifts(own)]:
        longer = replace(first, lengthened=first.lengthened * _LONGER)
        if FEWEST_EPISODES * sum(longer.lengths) > (steps if is_hurried else allowed):
            break
        first, earlier = longer, results
        programs = {name: replace(x, lengthened=first.lengthened) for name, x in programs.items()}
        fewer = max(steps // sum(first.lengths), FEWEST_EPISODES)
        results = _results(engine, programs, engine.enough(fewer), theta)
        unstable += [name for name in drifting if _has_grown(earlier[name], results[name])]
    warnings = [
        f"Under {x} the system is unstable: its value grows with a run's length."
        for x in map(in_a_sentence, unstable)
    ]
    warnings += [
        f"Under {name}, {first.lengths[0]:,} steps are too few to forget the start, so its interval does "
        "not hold. The system is unstable, or needs more episodes."
        for name in map(in_a_sentence, drifting)
    ]
    return Played(results, first.lengthened, warnings)


def _results(
    engine: Engine, programs: Mapping[str, Evaluation], episodes: int, theta: Array
) -> dict[str, Results]:
    found = {}
    for name, program in programs.items():
        try:
            found[name] = Simulator(engine, program, episodes).results(theta)
        except UserError as error:
            raise error if name in (LEARNED, RULE) else UserError(f"under {name!r}: {error}") from None
    return found


def _drifts(results: Results) -> bool:
    changes = results["total"] - results["early"]
    noise = _STANDARD_ERRORS * changes.std(ddof=1) / math.sqrt(len(changes))
    return abs(changes.mean()) > max(noise, _NEGLIGIBLE * abs(results["total"]).mean())


def _has_grown(earlier: Results, later: Results) -> bool:
    """Whether the drift within a run has grown with its length, as it does where a queue grows for ever."""
    before, after = ((x["total"] - x["early"]).mean() for x in (earlier, later))
    return _drifts(later) and after / before > _UNSTABLE
