"""Scores for a policy beside the textbook rules: on simulated episodes, or on a table's own runs."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from onlineco.compiler.engines import make_engine
from onlineco.contract.problem import Problem, TableProblem, act, baselines, first_state
from onlineco.core.rng import Key, Purpose, numpy_stream
from onlineco.core.rules import Rule
from onlineco.learning.programs import Evaluation
from onlineco.learning.sampling import Simulator
from onlineco.models.bases import Basis
from onlineco.serving.saved import deployed

LEARNED, HINDSIGHT = "learned", "hindsight optimum"
MAX_HINDSIGHT_WINDOWS = 2000  # each is an integer programme


class Score(NamedTuple):
    rule: str
    mean: float
    low: float  # of the 95% interval
    high: float
    verdict: str = ""  # the learned policy against this rule, on the same episodes


class Scores(NamedTuple):
    episodes: str
    scores: list[Score]
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        return {**self._asdict(), "scores": [score._asdict() for score in self.scores]}


def contenders(problem: Problem, learned: Rule) -> dict[str, Rule]:
    """The policy as `decide` plays it, then as training does, then the problem's own rules."""
    return {
        LEARNED: deployed(problem, learned),
        "learned, drawing its actions": learned,
        **baselines(problem),
    }


def simulated(problem: Problem, basis: Basis, theta: np.ndarray, episodes: int, seed: int) -> Scores:
    """Every rule meets the same fresh episodes."""
    engine, key, rules = make_engine(), Key(seed, Purpose.SCORING), contenders(problem, basis.policy(theta))
    if optimum := problem.optimum():
        rules["optimal policy"] = optimum.policy()
    totals = {
        name: Simulator(engine, Evaluation(problem, basis, key, rule), episodes).totals().cpu().numpy()
        for name, rule in rules.items()
    }
    result = compare(totals, f"{len(totals[LEARNED]):,} simulated episodes of {problem.n} arrivals")
    if optimum:
        result.notes.append(f"The optimum is {optimum.value:.7g} ({optimum.method}).")
    return result


def on_table(problem: TableProblem, learned: Rule, rows: np.ndarray) -> Scores:
    """Disjoint runs of n rows, in the file's order. `problem` holds what the rules were fitted on."""
    count, spare = divmod(len(rows), problem.n)
    windows = rows[: count * problem.n].reshape(count, problem.n, -1)
    totals = {name: replay(problem, rule, windows) for name, rule in contenders(problem, learned).items()}
    result = compare(totals, f"{count:,} runs of {problem.n} consecutive rows")
    hindsight = np.array([problem.hindsight(window) for window in windows[-MAX_HINDSIGHT_WINDOWS:]])
    result.scores.append(Score(HINDSIGHT, *interval(hindsight)))
    if count > MAX_HINDSIGHT_WINDOWS:
        result.notes.append(f"The hindsight optimum is that of the last {MAX_HINDSIGHT_WINDOWS:,} runs.")
    if spare:
        result.notes.append(f"The last {spare} rows do not fill a run, and are not scored.")
    return result


def replay(problem: TableProblem, rule: Rule, windows: np.ndarray) -> np.ndarray:
    """Each window's total reward."""
    draw = numpy_stream(Key(0, Purpose.SCORING), len(windows))
    arrivals, state = problem.replay(windows), first_state(problem, draw)
    total, alive = np.zeros(len(windows)), np.ones(len(windows), dtype=bool)
    for t in np.arange(problem.n):
        arrival = tuple(entry[:, t] for entry in arrivals)
        state, reward, done = act(problem, state, arrival, rule.choose(t, state, arrival, draw()))
        total += alive * reward
        alive &= np.logical_not(done)
    return total


def compare(totals: dict[str, np.ndarray], episodes: str) -> Scores:
    scores = [
        Score(name, *interval(own), "" if name.startswith(LEARNED) else _verdict(totals[LEARNED], own))
        for name, own in totals.items()
    ]
    unclear = [score.rule for score in scores if score.verdict == "unclear"]
    note = f"These episodes are too few to tell the learned policy from: {'; '.join(unclear)}."
    return Scores(episodes, scores, [note] if unclear else [])


def interval(totals: np.ndarray) -> tuple[float, float, float]:
    """The mean and its 95% interval: Wilson's for wins and losses, Student's t otherwise."""
    mean, count = float(totals.mean()), len(totals)
    if _wins_or_losses(totals):
        low, high = stats.binomtest(int(totals.sum()), count).proportion_ci(method="wilson")
        return mean, float(low), float(high)
    half = _half_width(totals)
    return mean, mean - half, mean + half


def _verdict(learned: np.ndarray, other: np.ndarray) -> str:
    """A paired test at 5%: the exact sign test for wins and losses, Student's t otherwise."""
    difference = learned - other
    if _wins_or_losses(learned) and _wins_or_losses(other):
        better, differing = int((difference > 0).sum()), int((difference != 0).sum())
        clear = differing > 0 and stats.binomtest(better, differing).pvalue < 0.05
    else:
        clear = abs(difference.mean()) > _half_width(difference)
    return "unclear" if not clear else "better" if difference.mean() > 0 else "worse"


def _half_width(values: np.ndarray) -> float:
    if len(values) < 2:
        return math.inf
    return float(stats.t.ppf(0.975, len(values) - 1) * values.std(ddof=1) / math.sqrt(len(values)))


def _wins_or_losses(totals: np.ndarray) -> bool:
    return bool(((totals == 0) | (totals == 1)).all())
