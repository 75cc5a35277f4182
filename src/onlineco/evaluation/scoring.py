"""Scores for a policy beside the textbook rules: on simulated episodes, or on a table's own runs."""

import dataclasses
import functools
import logging
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onlineco.compiler.engines import Workload, make_engine
from onlineco.contract.parts import Bound
from onlineco.contract.task import Player, Task
from onlineco.core.errors import UserError
from onlineco.core.rng import Key, Purpose
from onlineco.evaluation.ceiling import Ceiling, ceiling_of, doubt, why_none
from onlineco.evaluation.episodes import Evaluation, measures_in
from onlineco.evaluation.lineup import DRAWING, Lineup, is_learned
from onlineco.evaluation.playable import check_code, check_rule, in_python_if_need_be, playable
from onlineco.evaluation.scores import Score, Scores, compare, in_a_sentence, interval
from onlineco.evaluation.simulator import played, traced, usual_episodes
from onlineco.evaluation.sources import Replayed, Source, Timeline, read_to_score
from onlineco.policies.saved import SavedPolicy, Watch
from onlineco.tables.source import DataSource

log = logging.getLogger(__name__)
_TIMELINE_POINTS = 52


class Simulation(NamedTuple):
    episodes: int | None = None
    seed: int = 0
    device: str = "auto"
    resample: bool = False  # draw episodes from a table, as training does


def score(lineup: Lineup, task: Task, settings: DataSource, how: Simulation, frame: Any = None) -> Scores:
    return in_python_if_need_be(functools.partial(_score, lineup, task, settings, how, frame))


def _score(
    lineup: Lineup, task: Task, settings: DataSource, how: Simulation, frame: Any, met: str | None
) -> Scores:
    obstacles = [x.task.obstacle for x in lineup.entrants.values() if isinstance(x, SavedPolicy)]
    if met and (None in obstacles or settings.file is not None):
        raise UserError(f"{met}. A policy that was trained compiled, or a table, needs code that compiles")
    if obstacle := next(filter(None, obstacles), None):
        task = dataclasses.replace(task, obstacle=obstacle)
    elif settings.file is None and not task.lacks_arrivals:
        task = playable(task, met)
        for warning in check_code(task).warnings if task.obstacle else ():
            log.warning(f"Warning: {warning}")
    for name, rule in {} if task.obstacle else lineup.rules.items():
        check_rule(name, rule, Lineup({name: rule}, lineup.aim).players(task)[name])
    if settings.file is None:
        if task.lacks_arrivals:
            raise UserError(f"{task.name} has no arrivals of its own; name a table to score it on")
        return simulated(lineup, task, how)
    if task.obstacle:
        raise UserError(f"a problem on a table must compile, and {task.name} does not: {task.obstacle}")
    saved = lineup.learned
    source = read_to_score(task, settings.after(saved.reading if saved else None), frame)
    if (count := len(source.rows.values)) < source.fewest_rows:
        raise UserError(f"{settings.file} has {count:,} rows, fewer than the env.n={task.n} of one run")
    task = source.fed(trained=saved is not None)
    scores = simulated(lineup, task, how) if how.resample else on_table(lineup, task, source)
    notes = list(dict.fromkeys([*scores.notes, *source.rows.notes]))
    if task.table.is_fitted:
        notes.append(f"Rules with a parameter were fitted on all of {settings.file}.")
    if saved and saved.data and saved.data.get("file") == str(Path(settings.file).resolve()):
        notes.append("The policy was trained on this table; summary.json has its held-out scores.")
    return dataclasses.replace(scores, notes=list(dict.fromkeys(notes + task.inputs.caveats())))


def simulated(lineup: Lineup, task: Task, how: Simulation) -> Scores:
    """Every rule meets the same fresh episodes."""
    check_code(task)
    key, basis = Key(how.seed, Purpose.SCORING), lineup.basis(task)
    players, ceiling = lineup.players(task), ceiling_of(task)
    if ceiling and (optimal := ceiling.rule(task)):
        players["optimal policy"] = Player(task, optimal)
    episodes = how.episodes or usual_episodes(task)
    programs = {name: Evaluation(player.task, basis, key, player.rule) for name, player in players.items()}
    first = next(iter(programs))
    steps = len(programs) * task.scored_steps

    def workload() -> Workload:
        return Workload(traced(programs[first]).trace, task.options, episodes * steps, len(programs), steps)

    engine = make_engine("auto", "cpu" if task.obstacle else how.device, None, workload)
    results, lengthened, warnings = played(engine, programs, how.episodes or engine.enough(episodes))
    totals = {name: own["total"] for name, own in results.items()}
    result = compare(totals, episodes_in_words(programs[first], lengthened, len(totals[first])))
    result = result.with_measures({name: measures_in(own) for name, own in results.items()}, task.limits)
    result.notes.extend(f"Warning: {warning}" for warning in warnings)
    result.notes.append(_on_ceiling(ceiling, totals) if ceiling else why_none(task))
    return result


def episodes_in_words(program: Evaluation, lengthened: int, count: int) -> str:
    _, steps = dataclasses.replace(program, lengthened=lengthened).lengths
    return f"{count:,} simulated {_kind_in_words(program.task, steps)}"


def _kind_in_words(task: Task, steps: int) -> str:
    if task.is_per_step:
        return f"runs of {steps} steps, per {task.unit}"
    what = f"episodes of {task.name}" if task.is_environment else f"episodes of {task.n} arrivals"
    what = "runs" if task.long_run else what
    return f"{what}, discounted by {task.discount:g} a step" if task.discount else what


def _on_ceiling(ceiling: Ceiling, totals: dict[str, np.ndarray]) -> str:
    for name, own in totals.items():
        stderr = own.std() / math.sqrt(len(own)) or abs(own[0]) / len(own)
        if ceiling.is_beaten(own.mean(), stderr):
            return doubt(ceiling, repr(name))
    value, error, method, _ = ceiling.found
    margin = f" ± {error:.2g}" if error else ""
    return f"The {ceiling.name} is {value:.7g}{margin} ({method})."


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
    restrained = [x.rule for x in result.scores if x.verdict and is_learned(x.rule)]
    if best and restrained:
        pair = {name: replayed.totals[name] for name in (restrained[0], best.rule)}
        result = dataclasses.replace(
            result, like_for_like=compare(pair, "", replayed.are_blocks).scores[1].as_json()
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
    return Score(name, *interval(totals := np.array(replayed.hindsight)), totals=totals)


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
