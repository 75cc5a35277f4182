"""Decisions that were made elsewhere, a page that can be trusted, and what can go wrong at work."""

import errno
import importlib
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, learn, untrained
from hotels import CASES, hotel_log, inputs_of, replay, with_any_prices
from served import served

import onlineco
from onlineco import UserError
from onlineco.cli import main
from onlineco.core.files import write_atomically
from onlineco.gym import ProblemEnv
from onlineco.problems import Knapsack, Reservations
from onlineco.report.price_list import price_list, tables_of
from onlineco.serving.state_file import StateFile


@pytest.fixture
def gallery(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "gallery")
    return importlib.import_module


@pytest.mark.parametrize("case", CASES)
def test_recorded_bookings_count_as_the_policys_own(case):
    own, other, log = with_any_prices(case, 1), with_any_prices(case, 1), hotel_log(3)
    inputs, half = inputs_of(own, log), len(log) // 2

    def decide(row, held):
        request = inputs[row.Index] | {"id": row.Index}
        assert own.price(**inputs[row.Index]) == other.price(**inputs[row.Index])
        answer = own.decide(**request)
        assert answer == (other.record(answer, **request) if row.Index < half else other.decide(**request))
        return answer

    answers = replay(log, CASES[case], decide, lambda row: (own.cancel(row.Index), other.cancel(row.Index)))[
        1
    ]
    assert own.state == other.state and 0 < sum(map(bool, answers[:half])) < half


@pytest.mark.parametrize("module", ["dual_sourcing", "matching"])
def test_recorded_options_count_as_the_policys_own(gallery, module):
    problem = gallery(module).Matching(n=9) if module == "matching" else gallery(module).DualSourcing(n=9)
    own, other = (untrained(problem, seed=0) for _ in range(2))
    other.simulate = True
    for _, _, arrival, answer, _ in served(own, 9):
        assert other.record(answer, *np.ravel(arrival)) == answer
    assert own.state == other.state


def test_a_table_of_bookings_loads_and_one_too_many_is_kept(stream, tmp_path, caplog):
    rooms, state = (
        untrained(Reservations(capacity={"single": 1, "double": 1})),
        ("--state", tmp_path / "s.json"),
    )
    rows = ["id,start,length,value,kind,cancelled", "1,5,2,9,single,", "2,6,1,9,Single,", "3,5,1,9,double,4"]
    assert stream(rooms, rows, "--record", *state) == ["single", "single", "cancelled"]
    assert "on 6, 2 are booked of 1 single" in caplog.text
    assert stream(rooms, rows, "--record", *state) == ["single", "single", "cancelled"]  # as repeats
    rows = [
        "id,start,length,value,kind,cancel,decision",
        "1,,,,,yes,",
        "4,6,1,9,single,,",
        "5,5,1,9,single,,",
    ]
    rows += ["6,5,1,9,double,,reject", "7,5,1,0,single,,double", "8,5,1,9,double,,", "8,5,1,9,double,,accept"]
    answers = stream(rooms, rows, "--record", "--keep-going", *state)
    assert answers == ["cancelled", "reject", "single", "reject", "double", "reject", "error"]


def test_a_stream_records_several_choices(stream, gallery, tmp_path):
    problem, state = gallery("dual_sourcing").DualSourcing, ("--state", tmp_path / "s.json")
    options = "--record", "--problem", f"{ROOT}/examples/gallery/dual_sourcing.py:DualSourcing", *state
    assert stream(untrained(problem(n=9)), ["id,express,regular,demand", "1,2.0,3,4"], *options) == ["2,3"]
    assert '"state": [2, [0, 3]]' in (tmp_path / "s.json").read_text()


@pytest.mark.parametrize(("decision", "message"), [(True, "does not allow it"), (3, "no such answer")])
def test_what_the_problem_could_not_do_is_not_recorded(decision, message):
    before = (policy := untrained(Knapsack(n=5, budget=1))).state
    with pytest.raises(UserError, match=message):
        policy.record(decision, size=2, value=1)
    assert policy.state == before


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", CASES)
def test_every_listed_price_is_accepted_and_a_lower_one_is_not(case, seed, tmp_path):
    policy, log = with_any_prices(case, seed), hotel_log(seed + 1, days=25)
    for request in inputs_of(policy, log[log.booked < 10]):
        policy.decide(**request)
    StateFile(tmp_path / "state.json", policy._desk).open()
    rows, state = price_list(policy._saved, tmp_path / "state.json", "10", {}).rows, policy.state
    for row in rows[seed::3]:
        request = {"booked": 10, "start": int(row["start"]), "length": 1}
        request |= dict(re.findall(r"(\w+) = (\w+)", row.get("for", ""))) | {
            x: row[x] for x in row if x == "kind"
        }
        assert policy.price(**request, value=1) >= 0.99 * (row["price"] or np.inf) - 1e-4
        assert bool(policy.decide(**request, value=row["price"] or 1e9)) == bool(row["price"])
        policy.state = state
    assert len({row.get("for") for row in rows}) == 1 + ("traits" in CASES[case])


