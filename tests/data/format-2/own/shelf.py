from dataclasses import dataclass

from onlineco import Problem, ops


@dataclass(frozen=True, kw_only=True)
class Shelf(Problem):
    room: float = 3.0

    inputs = ("weight", "worth")

    def start(self, draw):
        return (0.0,)

    def observe(self, t, state, arrival):
        return arrival.weight, arrival.worth, state[0] / self.room

    def eligible(self, t, state, arrival):
        return state[0] + arrival.weight <= self.room

    def step(self, state, arrival, accept):
        take = accept & self.eligible(0, state, arrival)
        return (ops.where(take, state[0] + arrival.weight, state[0]),), take * arrival.worth, False

    def optimum(self):
        return None


@dataclass(frozen=True, kw_only=True)
class DearShelf(Shelf):
    def step(self, state, arrival, accept):
        state, reward, done = super().step(state, arrival, accept)
        return state, 2 * reward, done
