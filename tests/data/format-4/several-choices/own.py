from dataclasses import dataclass

from onlineco import Problem


@dataclass(frozen=True, kw_only=True)
class Own(Problem):
    """A van brings two products. Today's demand for the first is known, and that for the second is not."""

    long_run = True
    options = {"bolts": range(4), "nuts": range(4)}  # noqa: RUF012
    inputs = ("value",)

    def start(self, draw):
        return {"bolts": 0, "nuts": 0}

    def arrive(self, t, stock, draw):
        return draw.integer(1, 9)

    def eligible(self, t, stock, value, option):
        return option.bolts + option.nuts <= 5

    def step(self, stock, value, option, draw):
        demands = {"bolts": value // 3, "nuts": draw.outcome("nuts", draw.integer(0, 3))}
        cost = 0
        for name, ordered in zip(stock, option):
            left = stock[name] + ordered - demands[name]
            stock[name], cost = min(max(left, 0), 9), cost + max(left, -4 * left)
        return stock, -cost, False
