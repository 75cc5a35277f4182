"""python tests/random_programs.py FIRST COUNT: compares the interpreter with every back end.

Each program is played by `decide`'s back end on the interpreter's very draws, and by NumPy and in turn the
engines on the same random numbers. `solve` is compared with a plain recursion over the interpreter. One that
does not draw is also put to work. The product's own replays play no part, so they can hide no difference.
"""

import contextlib
import copy
import functools
import gc
import itertools
import linecache
import runpy
import sys
import tempfile
import types
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
from program_generator import DRAWS_AT_MOST, Writer

from onlineco import Policy, ops
from onlineco.compiler.engine import record
from onlineco.compiler.engines import make_engine
from onlineco.compiler.faults import raise_first, with_room
from onlineco.compiler.interpreter import Interpreter
from onlineco.compiler.scalar import OnPython, flattened, unflattened
from onlineco.contract.draws import Draw
from onlineco.contract.task import Task
from onlineco.core.devices import on_device, to_host
from onlineco.core.errors import Uncompilable, Unconfirmed
from onlineco.core.rng import Key, Purpose, starting_words
from onlineco.core.rules import Deterministic
from onlineco.evaluation.episodes import begin, play
from onlineco.evaluation.exact_limits import Limits, Unsolvable
from onlineco.evaluation.solver import solve
from onlineco.language.flat import as_json, in_python
from onlineco.ops.arrays import tracer
from onlineco.policies.exact_table import hashed
from onlineco.policies.features import FeatureSet
from onlineco.policies.saved import SavedPolicy
from onlineco.serving import export

KEY, STEPS, LANES, SOLVED_STEPS = Key(0, Purpose.SCORING), 5, 8, 2
ERRORS = LookupError, ArithmeticError, AssertionError, TypeError, ValueError
DRAWN = []
EVERY = 5, 20, 50  # programs, of which numba, the GPU's text and torch each play one


def loaded(text, name):
    """As a notebook's cell is."""
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = f"{name}.py"
    linecache.cache[module.__file__] = len(text), None, text.splitlines(True), module.__file__
    exec(compile(text, module.__file__, "exec"), vars(module))
    return module


def action_at(t, state, arrival):
    return ops.where((t + arrival[0]) % 3 == 0, -1, 0)


def digest(state):
    return hashed(state) >> 44


def one_by_one(task):
    """Each lane's total and last state, or None after an error. Python must agree at every step."""
    dynamics, problem = task.dynamics, task.problem

    def advance(t, words, state):
        arrival = dynamics.arrive(t, state := dynamics.as_state(state), first := Draw(words))
        first.stream()
        outcome = dynamics.act(t, state, arrival, action_at(t, state, arrival), draw := Noting(first.words))
        return draw.words, arrival, digest(outcome.state), *outcome[:3]

    start = OnPython(lambda words: dynamics.start(Draw(words)), (0,) * 4)
    first = unflattened(start.results, start([0] * 4))
    step, found = OnPython(advance, 0, (0,) * 4, first), []
    for lane in range(LANES):
        words, state, own, total = starting_words(KEY, 0, 0, lane), first, problem.start(None), 0.0
        for t in range(STEPS):
            DRAWN.clear()
            *values, fault = played(step, [t, *words, *flattened(state)])
            words, arrival, mark, state, reward, done = unflattened(step.results, values)
            try:
                with np.errstate(all="ignore"):
                    own, *outcome = problem.step(own, arrival, (t + arrival[0]) % 3 != 0, t, Repeating())
            except ERRORS as error:
                assert fault, f"only Python raises {error!r}"
                total = None
                break
            if fault:
                raise Uncompilable(f"only the trace raises {fault}")
            assert as_json(own) == as_json(in_python(state)), (t, own, in_python(state))
            assert outcome == [reward, done] and not DRAWN, (t, outcome, reward, done)
            total += reward
            if done:
                break
        found.append((total, None if done else mark))
    return found


class Noting(Draw):
    """This and `Repeating` share no code with the product's own replays."""

    depth = 0

    def noted(self, name, *parameters):
        self.depth += 1
        found = getattr(Draw, name)(self, *parameters)
        self.depth -= 1
        if not self.depth:
            tracer.get().tell(DRAWN.append, found)
        return found


class Repeating:
    choice = Draw.choice

    def noted(self, name, *parameters):
        return DRAWN.pop(0)


for kind, name in itertools.product((Noting, Repeating), ("integer", "chance", "categorical", "binomial")):
    method = functools.wraps(getattr(Draw, name))(lambda draw, *given, name=name: draw.noted(name, *given))
    setattr(kind, name, method)


def played(step, values):
    """With its fault, in place of an error."""
    faults, step.trace = step.trace.faults, step.trace._replace(faults=())
    found = step(values)
    step.trace = step.trace._replace(faults=faults)
    code = found.pop() if faults else 0
    if code and not isinstance(faults[int(code) - 1].error, Unconfirmed):
        raise_first(faults, code)
    return [*found, code and faults[int(code) - 1].error]


def traced(task):
    def program(grid, _):
        (ended,) = play(grid, task, Deterministic(action_at), begin(grid, task, KEY), 0, STEPS).episodes
        return ended.total, digest(ended.state)

    return record(program)


