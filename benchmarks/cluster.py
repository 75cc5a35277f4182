"""The gallery's placement on Alibaba's GPU traces, beside Best Fit and FGD on the same arrivals.

python benchmarks/cluster.py FOLDER [TRACE ...]    # nodes.csv, and TRACE.csv.gz for each trace

The replay shares no code with the problem: it keeps every GPU's load, and scores the nodes from θ itself.
The column "engine" is the product's own result on the first shuffle, and "replay" is the same by this file.
"""

import argparse
import csv
import gzip
import resource
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numba import njit
from records import fit, from_gallery

import onlineco
from onlineco import ops

placement = from_gallery("placement")
MODELS = "G2", "T4", "P100", "G3", "V100M16", "V100M32", "A10"
CPU, MEMORY, MODEL, GPUS = 0, 1, 2, 3  # a node's columns. The last is the first of eight.
LEARNED, BEST_FIT, FGD = range(3)
SHUFFLES, LOAD, WHOLE = 10, 1.3, 1000


@dataclass(frozen=True, kw_only=True)
class Recorded(placement.Placement):
    arrivals: list

    @cached_property
    def table(self):
        return np.array(self.arrivals)

    def arrive(self, t, state, draw):
        return placement.Task(*(ops.lookup(self.table, t, k) for k in range(5)))


