"""A loop that gives the same in every pass of another is played once, and its faults still count."""

from dataclasses import dataclass

import pytest
from helpers import KEY

import onlineco
from onlineco.compiler.trace import Loop, Node, walk
from onlineco.contract.task import Task
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.simulator import Simulator, traced
from onlineco.policies.features import learned_basis


@dataclass(frozen=True, kw_only=True)
class Orders(onlineco.Problem):
    fatal_age: int = 0
    most: int = 99

    options = range(4)

    def start(self, draw):
        return [1]

    def eligible(self, t, ages, arrival, option):
        return len(ages) + option <= self.most

    def observe(self, t, ages, arrival, option):
        return {"soon": option + sum(1 // (age - self.fatal_age) for age in ages)}

    def step(self, ages, arrival, option):
        return [1] * (option > 0) + [age + 1 for age in ages[:3]], 0.0, False


def program_of(problem):
    task = Task(problem)
    return Evaluation(task, learned_basis(task, 1), KEY)


def depths_of_divisions(statements, depth=0):
    for each in statements:
        if isinstance(each, Loop):
            yield from depths_of_divisions(each.body, depth + 1)
        elif isinstance(each, Node) and each.operation == "//":
            yield depth


def test_work_in_observe_that_does_not_read_the_option_is_done_once():
    statements = traced(program_of(Orders(n=5))).trace.statements
    assert sum(isinstance(x, Loop) for x in walk(statements)) > 2
    assert set(depths_of_divisions(statements)) == {2}  # in the loop over the ages, in that over the steps


def test_a_fault_in_such_work_counts_only_if_an_option_is_eligible(engine):
    with pytest.raises(onlineco.UserError, match="ZeroDivision"):
        Simulator(engine, program_of(Orders(n=5, fatal_age=3)), 16).totals()
    assert not Simulator(engine, program_of(Orders(n=5, fatal_age=3, most=0)), 16).totals().any()
