"""Arrays and loops, against plain lists."""

from dataclasses import dataclass

import numpy as np
import pytest
from helpers import KEY, Sound, basis_of

from onlineco import evaluate, ops
from onlineco.compiler.engine import record
from onlineco.compiler.engines import make_engine
from onlineco.compiler.scalar import OnPython
from onlineco.compiler.trace import walk
from onlineco.contract.task import Task
from onlineco.core.devices import on_device, to_host
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.simulator import traced
from onlineco.problems import AdWords, BinPacking, Network

FIRST = [3, -1, 4, 1, 5]


def program(grid, table):
    i = ops.floor(grid.lane) - 1
    old = ops.array(FIRST)
    new = old.add(i, 0.5).add(slice(i, i + 2), 10)

    def swap(k, pair):  # each array takes the other's place, and one of them changes
        return pair[1].add(k, i), pair[0]

    left, right = ops.fold(swap, (old, new), 3)
    flags = (new > 4) & ~(old == 5)
    spans = new[i:4].sum(), new[: i + 1].max(), new[i:].argmin(), ops.fold(lambda k, x: 2 * x + k, 0, i, 9)
    return [
        *old,
        *new,
        *left,
        *right,
        *ops.where(flags, old, -new),
        *spans,
        new[i],
        new[-1],
        flags.any(),
        flags.sum(),
    ]


def in_python(i):
    old = FIRST
    new = [x + 0.5 * (k == i) + 10 * (i <= k < i + 2) for k, x in enumerate(old)]
    left, right, doubled = old, new, 0
    for k in range(3):
        left, right = [x + i * (j == k) for j, x in enumerate(right)], left
    for k in range(i):
        doubled = 2 * doubled + k
    flags, start = [x > 4 and y != 5 for x, y in zip(new, old)], max(i, 0)
    spans = (
        sum(new[start:4]),
        max(new[: i + 1], default=0),
        min(range(start, 5), key=new.__getitem__, default=-1),
        doubled,
    )
    chosen = [x if flag else -y for flag, x, y in zip(flags, old, new)]
    return [*old, *new, *left, *right, *chosen, *spans, new[min(start, 4)], new[-1], any(flags), sum(flags)]


@pytest.mark.parametrize("fast_math", [False, True])
@pytest.mark.parametrize("name", ["numba", "torch", "nvrtc"])
def test_every_operation_on_arrays(name, fast_math):
    engine = make_engine(name)
    table = on_device(np.zeros(1, np.float32), engine.device)
    found = engine.compile(record(program, fast_math=fast_math), 1, 8)(0, table)
    assert found[:, 0].T.tolist() == [in_python(i) for i in range(-1, 7)]


@pytest.mark.parametrize("most_scratch", [1, 3000, 2**31], ids=["one thread", "a few", "one for each lane"])
def test_nvrtc_threads_take_turns_where_scratch_memory_would_grow_too_large(monkeypatch, most_scratch):
    engine, trace = make_engine("nvrtc"), record(program, fast_math=False)
    monkeypatch.setattr("onlineco.compiler.cuda_text.MOST_LOCAL_BYTES", 0)
    monkeypatch.setattr("onlineco.compiler.cuda_engine.MOST_SCRATCH_BYTES", most_scratch)
    found = engine.compile(trace, 3, 8)(0, on_device(np.zeros(1, np.float32), engine.device))
    assert to_host(found).transpose(1, 2, 0).tolist() == [[in_python(i) for i in range(-1, 7)]] * 3


@pytest.mark.parametrize(
    "make",
    [
        lambda size: AdWords(n=9, advertisers=size, target=2),
        lambda size: BinPacking(n=9, capacity=size),
        lambda size: Network(n=9, legs=size, products=4 * size),
    ],
)
def test_the_code_does_not_grow_with_the_arrays(make):
    small, large = (
        len(list(walk(traced(Evaluation(Task(x), basis_of(x, "tailored", None), KEY)).trace.statements)))
        for x in (make(20), make(100))
    )
    assert large < 1.1 * small


def test_one_episode_in_plain_python_leaves_the_callers_arrays_alone():
    zeros = ops.Array(np.zeros(3))
    run = OnPython(lambda a, b, k: (a.add(k, 1.0), b.set(0, 5.0)), zeros, zeros, 0)
    shared = [0.0] * 3
    assert run([shared, shared, 2]) == [[0, 0, 1], [5, 0, 0]] and shared == [0, 0, 0]


@dataclass(frozen=True, kw_only=True)
class ManyArrays(Sound):
    """Far more than a stack holds. Array k starts full of k, and each step adds 1 to its last entry."""

    def start(self, draw):
        return tuple(ops.tabulate(10_000, lambda i, k=k: k + 0.0 * i) for k in range(10))

    def step(self, state, arrival, accept):
        return tuple(x.add(9_999, 1.0) for x in state), sum(x[9_999] for x in state), False


def test_large_arrays_do_not_overflow_the_stack():
    assert evaluate(lambda *_: True, ManyArrays(n=3), episodes=1)["rule"].mean == 45 + 55 + 65
