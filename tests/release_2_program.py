"""Uses every public name, hook, command and flag that release 2's manual describes."""

import io
import json
import math
import os
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
from scipy import sparse

import onlineco
from onlineco import Policy, Problem, UserError, check_problem, cli, kit, ops
from onlineco.gym import ProblemEnv, ProblemVectorEnv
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

BRIEF = {
    "device": "cpu",
    "engine": "torch",
    "iterations.warmup": 2,
    "iterations.final": 2,
    "npg.batch_size": 1,
    "log.episodes": 8,
    "log.final_episodes": 8,
    "log.diagnostics": False,
}
CALLED = set()


def fit(problem, data=None, folder=None, **settings):
    more = {key.replace("__", "."): value for key, value in settings.items()}
    return onlineco.fit(problem, data, seed=1, folder=folder, settings=BRIEF | more)


def command(line, given=""):
    sys.stdin, printed = io.TextIOWrapper(io.BytesIO(given.encode())), io.StringIO()
    with redirect_stdout(printed):
        cli.main(line.split())
    return printed.getvalue()


def refused(function, *arguments, **named):
    try:
        function(*arguments, **named)
    except UserError as error:
        return str(error)
    raise AssertionError("it was not refused")


class Shelves(NamedTuple):
    loads: ops.Array


@dataclass(frozen=True, kw_only=True)
class Everything(Problem):
    """Every hook of a plain problem. Its fields have names that a later release might want."""

    features: int = 3
    parts: int = 2
    goal: float = 1.0

    inputs = ("when", "weight", "fragile")
    non_negative = ("weight",)
    time_inputs = ("when",)
    optional_inputs = ("fragile",)
    time_unit = 3600.0
    step_input = "slot"
    distribution_keys = ("parts",)
    fitted_keys = ("features",)
    picture_caption = "How to read it."
    why_no_optimum = "it is made up"
    options = 3
    reward_scale = 2.0
    fast_math = True
    shortest_warmup = 2

    def __post_init__(self):
        super().__post_init__()
        kit.check_integer("parts", self.parts, 1, kit.MAX_SEED)
        kit.check_number("goal", self.goal, 0, 9)
        kit.check_numbers("goals", [self.goal], 0, 9)

    def start(self, draw: kit.Draw) -> kit.Values:
        return Shelves(ops.array([0.0] * 3) + ops.tabulate(3, lambda i: 0.0 * i))

    def arrive(self, t, state, draw):
        noise = draw.array(2, lambda draw, i: draw.normal(0, 1)).sum() + draw.exponential(1.0)
        kind = draw.categorical(kit.Categories([1, 1])) + draw.categorical([[1, 1], [1, 2]], t % 2)
        return (ops.lookup([0.25, 0.5, 0.75], kind) + 0 * noise * draw(),)

    def observe(self, t, state, arrival, option):
        loads = state.loads
        spread = loads.max() - loads[0:2].min() + 0 * (loads.argmax() + loads.argmin())
        flags = (loads > 0).any() + (loads > 0).all()
        return {"load": ops.sqrt(loads[option]), "rest": ops.log(ops.exp(spread)) + 0 * flags}

    def tailored_features(self, t, state, arrival, option):
        CALLED.add("tailored_features")
        return {"weight": arrival[0], "load": ops.fold(lambda i, x: x + state.loads[i], 0.0, 3)}

    def eligible(self, t, state, arrival, option):
        return ops.add_amount(state.loads[option], arrival[0], 1.0) <= 1

    def candidates(self, t, state, arrival):
        CALLED.add("candidates")
        return 3, lambda slot: 2 - slot

    def must_accept(self, t, state, arrival):
        return t == 0

    def step(self, state, arrival, option, t, draw):
        loads = state.loads.add(option, arrival[0]).add(slice(0, 2), 0.0).set(-5 + 0 * t, 9.0)
        gain = ops.where(option >= 0, ops.maximum(ops.minimum(arrival[0], 1.0), 0.0), 0.0)
        return Shelves(loads), gain + 0 * ops.floor(draw()), False

    def baselines(self):
        menu = kit.choices_of(self).menu
        return {
            "last": lambda t, state, arrival: menu(t, state, arrival).best(lambda option: option + 1.0),
            "halves": Halves(),
        }

    def resized(self, n, **changes):
        CALLED.add("resized")
        return super().resized(n, **changes)

    def relaxed(self, fraction):
        CALLED.add("relaxed")
        return replace(self, goal=self.goal * fraction)

    def upper_bound(self):
        return kit.Optimum(3.0, 0.0, "three shelves")

    def hindsight(self, window, effort=1.0):
        return kit.Bound(3.0)

    def policy_picture(self, learned: kit.PolicyView, optimal) -> list[kit.Panel]:
        x = np.arange(2.0)
        chances = learned.chances(1, Shelves(ops.array([0.0] * 3)), (x / 2,))
        return [
            kit.Curves("mine", "x", "y", x, {"declining": chances[0]}),
            kit.Heatmap("", "x", "y", x, x, np.eye(2)),
        ]

    def observation_bounds(self):
        return [(0.0, 7.0), (0.0, 8.0)]

    def caveats(self):
        CALLED.add("caveats")
        return [*super().caveats(), "Mind the shelves."]

    def watched(self, values):
        CALLED.add("watched")
        return {"weight": values[1]}

    def perceive(self, memory, values):
        return (memory or 0) + 1, (values[1],)

    def answer(self, memory, arrival, option):
        return memory, 100 * memory + option


