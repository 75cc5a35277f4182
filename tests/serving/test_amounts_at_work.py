"""A policy with amounts decides, records, streams, explains and exports."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT, learn, untrained
from served import beside_its_export
from supply import Courier, Kiosks, Regulator, SlowCourier, Tanks

import onlineco
from onlineco import UserError

BRIEF = {"device": "cpu", "log.episodes": 16, "log.final_episodes": 16, "iterations.final": 0, "threads": 1}


def any_policy(problem, spread=1.0):
    saved = (learn(problem, settings=BRIEF) if type(problem) is SlowCourier else untrained(problem))._saved
    return onlineco.Policy(replace(saved, theta=np.random.default_rng(0).normal(0, spread, len(saved.theta))))


def numbers_in(answer):
    if isinstance(answer, list):
        return [x for part in answer for x in numbers_in(part)]
    return [len(answer) if isinstance(answer, str) else answer]


@pytest.mark.parametrize("problem", [Regulator(n=30), Kiosks(n=9, count=12, is_whole=True), Courier(n=30)])
def test_an_exported_file_decides_alike_and_within_the_range(tmp_path, problem):
    answers, exported, *_ = beside_its_export(any_policy(problem, 0.4), tmp_path / "rule.py", 60)
    assert len(set(map(str, answers))) > 9
    assert numbers_in(exported) == pytest.approx(numbers_in(answers), abs=1e-3)
    if type(problem) is Kiosks:
        assert set(numbers_in(answers)) <= set(range(21)) and type(exported[0][0]) is int


@pytest.mark.parametrize("kind", [Courier, SlowCourier])
def test_it_records_repeats_and_stores(tmp_path, kind):
    any_policy(kind(n=9)).save(tmp_path)

    def loaded(**more):
        return onlineco.load_policy(tmp_path, problem=kind, state=tmp_path / "state.json", **more)

    first = loaded().decide(1.9, id="a")
    again = loaded(seed=1).decide(1.9, id="a")
    assert first.vehicle == "van" and 0 <= first.speed <= 10 and (first.stops >= [0, 5]).all()
    assert (again.speed, list(again.stops)) == (first.speed, list(first.stops))
    assert loaded().record({"speed": 2.5, "vehicle": "bike", "stops": [0, 9]}, 0.3).speed == 2.5
    for decision, words in (
        ((10.5, "van", [1, 6]), "speed must be any amount from 0 to 10"),
        ((1, "van", [1.5, 6]), "stops must be 2 whole numbers"),
        ((1, "van", [1]), "needs 2 numbers for stops"),
        ((np.nan, "van", [1, 6]), "needs a number for speed"),
        ((1, "bike", [1, 6]), "does not allow"),
    ):
        with pytest.raises(UserError, match=words):
            loaded().record(decision, 1.9)
    assert np.ravel(loaded().state["state"]) == pytest.approx([first.speed + 2.5])


def test_an_outcome_is_reported_in_another_process(tmp_path):
    any_policy(Regulator(n=9)).save(tmp_path)
    one, other = (onlineco.load_policy(tmp_path, problem=Regulator, state=tmp_path / "s.json") for _ in "ab")
    move = one.decide()
    other.report(shock=0.25)
    assert np.ravel(one.state["state"]) == pytest.approx([move + 0.25])


def test_a_stream_reads_what_it_writes(stream):
    policy, options = any_policy(Courier(n=9)), ("--problem", f"{ROOT}/tests/supply.py:Courier")
    (answer,) = stream(policy, ["distance", "1.9"], *options)
    speed, vehicle, stops = answer.split(",", 2)
    own = policy.decide(1.9)
    assert (float(speed), vehicle, json.loads(stops.strip('"'))) == (
        pytest.approx(own.speed),
        "van",
        list(own.stops),
    )
    rows = ["distance,speed,vehicle,stops", '1,2.5,bike,"[1, 6]"', '1,11,bike,"[1, 6]"']
    assert stream(policy, rows, "--record", "--keep-going", *options) == ['2.5,bike,"[1, 6]"', "error,,"]


def test_an_explanation_and_a_picture():
    policy = learn(Tanks(n=500), settings=BRIEF | {"iterations.final": 100})
    explanation = policy.explain(leaves=2)
    level = float(str(explanation).partition("order up to ")[2].split()[0])
    assert level == pytest.approx(12, abs=0.5) and "− fill.level" in str(explanation)
    assert explanation.scores["explanation"].mean == pytest.approx(-12, rel=0.01)
    assert "fill.level" in {axes.get_ylabel() for axes in policy.plot().axes}
    mixed = str(any_policy(Courier(n=9)).explain(leaves=2))
    assert "vehicle = " in mixed and "stops[1] is rounded to a multiple of 1," in mixed
