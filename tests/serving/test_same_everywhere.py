"""The clock, labels, missing inputs and names mean the same wherever a policy is played."""

import csv
import io
import math
import random
import runpy
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from helpers import learn, untrained
from random_programs import loaded

import onlineco
from onlineco import UserError
from onlineco.core.rng import Key, Purpose
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.simulator import Simulator
from onlineco.serving.stream import as_cell

problem = dataclass(frozen=True, kw_only=True)
BRIEF = {"mode": "direct", "iterations.final": 2, "log.episodes": 16, "log.final_episodes": 16}
GENERATED = """
from dataclasses import dataclass
import onlineco

@dataclass(frozen=True, kw_only=True)
class Shop(onlineco.Problem):
    long_run, options, inputs = {long_run}, {options}, ("size", "tier")

    def start(self, draw):
        return {{"ends": [0, 0], "count": {a}}}

    def arrive(self, t, state, draw):
        return (t * {a} + state["count"]) % 5 + 1, ["gold", "none", "tin"][(t // {b} + state["count"]) % 3]

    def observe(self, t, state, job):
        busy = sum(end > t for end in state["ends"])
        return {{"busy": busy, "size": job[0], "tier": job[1], "day": t % {b} - 1, "x": {term}}}

    def step(self, state, job, move, t):
        takes = move == {taking}
        ends = [max(state["ends"]), t + job[0]] if takes else state["ends"]
        return {{"ends": ends, "count": (state["count"] + takes) % 7}}, takes * (t * t % 1009 + 1), False
"""


@pytest.mark.parametrize("seed", range(6))
def test_three_times_n_arrivals_get_the_same_answers_everywhere(seed, engine, tmp_path):
    luck, is_long = random.Random(seed), seed % 3 > 0
    options, taking = luck.choice([("1", "True"), ('["rail", "air"]', '"air"'), ("[0, 2, 5]", "2")])
    term = luck.choice(
        ["(t - state['ends'][1]) % 4", "state['count'] - 3", "abs(state['count'] - job[0]) ** 0.5"]
    )
    terms = {"a": luck.randint(1, 4), "b": luck.randint(2, 5), "options": options, "taking": taking}
    shop = loaded(GENERATED.format(long_run=is_long, term=term, **terms), f"shop{seed}").Shop(
        n=luck.randint(8, 20)
    )
    saved, random_numbers, answers = untrained(shop)._saved, np.random.default_rng(seed), []
    while len(set(answers)) < 2:
        policy = onlineco.Policy(replace(saved, theta=random_numbers.normal(size=len(saved.theta))))
        given, answers, total = [], [], 0
        for step in range(3 * shop.n):
            t = step if is_long else step % shop.n
            state = state if t else shop.start(None)  # noqa: F821
            given.append((t, state, arrival := shop.arrive(t, state, None)))
            answers.append(policy.decide(*arrival))
            state, reward, _ = shop.step(state, arrival, answers[-1], t)
            total += reward
    policy.export(tmp_path / "rule.py")
    decide = runpy.run_path(tmp_path / "rule.py")["decide"]
    assert [decide(*each) for each in given] == answers
    task = replace(saved.task, problem=replace(shop, n=3 * shop.n)) if is_long else saved.task
    basis, theta = policy._saved.on(task)
    program = Evaluation(task, basis, Key(0, Purpose.SCORING), None, is_deployed=True, is_plain_total=True)
    assert Simulator(engine, program, 1).totals(theta)[0] * (1 if is_long else 3) == total
    for missing in (None, math.nan):
        with pytest.raises(UserError, match="finite number"):
            policy.decide(missing, "gold")
        with pytest.raises(ValueError, match="expected a number"):
            decide(0, shop.start(None), (missing, "gold"))


@problem
class Tiers(onlineco.Problem):
    inputs = ("tier", "fee")

    def arrive(self, t, state, draw):
        return draw.choice(["none", "gold", "tin"]), draw.integer(1, 2)

    def step(self, state, guest, accept):
        return state, accept * guest[1] * {"none": 5, "gold": -1, "tin": -1}[guest[0]], False


class InterpretedTiers(Tiers):
    def step(self, state, guest, accept):
        return (
            state,
            accept
            * guest[1]
            * (5 if guest[0].encode().hex() == "6e6f6e65" and str(guest[1]).zfill(2) else -1),
            False,
        )


@pytest.mark.parametrize("kind", [Tiers, InterpretedTiers])
def test_texts_arrive_as_texts(kind):
    policy = onlineco.fit(kind(n=5), quiet=True, settings=BRIEF | {"iterations.final": 10})
    assert bool(policy._task.obstacle) == (kind is InterpretedTiers)
    assert [policy.decide(tier=x, fee=1) for x in ("tin", "none", "gold")] == [False, True, False]


