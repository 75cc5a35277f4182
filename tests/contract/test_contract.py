"""Parts, hooks and wrappers, and the shape of the package."""

import dataclasses
import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from helpers import ROOT, Sound, learn

import onlineco
from onlineco import UserError, cli, kit
from onlineco.contract.members import members_of
from onlineco.contract.task import Task
from onlineco.policies.descriptions import find_class
from onlineco.problems import (
    AdWords,
    BinPacking,
    DecisionKnapsack,
    Knapsack,
    MultiKnapsack,
    Network,
    Reservations,
    Secretary,
)

pytestmark = pytest.mark.usefixtures("untaught")

PARTS = kit.Inputs, kit.Answers, kit.Holdings, kit.Picture, kit.Table
SCALED = f"{ROOT / 'examples' / 'scaled.py'}:Scaled"
Scaled = find_class(SCALED)
BRIEF = {
    "engine": "torch",
    "device": "cpu",
    "iterations.warmup": 1,
    "iterations.final": 2,
    "npg.batch_size": 4,
    "log.episodes": 512,
    "log.final_episodes": 512,
    "log.diagnostics": False,
}
WITH_ARRIVALS = [
    (Secretary(n=6), [(0.2,), (0.1,), (0.5,), (0.7,), (0.3,), (0.9,)]),
    (Knapsack(n=20, budget=2), [(0.1, 0.9), (0.9, 0.1), (5, 5)]),
    (DecisionKnapsack(n=5, budget=1, target=1), [(0.1, 0.9), (0.9, 0.1), (0.1, 0.9)]),
    (MultiKnapsack(n=4, budget=[1, 2]), [(0.1, 0.2, 0.9), (0.9, 0.9, 0.0)]),
    (AdWords(n=4, advertisers=2, target=1), [(0.9, 0.1), (0.8, 0.7)]),
    (Network(n=6, legs=2, products=4), [(0,), (1,), (3,), (3,)]),
    (BinPacking(n=6, capacity=5), [(2,), (3,), (4,), (1,)]),
]


@pytest.mark.parametrize(("inner", "arrivals"), WITH_ARRIVALS, ids=lambda x: type(x).__name__)
def test_a_wrapper_trains_saves_and_decides(inner, arrivals, tmp_path):
    """Rewards times a power of two, in units of their own scale, are the same rewards to the learner."""
    plain, scaled = (learn(Scaled(inner=inner, factor=factor), settings=BRIEF) for factor in (1.0, 4.0))
    assert plain.theta.any() and scaled.theta.tolist() == plain.theta.tolist()
    assert scaled.summary["value"] == 4 * plain.summary["value"]
    assert scaled.summary["reference_value"] == 4 * plain.summary["reference_value"]
    scaled.save(tmp_path)
    opened = onlineco.load_policy(tmp_path, problem=Scaled)
    assert opened.problem == Scaled(inner=inner, factor=4.0)

    content = json.loads((tmp_path / "policy.json").read_text())
    (tmp_path / "bare.json").write_text(json.dumps(content | {"problem": content["problem"]["inner"]}))
    bare = onlineco.load_policy(tmp_path / "bare.json")
    assert [opened.decide(*x) for x in arrivals] == [bare.decide(*x) for x in arrivals]


def test_a_wrapper_on_a_table_from_the_command_line(train, tmp_path, capsys):
    (tmp_path / "log.csv").write_text("size,value\n" + "1,1\n1,5\n2,3\n" * 10)
    summary = train(
        *("env=custom", f"env._target_={SCALED}", "env.n=3", "+env.factor=10", "mode=direct", "engine=torch"),
        *("+env.inner._target_=onlineco.problems.Knapsack", "+env.inner.budget=2"),
        f"data.file={tmp_path / 'log.csv'}",
    )
    assert {x["rule"]: x["mean"] for x in summary["held_out"]["scores"]}["first come, first served"] == 60
    capsys.readouterr()
    cli.main(["evaluate", str(tmp_path / "run"), "--problem", SCALED, "env.inner.budget=4", "--json"])
    scores = json.loads(capsys.readouterr().out)["scores"]
    assert {x["rule"]: x["mean"] for x in scores}["first come, first served"] == 90


def test_wrappers_nest_and_ask_for_each_outside_class(tmp_path):
    problem = Scaled(inner=Scaled(inner=Sound(n=3), factor=2), factor=3)
    assert Task(problem).resized(7).problem.inner.inner == Sound(n=7)
    learn(problem, settings=BRIEF).save(tmp_path)
    assert onlineco.load_policy(tmp_path, problem=[Sound, Scaled]).problem == problem
    with pytest.raises(UserError, match=r"helpers\.Sound"):
        onlineco.load_policy(tmp_path, problem=Scaled)
    with pytest.raises(UserError, match="must have episodes"):
        Scaled(inner=Reservations(capacity=1))


@dataclass(frozen=True, kw_only=True)
class WithParts(Sound):
    class Answers(kit.Answers):
        def optimum(self):
            return kit.Optimum(self.problem.n / 10)

    class Inputs(NamedTuple):  # the name, but not a part
        offer: float

    shortest_warmup: int = 3


