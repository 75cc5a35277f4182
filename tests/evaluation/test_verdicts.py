"""What a user learns of a policy: the verdict on a run, and scores beside rivals."""

import json
from dataclasses import dataclass

import pytest
from helpers import Sound, learn
from helpers import onlineco as command

import onlineco
from onlineco import UserError
from onlineco.problems import BinPacking, Knapsack, Secretary


def at_least(floor):
    return lambda t, state, arrival: (arrival[0] >= floor) | (t == 1)


def worth(floor):
    """Of `at_least` on Sound(n=2)."""
    return (1 - floor**2) / 2 + floor / 2


@dataclass(frozen=True, kw_only=True)
class Blind(Sound):
    """The policy cannot see the offer, so it earns a half. The second baseline earns 0.625."""

    def observe(self, t, state, arrival):
        return (1.0,)

    def baselines(self):
        return {"never": lambda *_: False, "half": at_least(0.5)}


@dataclass(frozen=True, kw_only=True)
class Die(Sound):
    def arrive(self, t, state, draw):
        return (draw.integer(1, 6),)


def test_a_run_says_which_baseline_it_loses_to(capsys):
    policy = learn(Blind(n=2), settings={"npg.batch_size": 32, "features.degree": 2})
    (line,) = policy.summary["verdict"]
    assert line.startswith("The policy loses to the baseline 'half', by 0.12")
    assert "loses to the baseline" in capsys.readouterr().out


def test_a_finite_problem_gets_its_gap_without_an_optimum_of_its_own():
    summary = learn(Die(n=3), settings={"npg.batch_size": 32, "features.degree": 2}).summary
    assert summary["optimal_value"] == pytest.approx(14 / 3)
    assert summary["gap"] == pytest.approx(14 / 3 - summary["value"])


@pytest.mark.parametrize(("iterations", "warnings"), [(2, 1), (400, 0)])
def test_a_run_says_if_it_was_still_improving(iterations, warnings):
    settings = {"mode": "direct", "iterations.final": iterations, "iterations.check_every": 2}
    verdict = learn(Secretary(n=10), settings=settings | {"npg.lr": 1}).summary["verdict"]
    assert sum("still improving" in line for line in verdict) == warnings


def test_rules_are_scored_on_the_same_draws_before_anything_is_trained():
    scores = onlineco.evaluate(
        at_least(0.5), Sound(n=2), rivals={"picky": at_least(0.55), "twin": at_least(0.5)}
    )
    rule, picky = scores["rule"], scores["picky"]
    assert rule.low < worth(0.5) < rule.high
    assert picky.verdict == "better" and picky.gain_low < worth(0.5) - worth(0.55) < picky.gain_high
    assert picky.gain_high - picky.gain_low < (rule.high - rule.low) / 2  # which only pairing can give
    assert scores["twin"].gain == 0 and "earns the same as: twin" in scores.notes[0]


def test_a_policy_for_the_mean_is_a_rival_for_a_target():
    """Waiting for a 6 wins with chance 1 − (5/6)³. The rule for the mean stops at a 5, and then at a 4."""
    for_six, for_mean = onlineco.solve(Die(n=3), target=6), onlineco.solve(Die(n=3))
    scores = onlineco.evaluate(for_six, rivals={"mean": for_mean})
    assert scores["learned"].mean == pytest.approx(91 / 216, abs=0.004)
    assert scores["mean"].mean == pytest.approx((1 + 4 / 6 * (1 + 3 / 6)) / 6, abs=0.004)
    with pytest.raises(UserError, match="'six': its target is 6"):
        onlineco.evaluate(for_mean, rivals={"six": for_six})


def test_a_rule_is_replayed_on_a_table(tmp_path):
    (tmp_path / "items.csv").write_text("size,value\n1,1\n1,5\n1,2\n1,7\n")
    rivals = {"first": lambda *_: True, "second": lambda t, *_: t == 1}
    scores = onlineco.evaluate(Knapsack(n=2, budget=1), data=tmp_path / "items.csv", rivals=rivals)
    packed = onlineco.evaluate(BinPacking(n=4, capacity=2), data=tmp_path / "items.csv")
    assert packed["Best Fit"].mean == -2
    assert (scores["first"].mean, scores["second"].mean, scores["second"].gain) == (1.5, 6, -4.5)


@pytest.mark.parametrize(
    ("rivals", "message"),
    [
        (
            {"mine": lambda t, state, x: [1, 0][2 + t]},
            r"'mine': test_verdicts.py, line \d+: IndexError",
        ),
        ({"mine": lambda t, state, x: state.cakes}, "'mine': .*no attribute 'cakes'"),
        ({"mine": lambda t, state, x: None}, "'mine': .*not None"),
        ({"mine": lambda t: True}, "'mine': .*takes 1 positional argument"),
        ({"half": at_least(0.4)}, "the name 'half' is taken"),
        ([at_least(0.4)], "a dictionary by name"),
    ],
)
def test_a_bad_rival_is_named(rivals, message):
    with pytest.raises(UserError, match=message):
        onlineco.evaluate(Blind(n=2), rivals=rivals)


def test_the_command_takes_rivals(tmp_path):
    onlineco.solve(Secretary(n=4)).save(best := tmp_path / "best.json")
    untrained = learn(Secretary(n=4), settings={"iterations.final": 0, "mode": "direct"})
    untrained.save(other := tmp_path / "other.json")
    scores = json.loads(command("evaluate", best, "--rival", other, "--json").stdout)["scores"]
    assert {x["rule"]: x["verdict"] for x in scores}[f"rival {other}"] == "better"
