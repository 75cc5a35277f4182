import csv
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from onlineco import Policy, Problem, fit
from onlineco.contract.aim import Aim
from onlineco.contract.task import Task
from onlineco.core.devices import to_host
from onlineco.core.rng import Key, Purpose
from onlineco.evaluation.sources import read_source
from onlineco.learning.recipe import Recipe
from onlineco.learning.sampler import BatchSource
from onlineco.policies.features import FeatureSet
from onlineco.policies.saved import SavedPolicy
from onlineco.problems import Network
from onlineco.tables.source import IN_MEMORY, DataSource

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
KEY = Key(0, Purpose.TRAINING)
EXACT_CASES = json.loads((DATA / "secretary_exact.json").read_text())["cases"]
EXPERIMENTS = json.loads((DATA / "experiment_values.json").read_text())["experiments"]
PARKING = f"{ROOT / 'examples' / 'parking.py'}:Parking"
COMMAND = [sys.executable, "-m", "onlineco"]
BRIEF = (
    "device=cpu",
    "fallback=false",
    "iterations.warmup=3",
    "iterations.final=3",
    "npg.batch_size=16",
    "log.episodes=512",
    "log.final_episodes=512",
)
SMALL_KNAPSACK = ("env=decision_knapsack", "env.n=8", "env.budget=1", "env.target=1.5", "warmup.n=4")


def learn(*arguments, **named):
    """`fit`, with the learner's own result."""
    return fit(*arguments, fallback=False, **named)


def experiment_settings(name, phase):
    return OmegaConf.to_container(
        OmegaConf.load(ROOT / "conf" / "experiment" / f"{name}.yaml")["env" if phase == "final" else "warmup"]
    )


def onlineco(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=280, **options
    )


def theta_of(folder):
    return json.loads((folder / "policy.json").read_text())["theta"]


def rows_of(folder):
    with (folder / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def events_of(folder):
    """(tag, step, value) of everything in the folder's event files, with nothing purged."""
    return [
        (value.tag, event.step, value.simple_value)
        for path in sorted(folder.glob("events.*"))
        for event in LegacyEventFileLoader(str(path)).Load()
        for value in event.summary.value
    ]


def untrained(problem, log=None, seed=None, target=None, **data):
    """With a `seed` it tosses coins. Without one, a policy for reservations accepts all that fits."""
    task, stored, reading = Aim(target).task(problem), None, None
    if log is not None:
        is_file = isinstance(log, Path)
        settings = DataSource(file=str(log) if is_file else IN_MEMORY, **data)
        source = read_source(task, settings, None if is_file else log)
        task, stored, reading = source.fed(), settings.model_dump(), source.rows.reading
    features = FeatureSet("tailored" if task.has_own_features else "learned", None)
    theta = np.zeros(features.basis(task).size)
    theta[0] = seed is None
    return Policy(SavedPolicy(theta, features, task, stored, {}, Aim(target), reading), seed)


def two_legs(capacities=(2, 2)):
    usage = [[1, 0], [0, 1], [1, 1]]
    return Network(n=10, capacities=capacities, fares=[100, 50, 120], usage=usage, demand=[0.3] * 3)


def sampled_statistics(engine, program, theta, lanes, batches):
    """Per batch, F̂/N and ∇̂/N as one flat row."""
    source, theta = BatchSource(engine, program, lanes), np.array(theta, dtype=float)
    results = (program.basis.statistics(source(k, theta), engine) for k in range(batches))
    return program.task.n * np.array([np.append(fisher, gradient) for fisher, gradient in results])


def assert_alike(found, expected, **tolerances):
    """Two batches or other tuples of arrays, on whichever devices."""
    for one, other in zip(found, expected, strict=True):
        if hasattr(one, "shape"):
            np.testing.assert_allclose(to_host(one), to_host(other), **tolerances)
        else:
            assert one == other


def assert_mean_is(samples, expected, expected_stderr=0.0):
    """Within 5 standard errors, which must be small enough for that to mean something."""
    stderr = np.hypot(samples.std(axis=0, ddof=1) / np.sqrt(len(samples)), expected_stderr)
    assert stderr.max() < 0.03 * np.abs(expected).max()
    np.testing.assert_array_less(np.abs(samples.mean(axis=0) - expected), 5 * stderr + 1e-6)


@dataclass(frozen=True, kw_only=True)
class Sound(Problem):
    """Sell once, to the best of n uniform offers."""

    def arrive(self, t, state, draw):
        return (draw(),)

    def observe(self, t, state, arrival):
        return arrival

    def step(self, state, arrival, accept):
        return state, accept * arrival[0], accept


def answers(problem):
    return Task(problem).answers


def on_rows(problem, rows):
    return Task(problem).table.with_rows(rows)


def basis_of(problem, kind, degree):
    return FeatureSet(kind, degree).basis(Task(problem))


def sampler_of(kind, engine, program, size, **horizon):
    recipe = Recipe().changed("batches", size=size, run_length=program.run_length or 256)
    return kind(engine, program, recipe.changed("horizon", **horizon))
