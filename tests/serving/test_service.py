import io
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import COMMAND, ROOT, two_legs

from onlineco import UserError, load_policy, solve
from onlineco.cli import main
from onlineco.contract.task import Task
from onlineco.policies.features import FeatureSet
from onlineco.policies.saved import SavedPolicy
from onlineco.problems import BinPacking, Knapsack
from onlineco.serving.policy import Decider

BUDGET = 50


@pytest.fixture
def policy(tmp_path):
    """Accepts an item if it fits and its value is above three times its size."""
    problem, features = Knapsack(n=100_000, budget=BUDGET), FeatureSet("polynomial", 2)
    names = features.basis(Task(problem)).names
    theta = np.array([{"size": -3.0, "value": 1.0}.get(name, 0.0) for name in names])
    SavedPolicy(theta, features, Task(problem), ranges={"size": (0, 2)}).write(tmp_path / "policy.json")
    return tmp_path / "policy.json"


@pytest.fixture
def decide(policy, monkeypatch, capsys):
    def run(text, *options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"size,value\n{text}".encode())))
        main(["decide", str(policy), *map(str, options)])
        return capsys.readouterr().out.split()[1:]

    return run


def test_a_restart_does_not_hand_out_the_budget_again(decide, tmp_path):
    state = "--state", tmp_path / "state.json"
    assert decide("30,100\n", *state) == ["2,accept"]
    assert decide("30,100\n20,100\n", *state) == ["2,reject", "3,accept"]
    (tmp_path / "state.json").write_text('{"format": 1, "problem": "Knapsack", "state": {}}')
    with pytest.raises(SystemExit, match="state must hold"):
        decide("1,100\n", *state)


def test_a_second_process_decides_on_the_same_state(policy, decide, tmp_path):
    (tmp_path / "link.json").symlink_to(tmp_path / "state.json")
    command = [*COMMAND, "decide", policy, "--state", tmp_path / "state.json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as first:
        print("size,value", file=first.stdin, flush=True)
        first.stdout.readline()
        decide(f"{BUDGET},1e6\n", "--state", tmp_path / "link.json")
        assert first.communicate(f"{BUDGET},1e6\n")[0] == "2,reject\n"


def test_keep_going_passes_over_bad_rows_and_then_fails(decide, capsys):
    with pytest.raises(SystemExit, match="3 rows could not be decided"):
        decide('1,x\n1,9\n1,2,3\n"1"2,9\n1,1\n', "--keep-going")
    out, err = capsys.readouterr()
    assert out.split()[1:] == ["2,error", "3,accept", "4,error", "5,error", "6,reject"]
    assert "row 2: value is 'x'" in err


def test_a_decision_shows_its_price(decide, policy):
    assert decide("2,1\n0.5,80\n60,900\n", "--price") == ["2,reject,6.00001", "3,accept,1.50001", "4,reject,"]
    assert load_policy(policy).price(size=2, value=0) == pytest.approx(6)


def test_an_arrival_far_from_training_is_pointed_out_once(policy, caplog):
    opened = load_policy(policy)
    for size in (3, 9, 10):
        opened.decide(size=size, value=1)
    assert [record.message[:31] for record in caplog.records] == ["Warning: size is 9, far outside"]


KILLS = """
import io, json, os, random, signal, sys, time
import onlineco.cli.decide, onlineco.serving.state_file
from onlineco.cli import main

draw, (policy, state) = random.Random(0), sys.argv[1:]
for kill in range(200):
    answers, output = os.pipe()
    if not (child := os.fork()):
        os.dup2(output, 1)
        sys.stdin = io.TextIOWrapper(io.BytesIO(b"size,value\\n" + b"0.1,1\\n0.1,0\\n" * 5000))
        main(["decide", policy, "--state", state])
    os.close(output)
    with open(answers) as lines:
        printed = [lines.readline() for _ in range(draw.randint(1, 3))]  # so a slow machine gets on too
        time.sleep(draw.random() * 0.01)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        printed += lines
    stored = json.load(open(state))["state"] if os.path.exists(state) else None
    print(json.dumps([printed, stored]), flush=True)
"""


def test_200_kills_overspend_nothing_and_forget_no_printed_answer(policy, tmp_path):
    """Each process is forked, which spares it the imports."""
    done = subprocess.run(
        [sys.executable, "-c", KILLS, policy, tmp_path / "state.json"], capture_output=True, text=True
    )
    assert len(done.stdout.splitlines()) == 200, done.stderr[-2000:]
    decided = tenths = accepted = 0
    for printed, stored in map(json.loads, done.stdout.splitlines()):
        assert printed[0] == "row,decision\n"
        now = (stored["decided"], round(10 * stored["state"]["used"])) if stored else (0, 0)
        told = sum("accept" in line for line in printed)
        assert now[0] - decided - len(printed[1:]) in (0, 1)  # the last may be stored, but not yet printed
        assert now[1] - tenths - told in (0, 1)
        (decided, tenths), accepted = now, accepted + told
    assert 0 < accepted <= tenths <= 10 * BUDGET


def test_the_walk_from_a_booking_log_to_decisions_and_the_page(tmp_path):
    text = (ROOT / "docs" / "reservations.md").read_text()
    commands, program = (
        "".join(re.findall(rf"```{kind}\n(.*?)```", text, re.S)) for kind in ("sh", "python")
    )
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "program.py").write_text(program)
    (tmp_path / "export.csv").write_text(
        "arrival,departure,lead_time,nightly_rate,status,status_date,deposit,refundable,room_type\n"
        "2024-03-01,2024-03-03,10,80,Check-Out,2024-03-03,0,yes,single\n"
        "2024-03-02,2024-03-03,1,90,No-Show,2024-03-02,30,no,double\n"
        "2024-03-02,2024-03-02,0,0,Check-Out,2024-03-02,0,yes,double\n"
    )
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", f"{commands}python program.py"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    answers = re.findall(r"\d+,(single|double|reject),([\d.]*)\n", done.stdout)
    words, prices = [word for word, _ in answers], [float(price or "inf") for _, price in answers]
    assert words == sorted(words, key=["single", "double", "reject"].index) and len(words) == 20
    assert [word == "reject" for word in words] == [price > 200 for price in prices]
    used = json.loads((tmp_path / "calendar.json").read_text())["state"]["used"]["2025-07-05"]
    assert (
        used["single"] == words.count("single") > 0 and sum(used.values()) == 20 - words.count("reject") < 20
    )

    run = tmp_path / "outputs" / "stays"
    held_out = json.loads((run / "summary.json").read_text())["held_out"]
    best, page = (
        max(held_out["scores"][1:4], key=lambda x: x["mean"]),
        (run / "report" / "index.html").read_text(),
    )
    assert "EMSR" in best["rule"] and f"{abs(best['gain']):,.0f} " in page and page.count("<img") == 3
    assert held_out["scores"][1]["gain_low"] > 0 and "κ" not in page and "What was assumed" in page
    assert f"refused {held_out['figures']['learned']['refused as full']:,} as full" in page
    listed = pd.read_csv(run / "report" / "prices.csv", index_col=["start", "kind"])
    assert listed.index[0] == ("2025-06-01", "single") and listed.price.min() >= 30
    assert listed.booked["2025-07-05", "single"] == used["single"]
    assert not listed.price["2025-07-05", "single"] <= listed.price["2025-07-12", "single"]

    log = pd.read_csv(tmp_path / "log.csv", keep_default_na=False)
    assert log[["booked", "value", "cancelled", "fee"]].values.tolist() == [
        ["2024-02-20", 160, "", ""],
        ["2024-03-01", 90, "2024-03-02", "30.0"],
    ]


