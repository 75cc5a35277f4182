"""Dynamic pricing, after Gallego and van Ryzin: sell a stock over n periods, at one of 20 prices in each.

One customer comes in each period, and buys if the price is below what they are willing to pay.
"""

import math
from dataclasses import dataclass, replace

import onlineco

PRICE_STEP = 0.2


@dataclass(frozen=True, kw_only=True)
class Pricing(onlineco.Problem):
    stock: int = 20

    options = 20  # option k asks for k + 1 price steps, and declining closes the shop for the period

    def start(self, draw):
        return (self.stock,)

    def arrive(self, t, state, draw):
        return ()  # nothing is known of the customer

    def observe(self, t, state, arrival, option):
        (left,) = state
        return {"price": PRICE_STEP * (option + 1), "stock": left}

    def step(self, state, arrival, option, draw):
        (left,), price = state, PRICE_STEP * (option + 1)
        is_sold = (option >= 0) & draw.outcome("sold", draw.exponential(1.0) >= price)
        return (left - is_sold,), is_sold * price, left - is_sold <= 0

    def resized(self, n, **changes):
        return replace(self, n=n, stock=max(1, round(self.stock * n / self.n)))

    def baselines(self):
        """The price at which the expected demand equals the stock, unless a higher one earns more."""
        steps = round(max(1.0, math.log(self.n / self.stock)) / PRICE_STEP)
        return {"fixed price": lambda t, state, arrival: min(steps, self.options) - 1}


if __name__ == "__main__":
    print(onlineco.evaluate(onlineco.fit(Pricing(n=200))))
