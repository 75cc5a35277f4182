from dataclasses import dataclass

from onlineco import Problem, kit


class Cakes(kit.Holdings):
    def without(self, state, memory, taken):
        return (state[0] + 1,), memory


@dataclass(frozen=True, kw_only=True)
class Own(Problem):
    """A stall that sells its cakes for whole offers."""

    cakes: int = 6

    inputs = ("value",)
    Holdings = Cakes

    def start(self, draw):
        return (self.cakes,)

    def arrive(self, t, state, draw):
        return (draw.integer(1, 9),)

    def observe(self, t, state, arrival):
        return {"value": arrival[0], "cakes": state[0]}

    def eligible(self, t, state, arrival):
        return state[0] > 0

    def step(self, state, arrival, accept):
        is_sold = accept & (state[0] > 0)
        return (state[0] - is_sold,), is_sold * arrival[0], False
