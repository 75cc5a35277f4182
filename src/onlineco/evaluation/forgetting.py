"""Plays long runs for as long as they take to forget their start.

What is left of the start is far larger late in the uncounted steps than in the counted ones. So if those
two stretches agree within their errors, the score's own bias is small beside its interval.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array
from onlineco.core.errors import UserError
from onlineco.evaluation.scores import in_a_sentence
from onlineco.learning.episodes import Evaluation
from onlineco.learning.simulator import FEWEST_EPISODES, Simulator
from onlineco.serving.lineup import LEARNED, RULE

Results = dict[str, np.ndarray]

_LONGER = 8  # times, at each attempt
_STANDARD_ERRORS, _NEGLIGIBLE = 2.5, 1e-3  # the second is a share of the value, for cycles that have no noise
_UNSTABLE = 5  # times the value, from one attempt to the next. Even a critical queue grows by less than 3.
_ALLOWED_WORK, _ALLOWED_STEPS = 2**26, 2**19  # in an attempt, however few episodes were asked for


class Played(NamedTuple):
    results: dict[str, Results]  # by rule, all on the same episodes
    lengthened: int  # see `Evaluation`
    warnings: list[str]


def played(engine: Engine, programs: Mapping[str, Evaluation], episodes: int, theta: Array = None) -> Played:
    """Longer runs are fewer, so that each attempt takes as long."""
    results, first = _results(engine, programs, episodes, theta), next(iter(programs.values()))
    if not first.task.is_per_step:
        return Played(results, 1, [])
    steps, unstable = episodes * sum(first.lengths), list[str]()
    allowed = max(
        steps, _ALLOWED_WORK * first.task.n // first.task.work, _ALLOWED_STEPS * (not first.task.obstacle)
    )
    while drifting := [name for name, own in results.items() if name not in unstable and _drifts(own)]:
        longer = replace(first, lengthened=first.lengthened * _LONGER)
        if FEWEST_EPISODES * sum(longer.lengths) > allowed:
            break
        first, earlier = longer, results
        programs = {name: replace(x, lengthened=first.lengthened) for name, x in programs.items()}
        fewer = max(steps // sum(first.lengths), FEWEST_EPISODES)
        results = _results(engine, programs, engine.enough(fewer), theta)
        unstable += [name for name in drifting if _has_grown(earlier[name], results[name])]
    warnings = [
        f"Under {x} the system is unstable: its value grows with a run's length."
        for x in map(in_a_sentence, unstable)
    ]
    warnings += [
        f"Under {name}, {first.lengths[0]:,} steps are too few to forget the start, so its interval does "
        "not hold. The system is unstable, or needs more episodes."
        for name in map(in_a_sentence, drifting)
    ]
    return Played(results, first.lengthened, warnings)


def _results(
    engine: Engine, programs: Mapping[str, Evaluation], episodes: int, theta: Array
) -> dict[str, Results]:
    found = {}
    for name, program in programs.items():
        try:
            found[name] = Simulator(engine, program, episodes).results(theta)
        except UserError as error:
            raise error if name in (LEARNED, RULE) else UserError(f"under {name!r}: {error}") from None
    return found


def _drifts(results: Results) -> bool:
    changes = results["total"] - results["early"]
    noise = _STANDARD_ERRORS * changes.std(ddof=1) / math.sqrt(len(changes))
    return abs(changes.mean()) > max(noise, _NEGLIGIBLE * abs(results["total"]).mean())


def _has_grown(earlier: Results, later: Results) -> bool:
    """Whether the drift within a run has grown with its length, as it does where a queue grows for ever."""
    before, after = ((x["total"] - x["early"]).mean() for x in (earlier, later))
    return _drifts(later) and after / before > _UNSTABLE
