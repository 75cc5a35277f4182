"""Times real training runs, stage by stage, on every engine that this machine has.

Each case runs in a process of its own, in mode `curl` with the default logging and diagnostics. It
starts from a trained policy, so that episodes have their usual lengths and batches their rewards.
"""

import argparse
import contextlib
import io
import multiprocessing
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch

import onlineco
from onlineco.kit import PolynomialBasis, TabulatedBasis
from onlineco.learning import npg
from onlineco.learning.learner import StageRun
from onlineco.learning.measuring import Measurer
from onlineco.learning.sampler import BatchSource

STAGES = ("rollout", "statistics", "solve", "diagnostics", "framework")
EXPERIMENTS = {"SP": "sp_classical", "OKD": "okd_uniform"}
LOG_EVERY = 100  # the default
SLOW_STEPS = 10**7  # per iteration; from here on, the torch engine needs minutes on a CPU


class Case(NamedTuple):
    problem: str
    n: int
    batch: int
    degree: int

    @property
    def steps(self) -> int:
        """What Algorithm 2 asks for in one iteration: H·N episodes of H steps."""
        return self.n**2 * self.batch


CASES = [
    Case(problem, n, batch, degree)
    for problem, usual, others in (("SP", 10, (20,)), ("OKD", 3, (2, 4)))
    for n, batch, degree in (
        *((n, 100, usual) for n in (100, 10, 1000)),
        (100, 1000, usual),
        *((100, 100, degree) for degree in others),
    )
]
PAPERS_CASES = [Case("SP", 100, 100, 10), Case("OKD", 100, 100, 3)]
GPU_CASES = [Case("SP", 100, 10_000, 10), Case("OKD", 100, 10_000, 3)]


class Stopwatch:
    """Adds up each stage's time, from the end of the first iteration to the end of the last."""

    def __init__(self, iterations: int, wait: Callable[[], None]) -> None:
        self.iterations, self.wait = iterations, wait
        self.seconds: Counter[str] = Counter()
        self.running = self.inside = False

    def now(self) -> float:
        self.wait()
        return time.perf_counter()

    def timing(self, stage: str, owner: Any, name: str) -> Any:
        function = owner[name].solve if isinstance(owner, dict) else getattr(owner, name)

        def timed(*arguments: Any) -> Any:
            if self.inside or not self.running:  # diagnostics have rollouts and statistics of their own
                return function(*arguments)
            self.inside, start = True, self.now()
            result = function(*arguments)
            self.seconds[stage] += self.now() - start
            self.inside = False
            return result

        if isinstance(owner, dict):
            return mock.patch.dict(owner, {name: owner[name]._replace(solve=timed)})
        return mock.patch.object(owner, name, lambda *given, **named: timed(*given, *named.values()))

    def spanning(self) -> Any:
        hook = StageRun.record

        def marked(run: StageRun, *arguments: Any) -> None:
            hook(run, *arguments)
            if run.progress.iteration in (1, 1 + self.iterations):
                self.running = not self.running
                self.seconds["whole"] += -self.now() if self.running else self.now()

        return mock.patch.object(StageRun, "record", marked)


def train(case: Case, folder: Path, *overrides: str) -> None:
    scale = [f"env.budget={case.n / 10}", f"env.target={case.n / 4}"] if case.problem == "OKD" else []
    size = [f"env.n={case.n}", f"npg.batch_size={case.batch}", f"features.degree={case.degree}", *scale]
    with contextlib.redirect_stdout(io.StringIO()):
        experiment = f"+experiment={EXPERIMENTS[case.problem]}"
        onlineco.train(experiment, "mode=curl", "log.final_episodes=512", *size, *overrides, folder=folder)