class Halves(kit.Rule):
    def chances(self, t, state, arrival):
        return 0.5 + 0 * arrival[0], 0.5 + 0 * arrival[0], 0.0, 0.0


@dataclass(frozen=True, kw_only=True)
class Sale(Problem):
    inputs = ("offer",)

    def arrive(self, t, state, draw):
        return (draw(),)

    def observe(self, t, state, arrival):
        return (arrival[0] > 0.5,)

    def step(self, state, arrival, accept):
        return state, accept * arrival[0], accept

    def optimum(self):
        return kit.Optimum(0.9, 0.1, "a guess", lambda: lambda t, state, arrival: arrival[0] > 0.6)

    def threshold(self, skip):
        logits = np.where(np.arange(self.n)[:, None] < skip, -np.inf, [-np.inf, np.inf])
        return kit.Tabulated.of(self.observe, logits)


@dataclass(frozen=True, kw_only=True)
class Cheaper(Sale):
    def step(self, state, arrival, accept):
        return state, accept * arrival[0] / 2, accept


class Flat:
    """A `kit.ExactModel`."""

    def value(self, theta):
        return 0.125

    def reference_value(self):
        return 0.25


@dataclass(frozen=True, kw_only=True)
class OwnBases(Sale):
    def basis(self, kind, degree):
        kit.check_size(4, 4 * self.n)
        if kind == "one_hot":
            return kit.TabulatedBasis(self.observe, np.tile(np.eye(2), (self.n, 1, 1)), 1)
        if kind == "polynomial":
            return super().basis(kind, degree)

        def terms(t, state, arrival):
            return ((1.0, ops.floor(4 * arrival[0])),)

        cells = sparse.csr_array(kit.knots(np.arange(4) / 3, 2))
        return kit.PriceBasis(terms, 1, np.zeros(self.n), cells, kit.choices_of(self))

    def exact_model(self, basis, reg) -> kit.ExactModel:
        return Flat() if isinstance(basis, kit.TabulatedBasis) else None


@dataclass(frozen=True, kw_only=True)
class Offers(kit.TableProblem):
    top: float = 1.0

    inputs = ("offer",)
    fitted_keys = ("top",)

    def with_rows(self, rows, trained=False):
        return replace(self, rows=rows, top=self.top if trained else float(rows.max()))

    def replay(self, windows):
        CALLED.add("replay")
        return super().replay(windows)

    def arrive(self, t, state, draw):
        rows = np.ones((1, 1)) if self.rows is None else self.rows
        return (ops.lookup(rows, draw() * len(rows), 0),)

    def observe(self, t, state, arrival):
        return (arrival[0] / self.top,)

    def step(self, state, arrival, accept):
        return state, accept * arrival[0], accept


class Tally:
    def __init__(self):
        self.state = {"seen": 0}

    def decide(self, values, uniform):
        self.state = {"seen": self.state["seen"] + 1}
        return values[0] > 3

    def price(self, values):
        return 3.0


@dataclass(frozen=True, kw_only=True)
class Forever(Offers, kit.EndlessProblem):
    def moments(self, rows):
        return np.arange(len(rows)) * 1.0, np.arange(len(rows)) * 1.0

    def shortest_block(self, rows):
        return 2.0

    def ledger(self, learned):
        return Tally()

    def simple_decisions(self, rows):
        return {"all": np.ones(len(rows), dtype=bool)}

    def worth(self, rows):
        return rows[:, 0]


@dataclass(frozen=True, kw_only=True)
class Taxed(Knapsack):
    def step(self, state, arrival, accept):
        state, reward, done = super().step(state, arrival, accept)
        return state, 0.5 * reward, done

    def baselines(self):
        return {"never": lambda t, state, arrival: False, **super().baselines()}

    policy_picture = Knapsack.policy_picture


