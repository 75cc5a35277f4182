from dataclasses import dataclass

from onlineco import Problem, ops


@dataclass(frozen=True, kw_only=True)
class Own(Problem):
    """A shelf whose orders come a day later. Option k orders k units."""

    options = 5
    long_run = True

    def start(self, draw):
        return 2, 0

    def arrive(self, t, state, draw):
        return ()

    def observe(self, t, state, arrival, option):
        return {"order": option, "stock": state[0], "due": state[1]}

    def eligible(self, t, state, arrival, option):
        return (option == 0) | (sum(state) + option <= 10)

    def must_accept(self, t, state, arrival):
        return True

    def step(self, state, arrival, option, draw):
        stock, due = state
        demand = draw.outcome("demand", draw.integer(0, 4))
        left = ops.maximum(stock - demand, 0)
        return (left + due, option), -left - 4 * ops.maximum(demand - stock, 0), False
