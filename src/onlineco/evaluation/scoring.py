"""Scores for a policy beside the textbook rules: on simulated episodes, or on a table's own runs."""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onlineco.contract.problem import Problem, TableProblem, baselines
from onlineco.contract.results import Bound
from onlineco.core.errors import UserError
from onlineco.core.rng import Key, Purpose
from onlineco.core.rules import Rule, Values, as_rule
from onlineco.data.source import DataSource
from onlineco.evaluation.ceiling import ceiling_of, doubt, why_none
from onlineco.evaluation.intervals import interval, verdict
from onlineco.serving.policy import deployed
from onlineco.serving.saved import SavedPolicy

LEARNED = "learned"
MAX_HINDSIGHT_WINDOWS = 2000
_FULL_EFFORTS = 50  # that all the windows share


class Score(NamedTuple):
    rule: str
    mean: float
    low: float  # of the 95% interval
    high: float
    verdict: str = ""  # the learned policy against this rule, on the same episodes


@dataclass(frozen=True)
class Scores:
    episodes: str
    scores: list[Score]
    notes: list[str]

    def __getitem__(self, rule: str) -> Score:
        return {score.rule: score for score in self.scores}[rule]

    def __repr__(self) -> str:
        width = max(len(score.rule) for score in self.scores)
        lines = (
            f"{x.rule:{width}}  {x.mean:.6g}  ({x.low:.6g} to {x.high:.6g})  "
            f"{x.verdict and 'learned is '}{x.verdict}"
            for x in self.scores
        )
        return "\n".join([self.episodes, *map(str.rstrip, lines), *self.notes])

    def as_json(self) -> dict[str, Any]:
        return {**vars(self), "scores": [score._asdict() for score in self.scores]}


class Simulation(NamedTuple):
    episodes: int | None = None
    seed: int = 0
    device: str = "auto"
    resample: bool = False  # draw episodes from a table, as training does


def usual_episodes(problem: Problem) -> int:
    """Fewer where an episode is very long, or each step has many options."""
    return max(2**11, min(2**18, 2**28 // (problem.n * problem.options)))


def score(
    saved: SavedPolicy, problem: Problem, source: DataSource, how: Simulation, frame: Any = None
) -> Scores:
    if source.file is None:
        return simulated(saved, problem, how)
    own = (
        problem.read_runs(Path(source.file)) if isinstance(problem, TableProblem) and frame is None else None
    )
    problem, (rows, notes) = (own[0], (own[1], [])) if own else (problem, source.read(problem, frame))
    if len(rows) < problem.n:
        raise UserError(f"{source.file} has {len(rows):,} rows, fewer than the env.n={problem.n} of one run")
    assert isinstance(problem, TableProblem)
    problem = problem.with_rows(rows, trained=True)
    scores = simulated(saved, problem, how) if how.resample else on_table(saved, problem, rows)
    notes.append(f"Rules with a parameter were fitted on all of {source.file}.")
    if saved.data and saved.data.get("file") == str(Path(source.file).resolve()):
        notes.append("The policy was trained on this table; summary.json has its held-out scores.")
    return dataclasses.replace(scores, notes=scores.notes + notes + problem.caveats())


def contenders(saved: SavedPolicy, problem: Problem) -> dict[str, Rule]:
    """The policy as `decide` plays it, then as training does, then the problem's own rules."""
    basis, theta = saved.on(problem)
    learned = basis.policy(theta)
    return {
        LEARNED: deployed(problem, learned),
        "learned, drawing its actions": learned,
        **baselines(problem),
    }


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


def on_table(saved: SavedPolicy, problem: TableProblem, rows: np.ndarray) -> Scores:
    """Disjoint runs of n rows, in their order. `problem` holds what the rules were fitted on."""
    count, spare = divmod(len(rows), problem.n)
    windows = rows[: count * problem.n].reshape(count, problem.n, -1)
    totals, options = {}, {}
    for name, rule in contenders(saved, problem).items():
        totals[name], options[name] = replay(problem, rule, problem.replay(windows))
    result = compare(totals, f"{count:,} runs of {problem.n} consecutive rows")
    result.notes.extend(problem.remarks(windows, totals, options))
    _add_hindsight(result, problem, windows)
    if spare:
        result.notes.append(f"The last {spare} rows do not fill a run, and are not scored.")
    return result


def replay(problem: Problem, rule: Rule, arrivals: Values) -> tuple[np.ndarray, np.ndarray]:
    """Each run's total, and the option taken at each [run, step], in `decide`'s arithmetic."""
    from onlineco.compiler.engine import record
    from onlineco.compiler.numba_engine import NumbaEngine
    from onlineco.learning.episodes import Replay

    trace = record(Replay(problem, Key(0, Purpose.SCORING), rule, arrivals))
    outputs = (
        NumbaEngine().compile(trace, 1, len(arrivals[0]))(0, np.zeros(1)).numpy()[:, 0].astype(np.float64)
    )
    return outputs[0] + outputs[1] + outputs[2], outputs[3:].T.astype(np.int64) - 1


def _add_hindsight(result: Scores, problem: Problem, windows: np.ndarray) -> None:
    last = windows[-MAX_HINDSIGHT_WINDOWS:]
    found = [problem.hindsight(window, min(1.0, _FULL_EFFORTS / len(last))) for window in last]
    if None in found:
        return
    bounds = sum(isinstance(value, Bound) for value in found)
    result.scores.append(
        Score("hindsight upper bound" if bounds else "hindsight optimum", *interval(np.array(found)))
    )
    if bounds:
        result.notes.append(
            f"For {bounds:,} of the runs, hindsight is an upper bound rather than the optimum."
        )
    if len(last) < len(windows):
        result.notes.append(f"Hindsight is that of the last {len(last):,} runs.")


def compare(totals: dict[str, np.ndarray], episodes: str) -> Scores:
    scores = [
        Score(name, *interval(own), "" if name.startswith(LEARNED) else verdict(totals[LEARNED], own))
        for name, own in totals.items()
    ]
    unclear = [score.rule for score in scores if score.verdict == "unclear"]
    note = f"These episodes are too few to tell the learned policy from: {'; '.join(unclear)}."
    return Scores(episodes, scores, [note] if unclear else [])