@dataclass(frozen=True, kw_only=True)
class Doubted(Knapsack):
    def optimum(self):
        return super().optimum()._replace(method="mine")


class Against(kit.Estimator):
    def estimate(self, decision: kit.Decision):
        declined, taken = decision.returns((False,), (True,))
        (again,) = decision.returns(0)
        return decision.weights, [0 * declined, (taken + again) / 2 - declined]


def plain_gradient(fisher, gradient, radius, damping):
    return radius * gradient / gradient.norm().clamp(min=1e-30)


def linear(problem, degree) -> kit.Basis:
    observe: kit.Observer = problem.observe
    return kit.PolynomialBasis(observe, kit.time_powers(problem.n, 1), (2,))


def own_problems():
    problem = Everything(n=4)
    assert isinstance(check_problem(Sale(n=3)), list)
    policy = fit(problem, folder="everything")
    assert isinstance(policy, Policy) and policy.problem == problem
    assert (policy.summary["upper_bound"], policy.summary["reference"]) == (3.0, "last")
    assert policy.history[0]["n"] == 2 and len(policy.theta) == len(policy.feature_names) == 9
    assert policy.decide(when="2024-01-01", weight=0.5) in (100, 101, 102)
    assert policy.decide(when=3, weight=2.0, fragile=1, slot=2) == 199 and policy.state["step"] == 3
    assert "negative" in refused(policy.decide, when=1, weight=-1)
    assert policy.chances(0, {"loads": [1, 1, 0]}, (0.5,)).tolist() == [0, 0, 0, 1]
    assert policy.plot().axes[0].get_title() == "mine"
    Path("loads.csv").write_text("when,weight\n" + "1,0.5\n2,0.25\n" * 10)
    scores = onlineco.evaluate(policy, data="loads.csv")
    assert scores["hindsight upper bound"].mean == 3 and "Mind the shelves." in scores.notes
    assert scores["last"].mean == 1.5 and scores["last"].verdict and scores.as_json()["scores"]
    assert scores["last"].gain_low <= scores["last"].gain <= scores["last"].gain_high
    assert ProblemEnv(problem).observation_space.high.tolist() == [1, 7, 8, 7, 8, 7, 8]
    command("report everything --problem release_2_program.py:Everything")
    assert "How to read it." in Path("everything/report/index.html").read_text()

    assert Cheaper(n=3).optimum() is None and Sale(n=3).optimum().value == 0.9
    assert "changes `step`" in fit(Cheaper(n=3)).summary["optimum_note"]
    led = fit(Sale(n=4), mode="fix_samp_curl", curriculum="random_threshold", recipe=None)
    assert led.summary["optimal_method"] == "a guess"
    assert fit(OwnBases(n=3), features__kind="one_hot").summary["value"] == 0.125
    priced = fit(OwnBases(n=3), if_sparse__npg__lr=0.75)
    assert priced.summary["settings"]["npg.lr"] == 0.75 and len(priced.theta) == 2
    assert isinstance(OwnBases(n=3).basis("polynomial", 2), kit.LogitBasis)
    own = fit(Sale(n=3), npg__estimator=Against(), npg__solver=plain_gradient, features__kind=linear)
    own.save("own.json")
    assert onlineco.load_policy("own.json", problem=Sale, features=linear, seed=0).decide(0.7) in (
        True,
        False,
    )

    Path("offers.csv").write_text("bid\n" + "".join(f"{k % 7}\n" for k in range(40)))
    tabled = fit(Offers(n=4), "offers.csv", data__columns__offer="bid")
    assert tabled.problem.top == 6 and tabled.summary["held_out"]["episodes"].startswith("2 runs")
    endless = fit(Forever(n=4), "offers.csv", data__columns__offer="bid")
    assert [x["mean"] for x in endless.summary["held_out"]["scores"]] == [19, 25]
    assert endless.decide(offer=5) and endless.state["seen"] == 1 and endless.price(offer=1) == 3
    endless.reset()
    assert endless.state["seen"] == 0
    assert {"tailored_features", "candidates", "resized", "relaxed", "caveats", "watched", "replay"} <= CALLED