def test_a_part_holds_until_what_it_rests_on_changes():
    @dataclass(frozen=True, kw_only=True)
    class Changed(WithParts):
        def arrive(self, t, state, draw):
            return (2 * draw(),)

    assert Task(WithParts(n=5)).answers.optimum().value == 0.5
    assert Task(Changed(n=5)).answers.optimum() is None
    assert Task(WithParts(n=5)).inputs.names == ()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"optimum": lambda self: None}, r"`optimum` belongs in a subclass of kit\.Answers"),
        ({"non_negative": ("offer",)}, r"`non_negative` belongs in a subclass of kit\.Inputs"),
        ({"actions": 3}, "call it `options`"),
        ({"elegible": lambda self, t, state, arrival: True}, "call it `eligible`"),
        ({"Inputs": type("Own", (kit.Inputs,), {"inputs": ("offer",)})}, "names belong on Odd itself"),
        ({"Inputs": type("Own", (kit.Inputs,), {"length_input": "nights"})}, r"problems\.Reservations alone"),
        (
            {"step": lambda self, state, arrival, option: (state, 0, False)},
            "without `options` it gets a flag",
        ),
        ({"step": lambda self, state, t, accept: (state, 0, False)}, "and then perhaps t and draw"),
    ],
)
def test_a_member_in_the_wrong_place_is_refused_with_the_right_one(members, message):
    with pytest.raises(UserError, match=message):
        learn(type("Odd", (Sound,), members)(n=3), settings=BRIEF)


@pytest.mark.parametrize("name", ["Features", "Versions", "Endless", "EndlessProblem", "Account"])
def test_a_name_that_kit_has_lost_says_what_to_do(name):
    with pytest.raises(UserError, match=f"kit has no {name}: "):
        getattr(kit, name)


def test_parameters_may_have_any_names():
    @dataclass(frozen=True, kw_only=True)
    class Named(onlineco.Problem):
        options = (1, 2, 3)

        def arrive(self, now, held, draw):
            return draw()

        def eligible(self, now, held, offer, size):
            return size < 3

        def observe(self, now, held, offer, size):
            return {"worth": offer * size}

        def step(self, held, offer, size):
            return held, offer * size, False

    scores = onlineco.evaluate(lambda now, held, offer: 2, Named(n=4), episodes=10_000)
    assert scores["rule"].mean == pytest.approx(4, rel=0.03)
    assert learn(Named(n=4), settings=BRIEF).chances(0, (), 0.5)[3] == 0


def test_the_mask_bars_and_forces_any_rule():
    @dataclass(frozen=True, kw_only=True)
    class Three(Sound):
        options = 3

        def eligible(self, t, state, arrival, option):
            return option > arrival[0]

        def must_accept(self, t, state, arrival):
            return t == 1

        def step(self, state, arrival, option):
            return state, 0.0, False

    class Fixed(kit.Rule):
        def chances(self, t, state, arrival):
            return 0.1, 0.2, 0.3, 0.4

    played = Task(Three(n=2)).dynamics.deployed(Fixed(), sampled=True)
    assert played.chances(0, (), (0.5,)) == pytest.approx((0.3, 0, 0.3, 0.4))
    assert played.chances(1, (), (0.5,)) == pytest.approx((0, 0, 3 / 7, 4 / 7))
    assert [played.choose(t, (), (0.5,), np.float64(0.1)) for t in (0, 1)] == [-1, 1]


NAMES = {name for kind in (kit.Problem, *PARTS) for name in dir(kind) if name.islower() and name[0] != "_"}


@pytest.mark.parametrize("name", sorted(NAMES))
def test_a_field_may_have_any_name(name):
    kind = dataclasses.make_dataclass(
        "Named",
        [(name, dict, dataclasses.field(default_factory=dict))],
        bases=(Sound,),
        frozen=True,
        kw_only=True,
    )
    plain, named = Task(Sound(n=20)), Task(kind(n=20))
    assert described(named) == described(plain)


def described(task):
    parts = task.inputs, task.answers, task.holdings, task.picture, task.table
    members = {name: getattr(part, name) for part in parts for name in members_of(type(part))}
    core = (
        task.options,
        task.long_run,
        task.reward_scale,
        task.fast_math,
        task.baselines(),
        task.dynamics.arrival_kinds,
    )
    return core, {name: getattr(x, "__func__", x) for name, x in members.items()}


def test_a_wrapper_forgets_no_member():
    class Labelled(Sound):
        inputs = ("fare",)

        class Inputs(kit.Inputs):
            label_inputs, has_prices = ("fare",), False

            def label_number(self, name, label):
                return len(label)

        class Answers(kit.Answers):
            def optimum(self):
                return kit.Optimum(0.7)

        class Holdings(kit.Holdings):
            def without(self, state, memory, taken):
                return "undone", memory

    class Doubled(kit.Wrapper):
        def step(self, state, arrival, option, t, draw):
            state, reward, done = super().step(state, arrival, option, t, draw)
            return state, 2 * reward, done

    inner = Task(Labelled(n=3))
    assert inner.holdings.without((), None, None) == ("undone", None)
    same, doubled = (Task(kind(inner=inner.problem)) for kind in (kit.Wrapper, Doubled))
    own = ("with_rows", "read_runs")  # they wrap what they return
    assert {x for x, found in described(same)[1].items() if found != described(inner)[1][x]} == set(own)
    assert (same.answers.optimum().value, doubled.answers.optimum()) == (0.7, None)
    assert doubled.inputs.label_number("fare", "flex") == 4
    with pytest.raises(UserError, match="to cancel"):
        doubled.holdings.without((), None, None)
