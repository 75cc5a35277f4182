"""The engines against each other, on the same draws."""

import numpy as np
import pytest
import torch
from helpers import KEY, PARKING, assert_alike, basis_of, on_rows

from onlineco import ops
from onlineco.compiler.engine import record
from onlineco.compiler.engines import make_engine
from onlineco.contract.task import Task
from onlineco.core.devices import on_device, to_host
from onlineco.evaluation.simulator import traced
from onlineco.learning import npg
from onlineco.learning.sampler import BatchSource
from onlineco.learning.sampling import ESTIMATORS, Coin, Sampling
from onlineco.policies import descriptions
from onlineco.policies.basis import fisher_and_gradient
from onlineco.problems import AdWords, BinPacking, DecisionKnapsack, Knapsack, Network, Secretary

ROWS = np.random.default_rng(0).integers(1, 9, size=(30, 2)).astype(float)
PAPER = {
    "secretary": Secretary(n=5, instance_seed=1),
    "decision": DecisionKnapsack(n=4, budget=1.1, target=1.2, size_weights=[2, 0, 1]),
}
OTHERS = {
    "many bins": Knapsack(n=3, budget=1.1, value_weights=list(range(40))),
    "rows": on_rows(Knapsack(n=3, budget=9), ROWS),
    "windows": on_rows(Secretary(n=4), ROWS[:, :1]),
    "adwords": AdWords(n=3, advertisers=2, target=1.1),
    "parking": descriptions.find_class(PARKING)(n=4),
}
COMPILED = [
    pytest.param("numba", "cpu"),
    pytest.param("nvrtc", "auto"),
    pytest.param("torch", "cuda", marks=pytest.mark.gpu),
]


def program_for(problem, sampler, estimator, kind="polynomial"):
    basis = basis_of(problem, kind, 2)
    theta, other = np.random.default_rng(3).normal(size=(2, basis.size))
    rule = {"on_policy": None, "naive": basis.naive(), "fixed": basis.policy(other)}[sampler]
    reg = 0.0 if sampler == "naive" else 0.1
    return Sampling(
        Task(problem), basis, KEY, rule, "uniform" if rule else "learner", ESTIMATORS[estimator], reg, 1.0
    ), theta


def assert_agrees_with_torch(engine, program, theta, lanes=37):
    expected = BatchSource(make_engine("torch", "cpu"), program, lanes)(5, theta)
    batch = BatchSource(engine, program, lanes)(5, on_device(theta, engine.device))
    assert abs(expected.slope).sum() > 0
    assert_alike(batch, expected, atol=2e-5, rtol=1e-4)
    plain = fisher_and_gradient(program.basis.features, program.basis.size, batch, engine)
    assert_alike(program.basis.statistics(batch, engine), plain, atol=1e-13, rtol=1e-11)


@pytest.mark.parametrize(("name", "device"), COMPILED)
@pytest.mark.parametrize("estimator", ["coin", "paired"])
@pytest.mark.parametrize("sampler", ["on_policy", "naive", "fixed"])
@pytest.mark.parametrize("problem", PAPER)
def test_the_papers_problems(name, device, problem, sampler, estimator):
    assert_agrees_with_torch(make_engine(name, device), *program_for(PAPER[problem], sampler, estimator))


@pytest.mark.parametrize(("name", "device"), COMPILED)
@pytest.mark.parametrize("problem", OTHERS)
def test_the_other_problems(name, device, problem):
    assert_agrees_with_torch(
        make_engine(name, device), *program_for(OTHERS[problem], "fixed", "paired", "tailored")
    )


@pytest.mark.parametrize(
    "kind",
    [
        Secretary,
        lambda n: Network(n=n, capacities=[9], fares=[3], usage=[[1]], demand=[0.5]),
        lambda n: BinPacking(n=n, capacity=50),
        lambda n: Knapsack(n=n, budget=n / 7),
    ],
)
def test_one_kernel_serves_every_n_and_seed(kind):
    programs = (
        Sampling(
            Task(x := kind(n=n)), basis_of(x, "tailored", None), KEY._replace(seed=n + 1000), estimator=Coin()
        )
        for n in (130, 170)
    )
    assert len({traced(program).trace.fingerprint() for program in programs}) == 1


def test_moments_at_the_papers_degree_over_several_blocks(engine):
    problem = PAPER["decision"]
    basis = basis_of(problem, "polynomial", 3)
    theta = np.random.default_rng(4).normal(size=243)
    assert_agrees_with_torch(engine, Sampling(Task(problem), basis, KEY, estimator=Coin()), theta, lanes=250)


@pytest.mark.parametrize(("name", "device"), COMPILED)
@pytest.mark.parametrize("fast_math", [False, True])
def test_every_operation(name, device, fast_math):
    table = np.arange(12.0).reshape(6, 2)

    def outputs(lane):
        x = (lane - 20) / 3
        return [
            ops.exp(3 * x), ops.log(ops.exp(4 * x)), ops.sqrt(abs(x)), -x, x**3, 1 / (x + 0.1), 5 - x,
            ops.floor(x + 0.1), ops.lookup(table, lane - 3, 1), ops.minimum(x, 1), ops.maximum(0.5, x),
            ops.where((x > 0) ^ ~(x <= 2) | (lane == 1) & (lane != 2), x, -1), (x < 0) * x,
            lane // 3, (lane - 20) % 7, (x + 7) ** -1.5, 0.5**lane, ops.lookup(table, 2, lane - 3),
        ]  # fmt: skip

    engine = make_engine(name, device)
    kernel = engine.compile(record(lambda grid, _: outputs(ops.floor(grid.lane)), fast_math=fast_math), 1, 40)
    found = to_host(kernel(0, on_device(np.zeros(1, np.float32), engine.device)))[:, 0]
    np.testing.assert_allclose(found, outputs(np.arange(40)), rtol=2e-5, atol=1e-6)


@pytest.mark.gpu
def test_an_iteration_on_the_gpu_never_waits_for_the_host():
    engine, (program, theta) = make_engine("nvrtc", "cuda"), program_for(PAPER["decision"], "fixed", "coin")
    source, theta = BatchSource(engine, program, 100), torch.tensor(theta, device="cuda")
    try:
        for mode in ("default", "error"):  # the first pass copies the constants
            torch.cuda.set_sync_debug_mode(mode)
            g = npg.solve_damped(*program.basis.statistics(source(0, theta), engine), 10, 1e-6)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert 0 < g.norm() <= 10 + 1e-9