@pytest.mark.parametrize("day", ["2025-03-30", "2025-07-01", "2025-10-26"])
def test_listed_times_are_the_owners_across_a_change_of_the_clocks(day, tmp_path, stream):
    starts = pd.date_range("2025-01-01", periods=200, freq="97min")
    log = pd.DataFrame(
        {"booked": starts - pd.Timedelta(hours=20), "start": starts, "length": 50, "value": 40.0}
    )
    problem, state = Reservations(capacity=1, period="30min", unit="minute"), tmp_path / "state.json"
    policy, midnight = untrained(problem, log, zone="Europe/Zurich"), f"{day}T00:00"
    rows = ["booked,start,length,value", f"{midnight},{day}T10:05,40,900"]
    assert stream(policy, rows, "--state", state, "env.min_rate=70") == ["accept"]
    listed = price_list(policy._saved, state, None, {})
    assert [row["start"][11:16] for row in listed.rows if not row["price"]] == ["10:00", "10:30"]
    assert listed.zone == "Europe/Zurich" and len(*tables_of(listed.rows).values()) == len(listed.rows)
    for row in listed.rows[:24]:
        offer = f"{midnight},{row['start']},30,"
        offers = [f"{offer}{(row['price'] or 1e9) - 0.02}", f"{offer}{row['price'] or 1e9}"]
        answers = stream(policy, [rows[0], *offers], "--state", state, "env.min_rate=70")
        assert answers == ["reject", "accept" if row["price"] else "reject"]
    assert price_list(policy._saved, state, None, {"min_rate": 90}).rows[-1]["price"] == 90


def test_the_page_tells_what_is_due_to_overbooking_and_knows_of_fees(tmp_path):
    log = hotel_log(0).assign(fee=lambda x: x.value.where(x.channel == "agency"))
    log["channel"] = log.channel.replace("agency", "<b>agency")
    problem = Reservations(capacity=6, traits=["channel"], turn_away_cost=5, resource="<i>van")
    brief = {"iterations.warmup": 0, "iterations.final": 3, "log.episodes": 16, "log.final_episodes": 16}
    policy = learn(problem, log, folder=tmp_path, settings=brief | {"data.holdout": 0.5})
    earned = {x["rule"]: x["mean"] for x in policy.summary["held_out"]["scores"]}
    later = log[log.start >= np.sort(log.start)[len(log) // 2]]
    inputs = dict(zip(later.index, inputs_of(policy, later)))
    held = onlineco.Policy(
        policy._saved, task=replace(policy._task, problem=replace(policy.problem, turn_away_cost=None))
    )
    revenue, _, oversold = replay(
        later,
        {"capacity": 6},
        lambda row, _: held.decide(id=row.Index, **inputs[row.Index]),
        lambda row: held.cancel(row.Index),
    )
    assert earned["learned, without overbooking"] == pytest.approx(revenue) and not oversold
    assert {"EMSR on expected pay and use", "EMSR that takes all non-refundable requests"} <= earned.keys()
    StateFile(tmp_path / "state.json", held._desk).open()
    main(["report", str(tmp_path), "--state", str(tmp_path / "state.json")])
    page = re.sub(r"base64,[^\"]*", "", (tmp_path / "report" / "index.html").read_text())
    for words in (
        "Played without overbooking",
        "too cheap or risky",
        "per &lt;i&gt;van",
        "= &lt;b&gt;agency",
        "a minimum rate would hold them up",
    ):
        assert words in page
    assert not re.search(r"\b(room|guest|arrival)s?\b|\d\.0<", page)
    assert set(re.findall(r'(?:href|src|srcset)="(\w+)', page)) == {"data"}


def test_a_label_that_training_never_saw_is_pointed_out_once(caplog):
    policy = with_any_prices("overbooking", 0)
    for channel in ("Agency", "a-gency", "a-gency"):
        policy.decide(booked=1, start=2, length=1, value=80, channel=channel)
    assert caplog.messages == [
        "Warning: channel is 'a-gency', which training never saw. Did you mean 'agency'?"
    ]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_reports_and_states_that_cannot_be(gallery, caplog):
    policy = untrained(gallery("lost_sales").LostSales(n=9, lead=2))
    policy.decide()
    with pytest.raises(UserError, match="demand is -5, but in LostSales it is never negative"):
        policy.report(demand=-5)
    policy.report(demand=500)
    assert "demand is 500, but in LostSales it lies from 0 to 99" in caplog.text

    class Shelf(onlineco.Problem):
        def start(self, draw):
            return 4

        def step(self, stock, arrival, accept, draw):
            return max(stock - draw.outcome("demand", draw.poisson(1 + stock)), 0) + accept, 0.0, False

    with pytest.raises(UserError, match="state is -1, but in Shelf it is never negative"):
        untrained(Shelf(n=9)).state = {"state": -1}


def test_the_long_run_is_truncated_and_shows_no_clock(gallery):
    environment = ProblemEnv(gallery("lost_sales").LostSales(n=3, lead=2))
    environment.reset(seed=0)
    observations, _, terminated, truncated, _ = zip(*(environment.step(3) for _ in range(3)))
    assert not any(terminated) and truncated == (False, False, True)
    assert [x[0] for x in observations] == [0, 0, 0] and observations[-1][3] == 2  # the last order


def test_a_write_keeps_the_owner_and_leaves_a_pipe_alone(tmp_path):
    (path := tmp_path / "file").touch()
    owner = (12, 34) if os.geteuid() == 0 else (os.geteuid(), max(os.getgroups(), default=os.getegid()))
    os.chown(path, *owner)
    write_atomically(path, b"new")
    assert (path.stat().st_uid, path.stat().st_gid) == owner
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(UserError, match="a pipe or a device"):
        write_atomically(pipe, b"new")
    assert pipe.is_fifo()


@pytest.mark.parametrize(
    ("failing", "code", "message"),
    [(("open", "unlink"), errno.EROFS, "Read-only"), (("replace",), errno.EBUSY, "mount its folder")],
)
def test_a_write_onto_a_mount_names_the_cause(tmp_path, monkeypatch, failing, code, message):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch, pytest.raises(UserError, match=message):
        for name in failing:
            patch.setattr(Path, name, fail)
        write_atomically(tmp_path / "state.json", b"")