def test_texts_in_a_stream_and_a_table(stream):
    policy = onlineco.solve(Tiers(n=2))
    rows = ["tier,fee", "none,1", "tin,2", "0,1"]
    assert stream(policy, rows, "--problem", f"{__name__}.Tiers", "--keep-going") == [
        "accept",
        "reject",
        "error",
    ]
    table = pd.DataFrame({"tier": ["none", "tin", "gold", "none"], "fee": [1, 2, 2, 2]})
    assert onlineco.evaluate(policy, data=table)["learned"].totals.tolist() == [5, 10]


@pytest.mark.parametrize("label", ["\t=1+1", "a\r=2+2", " @x", 'a"\n-1'])
def test_a_label_stays_one_cell_of_text(label):
    ((cell,),) = csv.reader(io.StringIO(as_cell(label) + "\n", newline=""))
    assert cell.removeprefix("'") == label and cell.lstrip()[0] not in "=@"


SHIP = """
import collections, dataclasses, onlineco
Parcel = collections.namedtuple("Parcel", "{fields}")

@dataclasses.dataclass(frozen=True, kw_only=True)
class Ship(onlineco.Problem):
    options, inputs = {options}, Parcel._fields

    def arrive(self, t, state, draw):
        return Parcel(urgent=draw.integer(0, 1), heavy=draw.integer(0, 1))

    def observe(self, t, state, parcel):
        return {seen}

    def step(self, state, parcel, option):
        return state, float((option == "air") == parcel.urgent){obstacle}, False
"""
AS_TRAINED = {
    "options": ["rail", "air"],
    "fields": "urgent heavy",
    "seen": '{"urgent": parcel.urgent, "heavy": parcel.heavy}',
    "obstacle": "",
}
TURNED = '{"heavy": parcel.heavy, "urgent": parcel.urgent}'


@pytest.mark.parametrize(
    ("is_exact", "change", "message"),
    [
        (False, {"options": ["air", "rail"]}, "options rail, air, but the problem now has air, rail"),
        (False, {"seen": TURNED}, "variables urgent, heavy"),
        (True, {"fields": "heavy urgent"}, "fields urgent, heavy"),
    ],
)
def test_changed_code_cannot_turn_a_policy_round(is_exact, change, message, tmp_path):
    ship = loaded(SHIP.format(**AS_TRAINED), "ship").Ship(n=3)
    (onlineco.solve(ship) if is_exact else untrained(ship)).save(tmp_path)
    with pytest.raises(UserError, match=message):
        onlineco.load_policy(tmp_path, problem=loaded(SHIP.format(**AS_TRAINED | change), "ship").Ship)


def test_the_interpreter_reads_its_variables_by_name(tmp_path):
    slow = AS_TRAINED | {"obstacle": " * len(str(parcel.heavy).zfill(1))"}
    ship = loaded(SHIP.format(**slow), "ship").Ship(n=3)
    learn(ship, quiet=True, settings=BRIEF | {"iterations.final": 10}).save(tmp_path)
    policy = onlineco.load_policy(
        tmp_path, problem=loaded(SHIP.format(**slow | {"seen": TURNED}), "ship").Ship
    )
    assert policy._task.obstacle
    assert [policy.decide(urgent=x, heavy=1 - x) for x in (0, 1)] == ["rail", "air"]


@problem
class Screen(onlineco.Problem):
    inputs = ("x",)

    def arrive(self, t, state, draw):
        return 0.1 * draw.integer(0, 19)

    def observe(self, t, state, x):
        return {"x": x}

    def step(self, state, x, accept):
        return state, accept * (1.0 if x < 1.25 else -1.0), False


def test_a_printed_threshold_keeps_clear_of_values_that_rounding_would_decide():
    explanation = onlineco.solve(Screen(n=5)).explain(leaves=2)
    assert "if x ≤ 1.25" in str(explanation) and explanation.loss == 0


@problem
class Reorder(onlineco.Problem):
    """Each step pays for its distance from the rule: at 5 or below, order up to 41."""

    options = range(0, 60)

    def start(self, draw):
        return 0

    def arrive(self, t, state, draw):
        return draw.integer(-10, 20)

    def observe(self, t, state, stock):
        return {"stock": stock}

    def step(self, state, stock, order):
        return state, 100 - abs(order - (41 - stock) * (stock <= 5)), False


def test_an_explanation_orders_up_to_a_level():
    explanation = onlineco.solve(Reorder(n=3)).explain()
    assert explanation.leaves == 2 and explanation.loss == 0
    assert "order up to 41 (option = 41 − stock)  if stock ≤ 5" in str(explanation)
