"""What each rule earned on the same episodes, and how sure the differences are."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onlineco.evaluation.lineup import DRAWING, LEARNED

_MANY = 100  # episodes; fewer may well be equal by chance
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Score:
    rule: str
    mean: float
    low: float  # of the 95% interval
    high: float
    verdict: str = ""  # the first rule against this one, on the same episodes
    gain: float | None = None  # what it earns more than this rule, with a 95% interval
    gain_low: float | None = None
    gain_high: float | None = None
    totals: np.ndarray | None = field(default=None, repr=False, compare=False)  # of each episode

    def as_json(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "totals"}


@dataclass(frozen=True)
class Scores:
    episodes: str
    scores: list[Score]
    notes: list[str]
    timeline: dict[str, Any] | None = None  # of a replay: see `replays`
    figures: dict[str, dict[str, float]] | None = None  # by rule: those on an owner's page
    assumptions: list[str] | None = None
    measures: dict[str, dict[str, Score]] | None = None  # by rule, and then by the name that `step` gives
    like_for_like: dict[str, Any] | None = None  # the best baseline, against the policy without overbooking

    def __getitem__(self, rule: str) -> Score:
        return {score.rule: score for score in self.scores}[rule]

    def __repr__(self) -> str:
        width, first = max(len(score.rule) for score in self.scores), self.scores[0].rule
        lines = []
        for x in self.scores:
            gain = (
                x.verdict
                and f"{first} is {x.verdict}, by {x.gain:.4g} ({x.gain_low:.4g} to {x.gain_high:.4g})"
            )
            lines.append(f"{x.rule:{width}}  {_with_interval(x)}  {gain}")
            measures = (self.measures or {}).get(x.rule, {})
            lines += [f"{'  ' + name:{width}}  {_with_interval(own)}" for name, own in measures.items()]
        return "\n".join([self.episodes, *map(str.rstrip, lines), *self.notes])

    def as_json(self) -> dict[str, Any]:
        measures = {
            rule: {name: {"mean": x.mean, "low": x.low, "high": x.high} for name, x in own.items()}
            for rule, own in (self.measures or {}).items()
        }
        return {**vars(self), "scores": [score.as_json() for score in self.scores], "measures": measures}

    def with_measures(
        self, totals: Mapping[str, Mapping[str, np.ndarray]], limits: Mapping[str, float]
    ) -> "Scores":
        """`totals` are by rule, and then by measure."""
        measures = {
            rule: {name: Score(rule, *interval(x), totals=x) for name, x in own.items()}
            for rule, own in totals.items()
            if own
        }
        notes = [
            f"The limit on {name} is {limit:g}, and is exceeded by: {'; '.join(rules)}."
            for name, limit in limits.items()
            if (
                rules := [
                    rule for rule, own in measures.items() if name in own and exceeds(own[name].low, limit)
                ]
            )
        ]
        return replace(self, measures=measures or None, notes=[*self.notes, *notes])


def exceeds(amount: float, limit: float) -> bool:
    return amount > limit + _ROUNDING * abs(limit)


def _with_interval(score: Score) -> str:
    return f"{score.mean:.6g}  ({score.low:.6g} to {score.high:.6g})"


def in_a_sentence(rule: str) -> str:
    return "the learned policy" if rule == LEARNED else repr(rule)


def compare(totals: dict[str, np.ndarray], episodes: str, are_blocks: bool = False) -> Scores:
    """`are_blocks` if the totals are parts of one long run, which is then scored as their sum."""
    first = next(iter(totals))
    scores, times = [], len(totals[first]) if are_blocks else 1
    for name, own in totals.items():
        mean, low, high = (times * x for x in interval(own))
        score = Score(name, mean, low, high)
        if name not in (first, DRAWING):
            gains = times * (totals[first] - own)
            gain, half = float(gains.mean()), float(half_width(gains))
            score = Score(name, mean, low, high, verdict(totals[first], own), gain, gain - half, gain + half)
        scores.append(replace(score, totals=own))
    unclear = [score.rule for score in scores if score.verdict == "unclear"]
    equal = [name for name in unclear if len(totals[name]) >= _MANY and (totals[name] == totals[first]).all()]
    parts, subject, notes = "blocks" if are_blocks else "episodes", in_a_sentence(first), []
    if equal:
        notes.append(f"In every one of these {parts}, {subject} earns the same as: {'; '.join(equal)}.")
    if others := [name for name in unclear if name not in equal]:
        notes.append(f"These {parts} are too few to tell {subject} from: {'; '.join(others)}.")
    return Scores(episodes, scores, notes)


def paired_gain(totals: np.ndarray, others: np.ndarray) -> tuple[float, float]:
    """The mean gain on the same episodes, and its standard error."""
    gains = totals - others
    return float(gains.mean()), float(gains.std()) / math.sqrt(len(gains))


def half_width(values: np.ndarray) -> Any:
    """Of Student's interval for the mean over the first axis. Infinite for a single value."""
    from scipy import special  # here, since SciPy is slow to import

    count = len(values)
    if count < 2:
        return np.full(values.shape[1:], math.inf)[()]
    with np.errstate(invalid="ignore"):  # an infinite κ has no spread
        return special.stdtrit(count - 1, 0.975) * values.std(axis=0, ddof=1) / math.sqrt(count)


def interval(totals: np.ndarray) -> tuple[float, float, float]:
    """The mean and its interval: Wilson's for wins and losses, Student's otherwise."""
    mean = float(totals.mean())
    if _wins_or_losses(totals):
        from scipy import stats

        low, high = stats.binomtest(int(totals.sum()), len(totals)).proportion_ci(method="wilson")
        return mean, float(low), float(high)
    half = float(half_width(totals))
    return mean, mean - half, mean + half


def verdict(learned: np.ndarray, other: np.ndarray) -> str:
    """The exact sign test for wins and losses, Student's otherwise."""
    from scipy import special

    difference = learned - other
    if _wins_or_losses(learned) and _wins_or_losses(other):
        wins, losses = int((difference > 0).sum()), int((difference < 0).sum())
        clear = wins + losses > 0 and special.bdtr(min(wins, losses), wins + losses, 0.5) < 0.025
    else:
        clear = abs(difference.mean()) > half_width(difference)
    return "unclear" if not clear else "better" if difference.mean() > 0 else "worse"


def _wins_or_losses(totals: np.ndarray) -> bool:
    return bool(((totals == 0) | (totals == 1)).all())
