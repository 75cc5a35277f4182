"""Random problems over all of Python's operators and `ops`, and their comparison on every back end.

The expected values come from plain Python numbers and `math`, one episode at a time.

    python tests/random_problems.py 2000 [ENGINE ...]
"""

import math
import operator
import random
import sys
from dataclasses import dataclass
from decimal import ROUND_CEILING, Decimal
from functools import cached_property
from types import SimpleNamespace

import numpy as np

from onlineco import Problem, ops
from onlineco.compiler.engine import record
from onlineco.compiler.scalar import OnPython
from onlineco.contract.signatures import as_rule
from onlineco.contract.stepping import Stepper
from onlineco.contract.task import Task
from onlineco.core.devices import on_device, to_host
from onlineco.core.rng import Key, Purpose, numpy_stream
from onlineco.evaluation.episodes import begin, play

KEY, LANES, STEPS = Key(0, Purpose.REWARD), 12, 4
KINDS = ("flag", "whole", "real")
TABLES = {
    "flag": [True, False, True],
    "whole": np.array([[3, -1], [0, 7], [41, 2]]),
    "real": np.array([0.1, 0.7, -2.5, 0.3]),
}
CONSTANTS = {
    "flag": [True, False],
    "whole": [0, 1, 2, 3, -1, 7, 41],
    "real": [0.0, 1.0, 0.1, 0.2, 0.3, 0.5, -1.5, 47.0],
}
COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


def _entry(table, row, column=None):
    row = table[min(max(math.floor(row), 0), len(table) - 1)]
    return np.asarray(row if column is None else row[min(max(column, 0), 1)]).item()


def _decimal_sum(total, amount, limit):
    step = Decimal("1e-13")
    return float(Decimal(repr(total)) + Decimal(repr(amount)).quantize(step, ROUND_CEILING))


PYTHON = SimpleNamespace(
    where=lambda test, yes, no: yes if test else no, minimum=min, maximum=max, exp=math.exp, log=math.log,
    sqrt=math.sqrt, floor=math.floor, lookup=_entry, add_amount=_decimal_sum, negate=operator.not_,
)  # fmt: skip
OPS = SimpleNamespace(**{name: getattr(ops, name) for name in ops.__all__}, negate=lambda x: ~ops.flag(x))


def _bounded(o, x):
    return o.minimum(o.maximum(x, -50), 50)


def _coarse(o, x):
    """Libraries differ in the last digit of exp and log, which a later comparison would magnify."""
    return o.floor(x * 1000 + 0.318) / 1000


