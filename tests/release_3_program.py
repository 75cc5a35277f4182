"""Uses the public names, members, keys and commands that release 3 added."""

import io
import json
import os
import pickle
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

import onlineco
from onlineco import Problem, UserError, cli, kit, ops
from onlineco.problems import Knapsack, Reservations

BRIEF = {
    "device": "cpu",
    "iterations.warmup": 2,
    "iterations.final": 2,
    "npg.batch_size": 1,
    "log.episodes": 8,
    "log.final_episodes": 8,
}
CALLED = set()


def fit(problem, data=None, *, target=None, folder=None, **settings):
    more = {key.replace("__", "."): value for key, value in settings.items()}
    return onlineco.fit(problem, data, target=target, quiet=True, folder=folder, settings=BRIEF | more)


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


class Offers(kit.Inputs):
    inputs = non_negative = ("value",)

    def caveats(self):
        return [*super().caveats(), f"There are {self.problem.cakes} cakes."]


class Cakes(kit.Holdings):
    def terms(self):
        return {"cakes": self.problem.cakes}

    def checked(self, state, memory):
        if state[0] > self.problem.cakes:
            raise UserError("too many cakes")
        return state

    def note(self, before, after):
        return before[0] - after[0]

    def without(self, state, memory, taken):
        assert taken.answer is True and taken.option == 0 and len(taken.arrival) == 1
        return (state[0] + taken.note,), memory


class Sizes(kit.Versions):
    shortest_warmup = 2

    def resized(self, n, **changes):
        CALLED.add("resized")
        return replace(super().resized(n, **changes), cakes=1)


class Bounds(kit.Answers):
    def upper_bound(self):
        return kit.Optimum(3.0 * self.problem.cakes)


class Drawing(kit.Picture):
    picture_caption = "Mine."

    def policy_picture(self, learned, optimal):
        return [kit.Curves("mine", "x", "y", np.arange(2.0), {"line": np.zeros(2)})]


@dataclass(frozen=True, kw_only=True)
class Stall(Problem):
    """Its other fields and methods have names that a later release might want."""

    cakes: int = 2
    discount: float = 0.5
    terms: str = "cash"
    arrivals: int = 3

    Inputs = Offers
    Holdings = Cakes
    Versions = Sizes
    Answers = Bounds
    Picture = Drawing

    def start(self, draw):
        return (self.cakes,)

    def arrive(self, t, state, draw):
        return (draw.integer(1, 2) + draw.chance(0.5),)

    def observe(self, t, state, arrival):
        return {"value": arrival[0], "cakes": state[0]}

    def eligible(self, t, state, arrival):
        return state[0] > 0

    def step(self, state, arrival, accept):
        is_sold = accept & (state[0] > 0)
        return (state[0] - is_sold,), is_sold * arrival[0], False

    def baselines(self):
        return {"all": lambda t, state, arrival: True}

    def note(self):
        return "a helper of its own"


@dataclass(frozen=True, kw_only=True)
class Shop(Problem):
    options = 3
    long_run = True

    def start(self, draw):
        return (1,)

    def arrive(self, t, state, draw):
        return ()

    def observe(self, t, state, arrival, option):
        return {"order": option, "stock": state[0]}

    def must_accept(self, t, state, arrival):
        return True

    def step(self, state, arrival, option, draw):
        stock = ops.minimum(state[0] + option, 4)
        sold = ops.minimum(stock, draw.outcome("demand", draw.integer(0, 2)))
        return (stock - sold,), sold - 0.1 * stock, False


@dataclass(frozen=True, kw_only=True)
class Taxed(kit.Wrapper):
    rate: float = 0.5

    Holdings = kit.Wrapper.Holdings

    def step(self, state, arrival, option, t, draw):
        state, reward, done = super().step(state, arrival, option, t, draw)
        return state, (1 - self.rate) * reward, done

    def caveats(self):
        return [*super().caveats(), "It is taxed."]


class Stays(kit.Inputs):
    inputs = ("start", "nights", "guest", "value")
    time_inputs = ("start",)
    length_input = "nights"
    label_inputs = ("guest",)
    may_be_cancelled = True
    goes_by_date = True

    def label_number(self, name, label):
        return float(len(label))

    def start_of(self, values):
        return values[0]

    def length_between(self, start, end):
        return super().length_between(start, end)


