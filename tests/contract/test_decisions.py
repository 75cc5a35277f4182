"""Options as values, several choices, a discount, and measures with limits."""

import enum
import functools
import itertools
import json
import pickle
from dataclasses import dataclass, replace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import KEY, ROOT, learn, sampler_of, untrained
from samples import Truck, sold
from scipy import optimize

import onlineco
from onlineco import UserError, kit
from onlineco.cli import main
from onlineco.compiler.engines import make_engine
from onlineco.contract.aim import Aim
from onlineco.contract.task import Task
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.simulator import Simulator
from onlineco.gym import ProblemEnv, ProblemVectorEnv
from onlineco.learning.branches import Branches
from onlineco.learning.budget import Budget
from onlineco.learning.limits import Keeper, Price
from onlineco.learning.progress import Progress
from onlineco.learning.recipe import Limits
from onlineco.learning.sampling import ESTIMATORS, Sampling
from onlineco.learning.twins import Twins
from onlineco.policies.features import learned_basis

QUICK = {"device": "cpu", "threads": 1, "log.episodes": 16, "log.final_episodes": 2048}
LOADS = [(a, b) for a in (0, 1, 2) for b in (0, 2) if a + b <= 3]


class SlowTruck(Truck):
    def step(self, stocks, arrival, option, draw):
        return super().step(json.loads(json.dumps(stocks)), arrival, option, draw)


def swept(values, discount, loads=lambda stocks: LOADS, part=1):
    """One step of value iteration, for the reward or, with part 2, for the lost sales."""

    def worth(stocks, load):
        outcomes = [sold(stocks, load, demands) for demands in itertools.product(range(3), range(2))]
        return np.mean([x[part] + discount * values[x[0]] for x in outcomes])

    return {stocks: max(worth(stocks, load) for load in loads(stocks)) for stocks in values}


def iterated(steps, discount, **named):
    values = dict.fromkeys(itertools.product(range(4), repeat=2), 0.0)
    for _ in range(steps):
        values = swept(values, discount, **named)
    return values[0, 0]


def topping_up(stocks):
    return [(1, 0 if stocks[1] else 2)]


def decided(policy, stocks):
    policy.state = {"state": list(stocks)}
    return [tuple(policy.decide())]


@pytest.mark.parametrize(
    ("problem", "discount", "steps"),
    [(Truck(n=6), None, 6), (Truck(n=6), 0.8, 6), (Truck(n=6, long_run=True), 0.8, 130)],
)
def test_solving_matches_value_iteration(problem, discount, steps, tmp_path):
    policy, best = onlineco.solve(problem, discount=discount), iterated(steps, discount or 1)
    assert policy.summary["value"] == pytest.approx(best, abs=1e-9)
    policy.save(tmp_path)
    scores = onlineco.evaluate(onlineco.load_policy(tmp_path, problem=Truck), episodes=20_000)
    assert scores["learned"].mean == pytest.approx(best, rel=0.01)
    assert scores["top up"].mean == pytest.approx(iterated(steps, discount or 1, loads=topping_up), rel=0.01)
    lost = iterated(steps, discount or 1, loads=topping_up, part=2) * (0.2 if problem.long_run else 1)
    assert scores.measures["top up"]["lost"].mean == pytest.approx(lost, rel=0.03)
    assert "lost" in repr(scores) and set(scores.as_json()["measures"]["top up"]["lost"]) >= {"low", "high"}


def test_solving_the_long_run_with_several_choices():
    gain = iterated(121, 1) - iterated(120, 1)
    assert onlineco.solve(Truck(n=6, long_run=True)).summary["value"] == pytest.approx(gain, abs=1e-9)


def test_a_discounted_target_is_one_for_the_discounted_total():
    @functools.cache
    def chance(t, stocks, earned):
        if t == 3:
            return float(earned >= -3.6)
        each = ([sold(stocks, x, d) for d in itertools.product(range(3), range(2))] for x in LOADS)
        return max(np.mean([chance(t + 1, x[0], earned + 0.5**t * x[1]) for x in own]) for own in each)

    found = onlineco.solve(Truck(n=3), target=-3.6, discount=0.5).summary["value"]
    assert found == pytest.approx(chance(0, (0, 0), 0.0), abs=1e-9) and 0.1 < found < 0.9


