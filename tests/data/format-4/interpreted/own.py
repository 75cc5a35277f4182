from dataclasses import dataclass

from onlineco import Problem, kit


class Rooms(kit.Holdings):
    def without(self, state, memory, taken):
        return state - {taken.note}, memory

    def note(self, before, after):
        return min(after - before, default=-1)


@dataclass(frozen=True, kw_only=True)
class Own(Problem):
    """It keeps a set, and so does not compile."""

    inputs = ("value",)
    Holdings = Rooms

    def start(self, draw):
        return set()

    def arrive(self, t, taken, draw):
        return draw.integer(1, 9)

    def observe(self, t, taken, value):
        return {"value": value, "taken": len(taken)}

    def step(self, taken, value, accept, draw):
        free = set(range(6)) - taken
        if accept and free:
            taken.add(min(free))
        if taken and draw.outcome("leaves", draw.chance(0.1)):
            taken.discard(max(taken))
        return taken, value * (accept and bool(free)), False
