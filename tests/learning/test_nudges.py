"""Learning real amounts, against closed forms."""

from dataclasses import dataclass, replace

import gymnasium
import numpy as np
import pytest
from helpers import KEY, assert_mean_is, learn
from supply import Courier, Kiosks, Regulator, SlowCourier, SlowKiosks, Tanks

import onlineco
from onlineco import Amount, Problem, UserError
from onlineco.compiler.trace import walk
from onlineco.contract.task import Task
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.simulator import traced
from onlineco.gym import ProblemEnv, ProblemVectorEnv
from onlineco.learning.nudges import Nudges
from onlineco.learning.recipe import FAMILIES
from onlineco.learning.sampling import Sampling
from onlineco.policies.features import FeatureSet

QUICK = {"device": "cpu", "log.episodes": 16, "log.final_episodes": 16, "iterations.final": 80}
LEARNED = FeatureSet("learned", None)


def value_of(policy, problem=None, episodes=4096):
    return onlineco.evaluate(policy, problem, episodes=episodes)["learned"].mean


@dataclass(frozen=True, kw_only=True)
class TwoMoves(Regulator):
    long_run = False

    def start(self, draw):
        return draw.uniform(0, 2)


def test_the_gradient_is_the_exact_one(engine):
    """With u = kx + c, the two steps cost x² + u² and then y² + (ky + c)², where y = x + u + noise."""
    task, noise, k, c = Task(TwoMoves(n=2)), 0.004, -0.3, 0.5
    basis, recipe = (
        LEARNED.basis(task),
        FAMILIES["amounts"].changed("nudging", noise=noise, least_noise=noise),
    )
    theta, per_score = np.zeros(basis.size), 12 * 0.03
    theta[basis.names.index("option: state, into the score")] = k / per_score
    theta[basis.names.index("option: 1, into the score")] = c / per_score

    def value(k, c):
        square, u_square = 4 / 3, k * k * 4 / 3 + 2 * k * c + c * c
        y, y_square = 1 + k + c, (1 + k) ** 2 * square + 2 * (1 + k) * c + c * c + 1
        return -(square + u_square + y_square + k * k * y_square + 2 * k * c * y + c * c)

    exact = [(value(k + a, c + b) - value(k - a, c - b)) / 2e-6 for a, b in 1e-6 * np.eye(2)]
    sampler = Nudges(engine, Sampling(task, basis, KEY), recipe)
    batches = (sampler(iteration, theta) for iteration in range(60))
    sums = [((x.slope * x.variables[:, 0]).mean(), x.slope.mean()) for x in batches]
    assert_mean_is(np.array(sums) * task.n / (2 * 12 * noise), np.array(exact))


@pytest.mark.parametrize("discount", [None, 0.5])
def test_a_regulator_reaches_riccatis_solution(discount):
    policy, beta = learn(Regulator(n=1000), discount=discount, settings=QUICK), discount or 1
    p = max(np.roots([beta, 1 - 2 * beta, -1]))  # P = 1 + βP / (1 + βP)
    policy.simulate, gain = True, beta * p / (1 + beta * p)
    for x in (-1.5, 1.0):
        policy.state = {"state": x}
        assert policy.decide() == pytest.approx(-gain * x, abs=0.1)
    assert value_of(policy, episodes=2**15 if discount else 512) == pytest.approx(-p, rel=0.02)


def test_a_policy_for_three_kiosks_serves_fifty_with_the_same_code():
    few, many = Kiosks(n=2), Kiosks(n=2, count=50)
    policy = learn(few, settings=QUICK)
    assert value_of(policy, many) == pytest.approx(many.best(), rel=0.005)

    def size_of_code(count):
        task = Task(Tanks(n=9, count=count))
        return len(list(walk(traced(Evaluation(task, LEARNED.basis(task), KEY)).trace.statements)))

    assert size_of_code(1000) == size_of_code(2000)  # `step` has a loop, which is unrolled if it is short


