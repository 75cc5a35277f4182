from dataclasses import dataclass

from onlineco import Problem


@dataclass(frozen=True, kw_only=True)
class Own(Problem):
    """A nearly full queue, which forgets slowly."""

    long_run = True
    inputs = ("value",)

    def start(self, draw):
        return 0

    def arrive(self, t, jobs, draw):
        return draw.integer(1, 9)

    def step(self, jobs, value, accept, draw):
        is_served = draw.outcome("served", draw.chance(0.5))
        return max(jobs + accept - is_served, 0), accept * value - jobs, False
