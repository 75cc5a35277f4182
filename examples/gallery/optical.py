"""Routing and spectrum in an optical network, so that as few requests as possible are blocked.

Each directed link has 100 slots. A request needs some adjacent ones, the same on every link of its path, and
more of them on a longer path. It must be placed if it can be, and leaves after a time that nobody knows.
"""

import heapq
import math
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise, permutations

import networkx as nx

import onlineco

SLOTS, PATHS, OFFERED = 100, 50, 5
BITS, WINDOWS = 62, (0, 38)  # a link's slots are bits of two numbers, which overlap and begin at these

RING = [(k, (k + 1) % 6, 400) for k in range(6)] + [(0, 3, 900), (1, 4, 700)]  # made up; in km
LINKS = RING + [(b, a, km) for a, b, km in RING]


def block(slot, width, first):
    """Those slots, as the bits of the window that begins at `first`."""
    low, high = (min(max(end - first, 0), BITS) for end in (slot, slot + width))
    return (1 << high) - (1 << low)


@dataclass
class Network:
    free: list[list[int]]  # by link and window
    used: list[int]
    leaving: list[tuple]  # a heap of (time, path, slot, width)
    clock: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Optical(onlineco.Problem):
    """An option is one of the pair's paths, times 100, plus the first slot."""

    links: list
    load: float  # requests in a mean holding time

    long_run, options, inputs = True, PATHS * SLOTS, ("pair", "rate")

    @cached_property
    def paths(self):
        """For each pair, the links and the bits per symbol of its paths with the fewest hops."""
        graph, found = nx.DiGraph((a, b, {"km": km, "id": k}) for k, (a, b, km) in enumerate(self.links)), []
        for pair in permutations(graph, 2):
            own = []
            for nodes in islice(nx.shortest_simple_paths(graph, *pair), PATHS):
                hops = [graph.edges[ends] for ends in pairwise(nodes)]
                km = sum(hop["km"] for hop in hops)
                own.append(([hop["id"] for hop in hops], 1 + sum(km <= x for x in (625, 1250, 2500))))
            found += sorted(own, key=lambda path: len(path[0]) / path[1]) + [([], 1)] * (PATHS - len(own))
        return found

    def route(self, path, rate):
        links, bits = self.paths[path]
        return links, math.ceil(rate / (12.5 * bits)) + 1

    def start(self, draw):
        return Network([[2**BITS - 1] * 2 for _ in self.links], [0] * len(self.links), [])

    def arrive(self, t, net, draw):
        return draw.integer(0, len(self.paths) // PATHS - 1), draw.integer(25, 100)

    def candidates(self, t, net, request):
        """Both ends of each gap that fits, on the first few paths that have one."""
        (pair, rate), found, offered = request, [], 0
        for k in range(PATHS):
            (links, width), before = self.route(pair * PATHS + k, rate), len(found)
            if not links or offered == OFFERED:
                break
            for half, first in enumerate(WINDOWS):
                fits = -1
                for link in links:
                    fits &= net.free[link][half]
                for _ in range(width - 1):
                    fits &= fits >> 1
                ends = fits & ~(fits << 1 & fits >> 1) & block(50 * half, 50, first)
                while ends:
                    found.append(k * SLOTS + first + ((ends & -ends) - 1).bit_count())
                    ends &= ends - 1
            offered += len(found) > before
        return found

    def must_accept(self, t, net, request):
        return True

    def observe(self, t, net, request, option):
        (links, width), slot = self.route(request[0] * PATHS + option // SLOTS, request[1]), option % SLOTS
        half, common, total, top, cubes, sides, slivers = slot >= 50, -1, 0, 0, 0, 0, 0
        below, above = (block(x, 1, WINDOWS[half]) for x in (slot - 1, slot + width))
        for link in links:
            used, free = net.used[link], net.free[link][half]
            total, top, cubes = total + used, max(top, used), cubes + used * used * used
            common &= free
            for side, wide in ((below, free << 1 & free << 2), (above, free >> 1 & free >> 2)):
                sides, slivers = sides + (free & side != 0), slivers + (free & side & ~wide != 0)
        place = {"slots": width * len(links), "hops": len(links), "width": width, "slot": slot}
        loads = {"top load": top, "load": width * total, "load cubed": width * cubes}
        gaps = {"open sides": sides, "slivers left": slivers, "fills its gap": not common & (below | above)}
        return place | loads | gaps

    def flip(self, net, path, slot, width, sign):
        for link in self.paths[path][0]:
            net.used[link] += sign * width
            for half, first in enumerate(WINDOWS):
                net.free[link][half] ^= block(slot, width, first)

    def step(self, net, request, option, draw):
        holding = -math.log(1 - draw() * (1 - math.exp(-2)))  # exponential, but under twice the mean
        if option >= 0:
            path = request[0] * PATHS + option // SLOTS
            taken = path, option % SLOTS, self.route(path, request[1])[1]
            self.flip(net, *taken, 1)
            heapq.heappush(net.leaving, (net.clock + holding, *taken))
        net.clock += draw.exponential(1 / self.load)
        while net.leaving and net.leaving[0][0] <= net.clock:
            self.flip(net, *heapq.heappop(net.leaving)[1:], -1)
        return net, -100 * (option < 0), False  # so the mean is the percentage that is blocked

    def baselines(self):
        return {"first fit": lambda t, net, request: min(self.candidates(t, net, request), default=-1)}


if __name__ == "__main__":
    print(onlineco.evaluate(onlineco.fit(Optical(n=4000, links=LINKS, load=250))))