def test_a_repeated_last_period_starts_no_new_season():
    policy = solve(two_legs())
    assert policy.decide(product=2, period=9)
    with pytest.raises(UserError, match="period 9 was the last"):
        policy.decide(product=2, period=9)
    assert policy.state["decided"] == 1
    assert policy.decide(product=0, period=0)


def test_an_assigned_state_is_copied_and_checked():
    policy = solve(BinPacking(n=4, capacity=3))
    policy.decide(size=1)
    policy.state = kept = policy.state
    policy.decide(size=1)
    assert kept["memory"] == [1]
    for bad, message in ((None, "must be a dictionary"), ({"ended": "false"}, "true or false")):
        with pytest.raises(UserError, match=message):
            policy.state = bad


@pytest.mark.parametrize(
    "problem",
    [Knapsack(n=9, budget=3), BinPacking(n=9, capacity=3), two_legs()],
    ids=lambda x: type(x).__name__,
)
def test_a_pickled_policy_goes_on_as_the_original_does(problem):
    task, features = Task(problem), FeatureSet("tailored", None)
    policy = Decider(SavedPolicy(np.zeros(features.basis(task).size), features, task), seed=3)
    arrival = [1] * len(task.inputs.names)
    policy.decide(*arrival)
    twin = pickle.loads(pickle.dumps(policy))
    assert [twin.decide(*arrival) for _ in range(7)] == [policy.decide(*arrival) for _ in range(7)]
    assert twin.state == policy.state


def test_threads_that_share_a_policy_sell_each_unit_once():
    saved = SavedPolicy(np.array([99.0]), FeatureSet("polynomial", 1), Task(Knapsack(n=10**4, budget=1500)))
    policy, interval = Decider(saved), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            sold = pool.map(lambda _: sum(policy.decide(size=1, value=1) for _ in range(500)), range(8))
    finally:
        sys.setswitchinterval(interval)
    assert sum(sold) == 1500
