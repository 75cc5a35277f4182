"""Prints a made-up log of booking requests for a workshop: the hours each takes, and the fee it offers."""

import random

random.seed(0)
print("request,hours,fee")
for request in range(1, 3001):
    hours = 1 + int(8 * random.random() ** 2)
    print(f"{request},{hours},{hours**0.8 * random.lognormvariate(3.8, 0.5):.2f}")
