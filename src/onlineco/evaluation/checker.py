"""Tells a problem's author what is wrong with it."""

import inspect
import json
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from onlineco.contract.problem import Problem, act, baselines, first_state
from onlineco.core.errors import BRANCHING, UserError
from onlineco.core.rng import Key, Purpose, Stream, numpy_stream
from onlineco.core.rules import Rule, per_option
from onlineco.serving import specs

_LANES = 512
_LARGEST_OBSERVED = 10


def check_problem(problem: Problem) -> list[str]:
    """Raise a UserError for anything that would break training. Returns advice on the rest."""
    check_traceable(problem)
    with _blaming(problem):
        totals, largest = _play(problem)
        _check_engines(problem, problem.basis("polynomial", None).naive(), "the dynamics", totals)
        for name, rule in baselines(problem).items():
            _check_engines(problem, rule, f"baseline {name!r}", _play(problem, rule)[0])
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
    return advice


def check_traceable(problem: Problem) -> None:
    """The quick part, which every run does first: shapes, and that the code is branch-free."""
    from onlineco.compiler import trace
    from onlineco.learning.programs import Evaluation

    for name in ("arrive", "observe", "step"):
        if getattr(type(problem), name) is getattr(Problem, name):
            raise UserError(f"{type(problem).__name__} needs the method `{name}`")
    try:
        json.dumps(specs.describe(problem))
    except TypeError as error:
        raise UserError(f"{type(problem).__name__}'s fields must fit in policy.json: {error}") from None
    with _blaming(problem):
        _check_shapes(problem)
        basis = problem.basis("polynomial", 1)
        trace.record(
            Evaluation(problem, basis, Key(0, Purpose.REWARD)), basis.fold(np.zeros(basis.size)).shape
        )


def _check_shapes(problem: Problem) -> None:
    draw, t, options = numpy_stream(Key(0, Purpose.REWARD), 2), np.int64(0), problem.options
    _expect_tuple("start", problem.start(draw))
    state = first_state(problem, draw)
    arrival = _expect_tuple("arrive", problem.arrive(t, state, draw))
    observed = problem.observe(t, state, arrival)
    per_choice = [observed] if options == 1 else _expect_tuple("observe", observed, options, "one per option")
    if len({len(_expect_tuple("observe", each)) for each in per_choice}) > 1 or not per_choice[0]:
        raise UserError("observe must return at least one variable, and as many for each option")
    _expect_tuple("eligible", per_option(problem.eligible(t, state, arrival)), options, "one per option")
    result = act(problem, state, arrival, (np.array([True, False]),) * options)
    after, _, done = _expect_tuple("step", result, 3, "state, reward and done")
    _expect_tuple("step's state", after, len(state), "as `start` has")
    if np.asarray(done).dtype != bool:
        raise UserError("step's third result, done, must be a comparison's result, True or False")
    if type(problem).perceive is Problem.perceive and len(problem.input_names) not in (0, len(arrival)):
        raise UserError(
            f"inputs has {len(problem.input_names)} names, but an arrival has {len(arrival)} entries"
        )


def _expect_tuple(name: str, value: Any, length: int | None = None, why: str = "") -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        raise UserError(f"{name} must give a tuple; write (x,) for a single value")
    if length is not None and len(value) != length:
        raise UserError(f"{name} must give {length} values ({why}), not {len(value)}")
    return value


def _play(problem: Problem, rule: Rule | None = None) -> tuple[np.ndarray, float]:
    """Totals on the numbers that the engines' first group draws, and the largest variable observed."""
    basis = problem.basis("polynomial", None)
    rule, draw = rule or basis.naive(), numpy_stream(Key(0, Purpose.REWARD), _LANES)
    state, total, alive, largest = (
        first_state(problem, draw),
        np.zeros(_LANES),
        np.ones(_LANES, dtype=bool),
        0.0,
    )
    for t in np.arange(problem.n):
        arrival = _arrive_twice(problem, t, state, draw)
        with np.errstate(all="ignore"):
            observed = [x for option in basis.variables(t, state, arrival) for x in option]
            state, reward, done = act(problem, state, arrival, rule.choose(t, state, arrival, draw()))
        for name, values in (("observe", observed), ("step", (*state, reward))):
            if not all(np.isfinite(np.where(alive, value, 0)).all() for value in values):
                raise UserError(f"{name} gave NaN or infinity at step {t}")
        largest = max(largest, *(float(np.abs(np.where(alive, x, 0)).max()) for x in observed))
        total += np.where(alive, reward, 0)
        alive &= np.logical_not(done)
    return total, largest


def _arrive_twice(problem: Problem, t: Any, state: Any, draw: Stream) -> Any:
    again = problem.arrive(t, state, Stream(draw.words))
    arrival = problem.arrive(t, state, draw)
    if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(arrival, again)):
        raise UserError("arrive gave two results for the same draws; take all randomness from draw()")
    return arrival


def _check_engines(problem: Problem, rule: Rule, what: str, expected: np.ndarray) -> None:
    from onlineco.compiler.engines import make_engine
    from onlineco.learning.programs import Evaluation
    from onlineco.learning.sampling import Simulator

    program = Evaluation(problem, problem.basis("polynomial", None), Key(0, Purpose.REWARD), rule)
    for name in ("numba", "torch"):
        totals = Simulator(make_engine(name, "cpu"), program, _LANES).totals().numpy()
        # A rare episode turns on a float32 rounding.
        if np.isclose(totals, expected, rtol=1e-3, atol=1e-3 * problem.reward_scale).mean() < 0.9:
            raise UserError(
                f"{what}: the {name} engine and NumPy disagree; is there hidden state, or a need for float64?"
            )


@contextmanager
def _blaming(problem: Problem) -> Iterator[None]:
    """Point at the line in the author's own file."""
    try:
        yield
    except Exception as error:
        source = inspect.getsourcefile(type(problem).step)
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source]
        place = f"{Path(str(source)).name}, line {frames[-1].lineno}" if frames else type(problem).__name__
        message = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        if "truth value of an array" in message:
            message = BRANCHING
        elif "are valid indices" in message:
            message = "read an array at the step or a state with ops.lookup, not with brackets"
        raise UserError(f"{place}: {message}") from error
