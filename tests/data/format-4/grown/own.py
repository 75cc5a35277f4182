from dataclasses import dataclass

from onlineco import Problem, kit


class Cakes(kit.Holdings):
    def without(self, state, memory, taken):
        return state + 1, memory


@dataclass(frozen=True, kw_only=True)
class Own(Problem):
    """A stall that sells its cakes for whole offers."""

    inputs = ("value",)
    Holdings = Cakes

    def start(self, draw):
        return 6

    def arrive(self, t, cakes, draw):
        return draw.integer(1, 9)

    def step(self, cakes, offer, accept):
        if accept and cakes > 0:
            return cakes - 1, {"reward": offer, "cheap": offer < 7}, False
        return cakes, 0, False