def built_in_problems():
    knapsack, rows = Knapsack(n=4, budget=1), np.array([[0.5, 1.0], [0.25, 2.0]])
    assert Knapsack.inputs == knapsack.inputs == ("size", "value") and knapsack.fast_math
    assert knapsack.step((0.0,), (0.5, 2.0), True) == ((0.5,), 2.0, False)
    assert (
        knapsack.resized(8).budget == 2 and knapsack.relaxed(0.5) is None and knapsack.shortest_warmup == 10
    )
    assert knapsack.optimum().value < knapsack.upper_bound().value and knapsack.hindsight(rows) == 3
    assert knapsack.with_rows(rows).rows is rows and isinstance(knapsack, kit.TableProblem)
    assert knapsack.observation_bounds() == [(0, 1)] * 3 and knapsack.caveats() == []
    assert isinstance(Knapsack(n=4, budget=[1, 2]), MultiKnapsack)
    assert DecisionKnapsack(n=4, budget=1, target=2).relaxed(0.5).target == 1
    assert Taxed(n=4, budget=1).optimum() is None and not Taxed(n=4, budget=1).fast_math
    taxed = fit(Taxed(n=4, budget=1))
    assert taxed.summary["reference"] == "never" and taxed.plot().axes[0].get_xlabel() == "size"
    assert fit(Doubted(n=4, budget=1)).summary["optimal_method"] == "mine"
    assert math.isclose(Secretary(n=3).optimum().value, 0.5) and Secretary(n=3).threshold(1)
    adwords = AdWords(n=3, advertisers=2, target=0.5)
    assert adwords.step((1.0, 1.0), (0.75, 0.25), (True, False))[1] == 1
    assert len(adwords.observe(0, (1.0, 1.0), (0.75, 0.25))) == 2
    assert BinPacking(n=3, capacity=10).perceive(None, (4.0,)) == (None, (4,))
    assert Network(n=5, legs=2, products=2).step_input == "period"
    assert isinstance(Reservations(capacity=2), kit.EndlessProblem)
    assert Reservations(capacity=2, unit="hour").time_unit == 3600


def commands():
    words = [f"{key}={value}" for key, value in BRIEF.items()]
    Path("log.csv").write_text("day,kg,fee\n" + "".join(f"{k // 4},{1 + k % 3},{k % 5}\n" for k in range(40)))
    table = (
        "data.file=log.csv data.size=kg data.columns.value=fee data.group=day data.holdout=0.2 "
        "data.order=file data.decimal=point data.dates=day_first data.encoding=utf-8 data.skip_missing=true"
    )
    line = f"+recipe=fast env=knapsack env.n=4 env.budget=3 npg.average=true iterations.check_every=1 {table}"
    summary = onlineco.train(*words, *line.split(), "iterations.patience=2", folder="run")
    assert {"upper_bound", "optimum_note", "iterations", "steps", "held_out"} <= summary.keys()
    assert json.loads(command("evaluate run --data log.csv --json"))["scores"][0]["rule"] == "learned"
    assert "learned" in command("evaluate run --resample --episodes 8 --seed 1 --device cpu env.budget=4")
    answers = command("decide run --state state.json --keep-going --price --seed 0", "day,kg,fee\n1,9,1\n")
    assert answers == "row,decision,price\n2,reject,\n"
    assert json.loads(Path("state.json").read_text())["state"]["step"] == 1
    assert "ready" in command("check release_2_program.py:Sale env.n=3 features.degree=2")
    policy = onlineco.load_policy("run")
    policy.state = {"state": {"used": 3}}
    assert not policy.decide(size=1, value=9) and policy.price(size=1, value=9) == math.inf


def environments_and_helpers():
    env = gymnasium.make("onlineco/Knapsack-v0", n=3, render_mode="ansi")
    env.reset(seed=0)
    assert env.unwrapped.action_masks().shape == (2,) and "arrival 1" in env.render()
    assert gymnasium.make("onlineco/Problem-v0", problem=Sale(n=2)).reset(seed=0)[0].shape == (2,)
    for many in (gymnasium.make_vec("onlineco/Secretary-v0", 4), ProblemVectorEnv(Sale(n=2), 4)):
        many.reset(seed=0)
        assert many.step(np.ones(4, dtype=int))[2].all()
    assert kit.in_units(0.1, kit.amount_scale(1.0), "up") == 1e14
    assert kit.remember("mine", b"", lambda: [1]) == [1] and kit.njit()(lambda x: x + 1)(1) == 2
    assert kit.instance_draws(0, 3)().shape == (3,) and issubclass(kit.SettingError, kit.UserError)
    assert kit.Problem is Problem and ops.Lanes is not None


if __name__ == "__main__":
    os.environ["ONLINECO_CACHE"] = "cache"
    for part in (own_problems, built_in_problems, commands, environments_and_helpers):
        part()
    print(onlineco.__file__)
