"""Random mixes of all that a service does to a policy, against plain books in exact fractions.

ONLINECO_TEST_WALKS sets the number of walks for each problem.
"""

import json
import logging
import os
import pickle
import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from functools import partial
from zoneinfo import ZoneInfo

import pytest
from helpers import two_legs, untrained

from onlineco import UserError
from onlineco.problems import AdWords, BinPacking, DecisionKnapsack, Knapsack, Reservations, Secretary
from onlineco.serving import state_file

WALKS = int(os.environ.get("ONLINECO_TEST_WALKS", 8))


def exact(number):
    return Fraction(str(number))


def tenths(draw, most=20):
    return draw.randint(1, most) / 10


class Case:
    """`takes` says what an answer uses of each resource, and `used` reads the same from a policy's state."""

    target = None

    def outside_sale(self, state):
        """An edit that takes a unit, and its resource."""
        return {}, None


class Items(Case):
    def __init__(self, problem):
        self.problem, self.budgets = problem, problem.budget if isinstance(problem.budget, list) else None

    def limit(self, resource):
        return (self.budgets or [self.problem.budget])[resource]

    def request(self, draw):
        return {"size": [tenths(draw), tenths(draw)] if self.budgets else tenths(draw), "value": tenths(draw)}

    def takes(self, request, answer):
        sizes = request["size"] if self.budgets else [request["size"]]
        return dict(enumerate(map(exact, sizes))) if answer else {}

    def used(self, state):
        return dict(enumerate(state["state"][:2] if self.budgets else [state["state"]["used"]]))

    def outside_sale(self, state):
        if self.budgets:
            return {}, None
        return {"state": state["state"] | {"used": float(exact(state["state"]["used"]) + 1)}}, 0


class Bids(Case):
    problem = AdWords(n=25, advertisers=2, budgets=[3, 2], target=4.5)

    def limit(self, resource):
        return self.problem.budgets[resource]

    def request(self, draw):
        return {"bid": [tenths(draw), tenths(draw)]}

    def takes(self, request, answer):
        return {} if answer is None else {answer: exact(request["bid"][answer])}

    def used(self, state):
        return {k: self.limit(k) - exact(left) for k, left in enumerate(state["state"])}


class Seats(Case):
    problem = two_legs()

    def __init__(self, target=None):
        self.target = target

    def limit(self, resource):
        return 2

    def request(self, draw):
        return {"product": draw.randrange(3)}

    def takes(self, request, answer):
        return dict.fromkeys(([0], [1], [0, 1])[request["product"]], 1) if answer else {}

    def used(self, state):
        (left,) = state["state"]["inner"] if self.target else state["state"].values()
        return {leg: 2 - seats for leg, seats in enumerate(left)}

    def outside_sale(self, state):
        if self.target:
            return {}, None
        first, second = state["state"]["left"]
        return {"state": {"left": [first - 1.0, second]}}, 0


class Boxes(Case):
    problem = BinPacking(n=30, capacity=10, min_size=2)

    def limit(self, resource):
        return 10

    def request(self, draw):
        return {"size": draw.randint(1, 10)}

    def takes(self, request, answer):
        return {answer: request["size"]}

    def used(self, state):
        return dict(enumerate(state["memory"] or []))


class Post(Case):
    problem = Secretary(n=12)

    def limit(self, resource):
        return 1

    def request(self, draw):
        return {"score": draw.random()}

    def takes(self, request, answer):
        return {0: 1} if answer else {}

    def used(self, state):
        return {0: int(state["ended"])}


class Nights(Case):
    problem = Reservations(capacity=3, dated=True)

    def limit(self, resource):
        return 3

    def request(self, draw):
        start, quantity = date(2025, 7, draw.randint(1, 5)), draw.choice([0.1, 1, 1.7])
        return {"start": start, "length": draw.randint(1, 3), "value": 9.0, "quantity": quantity}

    def takes(self, request, answer):
        nights = (str(request["start"] + timedelta(k)) for k in range(request["length"]))
        return dict.fromkeys(nights, exact(request["quantity"])) if answer else {}

    def used(self, state):
        return state["used"]

    def outside_sale(self, state):
        night = "2025-07-03"
        return {"used": state["used"] | {night: float(exact(state["used"].get(night, 0)) + 1)}}, night


