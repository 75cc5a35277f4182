"""Scores for a policy beside the textbook rules: on simulated episodes, or on a table's own runs."""

import dataclasses
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onlineco.contract import feeds
from onlineco.contract.dynamics import Dynamics
from onlineco.contract.endless import EndlessProblem
from onlineco.contract.problem import Problem, TableProblem
from onlineco.core.errors import UserError
from onlineco.core.rng import Key, Purpose
from onlineco.core.rules import as_rule
from onlineco.data.rows import Rows
from onlineco.data.source import DataSource
from onlineco.evaluation.ceiling import ceiling_of, doubt, why_none
from onlineco.evaluation.replays import contenders, on_table
from onlineco.evaluation.scores import LEARNED, Scores, compare
from onlineco.serving.saved import SavedPolicy


class Simulation(NamedTuple):
    episodes: int | None = None
    seed: int = 0
    device: str = "auto"
    resample: bool = False  # draw episodes from a table, as training does


def usual_episodes(problem: Problem) -> int:
    """Fewer where an episode is very long, or each step has many options or a large state."""
    width = max(problem.options, Dynamics(problem).state_size // 4)
    return max(2**11, min(2**18, 2**28 // (problem.n * width)))


def score(
    saved: SavedPolicy, problem: Problem, source: DataSource, how: Simulation, frame: Any = None
) -> Scores:
    if source.file is None:
        if feeds.needs_table(problem):
            raise UserError(
                f"{type(problem).__name__} has no arrivals of its own; name a table to score it on"
            )
        return simulated(saved, problem, how)
    own = (
        problem.read_runs(Path(source.file)) if isinstance(problem, TableProblem) and frame is None else None
    )
    problem, rows = (
        (own[0], Rows(own[1], [], np.arange(len(own[1])))) if own else (problem, source.read(problem, frame))
    )
    has_runs = rows.groups is None and not isinstance(problem, EndlessProblem)
    if has_runs and len(rows.values) < problem.n:
        raise UserError(
            f"{source.file} has {len(rows.values):,} rows, fewer than the env.n={problem.n} of one run"
        )
    problem = feeds.on_rows(problem, rows.values, rows.edges, source.episodes, trained=True)
    scores = simulated(saved, problem, how) if how.resample else on_table(saved, problem, rows)
    notes = rows.notes + [f"Rules with a parameter were fitted on all of {source.file}."] * isinstance(
        problem, TableProblem
    )
    if saved.data and saved.data.get("file") == str(Path(source.file).resolve()):
        notes.append("The policy was trained on this table; summary.json has its held-out scores.")
    return dataclasses.replace(scores, notes=scores.notes + notes + problem.caveats())


def simulated(saved: SavedPolicy, problem: Problem, how: Simulation) -> Scores:
    """Every rule meets the same fresh episodes."""
    from onlineco.compiler.engines import make_engine
    from onlineco.learning.episodes import Evaluation
    from onlineco.learning.sampling import Simulator

    engine, key, rules = (
        make_engine(device=how.device),
        Key(how.seed, Purpose.SCORING),
        contenders(saved, problem),
    )
    basis, ceiling = saved.on(problem)[0], ceiling_of(problem)
    if ceiling and ceiling.found.policy:
        rules["optimal policy"] = as_rule(ceiling.found.policy(), problem.options)
    totals = {
        name: Simulator(
            engine, Evaluation(problem, basis, key, rule), how.episodes or usual_episodes(problem)
        )
        .totals()
        .cpu()
        .numpy()
        for name, rule in rules.items()
    }
    result = compare(totals, f"{len(totals[LEARNED]):,} simulated episodes of {problem.n} arrivals")
    if ceiling is None:
        result.notes.append(why_none(problem))
    elif beating := [
        x
        for x, own in totals.items()
        if ceiling.is_beaten(own.mean(), own.std() / math.sqrt(len(own)) or abs(own[0]) / len(own))
    ]:
        result.notes.append(doubt(ceiling, repr(beating[0])))
    else:
        value, error, method, _ = ceiling.found
        result.notes.append(f"The {ceiling.name} is {value:.7g}{f' ± {error:.2g}' * bool(error)} ({method}).")
    return result
