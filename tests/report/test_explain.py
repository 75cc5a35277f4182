"""An explanation plays as it reads, and says truly what it loses."""

import math
import re
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import untrained

import onlineco
from onlineco import UserError
from onlineco.cli import main
from onlineco.problems import Reservations
from onlineco.report.portrait import panels_of


@dataclass(frozen=True, kw_only=True)
class Stall(onlineco.Problem):
    inputs = ("offer",)

    def start(self, draw):
        return 4

    def arrive(self, t, cakes, draw):
        return draw.integer(1, 9)

    def step(self, cakes, offer, accept):
        return cakes - accept, accept * offer, accept and cakes == 1


def as_read(text):
    """From the printed words alone: a function from the variables to the action."""
    cases = re.findall(r"^ *<?\d+%  (.+?) +if (.+)$", text, re.M)

    def action(variables):
        def holds(condition):
            for name in sorted(variables, key=len, reverse=True):
                condition = condition.replace(name, repr(variables[name]))
            return eval(condition.replace(" = ", " == ").replace("≤", "<="))

        (found,) = (action for action, condition in cases if holds(condition))
        return found

    return action


def test_the_stated_loss_is_that_of_the_printed_rule(tmp_path, capsys):
    policy = onlineco.solve(Stall(n=12))
    explanation = policy.explain(leaves=4)
    action, values = as_read(str(explanation)), np.zeros(5)
    for left in range(1, 13):  # its exact value, by recursion
        later = values.copy()
        for cakes in range(1, 5):
            takes = [
                action({"cakes": cakes, "offer": x, "steps left": left}) == "accept" for x in range(1, 10)
            ]
            values[cakes] = np.where(takes, np.arange(1, 10) + later[cakes - 1], later[cakes]).mean()
    loss, stated = policy.summary["value"] - values[-1], explanation.scores["explanation"]
    assert explanation.leaves <= 4 and 0 < explanation.loss < 0.03
    assert stated.gain == pytest.approx(loss, abs=stated.gain_high - stated.gain_low)
    played = onlineco.evaluate(explanation.rule, Stall(n=12), episodes=2**14)["rule"]
    assert played.mean == pytest.approx(values[-1], abs=played.high - played.low)
    policy.save(tmp_path)
    main(["explain", str(tmp_path), "--leaves", "1", "--problem", f"{__file__}:Stall"])
    assert re.search(r"100%  (accept|decline)  always", capsys.readouterr().out)


def test_the_picture_shows_the_action_over_what_matters_most():
    @dataclass(frozen=True, kw_only=True)
    class Door(onlineco.Problem):
        """It pays to let in a guest whose tip beats the wait, whatever the weather."""

        long_run, inputs = True, ("weather", "wait", "tip")

        def arrive(self, t, state, draw):
            return draw.integer(0, 4), draw.integer(0, 4), draw.integer(0, 4)

        def step(self, state, guest, accept):
            return state, accept * (guest[2] - guest[1] - 0.5), False

    (panel,) = panels_of(onlineco.solve(Door(n=50))._saved, None)
    cells = dict(zip((panel.x_label, panel.y_label), np.meshgrid(panel.x, panel.y)))
    assert (np.array(panel.names)[panel.values.astype(int)] == "accept").tolist() == (
        cells["tip"] > cells["wait"]
    ).tolist()


@pytest.mark.parametrize(("leaves", "message"), [(12, "list of prices"), (math.inf, "leaves must be")])
def test_what_cannot_be_explained_says_why(leaves, message):
    with pytest.raises(UserError, match=message):
        untrained(Reservations(capacity=1)).explain(leaves)
