"""What first happens after the opening check is Python's too, or the run goes on in the interpreter."""

import collections
import functools
import itertools
import math
import time
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import learn

import onlineco
from onlineco import UserError, ops
from onlineco.contract.task import Task
from onlineco.core import watchdog
from onlineco.evaluation.playable import check_code, playable
from onlineco.language import arithmetic, library, machine, substitutes

problem = dataclass(frozen=True, kw_only=True)
BRIEF = {"mode": "direct", "iterations.final": 3, "log.episodes": 16, "log.final_episodes": 16}
COUNTS = collections.Counter([0])


def always(t, state, arrival):
    return True


def host_of(function):
    """`function(is_late)` is the reward, and only the last step is late."""

    @problem
    class Host(onlineco.Problem):
        def step(self, state, arrival, accept, t):
            return state, function(t == self.n - 1) if accept else 0, False

    return Host(n=300)


@dataclass
class Account:
    level: int

    @functools.cached_property
    def opening(self):
        return self.level

    def __iadd__(self, amount):
        self.level += amount
        return self


def own_iadd(is_late):
    one = same = Account(0)
    if is_late:
        one += 5
    return same.level


def cached(is_late):
    first = (account := Account(0)).opening
    account.level += 5 * is_late
    return account.opening - first


def array_in_place(is_late):
    stock = before = np.array([1.0 * is_late, 0.0])
    stock += is_late
    return float(stock.sum() - before.sum()) + 1


def spent_zip(is_late):
    pairs = zip([1, 2], [3, 4])
    return sum(a for a, _ in pairs) + (sum(b for _, b in pairs) if is_late else 0)


def catching(is_late):
    try:
        return [1][is_late]
    except IndexError:
        return 7


def forgotten_scalars(is_late):
    """NumPy adds two flags as `or` does, and the loop forgets whose they are."""
    flag = np.array([1, int(is_late)]).all()
    for _ in range(1 + is_late):
        flag = flag & True
    return int(flag + flag)