@pytest.mark.parametrize("problem", [Courier(n=1), SlowCourier(n=1)], ids=["compiled", "interpreted"])
def test_amounts_follow_a_listed_choice(problem):
    policy = learn(problem, settings=QUICK | {"npg.batch_size": 128, "threads": 1})
    for distance, vehicle, speed in ((0.4, "bike", 2.4), (1.7, "van", 7.7)):
        option = policy.decide(distance)
        assert (option.vehicle, list(option.stops)) == (vehicle, [3, 7])
        assert option.speed == pytest.approx(speed, abs=0.5)


def test_rows_in_the_interpreter():
    policy = learn(
        problem := SlowKiosks(n=2),
        settings=QUICK | {"npg.batch_size": 128, "threads": 1},
    )
    assert policy._task.obstacle and "option.forecast" in policy._basis.variable_names
    assert value_of(policy, larger := replace(problem, count=9), 512) > 0.97 * larger.best()


@dataclass(frozen=True, kw_only=True)
class Gamble(Problem):
    options = Amount(0, 1)

    def step(self, state, arrival, stake, draw):
        return state, stake if draw.chance(0.4) else -stake, False


@dataclass(frozen=True, kw_only=True)
class Papers(Problem):
    """The best order is the forecast and 2 more, which meets the demand with the chance 3 / (3 + 2)."""

    inputs, options = ("forecast",), Amount(0, 3000)

    def arrive(self, t, state, draw):
        return draw.uniform(50, 150)

    def step(self, state, forecast, order, draw):
        left = order - forecast - draw.uniform(-10, 10)
        return state, -max(2 * left, -3 * left), False


class SlowPapers(Papers):
    def step(self, state, forecast, order, draw):
        try:
            return super().step(state, forecast, order, draw)
        finally:
            pass


@pytest.mark.parametrize("problem", [Papers(n=1), SlowPapers(n=1)], ids=["compiled", "interpreted"])
def test_a_range_that_is_twenty_times_too_wide_is_narrowed(problem):
    """Noise that stayed a share of the whole range would leave errors of 60 and more."""
    policy = learn(problem, settings=QUICK | {"npg.batch_size": 256, "threads": 1})
    assert [policy.decide(x) for x in (60, 100, 140)] == pytest.approx([62, 102, 142], abs=12)


def test_a_limit_and_a_target():
    problem = Kiosks(n=1)
    scores = onlineco.evaluate(learn(problem, at_most={"sent": 24}, settings=QUICK), episodes=2**16)
    assert scores.measures["learned"]["sent"].mean < 24.1 and scores["learned"].mean > 0.98 * problem.best(-1)
    # A stake loses on average, but just one of 0.5 or more can reach the target.
    policy = learn(Gamble(n=1), target=0.5, settings=QUICK)
    assert value_of(policy, episodes=2**16) == pytest.approx(0.4, abs=0.01)


@pytest.mark.parametrize("problem", [Kiosks(n=2), SlowKiosks(n=2)], ids=["compiled", "interpreted"])
def test_it_starts_from_a_rule(problem, change_recipes):
    change_recipes("start", round=128, judging_work=2**18)

    def wasteful(t, state, forecasts):
        return [2 * x - 2 for x in forecasts]  # which is held to 20

    policy = learn(problem, start=wasteful, settings=QUICK | {"iterations.final": 0, "threads": 1})
    assert policy.decide(5, 8, 13.5) == pytest.approx([8, 14, 20], abs=1.5)


def test_a_run_resumes_to_the_last_bit(tmp_path):
    def fit(folder, iterations):
        settings = QUICK | {"iterations.final": iterations}
        return list(learn(Regulator(n=1000), folder=tmp_path / folder, settings=settings).theta)

    assert fit("cut", 11) != fit("cut", 30) == fit("whole", 30)


@pytest.mark.parametrize("name", ["torch", "nvrtc"])
def test_every_engine_draws_the_same_batch(engine, name):
    from onlineco.compiler.engines import make_engine

    program = Sampling(task := Task(Kiosks(n=3)), basis := LEARNED.basis(task), KEY)
    theta, recipe = (
        np.random.default_rng(0).normal(size=basis.size) / 9,
        FAMILIES["amounts"].changed("batches", size=32),
    )
    own, other = (Nudges(x, program, recipe)(3, theta).slope for x in (engine, make_engine(name, "cpu")))
    assert own.any() and np.isclose(own, np.asarray(other), rtol=1e-3, atol=1e-3).mean() > 0.99


