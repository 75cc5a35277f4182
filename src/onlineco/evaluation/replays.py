"""Scores from a table's rows, played in their order."""

import dataclasses
from typing import Any

import numpy as np

from onlineco.contract.results import Bound
from onlineco.contract.task import Task
from onlineco.evaluation.intervals import interval
from onlineco.evaluation.scores import Score, Scores, compare, in_a_sentence
from onlineco.serving.lineup import DRAWING, Lineup, is_learned
from onlineco.serving.ranges import Watch
from onlineco.sources.base import Replayed, Source, Timeline

_TIMELINE_POINTS = 52


def on_table(lineup: Lineup, fitted: Task, source: Source) -> Scores:
    """`fitted` holds what the textbook rules were fitted on."""
    replayed = source.replay(lineup, fitted)
    result = compare(replayed.totals, replayed.description, replayed.are_blocks)
    result = result.with_measures(replayed.measures or {}, fitted.limits)
    if replayed.hindsight:
        result.scores.append(_hindsight(replayed))
    result.notes.extend(replayed.notes)
    simple = [
        x for x in result.scores if x.verdict and x.rule not in lineup.entrants and not is_learned(x.rule)
    ]
    best = max(simple, key=lambda score: score.mean, default=None)
    if best and best.verdict != "better":
        how = "does worse than" if best.verdict == "worse" else "does not clearly beat"
        result.notes.append(
            f"Warning: {in_a_sentence(result.scores[0].rule)} {how} the best simple rule, {best.rule}."
        )
    if lineup.learned:
        result.notes.extend(Watch(fitted.inputs, lineup.learned.ranges).warnings(source.rows.values))
    return dataclasses.replace(
        result,
        timeline=_binned(replayed.timeline),
        figures=replayed.figures,
        assumptions=replayed.assumptions,
    )


def _hindsight(replayed: Replayed) -> Score:
    is_bound = any(isinstance(value, Bound) for value in replayed.hindsight)
    name = "hindsight upper bound" if is_bound else "hindsight optimum"
    if replayed.are_blocks:  # it is that of the whole run
        (total,) = map(float, replayed.hindsight)
        return Score(name, total, total, total)
    return Score(name, *interval(np.array(replayed.hindsight)))


def _binned(timeline: Timeline) -> dict[str, Any]:
    """Sums over equal stretches of time, for the page."""
    times, distinct = timeline.times, np.unique(timeline.times)
    tick = np.diff(distinct).min() if len(distinct) > 1 else 1
    width = tick * np.ceil((np.ptp(times) / tick + 1) / (_TIMELINE_POINTS + 1))  # or whole days would alias
    bins = ((times - distinct[0]) / width + 1e-9).astype(int)
    return {
        "unit": timeline.unit,
        "edges": (distinct[0] + width * np.arange(bins.max() + 2)).tolist(),
        "last": float(distinct[-1]),
        "offered": np.bincount(bins, timeline.offered).astype(int).tolist(),
        "accepted": np.bincount(bins, timeline.accepted).astype(int).tolist(),
        "full": None if timeline.full is None else np.bincount(bins, timeline.full).astype(int).tolist(),
        "earned": {
            name: np.bincount(bins, x).tolist() for name, x in timeline.earned.items() if name != DRAWING
        },
    }
