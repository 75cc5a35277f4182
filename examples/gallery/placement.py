"""Placing tasks on a GPU cluster, so that as few GPUs as possible are stranded.

A task needs CPU and memory, and either a share of one GPU or some whole ones. It may accept only some
models of GPU. It must be placed if any node can hold it, and never leaves. The score is the percentage of
the GPUs that are allocated in the end. The policy trains on a dozen nodes, and then serves them all.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

import onlineco

WHOLE, SLOTS = 1000, 8  # a GPU in thousandths, and the most that a node has

# Made up. A node has CPU, memory, GPUs and a model; a kind of task has the entries of `Task`, and a weight.
NODES = [(64, 256, 2, 0)] * 60 + [(104, 512, 2, 1)] * 120 + [(96, 384, 8, 2)] * 220
TASKS = [
    (12, 32, 0, 0, 0b111, 12),
    (4, 16, 1, 230, 0b111, 8),
    (6, 12, 1, 460, 0b111, 14),
    (3, 6, 1, 810, 0b011, 12),
    (8, 32, 1, 650, 0b111, 6),
    (12, 48, 1, WHOLE, 0b111, 30),
    (18, 64, 1, WHOLE, 0b110, 14),
    (24, 96, 2, WHOLE, 0b111, 3),
    (88, 320, 8, WHOLE, 0b100, 1),
]


@dataclass
class Node:
    """What is free on it."""

    cpu: int
    memory: int
    whole: int  # GPUs
    model: int
    shares: list[int]  # what is left of each GPU that is shared
    shared: int = 0  # the sum of those


@dataclass
class Cluster:
    nodes: list[Node]
    in_all: int
    allocated: int = 0


class Task(NamedTuple):
    cpu: int
    memory: int
    gpus: int
    share: int
    models: int  # a bit for each that it accepts


@dataclass(frozen=True, kw_only=True)
class Placement(onlineco.Problem):
    """Option k is node k. A share goes to the node's fullest GPU that has room for it."""

    nodes: list  # sorted by kind
    tasks: list
    size: int  # how many of the nodes the cluster has

    inputs = Task._fields
    fast_math = True  # all amounts are whole numbers

    @property
    def options(self):
        return self.size

    def start(self, draw):
        """A smaller cluster takes evenly spaced nodes, so that each kind keeps its share."""
        offset = int(draw() * len(self.nodes))
        kinds = (self.nodes[(k * len(self.nodes) + offset) // self.size] for k in range(self.size))
        nodes = [Node(*kind, shares=[0] * SLOTS) for kind in kinds]
        return Cluster(nodes, WHOLE * sum(node.whole for node in nodes))

    def arrive(self, t, cluster, draw):
        return Task(*self.tasks[draw.categorical([kind[-1] for kind in self.tasks])][:-1])

    def fit_on(self, node, task):
        """The slot that a share would go to, what it would leave there, and the GPUs that are opened."""
        if not 0 < task.share < WHOLE:
            return -1, 0, task.gpus
        slot, room = -1, WHOLE
        for k, left in enumerate(node.shares):
            if task.share <= left < room:
                slot, room = k, left
        return slot, room - task.share, task.gpus if slot < 0 else 0

    def eligible(self, t, cluster, task, option):
        node = cluster.nodes[option]
        _, _, opened = self.fit_on(node, task)
        has_room = node.cpu >= task.cpu and node.memory >= task.memory and node.whole >= opened
        return has_room and task.models >> node.model & 1 == 1

    def must_accept(self, t, cluster, task):
        return True

    def observe(self, t, cluster, task, option):
        node = cluster.nodes[option]
        _, rest, opened = self.fit_on(node, task)
        cpu, gpu = node.cpu - task.cpu, WHOLE * node.whole + node.shared - task.gpus * task.share
        return {
            "CPU left": cpu,
            "memory left": node.memory - task.memory,
            "GPU left": gpu,
            "whole GPUs left": node.whole - opened,
            "left of that GPU": rest,
            "opens a GPU": opened > 0,
            "CPU against GPU": cpu / (cpu + self.cpu_per_gpu * gpu + 1),
            **{f"model {k}": node.model == k for k in range(self.last_model)},
            "allocated": cluster.allocated / cluster.in_all,
            **{f"task's {name}": getattr(task, name) for name in ("cpu", "memory", "gpus", "share")},
        }

    def step(self, cluster, task, option):
        if option < 0:  # no node fits
            return cluster, 0.0, False
        node, amount = cluster.nodes[option], task.gpus * task.share
        slot, rest, opened = self.fit_on(node, task)
        if 0 < task.share < WHOLE:
            node.shares[slot if slot >= 0 else node.whole - 1] = rest  # GPUs are opened from the last
        node.cpu -= task.cpu
        node.memory -= task.memory
        node.whole -= opened
        node.shared += WHOLE * opened - amount
        cluster.allocated += amount
        return cluster, 100 * amount / cluster.in_all, False

    def resized(self, n, **changes):
        return replace(self, n=n, size=max(1, round(self.size * n / self.n)))

    @cached_property
    def last_model(self):
        return max(model for *_, model in self.nodes)

    @cached_property
    def cpu_per_gpu(self):
        cpu, _, gpus, _ = np.sum(self.nodes, axis=0)
        return float(cpu / gpus / WHOLE)

    def baselines(self):
        def best_fit(t, cluster, task):
            def room(option):
                node = cluster.nodes[option]
                return node.cpu / self.cpu_per_gpu + WHOLE * node.whole + node.shared

            return min(
                (k for k in range(self.size) if self.eligible(t, cluster, task, k)), key=room, default=-1
            )

        return {"Best Fit": best_fit}


def overloaded(nodes, tasks, load=1.3):
    """The problem in which the tasks ask for `load` times the cluster's GPUs."""
    _, _, gpus, share, _, weight = np.array(tasks).T
    n = load * WHOLE * np.array(nodes)[:, 2].sum() / np.average(gpus * share, weights=weight)
    return Placement(n=int(n), nodes=nodes, tasks=tasks, size=len(nodes))


if __name__ == "__main__":
    print(onlineco.evaluate(onlineco.fit(overloaded(NODES, TASKS))))