def read(folder, trace):
    with (folder / "nodes.csv").open() as file:
        nodes = [
            (int(row["cpu_milli"]), int(row["memory_mib"]), int(row["gpu"]), MODELS.index(row["model"]))
            for row in csv.DictReader(file)
        ]
    with gzip.open(folder / f"{trace}.csv.gz", "rt") as file:
        tasks = [
            [int(row[name]) for name in ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")]
            + [sum(1 << MODELS.index(x) for x in set(row["gpu_spec"].split("|")) - {""}) or 127]
            for row in csv.DictReader(file)
        ]
    return sorted(nodes, key=lambda node: node[::-1]), np.array(tasks)


def shuffled(tasks, capacity, random):
    """Cut, or extended by resampling, where `LOAD` times the capacity has been asked for."""
    rows = np.vstack([random.permutation(tasks), random.choice(tasks, 3 * len(tasks))])
    return rows[np.cumsum(rows[:, 2] * rows[:, 3]) <= LOAD * capacity]


def typical(tasks):
    """FGD's workload: the commonest shapes, up to 95% of the tasks."""
    shapes, counts = np.unique(tasks[:, [0, 2, 3, 4]], axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    kept = order[: 1 + np.searchsorted(counts[order].cumsum(), 0.95 * len(tasks))]
    return shapes[kept], counts[kept] / counts[kept].sum()


@njit
def placed(node, task, gpu):
    """The node with the task on it: a share on that GPU, or whole ones on the first that are free."""
    cpu, memory, count, share, _ = task
    after = node.copy()
    after[CPU], after[MEMORY] = node[CPU] - cpu, node[MEMORY] - memory
    for k in range(GPUS, len(node)):
        if count and (k == gpu if share < WHOLE else node[k] == WHOLE):
            after[k], count = node[k] - share, count - 1
    return after, count == 0 and after.min() >= 0


@njit
def stranded(node, shapes, weights):
    gpus, total = node[GPUS:], 0.0
    for k in range(len(shapes)):
        cpu, count, share, models = shapes[k]
        fitting, too_small = 0, 0
        for left in gpus:
            fitting, too_small = fitting + (left >= share), too_small + left * (left < share)
        can_run = 0 < count <= fitting and node[CPU] >= cpu and models >> node[MODEL] & 1
        total += weights[k] * (too_small if can_run else gpus.sum())
    return total


@njit
def best_use(rule, node, task, workload):
    """The rule's GPU on this node, or −1 if the task does not fit; and a baseline's score."""
    chosen, best = -1, -np.inf
    if not task[4] >> node[MODEL] & 1:
        return chosen, best
    for gpu in range(GPUS, len(node) if 0 < task[3] < WHOLE else GPUS + 1):
        after, fits = placed(node, task, gpu)
        if not fits:
            continue
        if rule == FGD:  # whole numbers, as in the authors' scheduler
            score = np.floor(
                100 / (1 + np.exp((stranded(after, *workload) - stranded(node, *workload)) / WHOLE))
            )
        else:
            score = -after[CPU] / 128_000 - after[GPUS:].sum() / 8000 - 1e-9 * after[gpu]
        if score > best:
            chosen, best = gpu, score
    return chosen, best


@njit
def own_inputs(node, task, gpu, weights, cpu_per_gpu):
    """What the node's variables, in the order of the gallery's `observe`, add to each unit and the score."""
    after, _ = placed(node, task, gpu)
    left, whole = after[GPUS:].sum(), (after[GPUS:] == WHOLE).sum()
    rest, opens = after[gpu] * (0 < task[3] < WHOLE), whole < (node[GPUS:] == WHOLE).sum()
    balance = after[CPU] / (after[CPU] + cpu_per_gpu * left + 1)
    found = (node[MODEL] < len(MODELS) - 1) * weights[7 + node[MODEL]]
    for row, variable in enumerate(
        np.array([after[CPU], after[MEMORY], left, whole, rest, 1.0 * opens, balance])
    ):
        found += variable * weights[row]
    return found


@njit(fastmath={"reassoc"})
def learned_score(own, common, outer):
    score = own[-1]
    for unit in range(len(outer)):
        z = own[unit] + common[unit]
        score += outer[unit] * (z + np.sqrt(z * z + 1)) / 2
    return score


@njit
def choices(rule, nodes, rows, kinds, workload, weights, outer, cpu_per_gpu):
    """[tasks, 2]: the node and the GPU. A kind of task is tried again only on nodes that have changed."""
    nodes, capacity, allocated = nodes.copy(), nodes[:, GPUS:].sum(), 0
    shape = kinds.max() + 1, len(nodes)
    is_known, gpus, scores = np.zeros(shape, np.bool_), np.zeros(shape, np.int64), np.zeros(shape)
    inputs, found = np.zeros((*shape, weights.shape[1])), np.full((len(rows), 2), -1)
    for t, kind in enumerate(kinds):
        task, left, best = rows[t], len(rows) - t, -np.inf
        shared = [allocated / capacity, task[0], task[1], task[2], task[3], left / len(rows), left**-0.5, 1.0]
        common = np.array(shared) @ weights[-8:]
        for i in range(len(nodes)):
            if not is_known[kind, i]:
                is_known[kind, i] = True
                gpus[kind, i], scores[kind, i] = best_use(rule, nodes[i], task, workload)
                if rule == LEARNED and gpus[kind, i] >= 0:
                    inputs[kind, i] = own_inputs(nodes[i], task, gpus[kind, i], weights, cpu_per_gpu)
            if gpus[kind, i] >= 0:
                score = learned_score(inputs[kind, i], common, outer) if rule == LEARNED else scores[kind, i]
                if score > best:
                    best, found[t, 0], found[t, 1] = score, i, gpus[kind, i]
        chosen, gpu = found[t]
        if chosen >= 0:
            nodes[chosen], _ = placed(nodes[chosen], task, gpu)
            is_known[:, chosen] = False
            allocated += task[2] * task[3]
    return found


def audited(nodes, rows, where):
    """The percentages allocated at 100% and in the end, after checking that no node holds too much."""
    is_placed, amounts, capacity = where[:, 0] >= 0, rows[:, 2] * rows[:, 3], nodes[:, GPUS:].sum()
    free = nodes.copy()
    for (cpu, memory, count, share, models), (node, gpu) in zip(rows[is_placed], where[is_placed]):
        slots = [gpu] if 0 < share < WHOLE else GPUS + np.argsort(-free[node, GPUS:], kind="stable")[:count]
        free[node, slots] -= share
        free[node, :MODEL] -= cpu, memory
        assert models >> nodes[node, MODEL] & 1
    assert free.min() >= 0, "a node is overfull"
    allocated = 100 * np.cumsum(is_placed * amounts) / capacity
    return allocated[np.searchsorted(amounts.cumsum(), capacity) - 1], allocated[-1]


def measure(folder, trace):
    listed, tasks = read(folder, trace)
    problem = placement.overloaded(
        listed, np.column_stack(np.unique(tasks, axis=0, return_counts=True)).tolist()
    )
    policy, seconds = fit(problem)
    score = policy.theta[:-16].reshape(-1, 17), policy.theta[-16:], problem.cpu_per_gpu
    nodes = np.array(
        [[cpu, memory, model, *WHOLE * (np.arange(8) < count)] for cpu, memory, count, model in listed]
    )
    found = []
    for seed in range(SHUFFLES):
        random = np.random.default_rng(seed)
        rows, mixed = shuffled(tasks, nodes[:, GPUS:].sum(), random), random.permutation(nodes)
        kinds = np.unique(rows, axis=0, return_inverse=True)[1]
        for rule in (LEARNED, BEST_FIT, FGD):
            found += audited(mixed, rows, choices(rule, mixed, rows, kinds, typical(tasks), *score))
        if seed == 0:
            fields = {"nodes": problem.nodes, "tasks": problem.tasks, "size": problem.size}
            recorded = Recorded(n=len(rows), arrivals=rows.tolist(), **fields)
            by_engine = onlineco.evaluate(policy, recorded, episodes=1)["learned"].mean
    return *np.reshape(found, (SHUFFLES, -1)).mean(axis=0), by_engine, found[1], seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("traces", nargs="*")
    options = parser.parse_args()
    print("trace,learned 100,learned 130,Best Fit 100,Best Fit 130,FGD 100,FGD 130,engine,replay,seconds")
    for trace in options.traces or sorted(x.name.partition(".")[0] for x in options.folder.glob("*.csv.gz")):
        print(trace, *(f"{x:.2f}" for x in measure(options.folder, trace)), sep=",", flush=True)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")