class Book:
    optional_keys = ("last",)

    def __init__(self):
        self.state, self.terms = {"held": 0.0, "last": None}, {"unit": "night"}

    def decide(self, values, uniform):
        _, self.receipt, guest, _ = values
        self.state = {"held": self.state["held"] + self.receipt, "last": guest}
        return True

    def price(self, values):
        return 0.0

    def give_back(self, receipt):
        self.state = self.state | {"held": self.state["held"] - receipt}

    def last_change(self):
        return self.state, {}

    def price_list(self, today):
        return [{"start": "2024-03-01", "booked": self.state["held"], "capacity": 9, "price": 7.0}]


class Nights(kit.Endless):
    def moments(self, rows):
        return rows[:, 0], rows[:, 0]

    def shortest_block(self, rows):
        return 2.0

    def ledger(self, learned):
        return Book()

    def simple_decisions(self, rows):
        return {"none": np.zeros(len(rows), dtype=bool)}

    def worth(self, rows):
        return np.where(np.isnan(rows[:, 4]), rows[:, 3], rows[:, 5])

    def freed_before(self, rows):
        return np.where(np.isnan(rows[:, 4]), len(rows), 1 + np.arange(len(rows)))

    def account(self, rows, answers):
        return kit.Account(answers * self.worth(rows), ~answers, {"guests": float(answers.sum())})

    def assumptions(self, rows):
        return ["Nobody leaves early."]


class Fitting(kit.Table):
    def with_rows(self, rows, trained=False):
        return replace(self.problem, rows=rows)


@dataclass(frozen=True, kw_only=True)
class Hostel(kit.EndlessProblem):
    Inputs = Stays
    Table = Fitting
    Endless = Nights

    def arrive(self, t, state, draw):
        return (draw(),)

    def observe(self, t, state, arrival):
        return arrival

    def step(self, state, arrival, accept):
        return state, accept * arrival[0], False


class Line(kit.LogitBasis):
    """Its features are written for tensors alone."""

    size, variable_count = 2, 1

    def __init__(self, problem, degree):
        self.observe, self.choices = problem.observe, kit.choices_of(problem)

    def as_variables(self, observed):
        return (1.0 * observed["value"],)

    def features(self, t, variables):
        return torch.stack([torch.ones_like(variables[0]), variables[0]], dim=-1)

    def fold(self, theta):
        return theta.reshape(1, 2)

    def logit(self, table, t, variables):
        return ops.lookup(table, 0 * t, 0) + ops.lookup(table, 0 * t, 1) * variables[0]


def line(problem, degree):
    return Line(problem, degree)


def ridge(fisher, gradient, radius, damping):
    return torch.linalg.solve(fisher + damping * torch.eye(len(fisher)), gradient).clamp(-radius, radius)


def parts_and_solving():
    problem = Stall(n=4)
    policy = fit(problem, folder="stall", curriculum__work=2, features__degree=3, features__kind="learned")
    assert len(policy.theta) == len(policy.feature_names) == 23 and "resized" in CALLED
    assert policy.summary["measure"] == "total" and policy.summary["upper_bound"] == 6
    assert isinstance(policy.summary["verdict"], list) and policy.summary["settings"]["npg.lr"] == 1.5
    assert policy.history[-1]["phase"] == "final" and policy.plot().axes[0].get_title() == "mine"
    stored = torch.load("stall/checkpoint.pt", weights_only=True)
    assert stored["progress"]["theta"].shape == (23,)

    best = onlineco.solve(problem)
    assert best.summary.keys() == {"value", "value_stderr", "measure", "states", "seconds"}
    assert best.decide(id=7, value=3) and best.decide(id=7, value=3) and best.state["state"] == [1]
    assert best.cancel(7) and not best.cancel(7) and best.state["state"] == [2]
    assert best.state["belongs_to"] == {"problem": "Stall", "cakes": 2}
    assert "too many" in refused(setattr, best, "state", {"state": [3]})
    assert pickle.loads(pickle.dumps(best)).state == best.state
    assert onlineco.solve(Stall(n=1), target=3).summary["value"] == 0.25

    rivals = {"best": best, "never": lambda t, state, arrival: False}
    scores = onlineco.evaluate(policy, rivals=rivals, episodes=16)
    assert scores["never"].mean == 0 and scores["best"].verdict
    assert onlineco.evaluate(rivals["never"], problem, target=1, episodes=16)["rule"].mean == 0
    assert onlineco.evaluate(problem, episodes=16)["all"].mean > 2
    assert "2" in command("solve release_3_program.py:Stall env.n=1 --save best.json")
    assert "0.25" in command("solve release_3_program.py:Stall env.n=1 --target 3")
    rows = "id,value,cancel\n1,3,\n1,,yes\n"
    answers = command("decide best.json --problem release_3_program.py:Stall --state state.json", rows)
    assert answers == "row,decision\n2,accept\n3,cancelled\n"
    assert json.loads(Path("state.json").read_text())["state"]["state"] == [2]


