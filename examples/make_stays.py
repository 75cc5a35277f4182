"""Prints two years of made-up requests to a guest house, as CSV.

Summers and weekends are dear and busy. Guests who book through an agency cancel more often.
"""

import math
import random
from datetime import date, timedelta

draw, stays = random.Random(0), []
for day in range(730):
    start = date(2023, 1, 1) + timedelta(day)
    season = 1 - 0.5 * math.cos(2 * math.pi * day / 365) + 0.3 * (start.weekday() in (4, 5))
    for _ in range(sum(draw.random() < season / 4 for _ in range(44))):
        ahead, nights = int(draw.expovariate(1 / 30)), draw.choice((1, 1, 2, 2, 3, 4, 7))
        room, channel = draw.choice(("single", "double", "double")), draw.choice(("direct", "agency"))
        rate = (60 if room == "single" else 85) * season * draw.lognormvariate(0, 0.3)
        price = rate * nights * (1.3 if ahead < 7 else 1)
        cancels = draw.random() < (0.35 if channel == "agency" else 0.1)
        cancelled = start - timedelta(int(ahead * draw.random())) if cancels else ""
        fee = f"{price / nights:.2f}" if cancelled == start else ""  # a no-show pays for one night
        row = start, nights, f"{price:.2f}", room, channel, cancelled, fee
        stays.append((start - timedelta(ahead), draw.random(), row))

print("booked,start,nights,price,room,channel,cancelled,fee")
for booked, _, row in sorted(stays):
    print(booked, *row, sep=",")
