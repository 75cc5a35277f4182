"""A re-entrant line, as in a chip factory: jobs pass the same stations twice, and wait in between.

Each station serves one of its three classes at a time, and may switch at any moment. The cost is the number
of jobs in the line. The rates are those of Dai and Gluzman's benchmark.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

import onlineco

ARRIVING = 9 / 140  # the rate of class 0, and of class 2
SERVICE_TIMES = [(8, 2, 4), (6, 7, 1)]  # of a station's classes, at every other station


@dataclass(frozen=True, kw_only=True)
class Line(onlineco.Problem):
    stations: int = 2

    long_run = True
    inputs = ("clock",)

    @property
    def options(self):
        """The classes. Station s has 3s, 3s + 1 and 3s + 2."""
        return 3 * self.stations

    @cached_property
    def rates(self):
        return 1 / np.resize(SERVICE_TIMES, (self.stations, 3))

    def start(self, draw):
        return [0] * self.options  # the jobs of each class

    def arrive(self, t, jobs, draw):
        """Whose clock rings: a station's, at its fastest rate, or one of the two for new jobs."""
        return draw.categorical([*self.rates.max(axis=1), ARRIVING, ARRIVING])

    def candidates(self, t, jobs, clock):
        return [k for k in range(3 * clock, 3 * clock + 3) if clock < self.stations and jobs[k] > 0]

    def must_accept(self, t, jobs, clock):
        return True  # a station with work is never idle

    def observe(self, t, jobs, clock, option):
        return {"root of jobs": np.sqrt(jobs), "class is": [k == option for k in range(self.options)]}

    def step(self, jobs, clock, option, draw):
        cost = sum(jobs)
        if clock >= self.stations:
            jobs[2 * (clock - self.stations)] += 1
        elif option >= 0 and draw.chance(self.rates[clock, option % 3] / self.rates.max(axis=1)[clock]):
            jobs[option] -= 1
            if clock < self.stations - 1:
                jobs[option + 3] += 1
            elif option % 3 == 0:
                jobs[1] += 1  # back to the first station
        return jobs, -cost, False

    def baselines(self):
        return {
            "highest class first": lambda t, jobs, clock: max(self.candidates(t, jobs, clock), default=-1)
        }


if __name__ == "__main__":
    print(onlineco.evaluate(onlineco.fit(Line(n=100_000))))
