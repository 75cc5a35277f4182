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
from onlineco import kit, ops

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


class Cluster(NamedTuple):
    """What is free on each node. `shares` has `SLOTS` entries for a node: what is left of its shared GPUs."""

    cpu: ops.Array
    memory: ops.Array
    whole: ops.Array
    shares: ops.Array
    shared: ops.Array  # the sum of those
    model: ops.Array
    allocated: ops.Lanes
    in_all: ops.Lanes


class Task(NamedTuple):
    cpu: ops.Lanes
    memory: ops.Lanes
    gpus: ops.Lanes
    share: ops.Lanes
    models: ops.Lanes  # a bit for each that it accepts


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

    @cached_property
    def tables(self):
        tasks = np.array(self.tasks)
        return np.array(self.nodes), tasks, kit.Categories(tasks[:, -1])

    def start(self, draw):
        """A smaller cluster takes evenly spaced nodes, so that each kind keeps its share."""
        (nodes, _, _), offset = self.tables, ops.floor(draw() * len(self.nodes))

        def column(k):
            return ops.tabulate(
                self.size, lambda i: ops.lookup(nodes, (i * len(nodes) + offset) // self.size, k)
            )

        cpu, memory, whole, model = map(column, range(4))
        shares, shared = ops.array([0] * SLOTS * self.size), ops.array([0] * self.size)
        return Cluster(cpu, memory, whole, shares, shared, model, 0, WHOLE * whole.sum())

    def arrive(self, t, state, draw):
        _, tasks, mix = self.tables
        row = draw.categorical(mix)
        return Task(*(ops.lookup(tasks, row, k) for k in range(5)))

    def fit_on(self, node, state, task):
        """The slot that a share would go to, what it would leave there, and the GPUs that are opened."""
        is_share, slot, room = (task.share > 0) & (task.share < WHOLE), -1, WHOLE
        for k in range(SLOTS):
            left = state.shares[node * SLOTS + k]
            is_tighter = is_share & (left >= task.share) & (left < room)
            slot, room = ops.where(is_tighter, k, slot), ops.where(is_tighter, left, room)
        return slot, is_share * (room - task.share), ops.where(slot < 0, task.gpus, 0)

    def eligible(self, t, state, task, option):
        _, _, opened = self.fit_on(option, state, task)
        has_room = (state.cpu[option] >= task.cpu) & (state.memory[option] >= task.memory)
        return has_room & (state.whole[option] >= opened) & (task.models >> state.model[option] & 1 == 1)

    def must_accept(self, t, state, task):
        return True

    def observe(self, t, state, task, option):
        _, rest, opened = self.fit_on(option, state, task)
        cpu = state.cpu[option] - task.cpu
        gpu = WHOLE * state.whole[option] + state.shared[option] - task.gpus * task.share
        return {
            "CPU left": cpu,
            "memory left": state.memory[option] - task.memory,
            "GPU left": gpu,
            "whole GPUs left": state.whole[option] - opened,
            "left of that GPU": rest,
            "opens a GPU": opened > 0,
            "CPU against GPU": cpu / (cpu + self.cpu_per_gpu * gpu + 1),
            **{f"model {k}": state.model[option] == k for k in range(self.tables[0][:, 3].max())},
            "allocated": state.allocated / state.in_all,
            **{f"task's {name}": getattr(task, name) for name in ("cpu", "memory", "gpus", "share")},
        }

    def step(self, state, task, option):
        """Where no node fits, the option is −1, and adding there changes nothing."""
        slot, rest, opened = self.fit_on(option, state, task)
        amount = (option >= 0) * task.gpus * task.share
        slot = ops.where(slot < 0, state.whole[option] - 1, slot)  # GPUs are opened from the last
        is_share = (option >= 0) & (task.share > 0) & (task.share < WHOLE)
        after = state._replace(
            cpu=state.cpu.add(option, -task.cpu),
            memory=state.memory.add(option, -task.memory),
            whole=state.whole.add(option, -opened),
            shares=state.shares.set(ops.where(is_share, option * SLOTS + slot, -1), rest),
            shared=state.shared.add(option, WHOLE * opened - amount),
            allocated=state.allocated + amount,
        )
        return after, 100 * amount / state.in_all, False

    def resized(self, n, **changes):
        return replace(self, n=n, size=max(1, round(self.size * n / self.n)))

    @cached_property
    def cpu_per_gpu(self):
        nodes = self.tables[0]
        return float(nodes[:, 0].sum() / nodes[:, 2].sum() / WHOLE)

    def baselines(self):
        def best_fit(t, state, task):
            def fullness(node):
                return -state.cpu[node] / self.cpu_per_gpu - WHOLE * state.whole[node] - state.shared[node]

            return kit.choices_of(self).menu(t, state, task).best(fullness)

        return {"Best Fit": best_fit}


def overloaded(nodes, tasks, load=1.3):
    """The problem in which the tasks ask for `load` times the cluster's GPUs."""
    _, _, gpus, share, _, weight = np.array(tasks).T
    n = load * WHOLE * np.array(nodes)[:, 2].sum() / np.average(gpus * share, weights=weight)
    return Placement(n=int(n), nodes=nodes, tasks=tasks, size=len(nodes))


if __name__ == "__main__":
    print(onlineco.evaluate(onlineco.fit(overloaded(NODES, TASKS))))