def targets_wrappers_and_the_long_run():
    aimed = fit(Stall(n=4), target=5, engine="torch", features__kind="polynomial", features__degree=1)
    assert aimed.summary["measure"] == "chance" and aimed.state["state"] == {"inner": [2], "earned": 0.0}
    assert aimed.chances(0, ((2,), 0.0), (3,)).shape == (2,) and aimed.problem == Stall(n=4)

    taxed = Taxed(inner=Stall(n=3))
    assert taxed.n == 3 and taxed.around(Stall(n=2)).n == 2 and taxed.input_names == ("value",)
    assert taxed.caveats() == ["There are 2 cakes.", "It is taxed."] and taxed.optimum() is None
    onlineco.solve(taxed).save("taxed.json")
    opened = onlineco.load_policy("taxed.json", problem=[Taxed, Stall])
    assert opened.decide(id="a", value=3) and opened.cancel("a")
    assert Taxed(inner=Knapsack(n=4, budget=1)).resized(8).inner.budget == 2

    shop = fit(Shop(n=8), npg__reach=3, features__degree=1, if_learned__npg__lr=0.5, features__kind="learned")
    assert shop.summary["measure"] == "per step" and shop.summary["settings"]["npg.lr"] == 0.5
    order = shop.decide()
    shop.report(demand=1)
    assert shop.state["state"] == [order]


def own_learners():
    own = fit(Stall(n=3), engine="torch", features__kind=line, npg__solver=ridge, npg__reuse_endings=True)
    assert own.theta.shape == (2,) and own.theta.any()
    rising = fit(Stall(n=3), engine="torch", features__kind=line, features__tuning="rising")
    assert rising.summary["settings"]["npg.damping"] == 0.01
    settings = BRIEF | {"engine": "torch", "features.kind": line, "iterations.warmup_check_every": 1}
    assert onlineco.fit(Stall(n=3), seconds=60, settings=settings).summary["settings"]["seconds"] == 60


def logs():
    days = [f"2024-01-{day:02},2024-01-{day + 2:02},Ann,10" for day in range(1, 21)]
    rows = [f"{row},2024-01-01,1" if k % 2 else f"{row},," for k, row in enumerate(days)]
    Path("stays.csv").write_text("\n".join(["start,end,guest,value,cancelled,fee", *rows]))
    hostel = fit(Hostel(n=2), "stays.csv", folder="hostel", engine="torch", data__zone="Europe/Lisbon")
    held_out = hostel.summary["held_out"]
    assert [x["mean"] for x in held_out["scores"]] == [22, 0]
    assert held_out["assumptions"] == ["Nobody leaves early."]
    assert held_out["figures"]["learned"] == {"guests": 4}
    assert hostel.decide(id=1, start="2024-03-01", end="2024-03-04", guest="Bo", value=5, cancelled=None)
    assert (hostel.state["held"], hostel.state["last"]) == (3, 2) and hostel.cancel(1)
    assert hostel.state["held"] == 0

    own = "--problem release_3_program.py:Hostel --state hostel.json"
    command(f"decide hostel {own}", "start,nights,guest,value\n2024-03-01,2,Bo,5\n")
    command(f"report hostel {own} --today 2024-02-01")
    assert "2024-03-01" in next(Path("hostel/report").rglob("*prices.csv")).read_text()

    hotel = Reservations(
        capacity={"single": 1, "double": 2},
        upgrades=["single", "double"],
        traits=["guest"],
        min_rate=1,
        turn_away_cost=50,
        turn_away_rates=None,
        pricing=None,
    )
    assert hotel.input_names[-2:] == ("kind", "guest") and onlineco.problems.Reservations is Reservations


if __name__ == "__main__":
    os.environ.setdefault("ONLINECO_CACHE", "cache")
    for part in (parts_and_solving, targets_wrappers_and_the_long_run, own_learners, logs):
        part()
    print(onlineco.__file__)
