"""`onlineco check`: plays a problem on every engine, and gives advice on what would hinder training."""

import logging
from collections.abc import Iterator

import numpy as np

from onlineco.compiler.interpreter import leaves
from onlineco.compiler.recorder import stored
from onlineco.contract.problem import Problem
from onlineco.contract.stepping import Stepper
from onlineco.contract.task import Player, Task
from onlineco.core.errors import UserError, without_traceback
from onlineco.core.rng import Key, Purpose, numpy_stream
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.playable import blamed, check_code, checked_basis, in_python_if_need_be, playable
from onlineco.evaluation.simulator import Simulator
from onlineco.learning.curricula import AtRandom, automatic
from onlineco.learning.recipe import Curriculum
from onlineco.policies.basis import Basis
from onlineco.policies.features import FeatureSet
from onlineco.policies.saved import SavedPolicy
from onlineco.serving.policy import Decider

log = logging.getLogger(__name__)

_KEY, _LANES = Key(0, Purpose.REWARD), 512
_LONG = 1000  # steps, at which the slower engines take seconds
_LARGEST_OBSERVED = 10


@without_traceback
def check_problem(problem: Problem) -> list[str]:
    """Raise a UserError for anything that would break training. Returns advice on the rest."""
    return check_with(Task(problem))


def check_with(task: Task, *choices: FeatureSet) -> list[str]:
    return in_python_if_need_be(lambda obstacle: _checked(playable(task, obstacle), choices))


def _checked(task: Task, choices: tuple[FeatureSet, ...]) -> list[str]:
    checked = check_code(task)
    if task.obstacle:
        return list(checked.warnings)
    choices = choices or _usual_features(task)
    basis, *_ = [checked_basis(task, features) for features in choices]
    if task.n >= _LONG:
        log.warning(f"Each engine now plays {task.n:,} steps, which takes a while; a smaller n is quicker.")
    with blamed(task):
        at_random = Player(task, basis.naive())
        totals, largest = _play(at_random)
        _check_engines(at_random, basis, "the dynamics", totals)
        for name, player in task.baselines().items():
            _check_engines(player, basis, f"baseline {name!r}", _play(player)[0])
        if task.inputs.names:
            policy = Decider(SavedPolicy(np.zeros(basis.size), choices[0], task))
            policy.simulate = True
            policy.decide(*(task.labels.arriving.get(name, [1])[0] for name in task.inputs.names))
        task.resized(max(1, task.n // 2))
    return [*checked.warnings, *_advice(task, totals, largest)]


def _usual_features(task: Task) -> tuple[FeatureSet, ...]:
    """Those of the fast recipe, and the paper's where the problem has features of its own."""
    kinds = ("polynomial", "tailored") if task.has_own_features else ("learned",)
    return tuple(FeatureSet(kind, None) for kind in kinds)


def _advice(task: Task, totals: np.ndarray, largest: float) -> Iterator[str]:
    if largest > _LARGEST_OBSERVED:
        yield f"observe returns values up to {largest:.3g}; unless features are learned, scale them to [0, 1]"
    if not totals.any():
        if not _is_rewarded_in_warmup(task):
            yield "random play earned no reward; `resized` or `relaxed` must give a warm-up where it does"
    elif np.abs(totals).mean() > _LARGEST_OBSERVED**2 * task.reward_scale:
        yield f"episodes earn about {np.abs(totals).mean():.3g}; set `reward_scale` to a typical reward"
    if not task.inputs.names and task.dynamics.arrival_kinds:
        yield "without `inputs`, the names of an arrival's entries, a policy cannot decide on real ones"
    if not task.baselines():
        yield "without `baselines` there is no reference, and no κ or err"
    if task.answers.why_no_optimum.endswith("does not hold"):
        yield f"it inherits no optimum: {task.answers.why_no_optimum}"


def _is_rewarded_in_warmup(task: Task) -> bool:
    def at_random(easier: Task) -> AtRandom:
        totals, _ = _play(Player(easier, _usual_features(easier)[0].basis(easier).naive()))
        return AtRandom(totals, np.full(len(totals), easier.n))

    easiest, *_ = *automatic(task, at_random, Curriculum(), None), task
    return bool(at_random(easiest).totals.any())


def _play(player: Player) -> tuple[np.ndarray, float]:
    """Totals on the numbers that the engines' first group draws, and the largest variable observed."""
    stepper, total, largest = Stepper(*player), np.zeros(_LANES), 0.0
    for moment in stepper.play(numpy_stream(_KEY, _LANES).words):
        t, alive, _, step = moment
        observed = [np.where(alive, x.storage, 0) for x in stepper.seen_at(moment).variables]
        stepped = [*map(stored, leaves(step.state)), step.reward]
        for name, values in (("observe", observed), ("step", stepped)):
            if not all(np.isfinite(np.where(alive, value, 0)).all() for value in values):
                raise UserError(f"{name} gave NaN or infinity at step {t}")
        largest = max(largest, *(float(np.abs(x).max()) for x in observed))
        total += np.where(alive, step.reward, 0)
    return total, largest


def _check_engines(player: Player, basis: Basis, what: str, expected: np.ndarray) -> None:
    from onlineco.compiler.engines import make_engine  # here, since `decide` needs no compiler

    task, rule = player
    for name in ("numba", "torch"):
        program = Evaluation(task, basis, _KEY, rule, is_plain_total=True)
        totals = Simulator(make_engine(name, "cpu"), program, _LANES, lanes=_LANES).totals()
        # A rare episode turns on the last digit of an exponential, or on fast_math's rounding.
        if np.isclose(totals, expected, rtol=1e-3, atol=1e-3 * task.reward_scale).mean() < 0.9:
            advice = "; set fast_math to False" if task.fast_math else ""
            raise UserError(f"{what}: the {name} engine and NumPy disagree{advice}")
