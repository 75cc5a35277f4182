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
        return self.stock

    def observe(self, t, left, arrival, option):
        return {"price": PRICE_STEP * (option + 1), "stock": left}

    def step(self, left, arrival, option, draw):
        price = PRICE_STEP * (option + 1)
        if option >= 0 and draw.outcome("sold", draw.exponential(1.0) >= price):
            return left - 1, price, left == 1
        return left, 0.0, False

    def resized(self, n, **changes):
        return replace(self, n=n, stock=max(1, round(self.stock * n / self.n)))

    def baselines(self):
        """The price at which the expected demand equals the stock, unless a higher one earns more."""
        steps = round(max(1.0, math.log(self.n / self.stock)) / PRICE_STEP)
        return {"fixed price": lambda t, state, arrival: min(steps, self.options) - 1}


if __name__ == "__main__":
    print(onlineco.evaluate(onlineco.fit(Pricing(n=200))))
