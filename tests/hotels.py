"""A made-up log with kinds and cancellations, and a plain replay that shares no code with the product."""

import collections
import functools

import numpy as np
import pandas as pd
from helpers import untrained

import onlineco
from onlineco.policies.saved import SavedPolicy
from onlineco.problems import Reservations

KINDS = {"capacity": {"single": 3, "double": 2, "other": 1}, "upgrades": ["single", "double", "other"]}
CASES = {
    "plain": {"capacity": 6},
    "overbooking": {"capacity": 6, "traits": ["channel"], "turn_away_cost": 20, "turn_away_rates": 1.5},
    "kinds": KINDS | {"traits": ["channel"], "min_rate": 45},
    "kinds, overbooking": KINDS | {"traits": ["channel"], "turn_away_rates": 2},
}


def hotel_log(seed, days=70, per_day=4):
    """Its times are day numbers."""
    random, count = np.random.default_rng(seed), days * per_day
    start, lead, length = (random.integers(*ends, count) for ends in ((0, days), (0, 20), (1, 5)))
    channel = random.choice(["direct", "agency"], count)
    cancels = random.random(count) < np.where(channel == "agency", 0.6, 0.1)
    value = (length * random.lognormal(4.4, 0.4, count)).round(2)
    log = pd.DataFrame(
        {
            "booked": start - lead,
            "start": start,
            "length": length,
            "value": value,
            "kind": random.choice(["single", "single", "double", "suite"], count),
            "channel": channel,
            "cancelled": np.where(cancels, start - random.integers(lead + 1), np.nan),
            "fee": np.where(cancels & (random.random(count) < 0.3), (value / 4).round(2), np.nan),
        }
    )
    return log.sort_values("booked", kind="stable", ignore_index=True)


def inputs_of(policy, log):
    """What `decide` may be told of each row."""
    return log[[name for name in policy.problem.inputs if name in log]].to_dict("records")


@functools.cache
def fitted(case):
    return untrained(Reservations(**CASES[case]), hotel_log(0))._saved


def with_any_prices(case, seed):
    """Fitted on a log, but with a θ drawn at random. Some of its entries are negative."""
    saved, random = fitted(case), np.random.default_rng(seed)
    theta = random.normal(0.1, 0.12, len(saved.theta)) * random.integers(2, size=len(saved.theta))
    theta[0] = 1
    return onlineco.Policy(
        SavedPolicy(theta, saved.features, saved.task, saved.data, {}, saved.aim, saved.reading)
    )


def replay(log, fields, decide, cancel=lambda row: None):
    """The revenue, each row's answer, and the most by which a kind was ever oversold.

    `decide(row, held)` is given the rooms that are held of each (kind, night).
    """
    rooms = fields["capacity"] if "upgrades" in fields else {True: fields["capacity"]}
    held, guests = collections.Counter(), collections.defaultdict(list)
    answers, waiting, revenue, oversold = [], [], 0.0, 0
    for row in log.itertuples():
        for old, nights in [x for x in waiting if max(x[0].cancelled, x[0].booked + 1) <= row.booked]:
            waiting.remove((old, nights))
            held.subtract(nights)
            cancel(old)
        answers.append(decide(row, held))
        if not answers[-1]:
            continue
        nights = [(answers[-1], night) for night in range(row.start, row.start + row.length)]
        held.update(nights)
        oversold = max(oversold, *(held[night] - rooms[answers[-1]] for night in nights))
        if pd.notna(row.cancelled):
            waiting.append((row, nights))
            revenue += row.fee if pd.notna(row.fee) else 0
        else:
            revenue += row.value
            for night in nights:
                guests[night].append(row.value / row.length)
    for (kind, _), rates in guests.items():
        each = fields.get("turn_away_cost", 0) + fields.get("turn_away_rates", 0) * np.mean(rates)
        revenue -= max(len(rates) - rooms[kind], 0) * each
    return revenue, answers, oversold


def replay_policy(policy, log, fields):
    policy.state = {"by_id": {}}
    policy.reset()
    inputs = dict(zip(log.index, inputs_of(policy, log)))
    return replay(
        log,
        fields,
        lambda row, held: policy.decide(id=row.Index, **inputs[row.Index]),
        lambda row: policy.cancel(row.Index),
    )