def measure(case: Case, engine: str, device: str, threads: int, policies: Path) -> dict[str, float]:
    """Seconds per iteration, whole and by stage, and the peak memory in bytes."""
    budget = 6e6 if engine == "torch" else 1e9
    iterations = int(min(max(budget / case.steps / (3 if case.problem == "OKD" else 1), 1), 2000))
    every = min(iterations, LOG_EVERY)
    iterations -= iterations % every
    settings = (
        *(f"engine={engine}", f"device={device}", f"threads={threads}", f"log.every={every}"),
        *("curriculum=saved", f"curriculum.path='{policies / f'{case.problem}-{case.degree}'}'"),
        f"iterations.final={iterations + 1}",
    )

    def run(by_stage: bool) -> Counter[str]:
        watch = Stopwatch(iterations, torch.cuda.synchronize if device == "cuda" else lambda: None)
        with contextlib.ExitStack() as stack:
            stack.enter_context(watch.spanning())
            for stage, owner, name in _stage_functions() if by_stage else ():
                stack.enter_context(watch.timing(stage, owner, name))
            train(case, Path(stack.enter_context(tempfile.TemporaryDirectory())), *settings)
        return watch.seconds

    seconds = run(by_stage=True)
    found = {stage: seconds[stage] / iterations for stage in STAGES}
    found["framework"] = seconds["whole"] / iterations - sum(found.values())
    # On a GPU the stages overlap, unless a stopwatch waits for each.
    found["whole"] = (run(by_stage=False) if device == "cuda" else seconds)["whole"] / iterations
    surplus = found["diagnostics"] * (1 - every / LOG_EVERY)  # a short run logs more often than the default
    found["diagnostics"] -= surplus
    found["whole"] -= surplus
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return found | {"memory": torch.cuda.max_memory_allocated() if device == "cuda" else host}


def _stage_functions() -> Iterator[tuple[str, Any, str]]:
    yield "rollout", BatchSource, "__call__"
    yield from (("statistics", kind, "statistics") for kind in (PolynomialBasis, TabulatedBasis))
    yield "solve", npg.SOLVERS, "damped"
    yield "diagnostics", Measurer, "take"


def train_starting_policy(case: Case, policies: Path) -> None:
    folder = policies / f"{case.problem}-{case.degree}"
    brief = ("iterations.warmup=3000", "iterations.final=1000", "log.diagnostics=false", "device=cpu")
    train(case._replace(n=100, batch=100), folder, *brief)


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def setups(case: Case, everything: bool) -> Iterator[tuple[str, str, int]]:
    """(engine, device, threads), each device's torch engine first."""
    if case not in GPU_CASES:
        if everything or case.steps < SLOW_STEPS:
            yield "torch", "cpu", 1
        yield from (("numba", "cpu", threads) for threads in (1, 2) if threads == 1 or case.n == case.batch)
    if torch.cuda.is_available():
        yield from ((engine, "cuda", 1) for engine in ("torch", "nvrtc"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the paper's size, n = N = 100")
    parser.add_argument("--all", action="store_true", help="the torch engine on the large cases too")
    parser.add_argument("--only", choices=("cpu", "cuda"), help="only the engines on this device")
    options = parser.parse_args()
    cases = CASES + GPU_CASES * torch.cuda.is_available()
    if options.quick:
        cases = PAPERS_CASES

    headings = ["problem", "n", "N", "d0", "engine", *STAGES, "whole", "it/s", "M steps/s", "MB", "× torch"]
    print("Times are in milliseconds per iteration.\n")
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            in_fresh_process(train_starting_policy, case, Path(folder))
            plain = {}
            for engine, device, threads in setups(case, options.all):
                if options.only not in (None, device):
                    continue
                found = in_fresh_process(measure, case, engine, device, threads, Path(folder))
                whole = found["whole"]
                if engine == "torch":
                    plain[device] = whole
                cells = [
                    *map(str, case),
                    engine + " on CUDA" * (device == "cuda") + f", {threads} threads" * (threads > 1),
                    *(f"{1000 * found[stage]:.2f}" for stage in (*STAGES, "whole")),
                    *(f"{x:,.1f}" for x in (1 / whole, case.steps / whole / 1e6)),
                    f"{found['memory'] / 1e6:,.0f}",
                    f"{plain[device] / whole:,.0f}" if device in plain else "",
                ]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