class Thermostat(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Box(np.float32([[-3, 0]]), np.float32([[3, 4]]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return (
            self.seen,
            -float(((action[0] - [2 * self.seen[1], 2 - self.seen[0]]) ** 2).sum()),
            True,
            False,
            {},
        )


def test_a_box_of_actions(tmp_path):
    import runpy

    policy = learn(
        Thermostat(), settings=QUICK | {"npg.batch_size": 256, "iterations.final": 40, "threads": 1}
    )
    policy.save(tmp_path)
    policy.export(tmp_path / "rule.py")
    seen = np.float32([0.5, -0.5])
    action = onlineco.load_policy(tmp_path).decide(seen)
    assert Thermostat.action_space.contains(action) and action[0] == pytest.approx([-1, 1.5], abs=0.3)
    assert runpy.run_path(str(tmp_path / "rule.py"))["decide"](seen) == pytest.approx(action[0], abs=1e-4)
    scores = onlineco.evaluate(policy, Thermostat(), rivals={"still": lambda seen: [[0, 2]]}, episodes=2000)
    assert scores["still"].mean == pytest.approx(-5 / 3, rel=0.1) and scores["random"].mean < -5

    endless = Thermostat()
    endless.action_space = gymnasium.spaces.Box(0, np.inf, (1,))
    with pytest.raises(UserError, match="need a finite range"):
        onlineco.fit(endless)


def test_a_problem_with_amounts_as_an_environment():
    env = ProblemEnv(Courier(n=2))
    (_, _, distance), _ = env.reset(seed=0)
    _, reward, *_ = env.step((np.array([1]), np.array([5.0, 3.2, 9.0])))
    assert reward == pytest.approx(-((distance + 1) ** 2 + 2 * (distance <= 1) + 2), rel=1e-5)
    many = ProblemVectorEnv(Regulator(n=5), 3)
    many.reset(seed=0)
    assert list(many.step([[-1.0], [0.0], [2.0]])[1]) == [-1, 0, -4]


@pytest.mark.parametrize(
    ("given", "named", "words"),
    [
        ((3, 3), {}, "nothing to choose"),
        ((5, 1), {}, "nothing to choose"),
        ((0.2, 0.8), {"whole": True}, "nothing to choose"),
        ((0, np.inf), {}, "finite range"),
        ((0, np.nan), {}, "finite range"),
        ((0, [1, 2]), {}, "lists if it has a size"),
        ((0, [1, 2]), {"size": 3}, "lists of 3"),
        ((0, 1), {"size": 0}, "size"),
    ],
)
def test_a_bad_range(given, named, words):
    with pytest.raises(UserError, match=words):
        Amount(*given, **named)


def test_what_amounts_cannot_do():
    def like(base, **members):
        return type("Mine", (base,), members)(n=3)

    def short(self, t, state, forecasts):
        return {"option": forecasts[:2]}

    def barring(self, t, state, arrival, option):
        return option.speed < 5

    with pytest.raises(UserError, match="too many numbers"):
        onlineco.solve(Regulator(n=9))
    with pytest.raises(UserError, match="needs 3 numbers"):
        onlineco.evaluate(lambda t, state, forecasts: 1.0, Kiosks(n=1))
    with pytest.raises(UserError, match="amounts need"):
        onlineco.fit(Regulator(n=9), settings={"npg.estimator": "twins"})
    for problem, words in (
        (like(Regulator, eligible=barring), "for listed options"),
        (like(Courier, eligible=barring), "None"),
        (like(Kiosks, observe=short), "must give 3 rows"),
        (
            like(Problem, options=Amount(0, 1, size=99), step=lambda self, s, a, x: (s, x[0], False)),
            "a row for each",
        ),
    ):
        with pytest.raises(UserError, match=words):
            onlineco.fit(problem)