class Charges(Case):
    """Around a change of the clocks, from callers in several zones."""

    problem = Reservations(capacity=2, period="15min", unit="minute", dated=True)

    def limit(self, resource):
        return 2

    def request(self, draw):
        zone = ZoneInfo(draw.choice(["Europe/Berlin", "UTC", "Asia/Kolkata"]))
        start = datetime(2024, 10, 27, tzinfo=UTC) + timedelta(minutes=draw.randrange(120))
        end = start + timedelta(minutes=draw.randint(1, 70))
        return {"start": start.astimezone(zone), "end": end.astimezone(zone), "value": 9.0}

    def takes(self, request, answer):
        minutes = range(*(int(request[key].timestamp()) // 60 for key in ("start", "end")))
        return {minute // 15: 1 for minute in minutes} if answer else {}

    def used(self, state):
        seconds = {datetime.fromisoformat(f"{key}Z").timestamp(): x for key, x in state["used"].items()}
        return {int(moment - state["utc_offset"]) // 900: x for moment, x in seconds.items()}


CASES = {
    "knapsack": Items(Knapsack(n=25, budget=4)),
    "decision knapsack": Items(DecisionKnapsack(n=25, budget=4, target=3)),
    "several budgets": Items(Knapsack(n=25, budget=[4, 3])),
    "adwords": Bids(),
    "network": Seats(),
    "network with a target": Seats(target=200),
    "packing": Boxes(),
    "secretary": Post(),
    "nights": Nights(),
    "charges": Charges(),
}


class Walk:
    def __init__(self, case, policies, path, seed):
        self.case, self.draw, self.path = case, random.Random(seed), path
        self.policy, self.other, self.spare = policies
        for policy in (self.policy, self.other):  # which stand for two processes
            policy._file = state_file.StateFile(path, policy._desk)
            policy._file.open()
        self.answers, self.holding, self.others = {}, {}, Counter()
        self.decided, self.count = 0, case.problem.n if case.problem.n > 2 else None

    def run(self):
        steps = [self.decide] * 8 + [self.repeat, self.cancel] * 3
        steps += [
            self.refuse,
            self.edit,
            self.restart,
            self.restart,
            self.kill,
            self.threads,
            self.record,
            self.record,
        ]
        self.decide()
        for _ in range(60):
            self.draw.choice(steps)()
            self.check()
        for key in self.answers:
            self.repeat(key)

    def check(self):
        state, used = self.policy.state, self.used()
        assert all(amount <= self.case.limit(resource) for resource, amount in used.items())
        assert {key: exact(x) for key, x in self.case.used(state).items() if x} == used
        assert state["decided"] == self.decided

    def used(self):
        return sum(map(Counter, self.holding.values()), +self.others)

    def enter(self, key, request, answer):
        if self.count and self.decided % self.count == 0:
            self.holding, self.others = {}, Counter()
        self.decided += 1
        if key is None:
            self.others.update(self.case.takes(request, answer))
        else:
            self.answers[key], self.holding[key] = (request, answer), self.case.takes(request, answer)

    def decide(self):
        key, request = (
            self.draw.choice([None, self.decided, f"#{self.decided}"]),
            self.case.request(self.draw),
        )
        self.enter(key, request, self.policy.decide(id=key, **request))

    def record(self):
        """The spare policy decides elsewhere, on other random numbers."""
        key, request, state = f"r{self.decided}", self.case.request(self.draw), self.policy.state
        self.spare.state = state | {"decided": self.draw.randrange(1000)}
        answer = self.spare.decide(**request)
        assert self.policy.record(answer, id=key, **request) == answer
        self.enter(key, request, answer)

    def repeat(self, key=None):
        if self.answers:
            request, answer = self.answers[key := self.any_id() if key is None else key]
            assert self.policy.decide(id=key, **request) == answer

    def cancel(self):
        if self.answers:
            held = self.holding.pop(key := self.any_id(), None)
            assert self.policy.cancel(key) == bool(held)

    def any_id(self):
        return self.draw.choice(list(self.answers)[-12:])

    def refuse(self):
        before, request = self.policy.state, self.case.request(self.draw)
        request[self.draw.choice(list(request))] = self.draw.choice(["soon", float("nan"), object()])
        for attempt in (
            lambda: self.policy.decide(id="refused", **request),
            lambda: self.policy.cancel("refused"),
            lambda: setattr(self.policy, "state", before | {"by_id": {}, "decided": -1}),
        ):
            with pytest.raises(UserError):
                attempt()
        assert self.policy.state == before

    def edit(self):
        change, resource = self.case.outside_sale(self.policy.state)
        if change and self.used()[resource] + 1 <= self.case.limit(resource):
            self.policy.state = change
            self.others[resource] += 1

    def restart(self):
        self.policy, self.other = self.other, self.policy
        if self.draw.random() < 0.03:
            self.policy = pickle.loads(pickle.dumps(self.policy))
        elif self.draw.random() < 0.3:
            self.policy.state = json.loads(json.dumps(self.other.state))

    def kill(self):
        kept = self.policy._file
        if self.draw.random() < 0.3:
            kept.close()
        elif kept.journal.exists():
            with kept.journal.open("ab") as journal:
                journal.write(b'{"change": 9')
        self.policy._file = state_file.StateFile(self.path, self.policy._desk)

    def threads(self):
        """Each request is sent three times. They stay within an episode, since their order is not known."""
        if self.count and not 0 < self.decided % self.count < self.count - 3:
            return
        requests = {f"t{self.decided}-{k}": self.case.request(self.draw) for k in range(3)}
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(lambda key: self.policy.decide(id=key, **requests[key]), [*requests] * 3))
        assert answers == answers[:3] * 3
        for key, answer in zip(requests, answers):
            self.enter(key, requests[key], answer)


@pytest.mark.parametrize("name", CASES)
def test_nothing_is_oversold_and_no_answer_is_lost(name, tmp_path, monkeypatch, caplog, request):
    monkeypatch.setattr(state_file, "_SMALL", 600)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    caplog.set_level(logging.ERROR)
    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-5)
    case = CASES[name]
    policies = [untrained(case.problem, seed=0, target=case.target) for _ in range(3)]
    empty, held = policies[0].state, 0
    for seed in range(WALKS):
        policies[0]._file = None
        policies[0].state = empty
        (walk := Walk(case, policies, tmp_path / f"{seed}.json", seed)).run()
        held += any(case.takes(*answered) for answered in walk.answers.values())
    assert held > WALKS / 2
