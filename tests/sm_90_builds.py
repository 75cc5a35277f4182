"""Builds every kind of kernel for an H100, and prints the name of each that gives a binary.

It needs a process of its own, since Triton's interpreter replaces its compiler.
"""

import sys
from dataclasses import replace

import numpy as np
import triton
from helpers import DATA, KEY
from program_generator import Writer
from random_problems import sm_90, triton_source
from random_programs import loaded, traced
from test_decisions import Truck
from test_engines import OTHERS, PAPER, program_for
from test_learned import Server, Shelves

from onlineco.contract.aim import Aim
from onlineco.contract.task import Task
from onlineco.learning.episodes import Evaluation
from onlineco.learning.estimators import Twins, Undecided
from onlineco.learning.programs import Sampling
from onlineco.learning.sampling import BatchSource, Simulator
from onlineco.models.unit_features import UnitFeatures
from onlineco.problems import BinPacking, Network, Reservations
from onlineco.serving.descriptions import FeatureSet


class Building:
    """An engine that only compiles."""

    device = "cpu"

    def __init__(self, name):
        self.name = name

    def compile(self, trace, groups, lanes):
        options = {"num_warps": 1, "enable_fp_fusion": trace.fast_math}
        built = triton.compile(triton_source(trace), target=sm_90(), options=options)
        assert built.asm["cubin"][:4] == b"\x7fELF" and ".target sm_90" in built.asm["ptx"]
        print(self.name)


def algorithm_2():
    cases = [(x, sampler, "coin") for x in PAPER.values() for sampler in ("on_policy", "naive", "fixed")]
    cases += [(x, "fixed", "paired") for x in (*PAPER.values(), OTHERS["adwords"], OTHERS["rows"])]
    for case in cases:
        BatchSource(Building("sampling"), program_for(*case)[0], 32)


def fast_recipe(problem, kind="tailored"):
    task = Task(problem)
    basis = FeatureSet(kind, 2).basis(task)
    program = Sampling(task, basis, KEY, estimator=Undecided(), reuses_endings=basis.advice.reuse_endings)
    Undecided().source(Building("survey or branch"), program, 1)
    Simulator(Building("evaluation"), Evaluation(task, basis, KEY), 1)


def stays():
    booked, start, length, value = np.loadtxt(DATA / "stays.csv", delimiter=",", skiprows=1).T
    return Reservations(capacity=2).with_rows(np.stack([booked, start, length, value, 1 + 0 * value], axis=1))


def plain_python():
    for seed in range(4):
        program = loaded(Writer(seed).text(), f"program_{seed}").Program(n=2)
        Building("plain Python").compile(traced(Task(program)), 1, 16)


def twins():
    for problem in (Shelves(n=4), Server(n=8)):
        task = Task(problem)
        Twins().source(Building("twins"), Sampling(task, task.features.learned(2), KEY), 32)


def several_choices():
    task = Aim(discount=0.9, at_most={"lost": 0.1}).task(Truck(n=4))
    program = Sampling(replace(task, prices=np.ones(1)), task.features.learned(2), KEY, estimator=Undecided())
    Undecided().source(Building("several choices"), program, 1)


KINDS = {
    "several choices": several_choices,
    "twins": twins,
    "plain Python": plain_python,
    "algorithm 2": algorithm_2,
    "polynomials": lambda: fast_recipe(PAPER["decision"]),
    "prices": lambda: fast_recipe(Network(n=5, legs=2, products=4)),
    "prices over options": lambda: fast_recipe(BinPacking(n=4, capacity=5)),
    "prices over periods": lambda: fast_recipe(stays()),
    "learned": lambda: fast_recipe(Shelves(n=4, noise=6), "learned"),
    "φ of learned features": lambda: UnitFeatures(Building("φ"), 5, 16)._compiled(2, 512),
    "learned, in the long run": lambda: fast_recipe(Server(n=8), "learned"),
}

if __name__ == "__main__":
    KINDS[sys.argv[1]]()
