"""Prints two years of made-up requests to a guest house, as CSV. Summers and weekends are dear and busy."""

import math
import random
from datetime import date, timedelta

draw, stays = random.Random(0), []
for day in range(730):
    start = date(2023, 1, 1) + timedelta(day)
    season = 1 - 0.5 * math.cos(2 * math.pi * day / 365) + 0.3 * (start.weekday() in (4, 5))
    for _ in range(sum(draw.random() < season / 4 for _ in range(36))):
        ahead, nights = int(draw.expovariate(1 / 30)), draw.choice((1, 1, 2, 2, 3, 4, 7))
        rate = 70 * season * draw.lognormvariate(0, 0.3) * (1.3 if ahead < 7 else 1)
        stays.append((start - timedelta(ahead), draw.random(), start, nights, rate * nights))

print("booked,start,nights,price")
for booked, _, start, nights, price in sorted(stays):
    print(f"{booked},{start},{nights},{price:.2f}")
