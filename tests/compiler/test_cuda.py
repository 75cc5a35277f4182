"""The GPU's own code, as far as a CPU can tell: run as C++, built by NVRTC, and launched on a stand-in."""

import importlib.util
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import random_problems
import random_programs
from helpers import DATA, KEY, ROOT, SMALL_KNAPSACK, on_rows, sampler_of, theta_of
from program_generator import Writer
from samples import Server, Shelves, Truck, TwoQueues
from test_engines import OTHERS, PAPER, program_for

from onlineco import UserError, ops
from onlineco.compiler import cuda_engine
from onlineco.compiler.cuda_engine import CudaEngine
from onlineco.compiler.cuda_text import CudaText
from onlineco.compiler.engine import record
from onlineco.contract.aim import Aim
from onlineco.contract.task import Task
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.simulator import Simulator
from onlineco.learning.along import Along
from onlineco.learning.branches import Survey
from onlineco.learning.progress import Memory
from onlineco.learning.recipe import Recipe
from onlineco.learning.sampler import BatchSource
from onlineco.learning.sampling import Paired, Sampling
from onlineco.learning.tangent import UnitFeatures
from onlineco.learning.twins import Twins
from onlineco.policies.features import FeatureSet, learned_basis
from onlineco.problems import BinPacking, Network, Reservations

needs_nvrtc = pytest.mark.skipif(
    not importlib.util.find_spec("cuda"), reason="cuda-bindings is not installed"
)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it preloads a library")


def algorithm_2(engine):
    cases = [(PAPER["secretary"], "fixed", "coin"), (PAPER["decision"], "on_policy", "coin")]
    for case in (*cases, *((OTHERS[name], "fixed", "paired") for name in ("adwords", "rows"))):
        BatchSource(engine, program_for(*case)[0], 32)


def fast_recipe(engine, problem, kind="tailored"):
    task = Task(problem)
    basis = FeatureSet(kind, 2).basis(task)
    program = Sampling(
        task, basis, KEY, estimator=Paired(), reuses_endings=basis.family in ("sparse", "rising")
    )
    Survey(engine, program, 32, 128)
    Simulator(engine, Evaluation(task, basis, KEY), 1)


def stays():
    booked, start, length, value = np.loadtxt(DATA / "stays.csv", delimiter=",", skiprows=1).T
    return on_rows(Reservations(capacity=2), np.stack([booked, start, length, value, 1 + 0 * value], axis=1))


def plain_python(engine):
    for seed in range(2):
        program = random_programs.loaded(Writer(seed).text(), f"program_{seed}").Program(n=2)
        engine.compile(random_programs.traced(Task(program)), 1, 16)


def learned(problem):
    task = problem if isinstance(problem, Task) else Task(problem)
    return Sampling(task, learned_basis(task, 2), KEY, estimator=Paired())


def several_choices(engine):
    task = Aim(discount=0.9, at_most={"lost": 0.1}).task(Truck(n=4))
    Survey(engine, learned(replace(task, prices=np.ones(1))), 32, 128)


KINDS = {
    "algorithm 2": algorithm_2,
    "plain Python": plain_python,
    "polynomials": lambda engine: fast_recipe(engine, PAPER["decision"]),
    "prices": lambda engine: fast_recipe(engine, Network(n=5, legs=2, products=4)),
    "prices over options": lambda engine: fast_recipe(engine, BinPacking(n=4, capacity=5)),
    "prices over periods": lambda engine: fast_recipe(engine, stays()),
    "learned": lambda engine: fast_recipe(engine, Shelves(n=4, noise=6), "learned"),
    "learned, in the long run": lambda engine: fast_recipe(engine, Server(n=8), "learned"),
    "φ of learned features": lambda engine: UnitFeatures(engine, 5, 16)._compiled(2, 512),
    "several choices": several_choices,
    "twins": lambda engine: sampler_of(Twins, engine, learned(Shelves(n=4)), 32).runs,
    "a value": lambda engine: Along(engine, learned(TwoQueues(n=8)), 512, Recipe(), Memory()),
}


@needs_nvrtc
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_kernel_builds_for_an_a100_and_an_h100(kind):
    from onlineco.compiler import nvrtc

    texts = []
    KINDS[kind](CudaEngine("cpu", texts.append))
    assert texts
    for text in texts:
        for architecture in ("sm_80", "sm_90"):
            binary, _ = nvrtc.built(text, architecture)
            assert binary.startswith(b"\x7fELF") and f"-arch {architecture}".encode() in binary


@needs_nvrtc
def test_a_build_that_fails_gives_the_compilers_words():
    from onlineco.compiler import nvrtc

    with pytest.raises(RuntimeError, match=r'NVRTC_ERROR_COMPILATION: .*"y" is undefined'):
        nvrtc.built("__global__ void f(int* x) { *x = y; }", "sm_90")


@pytest.mark.parametrize("seed", range(5))
def test_no_float64_arithmetic_is_left_for_the_gpus_compiler_to_fuse(seed):
    lines = CudaText(random_problems.traced(seed)).text.splitlines()
    doubles = [x.partition("=")[2] for x in lines if x.startswith("const double v") and "[" not in x]
    assert any("__dmul_rn" in x or "__dadd_rn" in x for x in doubles)
    assert not [x for x in doubles if {"+", "-", "*", "/"} & set(x.split())]


def test_large_arrays_lie_in_scratch_memory_and_small_ones_do_not():
    def program(grid, _):
        arrays = [ops.array([0.5] * size).set(grid.lane, 2.0) for size in (3, 100, 50_000)]
        return [x[grid.group] for x in arrays]

    source = CudaText(record(program))
    assert source.scratch_bytes == 8 * 50_000 and "[3];" in source.text and "[100];" in source.text


def test_a_knapsack_run_follows_the_cpus_engine(train, tmp_path):
    for engine in ("numba", "nvrtc"):
        settings = (f"engine={engine}", "mode=fix_samp_curl", "iterations.final=10", "log.diagnostics=false")
        assert train(*SMALL_KNAPSACK, *settings, "npg.damping=0.01", folder=engine)["engine"] == engine
    assert np.abs(theta_of(tmp_path / "numba")).max() > 0.01
    assert theta_of(tmp_path / "nvrtc") == pytest.approx(theta_of(tmp_path / "numba"), abs=1e-5)


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(UserError, match=r"needs a C\+\+ compiler, and no-such-compiler was not found"):
        cuda_engine.load("")


@on_linux
@pytest.mark.parametrize("script", ["random_problems.py 4 nvrtc", "random_programs.py 26 3"])
def test_the_text_passes_the_sanitisers(script):
    done = subprocess.run(
        ["./sanitised.sh", sys.executable, *script.split()], cwd=ROOT / "tests", capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()


@on_linux
@needs_nvrtc
def test_loading_and_launching_keep_the_drivers_rules_and_every_error_is_raised(tmp_path):
    library = tmp_path / "libcuda.so.1"
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library]
    subprocess.run(["cc", "stand_in_driver.c", *flags], cwd=ROOT / "tests", check=True)
    done = subprocess.run(
        [sys.executable, "stand_in_driver.py", library],
        cwd=ROOT / "tests",
        env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()
