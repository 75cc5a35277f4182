"""Booking logs with growth, seasons and heavy tails. A seed fixes the kind of business and its requests."""

import math
from typing import Any

import numpy as np
import pandas as pd

_FIRST_DAY, _DAY = pd.Timestamp("2023-01-02"), 1440  # minutes


def made_up(seed: int) -> tuple[dict[str, Any], pd.DataFrame]:
    """The fields of a `Reservations`, and its log. Every third is of chargers, the others of rooms."""
    random = np.random.default_rng(seed)
    return _chargers(random) if seed % 3 == 2 else _rooms(random)


def _rooms(random: np.random.Generator) -> tuple[dict[str, Any], pd.DataFrame]:
    capacity, days = round(math.exp(random.uniform(math.log(6), math.log(90)))), random.integers(400, 800)
    nights, groups = random.uniform(1.5, 5), random.choice([0, 0.05])
    season, growth = _season(random, days), _growth(random, days)
    daily = random.uniform(0.9, 1.6) * capacity / nights * season * growth
    day = np.repeat(np.arange(days), random.poisson(daily))
    count, usual_lead = len(day), math.exp(random.uniform(math.log(4), math.log(60)))
    shape = random.uniform(0.6, 1.5)
    lead = np.floor(random.gamma(shape, usual_lead / shape, count))
    length = np.ceil(_heavy(random, count, 3.5) * (nights - 0.5)).clip(1, 60)
    late_premium = 1 + random.uniform(-0.2, 0.6) * np.exp(-lead / usual_lead * 2)
    inflation = np.exp(random.uniform(0, 0.25) * day / 365)
    rate = 80 * season[day] ** random.uniform(0, 1) * late_premium * inflation * _spread(random, count)
    quantity = np.where(random.random(count) < groups, np.ceil(2 * _heavy(random, count, 2)), 1)
    segment = random.integers(3, size=count)
    risk = random.choice([0, 1]) * random.uniform(0.05, 0.5, 3)[segment] * (1 - np.exp(-(lead + 1) / 5))
    cancelled = np.where(random.random(count) < risk, day - np.floor(lead * random.random(count)), np.nan)
    times = {"booked": day - lead, "start": day, "cancelled": cancelled}
    log = pd.DataFrame({name: _FIRST_DAY + pd.to_timedelta(x, "D") for name, x in times.items()})
    log = log.assign(
        length=length, value=(rate * length * quantity).round(2), quantity=quantity, segment=segment
    )
    log = log.sample(frac=1, random_state=0).sort_values("booked", kind="stable")
    return {"capacity": capacity, "traits": ["segment"] if risk.any() else None}, log


def _chargers(random: np.random.Generator) -> tuple[dict[str, Any], pd.DataFrame]:
    capacity, days, minutes = int(random.integers(1, 9)), random.integers(120, 300), random.uniform(60, 300)
    load = random.uniform(0.4, 1.1) * _season(random, days) * _growth(random, days) ** 1.5
    day = np.repeat(np.arange(days), random.poisson(load * capacity * _DAY / minutes))
    count = len(day)
    start = np.sort(day * _DAY + (random.normal(800, random.uniform(150, 400), count) % _DAY).round())
    length = np.ceil(minutes * _heavy(random, count, 4)).clip(5, 4 * _DAY)
    value = 10 * (length / minutes) ** random.uniform(0.3, 1) * _spread(random, count)
    log = pd.DataFrame(
        {"start": _FIRST_DAY + pd.to_timedelta(start, "min"), "length": length, "value": value}
    )
    return {"capacity": capacity, "period": "15min", "unit": "minute"}, log


def _season(random: np.random.Generator, days: int) -> np.ndarray:
    day = np.arange(days)
    year = 1 + random.uniform(0.1, 0.6) * np.cos(2 * np.pi * (day / 365 + random.random()))
    weekends, luck = 1 + random.uniform(-0.3, 0.5) * np.isin(day % 7, (4, 5)), random.lognormal(0, 0.15, days)
    return year * weekends * luck


def _growth(random: np.random.Generator, days: int) -> np.ndarray:
    """Up to fourfold over the log, and 1 in its middle."""
    return np.exp(random.uniform(-0.2, math.log(4)) * (np.arange(days) / days - 0.5))


def _spread(random: np.random.Generator, count: int) -> np.ndarray:
    """Of rates: log-normal, and one in twenty times Pareto's."""
    tail = np.where(random.random(count) < 0.05, 1 + random.pareto(random.uniform(1.5, 3), count), 1)
    return random.lognormal(0, random.uniform(0.15, 0.6), count) * tail


def _heavy(random: np.random.Generator, count: int, exponent: float) -> np.ndarray:
    """Lomax's distribution, with a mean of 1."""
    return random.pareto(exponent, count) * (exponent - 1)