# For each kind of result: the kinds of the operands, and the operation.
RULES = {
    "flag": [
        *(("any any", lambda o, a, b, f=f: f(a, b)) for f in COMPARISONS),
        *(("flag flag", lambda o, a, b, f=f: f(a, b)) for f in (operator.and_, operator.or_, operator.xor)),
        ("flag", lambda o, a: o.negate(a)),
        ("any flag flag", lambda o, *x: o.where(*x)),
        ("any", lambda o, a: o.lookup(TABLES["flag"], a)),
        ("whole", lambda o, a: (a * a + 1) / (a * a + 1) >= 1),
        ("whole", lambda o, a: a * 41 / 41 == a),
        ("real real", lambda o, a, b: a * b - b * a * 1 == 0),
    ],
    "whole": [
        *(
            ("count count", lambda o, a, b, f=f: _bounded(o, f(a, b)))
            for f in (operator.add, operator.sub, operator.mul)
        ),
        *(("count whole", lambda o, a, b, f=f: f(a, b)) for f in (operator.and_, operator.or_, operator.xor)),
        *(("count count", lambda o, a, b, f=f: f(a, 2 * b + 1)) for f in (operator.floordiv, operator.mod)),
        *(
            ("whole count", lambda o, a, b, f=f: _bounded(o, f(a, b & 3)))
            for f in (operator.lshift, operator.rshift)
        ),
        *(("count", lambda o, a, f=f: f(a)) for f in (operator.neg, operator.pos, abs)),
        ("any", lambda o, a: o.floor(a)),
        ("real", lambda o, a: math.ceil(a)),
        ("count", lambda o, a: _bounded(o, a**2)),
        ("any count", lambda o, a, b: o.lookup(TABLES["whole"], a, b & 1)),
        ("any whole count", lambda o, *x: o.where(*x) + 0),
    ],
    "real": [
        *(
            (kinds, lambda o, a, b, f=f: 1.0 * _bounded(o, f(a, b)))
            for f in (operator.add, operator.sub, operator.mul)
            for kinds in ("real any", "any real")
        ),
        ("any any", lambda o, a, b: a / (abs(b) + 1)),
        ("any", lambda o, a: a / 49),
        ("real real real", lambda o, a, b, c: 1.0 * _bounded(o, a * b + c)),
        ("real", lambda o, a: _coarse(o, a // 0.25 / 8 + a % 4)),
        ("real any", lambda o, a, b: 1.0 * o.minimum(a, b)),
        ("any real", lambda o, a, b: 1.0 * o.maximum(a, b)),
        ("any", lambda o, a: _coarse(o, o.exp(o.minimum(a, 3)))),
        ("any", lambda o, a: _coarse(o, o.log(abs(a) + 0.01))),
        ("any", lambda o, a: _coarse(o, o.sqrt(abs(a)))),
        ("any real", lambda o, a, b: _coarse(o, (abs(a) / 50 + 1) ** (b / 50))),
        ("whole", lambda o, a: 0.5 ** (a & 7) + (abs(a) + 1.0) ** -1),
        ("any", lambda o, a: o.lookup(TABLES["real"], a)),
        ("any real any", lambda o, *x: 1.0 * o.where(*x)),
        ("whole real", lambda o, a, b: o.add_amount(a / 10, b / 2, 100)),
    ],
}


def expression(chance, kind, names, depth):
    """A function of the library and the named values. Plain constants are mixed in at every level."""
    kind = chance.choice({"any": KINDS, "count": KINDS[:2]}.get(kind, [kind]))
    if depth <= 0 or chance.random() < 0.2:
        known = [name for name, its in names.items() if its == kind]
        if known and chance.random() < 0.8:
            name = chance.choice(known)
            return lambda o, values: values[name]
        constant = chance.choice(CONSTANTS[kind])
        return lambda o, values: constant
    kinds, operation = chance.choice(RULES[kind])
    operands = [expression(chance, each, names, depth - 1) for each in kinds.split()]

    def evaluate(o, values):
        found = operation(o, *(operand(o, values) for operand in operands))
        return (
            found.item() if isinstance(found, np.generic) else found
        )  # constants alone follow Python's rules

    return evaluate


@dataclass(frozen=True, kw_only=True)
class RandomProblem(Problem):
    seed: int
    o = OPS

    @cached_property
    def parts(self):
        chance = random.Random(self.seed)
        state = {f"s{k}": chance.choice(KINDS) for k in range(chance.randint(1, 4))}
        arrival = {f"a{k}": chance.choice(KINDS) for k in range(2)}
        seen = {"t": "whole", **state, **arrival}
        acting = {**seen, "accept": "flag", "u": "real"}
        shared = {
            kind: expression(chance, kind, {"u": "real"}, 1) for kind in KINDS
        }  # entries that start as one value
        return SimpleNamespace(
            start=[
                shared[kind] if chance.random() < 0.7 else lambda o, values: False for kind in state.values()
            ],
            arrive=[
                expression(chance, kind, {"t": "whole", **state, "u": "real", "v": "real"}, 2)
                for kind in arrival.values()
            ],
            rule=expression(chance, "flag", seen, 2),
            after=[expression(chance, kind, acting, chance.choice((0, 0, 3))) for kind in state.values()],
            reward=expression(chance, "any", acting, 3),
            done=expression(chance, "flag", acting, 1) if chance.random() < 0.3 else lambda o, values: 0,
        )

    def named(self, t, state, arrival=(), **others):
        return {
            "t": t,
            **{f"s{k}": x for k, x in enumerate(state)},
            **{f"a{k}": x for k, x in enumerate(arrival)},
            **others,
        }

    def start(self, draw):
        values = {"u": draw()}
        return tuple(each(self.o, values) for each in self.parts.start)

    def arrive(self, t, state, draw):
        values = self.named(t, state, u=draw(), v=draw())
        return tuple(each(self.o, values) for each in self.parts.arrive)

    def observe(self, t, state, arrival):
        return arrival

    def rule(self, t, state, arrival):
        return self.parts.rule(self.o, self.named(t, state, arrival))

    def step(self, state, arrival, accept, t, draw):
        at = self.o, self.named(t, state, arrival, accept=accept, u=draw())
        return tuple(each(*at) for each in self.parts.after), self.parts.reward(*at), self.parts.done(*at)


class InPython(RandomProblem):
    o = PYTHON


def expected(seed):
    """[1 + state, lanes]: the total, then the last state, which is 0 for an episode that ended early."""
    problem, stream = InPython(n=STEPS, seed=seed), numpy_stream(KEY, LANES)
    results = []
    for uniforms in np.array([stream() for _ in range(1 + 4 * STEPS)]).T:
        draw = iter(uniforms.tolist()).__next__
        state, total = problem.start(draw), 0.0
        for t in range(STEPS):
            arrival, _ = problem.arrive(t, state, draw), draw()
            state, reward, done = problem.step(state, arrival, bool(problem.rule(t, state, arrival)), t, draw)
            total += reward
            if done:
                state = [0] * len(state)
                break
        results.append([total, *state])
    return np.array(results, dtype=float).T


def traced(seed):
    problem = RandomProblem(n=STEPS, seed=seed)

    def program(grid, table):
        task = Task(problem)
        (end,) = play(grid, task, as_rule(problem.rule), begin(grid, task, KEY), 0, STEPS).episodes
        results = [ops.real(x) for x in (end.total, *(end.alive * x for x in end.state))]
        # Three float32 numbers hold every bit of a float64.
        return [
            part
            for x in results
            for part in (x, x - ops.single(x), x - ops.single(x) - ops.single(x - ops.single(x)))
        ]

    return record(program)


def as_in_decide(seed):
    problem, stream = RandomProblem(n=STEPS, seed=seed), numpy_stream(KEY, LANES)

    def episode(uniforms):
        draw = iter(uniforms).__next__
        state, total, alive = problem.start(draw), 0.0, 1
        for t in range(STEPS):
            arrival, _ = problem.arrive(t, state, draw), draw()
            accept = ops.flag(problem.rule(t, state, arrival)) & (uniforms[0] >= 0)  # never a constant
            state, reward, done = problem.step(state, arrival, accept, t, draw)
            total, alive = total + alive * reward, ops.where(done, 0, alive)
        return total, *(alive * x for x in state)

    uniforms = np.array([stream() for _ in range(1 + 4 * STEPS)]).T.tolist()
    return np.array(list(map(OnPython(episode, tuple(uniforms[0])), uniforms)), dtype=float).T


def disagreements(seed, engines):
    problem, right, trace = RandomProblem(n=STEPS, seed=seed), expected(seed), traced(seed)
    moments = list(Stepper(Task(problem), as_rule(problem.rule)).play(numpy_stream(KEY, LANES).words))
    total, last = sum(x.alive * x.step.reward for x in moments), moments[-1]
    found = {"numpy": np.array([total, *((last.alive & ~last.step.done) * x for x in last.step.state)])}
    found["decide"] = as_in_decide(seed)
    for engine in engines:
        table = on_device(np.zeros(1, np.float32), engine.device)
        parts = (
            to_host(engine.compile(trace, 1, LANES)(0, table))[: 3 * len(right)]
            .astype(float)
            .reshape(-1, 3, LANES)
        )
        found[f"{engine.name} on {engine.device}"] = parts[:, 0] + parts[:, 1] + parts[:, 2]
    return [name for name, values in found.items() if not np.allclose(values, right, rtol=0, atol=1e-35)]


if __name__ == "__main__":
    from onlineco.compiler.engines import make_engine

    seeds, engines = (
        range(int(sys.argv[1])),
        [make_engine(x) for x in sys.argv[2:] or ("torch", "numba", "nvrtc")],
    )
    failures = 0
    for seed in seeds:
        if wrong := disagreements(seed, engines):
            print(f"seed {seed}: {', '.join(wrong)} disagree with plain Python", flush=True)
            failures += 1
    print(f"{len(seeds)} problems compared, and {failures} differ.")
    sys.exit(bool(failures))
