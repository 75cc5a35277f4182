"""Plays every rule on a table's rows, in their order."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from onlineco.contract import feeds
from onlineco.contract.endless import EndlessProblem
from onlineco.contract.problem import Problem, TableProblem, baselines
from onlineco.contract.results import Bound, PolicyView
from onlineco.contract.stepping import Stepper
from onlineco.core.errors import UserError
from onlineco.core.rng import Key, Purpose
from onlineco.core.rules import Rule, Values
from onlineco.data.rows import Rows
from onlineco.evaluation.intervals import interval
from onlineco.evaluation.scores import DRAWING, LEARNED, Score, Scores, compare
from onlineco.serving.policy import deployed
from onlineco.serving.ranges import Watch
from onlineco.serving.saved import SavedPolicy

MAX_HINDSIGHT_WINDOWS = 2000
_FULL_EFFORTS = 50  # that all the windows share
_MOST_BLOCKS, _TIMELINE_POINTS = 20, 52


def contenders(saved: SavedPolicy, problem: Problem) -> dict[str, Rule]:
    """The policy as `decide` plays it, then as training does, then the problem's own rules."""
    basis, theta = saved.on(problem)
    learned = basis.policy(theta)
    return {
        LEARNED: deployed(problem, learned),
        DRAWING: learned,
        **baselines(problem),
    }


def on_table(saved: SavedPolicy, problem: Problem, rows: Rows) -> Scores:
    """`problem` holds what the rules were fitted on."""
    is_endless = isinstance(problem, EndlessProblem)
    result = (_one_long_run if is_endless else _runs)(saved, feeds.with_feed(problem, None), rows)
    best = max((x for x in result.scores if x.verdict), key=lambda score: score.mean, default=None)
    if best and best.verdict != "better":
        how = "does worse than" if best.verdict == "worse" else "does not clearly beat"
        result.notes.append(f"Warning: the learned policy {how} the best simple rule, {best.rule}.")
    result.notes.extend(Watch(problem, saved.ranges).warnings(rows.values))
    return result


def _runs(saved: SavedPolicy, problem: Problem, rows: Rows) -> Scores:
    """Each group, or else disjoint runs of n rows."""
    edges = np.arange(0, len(rows.values) + 1, problem.n) if rows.edges is None else rows.edges
    runs, lengths = np.split(rows.values, edges[1:])[:-1], np.diff(edges)
    totals, options, arrivals = {}, {}, feeds.arrivals_of(problem, runs)
    for name, rule in contenders(saved, problem).items():
        totals[name], options[name] = replay(problem, rule, arrivals, lengths)
    what = (
        f"runs of {problem.n} consecutive rows"
        if rows.edges is None
        else f"groups of up to {lengths.max()} rows"
    )
    result = compare(totals, f"{len(runs):,} {what}")
    if isinstance(problem, TableProblem) and (lengths == problem.n).all():
        result.notes.extend(problem.remarks(np.stack(runs), totals, options))
    _add_hindsight(result, problem, runs)
    if spare := len(rows.values) - edges[-1]:
        result.notes.append(f"The last {spare} rows do not fill a run, and are not scored.")
    taken, unit = (options[LEARNED] >= 0).sum(axis=1), "run" if rows.edges is None else "group"
    return dataclasses.replace(
        result, timeline=_timeline(unit, 1 + np.arange(len(runs)), lengths, taken, totals)
    )


def _one_long_run(saved: SavedPolicy, problem: Any, rows: Rows) -> Scores:
    basis, theta = saved.on(problem)
    ledger = problem.ledger(PolicyView(Stepper(problem, basis.policy(theta)).chances, basis, theta))
    learned = []
    for number, values in zip(rows.numbers, rows.values.tolist()):
        try:
            learned.append(ledger.decide(tuple(values), None))
        except UserError as error:
            raise UserError(f"row {number}: {error}") from None
    decisions = {LEARNED: np.array(learned), **problem.simple_decisions(rows.values)}
    earned = {name: taken * problem.worth(rows.values) for name, taken in decisions.items()}

    dues = problem.moments(rows.values)[1]
    count = int(np.clip(np.ptp(dues) // problem.shortest_block(rows.values), 1, _MOST_BLOCKS))
    blocks = np.minimum((dues - dues.min()) / (np.ptp(dues) or 1) * count, count - 1).astype(int)
    totals = {name: np.bincount(blocks, own, count) for name, own in earned.items()}
    result = compare(
        totals, f"{len(dues):,} rows in one run, in {count} block{'s' * (count > 1)} of time", True
    )
    if (best := problem.hindsight(rows.values)) is not None:
        result.scores.append(
            Score(_hindsight_name(isinstance(best, Bound)), float(best), float(best), float(best))
        )
    unit, times = ("date", dues * problem.time_unit) if rows.has_dates else ("time", dues)
    timeline = _timeline(unit, times, np.ones(len(dues)), decisions[LEARNED], earned)
    return dataclasses.replace(result, timeline=timeline)


def _timeline(
    unit: str, times: np.ndarray, offered: np.ndarray, accepted: np.ndarray, earned: dict[str, np.ndarray]
) -> dict[str, Any]:
    """Sums over equal stretches of time, for the page. Dates are in seconds since 1970."""
    distinct = np.unique(times)
    tick = np.diff(distinct).min() if len(distinct) > 1 else 1
    width = tick * np.ceil((np.ptp(times) / tick + 1) / (_TIMELINE_POINTS + 1))  # or whole days would alias
    bins = ((times - distinct[0]) / width + 1e-9).astype(int)
    return {
        "unit": unit,
        "edges": (distinct[0] + width * np.arange(bins.max() + 2)).tolist(),
        "offered": np.bincount(bins, offered).astype(int).tolist(),
        "accepted": np.bincount(bins, accepted).astype(int).tolist(),
        "earned": {name: np.bincount(bins, own).tolist() for name, own in earned.items() if name != DRAWING},
    }


def _hindsight_name(is_bound: Any) -> str:
    return "hindsight upper bound" if is_bound else "hindsight optimum"


def replay(
    problem: Problem, rule: Rule, arrivals: Values, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each run's total, and the option taken at each [run, step], in `decide`'s arithmetic."""
    from onlineco.compiler.engine import record
    from onlineco.compiler.numba_engine import NumbaEngine
    from onlineco.learning.episodes import Replay

    trace = record(Replay(problem, Key(0, Purpose.SCORING), rule, arrivals, lengths))
    outputs = (
        NumbaEngine().compile(trace, 1, len(arrivals[0]))(0, np.zeros(1)).numpy()[:, 0].astype(np.float64)
    )
    return outputs[0] + outputs[1] + outputs[2], outputs[3:].T.astype(np.int64) - 1


def _add_hindsight(result: Scores, problem: Problem, windows: Sequence[np.ndarray]) -> None:
    last = windows[-MAX_HINDSIGHT_WINDOWS:]
    found = [problem.hindsight(window, min(1.0, _FULL_EFFORTS / len(last))) for window in last]
    if None in found:
        return
    bounds = sum(isinstance(value, Bound) for value in found)
    result.scores.append(Score(_hindsight_name(bounds), *interval(np.array(found))))
    if bounds:
        result.notes.append(
            f"For {bounds:,} of the runs, hindsight is an upper bound rather than the optimum."
        )
    if len(last) < len(windows):
        result.notes.append(f"Hindsight is that of the last {len(last):,} runs.")
