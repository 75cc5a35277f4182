"""Tells a problem's author what is wrong with it."""

import json
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from onlineco.compiler.engine import record
from onlineco.compiler.interpreter import leaves
from onlineco.compiler.recorder import stored
from onlineco.contract.dynamics import Dynamics
from onlineco.contract.endless import EndlessProblem
from onlineco.contract.feeds import is_direct
from onlineco.contract.problem import Problem, baselines
from onlineco.contract.stepping import Stepper
from onlineco.core.errors import UserError
from onlineco.core.rng import Key, Purpose, numpy_stream
from onlineco.core.rules import Rule
from onlineco.core.targets import is_ours
from onlineco.learning.episodes import Evaluation
from onlineco.models.basis import Basis
from onlineco.serving import descriptions
from onlineco.serving.descriptions import Features
from onlineco.serving.policy import Decider
from onlineco.serving.saved import SavedPolicy

_PACKAGE = str(Path(__file__).parents[1])
_KEY = Key(0, Purpose.REWARD)
_USUAL = (Features("polynomial", None), Features("tailored", None))  # by default, and in the fast recipe
_LANES = 512
_LARGEST_OBSERVED = 10


def check_problem(problem: Problem) -> list[str]:
    """Raise a UserError for anything that would break training. Returns advice on the rest."""
    return check_with(problem)


def check_with(problem: Problem, *choices: Features) -> list[str]:
    bases = [check_traceable(problem, features) for features in choices or _USUAL]
    with _blaming(problem):
        totals, largest = _play(problem, bases[0].naive())
        _check_engines(problem, bases[0], bases[0].naive(), "the dynamics", totals)
        for name, rule in baselines(problem).items():
            _check_engines(problem, bases[0], rule, f"baseline {name!r}", _play(problem, rule)[0])
        if problem.input_names:
            policy = Decider(SavedPolicy(np.zeros(bases[0].size), (choices or _USUAL)[0], problem))
            policy.decide(*[1] * len(problem.input_names))
        problem.resized(max(1, problem.n // 2))

    advice = []
    if largest > _LARGEST_OBSERVED:
        advice.append(f"observe returns values as large as {largest:.3g}; scale them to about [0, 1]")
    if not totals.any():
        advice.append(
            "random play earned no reward; add `resized` or `relaxed`, so that a warm-up can see some"
        )
    elif np.abs(totals).mean() > _LARGEST_OBSERVED**2 * problem.reward_scale:
        advice.append(
            f"episodes earn about {np.abs(totals).mean():.3g}; set `reward_scale` to a typical reward"
        )
    if not problem.input_names:
        advice.append(
            "without `inputs`, the names of an arrival's entries, a policy cannot decide on real ones"
        )
    if not problem.baselines():
        advice.append("without `baselines` there is no reference, and no κ or err")
    if (
        len({getattr(base, "optimum", Problem.optimum) for base in type(problem).__mro__}) > 1
        and type(problem).optimum is Problem.optimum
    ):
        advice.append(f"there is no optimum: {problem.why_no_optimum}")
    return advice


def check_traceable(problem: Problem, features: Features) -> Basis:
    """The quick part, which every run does first: shapes, and that the code is branch-free and repeatable."""
    for name in ("arrive", "observe", "step"):
        is_spared = name == "arrive" and problem.input_names  # a table can stand in
        if getattr(type(problem), name) is getattr(Problem, name) and not is_spared:
            raise UserError(f"{type(problem).__name__} needs the method `{name}`")
    try:
        json.dumps(descriptions.describe(problem))
    except TypeError as error:
        raise UserError(f"{type(problem).__name__}'s fields must fit in policy.json: {error}") from None
    with _blaming(problem):
        dynamics, names = Dynamics(problem), problem.input_names
        if isinstance(dynamics.probe_option(problem.eligible), tuple | list):
            raise UserError("eligible must give one flag for each option")
        dynamics.observed_names(problem.observe)
        are_inputs = is_direct(problem) and not isinstance(problem, EndlessProblem)
        if are_inputs and len(names) not in (0, len(dynamics.arrival_kinds)):
            raise UserError(
                f"inputs has {len(names)} names, but an arrival has {len(dynamics.arrival_kinds)} entries"
            )
        basis = features.basis(problem)
        first, second = (
            record(Evaluation(problem, basis, _KEY), basis.table_shape, problem.fast_math) for _ in range(2)
        )
        same_data = (
            np.array_equal(a, b, equal_nan=True) for a, b in zip(first.pools.values(), second.pools.values())
        )
        if first.fingerprint() != second.fingerprint() or not all(same_data):
            raise UserError(
                "its methods gave two results for the same input; keep no hidden state, "
                "and take all randomness from draw()"
            )
    return basis


def _play(problem: Problem, rule: Rule) -> tuple[np.ndarray, float]:
    """Totals on the numbers that the engines' first group draws, and the largest variable observed."""
    stepper, total, largest = Stepper(problem, rule), np.zeros(_LANES), 0.0
    for t, alive, state, step in stepper.play(numpy_stream(_KEY, _LANES).words):
        observed = [np.where(alive, x.storage, 0) for x in stepper.see(t, state, step.arrival).variables]
        for name, values in (
            ("observe", observed),
            ("step", (*map(stored, leaves(step.state)), step.reward)),
        ):
            if not all(np.isfinite(np.where(alive, value, 0)).all() for value in values):
                raise UserError(f"{name} gave NaN or infinity at step {t}")
        largest = max(largest, *(float(np.abs(x).max()) for x in observed))
        total += np.where(alive, step.reward, 0)
    return total, largest


def _check_engines(problem: Problem, basis: Basis, rule: Rule, what: str, expected: np.ndarray) -> None:
    from onlineco.compiler.engines import make_engine
    from onlineco.learning.sampling import Simulator

    for name in ("numba", "torch"):
        totals = (
            Simulator(make_engine(name, "cpu"), Evaluation(problem, basis, _KEY, rule), _LANES)
            .totals()
            .numpy()
        )
        # A rare episode turns on the last digit of an exponential, or on fast_math's rounding.
        if np.isclose(totals, expected, rtol=1e-3, atol=1e-3 * problem.reward_scale).mean() < 0.9:
            raise UserError(
                f"{what}: the {name} engine and NumPy "
                f"disagree{'; set fast_math to False' * problem.fast_math}"
            )


@contextmanager
def _blaming(problem: Problem) -> Iterator[None]:
    """Point at the line in the author's own file."""
    try:
        yield
    except Exception as error:
        files = {
            getattr(getattr(x, "__code__", None), "co_filename", "")
            for base in type(problem).__mro__
            if not is_ours(base.__module__)
            for x in vars(base).values()
        }
        frames = [
            x
            for x in traceback.extract_tb(error.__traceback__)
            if x.filename in files and not x.filename.startswith(_PACKAGE)
        ]
        if isinstance(error, UserError) and not frames and str(error).startswith(("features.", "env.")):
            raise
        place = (
            f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}"
            if frames
            else type(problem).__name__
        )
        message = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        if "are valid indices" in message:
            message = "read an array at the step or a state with ops.lookup, not with brackets"
        elif "does not support ufuncs" in message:
            message = "NumPy's functions cannot be traced; use those of onlineco.ops"
        raise UserError(f"{place}: {message}") from error