def on_engines(task, engines):
    trace, expected = traced(task), one_by_one(task)
    found = {
        "numpy": [
            np.broadcast_to(x, (1, LANES))
            for x in Interpreter(trace)(
                (1, LANES), np.int64(0), np.zeros((1, 1), int), np.arange(LANES)[None]
            )
        ]
    }
    for engine in engines:
        found[engine.name] = to_host(
            engine.compile(trace, 1, LANES)(0, on_device(np.zeros(1, np.float32), engine.device))
        )
    for name, (totals, marks, *codes) in found.items():
        for lane, (total, mark) in enumerate(expected):
            code = int(codes[0][0, lane]) if codes else 0
            if code and trace.faults[code - 1].remedy:
                raise_first(trace.faults, code)
            assert bool(code) == (total is None), (name, lane, code)
            assert code or (
                abs(totals[0, lane] - total) <= 1e-6 * abs(total) + 1e-9 and mark in (None, marks[0, lane])
            ), (name, lane)
    return any(total is None for total, _ in expected)


class Branching(Exception):
    pass


class Scripted:
    """Gives the results that it is told, and then asks for each that could come next."""

    def __init__(self, script):
        self.script = list(script)

    def categorical(self, weights):
        if not self.script:
            raise Branching([weight / sum(weights) for weight in weights])
        return self.script.pop(0)

    choice = Draw.choice

    def integer(self, low, high):
        return low + self.categorical([1] * (high - low + 1))

    def chance(self, p):
        return self.categorical([1 - p, p]) == 1

    def binomial(self, trials, p):
        return sum(self.chance(p) for _ in range(trials))


def by_recursion(problem, t, state):
    def worth(x, accept, script=()):
        if len(script) > 5:
            raise Unsolvable("too many draws")
        try:
            later, reward, done = problem.step(copy.deepcopy(state), (x,), accept, t, Scripted(script))
        except Branching as branching:
            return sum(p * worth(x, accept, (*script, k)) for k, p in enumerate(branching.args[0]))
        return reward + (0 if done or t + 1 == problem.n else by_recursion(problem, t + 1, later))

    return sum(max(worth(x, False), worth(x, True)) for x in range(-1, 3)) / 4


def at_work(problem, seed):
    """Along Python's own episode, `decide` and an exported file both give what the problem's `rule` gives."""
    task, features = Task(problem), FeatureSet("learned", 1)
    policy = Policy(SavedPolicy(np.zeros(features.basis(task).size), features, task, baseline="rule"))
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(export, "_let_lists_grow"):
        policy.export(path := Path(folder, "rule.py"))
        exported, state = runpy.run_path(str(path))["decide"], problem.start(None)
    for t in range(problem.n):
        arrival = ((t + seed) % 4 - 1,)
        try:
            wanted = problem.rule(t, state, arrival)
            later, _, done = problem.step(copy.deepcopy(state), arrival, wanted, t, None)
        except ERRORS:
            return
        assert policy.decide(*arrival) == wanted and as_json(later) == policy.state["state"], "decide"
        with contextlib.suppress(ValueError):  # which it raises for a list that is too long for it
            assert exported(t, state, arrival) == wanted, "the exported file"
        if done:
            return
        state = later


def left_to_python(refusal):
    assert "in Python, but" not in str(refusal), refusal
    return "left to Python: " + str(refusal).partition(": ")[2][:45]


def compared(seed, engines, every=EVERY):
    """What came of that program. A difference raises."""
    writer, engines = Writer(seed), [x for x, k in zip(engines, every) if not seed % k]
    kind = loaded(writer.text(), f"program_{seed}").Program
    task = Task(kind(n=SOLVED_STEPS))
    try:
        has_error = with_room(lambda: on_engines(task, engines))
    except Unconfirmed:
        assert fails_at_once(task.problem)
        return "always fails"
    except Uncompilable as refusal:
        return left_to_python(refusal)
    try:
        value = by_recursion(task.problem, 0, task.problem.start(None))
    except (*ERRORS, Unsolvable):
        return "fails in some lanes" if has_error else "played"
    try:
        assert abs(solve(task, Limits()).value - value) <= 1e-9 * max(1, abs(value)), "solve"
        if writer.draws == DRAWS_AT_MOST:
            at_work(kind(n=STEPS), seed)
    except Uncompilable as refusal:
        return left_to_python(refusal)
    except Unsolvable:
        return "played"
    return "played and solved" + ", decided and exported" * (writer.draws == DRAWS_AT_MOST)


def fails_at_once(problem):
    try:
        by_recursion(problem, 0, problem.start(None))
    except ERRORS:
        return True
    raise AssertionError("only the trace raises")


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    tally, engines = Counter(), [make_engine(name, "cpu", 1) for name in ("numba", "nvrtc", "torch")]
    gc.freeze()
    for seed in range(first, first + count):
        try:
            tally[compared(seed, engines)] += 1
        except Exception as error:
            tally["differs"] += 1
            print(seed, type(error).__name__, str(error)[:300], flush=True)
        if (seed + 1) % 100 == 0:
            print(seed + 1, dict(tally), flush=True)
    print(dict(tally))
    sys.exit(bool(tally["differs"]))
