"""A problem of your own, in one file: when to stop driving and park.

You pass n spaces on the way to a theatre, and each is free with chance `vacancy`. Parking pays more
the nearer you are, and a roomy space is worth up to twice a tight one. Arriving unparked pays nothing.

    onlineco check examples/parking.py:Parking
    onlineco train env=custom env._target_=examples/parking.py:Parking env.n=40 +env.vacancy=0.2 +recipe=fast
"""

from dataclasses import dataclass

from onlineco import Problem, UserError


@dataclass(frozen=True, kw_only=True)
class Parking(Problem):
    vacancy: float = 0.25

    inputs = ("free", "room")

    def __post_init__(self):
        super().__post_init__()
        if not 0 < self.vacancy <= 1:
            raise UserError(f"vacancy must be above 0 and at most 1, not {self.vacancy}")

    def start(self, draw):
        return 0  # spaces passed

    def arrive(self, t, passed, draw):
        return draw() < self.vacancy, draw()

    def observe(self, t, passed, space):
        return space

    def eligible(self, t, passed, space):
        is_free, _ = space
        return is_free

    def step(self, passed, space, accept):
        is_free, room = space
        if accept and is_free:
            return passed + 1, (passed + 1) / self.n * (1 + room) / 2, True
        return passed + 1, 0.0, False

    def baselines(self):
        return {"first free space in the last quarter": lambda t, state, arrival: t >= 0.75 * self.n}