CASES = {
    "own +=": own_iadd,
    "a cached property": cached,
    "an array's +=": array_in_place,
    "a spent zip": spent_zip,
    "except": catching,
    "NumPy's flags": forgotten_scalars,
    "an overflow": lambda is_late: (10**7 if is_late else 1) ** 3 // 10**18,
    "a long shift": lambda is_late: 12345 >> (64 if is_late else 2),
    "wholes among reals": lambda is_late: [0.0, 2**53 + 1][is_late] % 2,
    "a tilde": lambda is_late: ~is_late,
    "NaN": lambda is_late: int(np.isnan(np.max([50.0, math.nan if is_late else 1.0]))),
    "fsum": lambda is_late: int(math.fsum([0.1 * is_late] * 10) >= 1),
    "np.sum": lambda is_late: int(np.sum([0.1 * is_late] * 10) >= 1),
    "sum": lambda is_late: int(sum([0.1 * is_late] * 10) >= 1),
    "gamma": lambda is_late: int(math.gamma(5 if is_late else 1.5)),
    "a text": lambda is_late: len(str(776 + is_late).strip("7")),
    "a Counter": lambda is_late: COUNTS[int(is_late)],
    "three arguments": lambda is_late: pow(2 + is_late, 3, 7),
    "a keyword": lambda is_late: round(1000 * np.std([1.0 * is_late, 2.0], ddof=1)),
    "accumulate": lambda is_late: list(itertools.accumulate([9 * is_late, 5], max))[-1],
    "a narrow table": lambda is_late: int(np.array([1, 100], np.int8)[int(is_late)] * np.int8(2)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_a_late_step_earns_what_python_says(name):
    function = CASES[name]
    scores = onlineco.evaluate(always, host_of(function), episodes=2, device="cpu")
    assert scores["rule"].mean == 299 * function(False) + function(True)


@problem
class Counting(onlineco.Problem):
    """Once the two lists are one, nothing more is earned."""

    def start(self, draw):
        return {"stock": [0], "counted": [0]}

    def step(self, state, arrival, accept, t):
        if t == 250:
            state["counted"] = state["stock"]
        state["stock"][0] += accept
        return state, state["stock"][0] - state["counted"][0], False


@pytest.mark.parametrize("in_a_folder", [False, True])
def test_a_run_that_meets_an_alias_goes_on_in_the_interpreter(in_a_folder, tmp_path, capsys, untaught):
    fit = functools.partial(learn, Counting(n=260), folder=tmp_path if in_a_folder else None, settings=BRIEF)
    policy = fit()
    assert "kept in two places" in capsys.readouterr().out
    assert onlineco.evaluate(policy, episodes=2, rivals={"all": always})["all"].mean == 250 * 251 / 2
    if in_a_folder:
        assert fit().theta.tolist() == policy.theta.tolist() and "already finished" in capsys.readouterr().out
    with pytest.raises(UserError, match=r"`solve` needs a problem that compiles.*two places"):
        onlineco.solve(Counting(n=260))


def sample(x):
    queue = [x, 3, 1]
    queue.sort()
    queue.append(x // 2)
    return sum(queue) + queue[0] * (x > 4) + 2 * queue[-1] + min(queue[1:])


def wrong_branch(self, condition, if_true, if_false, right=machine.Machine.branch):
    is_sorting = len(self.site) > 3
    return right(
        self,
        ~condition if is_sorting and isinstance(condition, ops.Symbolic) else condition,
        if_true,
        if_false,
    )


def wrong_division(operation, a, b, of_numpy, right=arithmetic._divided):
    return right(operation, a + 1, b, of_numpy)


PLANTED = {
    "a substitute": lambda patch: patch.setitem(substitutes.FUNCTIONS, sum, library.product),
    "a method": lambda patch: patch.setitem(substitutes.OF_SEQUENCES, "append", library.add_first),
    "a merge": lambda patch: patch.setattr(machine.Machine, "branch", wrong_branch),
    "an operator": lambda patch: patch.setattr(arithmetic, "_divided", wrong_division),
    "an extreme": lambda patch: patch.setitem(substitutes.FUNCTIONS, min, library.greatest),
}


@pytest.mark.parametrize("chance", [1, 1e-4], ids=["before training", "during it"])
@pytest.mark.parametrize("fault", PLANTED)
def test_a_fault_in_the_compiler_is_caught(fault, chance, monkeypatch, capsys, untaught):
    @problem
    class Seldom(onlineco.Problem):
        def step(self, state, arrival, accept, draw):
            x = 5 + 2 * draw.integer(0, 1)
            return state, sample(x) if draw.chance(chance) else 0.5 * accept * draw(), False

    PLANTED[fault](monkeypatch)
    monkeypatch.setattr("onlineco.experiment.trainer.in_python_if_need_be", lambda work: work(None))
    if chance == 1:
        assert "in Python, but" in playable(Task(Seldom(n=20))).obstacle
        return
    check_code(Task(Seldom(n=20)))
    with pytest.raises(UserError, match=r"`step` gives .* in Python, but"):
        learn(Seldom(n=20), settings=BRIEF | {"iterations.final": 20})


def test_the_solver_replays_its_rare_outcomes(monkeypatch):
    @problem
    class Seldom(onlineco.Problem):
        def step(self, state, arrival, accept, draw):
            return state, sample(7 if draw.chance(0.5) else 5) if draw.chance(1e-9) else 0, False

    assert onlineco.solve(Seldom(n=1)).summary["value"] == pytest.approx(1e-9 * (sample(5) + sample(7)) / 2)
    PLANTED["a substitute"](monkeypatch)
    with pytest.raises(UserError, match="in Python, but"):
        onlineco.solve(Seldom(n=1))


def test_a_baseline_takes_a_late_path_while_it_is_scored_beside_a_policy(untaught):
    def late(t, state, arrival):
        if t == 299 and arrival > 0.99:
            return arrival < 0
        return t >= 0

    @problem
    class Host(onlineco.Problem):
        def arrive(self, t, state, draw):
            return draw()

        def step(self, state, arrival, accept):
            return state, accept, False

        def baselines(self):
            return {"late": late}

    policy = learn(Host(n=300), settings=BRIEF | {"log.final_episodes": 20_000})
    assert policy.summary["reference_value"] == pytest.approx(299.99, abs=0.005)


def test_an_endless_loop_in_the_interpreter_is_stopped(monkeypatch):
    def endless(is_late):
        try:
            while is_late:
                time.sleep(0.01)
        except Exception:
            return 1
        return 0

    monkeypatch.setattr(watchdog, "PATIENCE", 1.0)
    with pytest.raises(UserError, match=r"test_late_paths.py, line \d+: this did not end"):
        onlineco.evaluate(always, host_of(endless), episodes=2)


@problem
class Shelf(onlineco.Problem):
    """Its state has all that may change in place."""

    inputs, options = ("item",), ["keep", "drop"]

    def start(self, draw):
        return np.zeros((2, 2), dtype=int), set(), collections.OrderedDict()

    def arrive(self, t, state, draw):
        return draw.choice([3, 5, 8], p=[0.5, 0.25, 0.25])

    def step(self, state, item, option):
        counts, seen, kept = state
        counts[int(option == "keep"), item % 2] += 1
        is_new = item not in seen and option == "keep"
        if is_new:
            seen.add(item)
            kept[item] = counts.sum()
        return state, item * is_new, False


def test_arrays_sets_and_dictionaries_are_solved_decided_and_stored(tmp_path):
    policy = onlineco.solve(Shelf(n=3))
    assert policy.summary["value"] == pytest.approx(3 * (1 - 0.5**3) + 13 * (1 - 0.75**3))
    assert [policy.decide(item=x) for x in (8, 3)] == ["keep", "keep"]
    assert policy.state["state"] == [[[0, 0], [1, 1]], [3, 8], {"8": 1, "3": 2}]
    policy.save(tmp_path)
    other = onlineco.load_policy(tmp_path, problem=Shelf)
    other.state = policy.state
    assert other.decide(item=5) == "keep" and list(other.state["state"][2]) == ["8", "3", "5"]


def test_the_run_says_what_it_understood(capsys):
    @problem
    class Bandit(onlineco.Problem):
        options = range(3)

        def start(self, draw):
            return {"chances": [draw() for _ in range(3)], "pulls": 0}

        def step(self, state, arrival, arm, draw):
            return state, draw.chance(state["chances"][arm]), False

    learn(Bandit(n=5), discount=0.9, settings=BRIEF | {"iterations.final": 0})
    assert (
        "It decides among 0, 1, 2.\nThe policy sees chances (3 numbers), pulls, and the time.\n"
        "It maximises the total reward of 5 steps, discounted by 0.9 a step.\n"
    ) in capsys.readouterr().out