@pytest.mark.parametrize("estimator", ["undecided", "twins"])
def test_the_gradient_over_several_choices_is_that_of_the_value(engine, estimator):
    task = Task(Truck(n=3))
    basis = learned_basis(task, 2)
    theta, direction = np.random.default_rng(0).normal(size=(2, basis.size)) * 0.3

    def score(theta, t, stocks, choice, value, nails):
        amounts, flags = np.eye(2)[choice] * value, np.eye(5)[3 + value // 2 if choice else value]
        x = [*stocks, *np.eye(2)[choice], nails, value, *amounts, *flags, (3 - t) / 3, (3 - t) ** -0.5, 1]
        *z, linear = x @ theta[:-2].reshape(-1, 3)
        return linear + theta[-2:] @ (z + np.sqrt(np.square(z) + 1)) / 2

    def value(theta, t=0, stocks=(0, 0)):
        @functools.cache
        def onward(t, stocks):
            total, first = 0.0, np.exp([score(theta, t, stocks, 0, x, 0) for x in range(3)]) if t < 3 else []
            for nails, weight in enumerate(first):
                loads = [x for x in LOADS if x[0] == nails]
                second = np.exp([score(theta, t, stocks, 1, x[1], nails) for x in loads])
                for load, chance in zip(loads, weight / first.sum() * second / second.sum()):
                    outcomes = [sold(stocks, load, x) for x in itertools.product(range(3), range(2))]
                    total += chance * np.mean([x[1] + onward(t + 1, x[0]) for x in outcomes])
            return total

        return onward(t, stocks)

    program = Sampling(task, basis, KEY, estimator=ESTIMATORS[estimator])
    kind, size = (Branches, 128) if estimator == "undecided" else (Twins, 4096)
    source, slopes = sampler_of(kind, engine, program, size), []
    for iteration in range(30):
        batch = source(iteration, theta)
        variables, slope = (x.reshape(*x.shape[:-2], -1) for x in (batch.variables, batch.slope))

        def scores(theta, variables=variables):
            z = np.einsum("kvs,vh->ksh", variables, theta[:-5].reshape(-1, 3)) + theta[-5:-2]
            return z[..., 2] + (z[..., :2] + np.sqrt(z[..., :2] ** 2 + 1)) @ theta[-2:] / 2

        change = (scores(theta + 1e-5 * direction) - scores(theta - 1e-5 * direction)) / 2e-5
        slopes.append((slope * change).sum(axis=0).mean() * (3 if estimator == "undecided" else 6))
    exact = (value(theta + 1e-5 * direction) - value(theta - 1e-5 * direction)) / 2e-5
    error = np.std(slopes) / 30**0.5
    assert np.mean(slopes) == pytest.approx(exact, abs=4 * error) and abs(exact) > 12 * error


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("truck")
    settings = QUICK | {"iterations.final": 40}
    return learn(Truck(n=200, long_run=True), discount=0.8, folder=folder, settings=settings), folder


def test_a_discounted_long_run_is_learned_and_decides_in_values(trained):
    policy = onlineco.load_policy(trained[1], problem=Truck)
    table = {stocks: decided(policy, stocks) for stocks in itertools.product(range(4), repeat=2)}
    assert {x for (x,) in table.values()} <= set(LOADS)
    assert iterated(100, 0.8, loads=table.get) == pytest.approx(iterated(100, 0.8), rel=0.005)
    assert trained[0].summary["measure"] == "discounted total" and not any(
        "steps" in x for x in policy.feature_names
    )

    policy.state = {"state": [0, 0]}
    first = policy.decide(id=1)
    policy.report(nails=0, screws=1)
    assert policy.state["state"] == list(sold((0, 0), first, (0, 1))[0])
    again = onlineco.load_policy(trained[1], problem=Truck)
    again.state = json.loads(json.dumps(policy.state))
    assert again.decide(id=1).nails == first.nails and pickle.loads(pickle.dumps(first)) == first
    legends = [axes.get_legend().get_texts()[0].get_text() for axes in policy.plot().axes]
    assert [text.partition(" = ")[0] for text in legends] == ["nails", "screws"]


def test_the_commands_speak_in_values(trained, stream, capsys):
    name = f"{ROOT}/tests/samples.py:Truck"
    main(["solve", name, "env.n=6", "--discount", "0.8"])
    assert f"discounted reward is {iterated(6, 0.8):.9g}" in capsys.readouterr().out
    main(["evaluate", str(trained[1]), "--problem", name, "--discount", "0.5", "--json"])
    found = {x["rule"]: x["mean"] for x in json.loads(capsys.readouterr().out)["scores"]}
    assert found["top up"] == pytest.approx(iterated(40, 0.5, loads=topping_up), rel=0.01)
    policy = onlineco.load_policy(trained[1], problem=Truck)
    assert stream(policy, ["id", "1"], "--problem", name) == ["{},{}".format(*policy.decide())]


def test_the_engines_agree(trained):
    task = Aim(discount=0.8).task(Truck(n=4, long_run=False))
    basis = learned_basis(task, 2)
    theta = np.random.default_rng(0).normal(size=basis.size)
    first, *others = (
        Simulator(make_engine(name, "cpu"), Evaluation(task, basis, KEY), 32, lanes=32).results(theta)
        for name in ("numba", "torch", "nvrtc")
    )
    assert first["measure lost"].std() > 0
    for found, name in itertools.product(others, first):
        assert found[name] == pytest.approx(first[name], rel=1e-5)


def test_the_interpreter_makes_several_choices_too(untaught):
    settings = QUICK | {"iterations.final": 16, "npg.batch_size": 96, "log.final_episodes": 16}
    policy = learn(SlowTruck(n=4, long_run=True), discount=0.5, settings=settings)
    table = {stocks: decided(policy, stocks) for stocks in itertools.product(range(4), repeat=2)}
    assert iterated(40, 0.5, loads=table.get) == pytest.approx(iterated(40, 0.5), rel=0.05)
    scores = onlineco.evaluate(policy, episodes=256)
    assert scores["top up"].mean == pytest.approx(iterated(40, 0.5, loads=topping_up), rel=0.05)
    lost = 0.5 * iterated(40, 0.5, loads=topping_up, part=2)
    assert scores.measures["top up"]["lost"].mean == pytest.approx(lost, rel=0.25)


class Mode(enum.Enum):
    SLOW, FAST = 1, 2


@dataclass(frozen=True, kw_only=True)
class Picking(onlineco.Problem):
    """Just one value pays."""

    kind: str = "amounts"

    @property
    def options(self):
        return LISTS[self.kind]

    def step(self, state, arrival, option):
        return state, 1.0 if option == self.options[1] else 0.0, False


LISTS = {
    "amounts": np.linspace(-1, 1, 11),
    "labels": ["rail", "=road", "air, fast"],
    "mixed": [None, 2, "all"],
    "pairs": [(0, 1), (1, 0.5), (2, 2)],
    "modes": list(Mode),
}


@pytest.mark.parametrize("kind", LISTS)
def test_any_values_can_be_listed(kind, stream):
    policy, best = onlineco.solve(problem := Picking(n=2, kind=kind)), LISTS[kind][1]
    assert policy.decide(id=1) == best == policy.decide(id=1)
    rivals = {"same": lambda t, state, arrival: best, "once": lambda t, state, arrival: problem.options[t]}
    scores = onlineco.evaluate(policy, rivals=rivals, episodes=16)
    assert [scores[x].mean for x in ("learned", "same", "once")] == [2, 2, 1]
    written = {"amounts": "-0.8", "labels": "'=road", "mixed": "2", "modes": "FAST"}
    if kind in written:
        assert stream(policy, ["id", "1"], "--problem", f"{__file__}:Picking") == [written[kind]]
    with pytest.raises(UserError, match="not among the options"):
        onlineco.evaluate(lambda t, state, arrival: 0.1 + t, problem, episodes=16)


@pytest.mark.parametrize(("kind", "recipe"), [("labels", "fast"), ("amounts", "fast"), ("pairs", None)])
def test_the_policy_sees_the_values(kind, recipe):
    settings = QUICK | {"recipe": recipe, "iterations.final": 25, "mode": "direct"}
    assert learn(Picking(n=2, kind=kind), settings=settings).decide() == LISTS[kind][1]


@dataclass(frozen=True, kw_only=True)
class Tied(onlineco.Problem):
    size: int = 4
    is_by_choice: bool = False

    @property
    def options(self):
        return dict.fromkeys("abc", range(self.size))

    def eligible(self, t, state, arrival, option):
        if self.is_by_choice:
            return {"b": option.b > option.a, "c": option.c == 2, "a": option.a < 2}
        return option.b > option.a and option.c == 2

    def observe(self, t, state, arrival, option):
        return {name: {"own": x} for name, x in zip("abc", option)} | {"all": sum(option)}

    def step(self, state, arrival, option):
        return state, option.a, False


def test_a_tie_holds_whichever_values_come_first():
    for problem, highest in ((Tied(n=99), 2), (Tied(n=99, size=20, is_by_choice=True), 1)):
        policy = untrained(problem, seed=1)
        taken = {policy.decide() for _ in range(99)}
        assert all(a < b and c == 2 for a, b, c in taken) and max(taken).a == highest
        assert not any(name.startswith(("a.", "choice is")) for name in policy.feature_names)
    assert onlineco.solve(Tied(n=1)).decide() == (2, 3, 2)
    with pytest.raises(UserError, match="while the later choices have their first values"):
        onlineco.check_problem(Tied(n=50, size=11))


def test_a_wrapper_speaks_in_values_too():
    @dataclass(frozen=True, kw_only=True)
    class Tolled(kit.Wrapper):
        def step(self, state, arrival, option, t, draw):
            state, reward, done = super().step(state, arrival, option, t, draw)
            return state, reward + 3 * (option == "rail"), done

    policy = onlineco.solve(Tolled(inner=Picking(n=2, kind="labels")))
    assert (policy.summary["value"], policy.decide()) == (6, "rail")


def test_gymnasium_takes_places_and_gives_the_measures():
    check_env(environment := ProblemEnv(Truck(n=5)), skip_render_check=True)
    assert environment.action_space == gymnasium.spaces.MultiDiscrete([3, 2])
    several = ProblemVectorEnv(Truck(n=5), 4000)
    several.reset(seed=0)
    observations, rewards, _, _, info = several.step(np.tile([1, 1], (4000, 1)))
    assert observations.shape == (4000, 3) and several.action_masks().shape == (4000, 5)
    assert rewards.mean() == pytest.approx(iterated(1, 1, loads=topping_up), rel=0.03)
    assert info["lost"].mean() == pytest.approx(1 / 3, rel=0.1)
    single = ProblemEnv(Picking(n=5, kind="labels"))
    single.reset(seed=0)
    assert [single.step(action)[1] for action in range(3)] == [0, 1, 0]


@dataclass(frozen=True, kw_only=True)
class Offers(onlineco.Problem):
    """With nothing to remember, the best rule takes an offer whose value beats the price of its risk."""

    inputs = ("value", "risk")

    def arrive(self, t, state, draw):
        return draw(), draw()

    def step(self, state, arrival, accept):
        if not accept:
            return state, 0, False
        return state, {"reward": arrival[0], "risk": arrival[1], "taken": 1}, False


def offers_under(price, of_taking=0.0):
    value, risk = np.meshgrid(*[(np.arange(1000) + 0.5) / 1000] * 2)
    return [10 * np.mean(x * (value > price * risk + of_taking)) for x in (value, risk, 1)]


def test_a_limit_is_kept_and_its_cost_is_known(tmp_path):
    def fit(folder, iterations):
        settings = QUICK | {"iterations.final": iterations, "log.final_episodes": 2**17}
        return learn(
            Offers(n=10), at_most={"risk": 1, "taken": 9}, folder=tmp_path / folder, settings=settings
        )

    price = optimize.brentq(lambda price: offers_under(price)[1] - 1, 0.1, 10)
    policy = fit("whole", 80)
    measures, scores = policy.summary["measures"], onlineco.evaluate(policy, seed=1)
    assert 0.98 < scores.measures["learned"]["risk"].mean < 1.005 and not policy.summary["verdict"]
    assert scores["learned"].mean > 0.99 * offers_under(price)[0]
    assert measures["risk"]["price"] == pytest.approx(price, rel=0.15) and measures["taken"]["price"] == 0
    fit("cut", 30)
    assert list(fit("cut", 80).theta) == list(policy.theta)
    table = tmp_path / "offers.csv"
    table.write_text("value,risk\n" + "0.9,0.05\n0.1,0.9\n" * 10)
    assert onlineco.evaluate(policy, data=table).measures["learned"]["risk"].mean == pytest.approx(0.25)


@pytest.mark.parametrize("seed", range(6))
def test_a_first_price_is_near_the_true_one_though_random_play_piles_up_stock(engine, seed):
    class Shop(onlineco.Problem):
        long_run, options = True, range(7)

        def start(self, draw):
            return 0

        def step(self, stock, arrival, ordered, draw):
            left = stock + ordered - draw.poisson(2.5)
            return max(left, 0), {"reward": -max(left, 0), "missing": max(-left, 0)}, False

    task, prices = Aim(at_most={"missing": 0.2}).task(Shop(n=2000)), np.zeros(1)
    program = Sampling(
        replace(task, prices=prices), learned_basis(task, 2), KEY._replace(seed=seed), run_length=4
    )
    Keeper(task, sampler_of(Twins, engine, program, 32), Progress(), Budget())
    # A newsvendor meets that limit between stocks of 3 and 4, where the price is P(D ≤ 3) / P(D > 3) = 3.1.
    assert 3.1 / 20 < prices[0] < 3.1 * 20


def test_a_price_that_is_far_off_gets_there_after_many_early_crossings():
    rule, price = Limits(), Price(0.0, 0.0, 0.0)
    for iteration in range(30):
        price = price.after((-1) ** iteration, iteration, rule)
    for iteration in range(30, 130):
        price = price.after(-6 - price.level, iteration, rule)
    assert price.level == pytest.approx(-6, abs=0.3)


def test_a_limit_that_cannot_be_met_is_called_so(short_search):
    policy = learn(Offers(n=10), at_most={"risk": -1}, settings=QUICK | {"iterations.final": 10})
    assert "The limit of -1 on risk is not met" in policy.summary["verdict"][0]
    assert "is exceeded by: learned" in " ".join(onlineco.evaluate(policy, episodes=64).notes)


def test_an_environment_is_limited_by_its_info(short_search):
    settings = QUICK | {"iterations.final": 25, "npg.batch_size": 64, "log.final_episodes": 16}

    class Risky(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            self.t = 0
            return 0, {}

        def step(self, action):
            self.t += 1
            return self.t % 4, action * self.t, self.t == 4, False, {"cost": action}

    policy = learn(Risky, at_most={"cost": 2}, discount=0.9, settings=settings)
    assert [policy.decide(t) for t in range(4)] == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("problem", "arguments", "message"),
    [
        (Truck(n=5), {"at_most": {"late": 1}}, "late, which `step` does not give; its measures are lost"),
        (Picking(n=5), {"at_most": {"late": 1}}, 'give it as {"reward"'),
        (Truck(n=5), {"discount": 1.5}, "discount"),
        (Truck(n=5, long_run=True), {"discount": 0.99999}, "at most 0.9999"),
        (Truck(n=5), {"settings": {"recipe": None}}, "several choices need learned features"),
        (replace(Tied(n=5), size=0), {}, "the options for a must be a list of values"),
        (type("Odd", (Picking,), {"options": {"a b": [1, 2]}})(n=5), {}, "its name cannot be 'a b'"),
        (type("Odd", (Picking,), {"options": [1, 2, 1]})(n=5), {}, "a value twice"),
    ],
)
def test_what_has_no_meaning_is_refused(problem, arguments, message):
    with pytest.raises(UserError, match=message):
        learn(problem, **arguments)
