"""Fits trees of several kinds and sizes to a policy's actions, and keeps the one that plays best.

How often a tree agrees with the policy says little of what it loses, so each is played.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from onlineco.compiler.engines import make_engine
from onlineco.contract.task import Task
from onlineco.core.errors import UserError, check_integer, counted
from onlineco.core.rng import Key, Purpose
from onlineco.core.rules import Rule
from onlineco.evaluation.episodes import Evaluation, measures_in
from onlineco.evaluation.lineup import LEARNED
from onlineco.evaluation.scores import Scores, compare
from onlineco.evaluation.scoring import episodes_in_words
from onlineco.evaluation.simulator import Simulator, played, usual_episodes
from onlineco.evaluation.sources import read_to_score
from onlineco.policies.basis import Featureless
from onlineco.policies.saved import SavedPolicy
from onlineco.report.trees import Priorities, TopUp, Trees, derived_terms, fitted, plain_terms, top_up_for
from onlineco.report.visits import Observed, Visits, actions_of, visits_of
from onlineco.tables.source import DataSource

EXPLANATION = "explanation"
_VISITS = 30_000
_CHOOSING_WORK, _SCORING_WORK = 2**20, 2**24
_AS_GOOD = 0.004  # the share of the value that a shorter or plainer rule may lose beyond the best
_MOST_LEAVES = 64


@dataclass(frozen=True, repr=False)
class Explanation:
    """`rule` can be played, as in `evaluate`. `scores` compare it with the policy, on fresh episodes."""

    rule: Trees
    scores: Scores

    @property
    def leaves(self) -> int:
        return self.rule.leaves

    @property
    def loss(self) -> float:
        """As a share of the size of the policy's value."""
        return float(self.scores[EXPLANATION].gain or 0.0) / (abs(self.scores[LEARNED].mean) or 1.0)

    def __repr__(self) -> str:
        own, policy = self.scores[EXPLANATION], self.scores[LEARNED]
        measures = self.scores.measures or {}
        cases = counted(sum(len(tree.cases) for tree in self.rule.trees), "case")
        lines = [
            f"A rule with {cases}, each with its share of the decisions:",
            *self.rule.lines(),
            f"It earns {own.mean:.5g} where the policy earns {policy.mean:.5g}, in {self.scores.episodes}.",
            f"So it loses {self.loss:.2%}, or {own.gain:.3g} (95% interval: {own.gain_low:.3g} to "
            f"{own.gain_high:.3g})." + " A loss below 0 is a gain." * (self.loss < 0),
            *(
                f"Its {name} is {x.mean:.4g}, and the policy's {measures[LEARNED][name].mean:.4g}."
                for name, x in measures.get(EXPLANATION, {}).items()
            ),
        ]
        return "\n".join(lines + [note for note in self.scores.notes if note.startswith("Warning")])


def explained(saved: SavedPolicy, task: Task, leaves: int) -> Explanation:
    basis, theta = saved.on(task)
    policy, observed = task.dynamics.deployed(basis.policy(theta)), Observed(task)
    visits = visits_of(observed, policy, _VISITS)
    if not len(visits.others):
        raise UserError("there is nothing to explain, since the policy never has a choice")
    search = _Search(saved, observed, leaves)
    search.try_on(visits)
    # The best so far strays where the policy never goes, and should learn what the policy would do there.
    strays = visits_of(observed, policy, _VISITS, search.best())
    search.try_on(Visits(*(np.concatenate(both, axis=-1) for both in zip(visits, strays))))
    return Explanation(rule := search.best(), _scores(task, search, {LEARNED: policy, EXPLANATION: rule}))


class _Search:
    def __init__(self, saved: SavedPolicy, observed: Observed, leaves: int) -> None:
        self.observed, self.task, self.aim, self.leaves = observed, observed.task, saved.aim, leaves
        self.engine, self.basis = make_engine("numba", "cpu", None), Featureless(False)
        self.values: dict[Trees, float] = {}
        self.played_texts: set[str] = set()

    def try_on(self, visits: Visits) -> None:
        for rule in self._candidates(visits):
            cases = [(tree.conditions(x), x.value) for tree in rule.trees for x in tree.cases]
            text = repr((cases, rule.top_ups))
            if text not in self.played_texts:
                program = Evaluation(self.task, self.basis, Key(0, Purpose.SELECTION), rule)
                totals = Simulator(self.engine, program, usual_episodes(self.task, _CHOOSING_WORK)).totals()
                self.values[rule] = float(totals.mean())
                self.played_texts.add(text)

    def best(self) -> Trees:
        """The shortest of those that are about as good as any."""
        highest = max(self.values.values())
        good = (rule for rule, value in self.values.items() if value >= highest - _AS_GOOD * abs(highest))
        return min(good, key=lambda rule: (rule.leaves, -self.values[rule]))

    def _candidates(self, visits: Visits) -> Iterator[Trees]:
        observed, sizes = self.observed, sorted({max(self.leaves * k // 6, 1) for k in (1, 2, 3, 4, 6)})
        actions = actions_of(observed, visits)
        if actions[0].are_mere_names:
            variables, is_taken = visits.by_option()
            for terms in _terms([*observed.own_names, *observed.shared_names], variables):
                for size in sizes:
                    tree = fitted(terms, variables, is_taken, size, self.leaves, lambda x: round(100 * x))
                    yield Priorities(observed, self.aim, actions, [tree], [None])
        plain: list[TopUp | None] = [None] * len(actions)
        ways: list[Any] = [(plain, None)] * (not observed.ladders)
        ways += [(plain, round)] * (self.task.options > 2 or bool(observed.ladders))
        seen = [observed.seen_by(choice, visits.shared) for choice in range(len(actions))]
        terms = [_terms(observed.shared_names, x) for x in seen]
        top_ups = list(map(top_up_for, actions, visits.actions, (x[-1] for x in terms), seen))
        ways += [(top_ups, round if observed.ladders else None)] * any(top_ups)
        for kind, (own, rounded), size in itertools.product(range(max(map(len, terms))), ways, sizes):
            trees = []
            for each, variables, top_up, targets in zip(terms, seen, own, visits.actions):
                if top_up:
                    targets = (top_up.smooth_levels if rounded else top_up.levels)(targets, variables)
                trees.append(fitted(each[: kind + 1][-1], variables, targets, size, self.leaves, rounded))
            yield Trees(observed, self.aim, actions, trees, own)


def _terms(names: list[str], variables: np.ndarray) -> list[Any]:
    plain, derived = plain_terms(names, variables), derived_terms(names, variables)
    return [plain, plain + derived] if derived else [plain]


def _scores(task: Task, search: _Search, rules: dict[str, Rule]) -> Scores:
    programs = {name: Evaluation(task, search.basis, Key(0, Purpose.SCORING), x) for name, x in rules.items()}
    results, lengthened, warnings = played(search.engine, programs, usual_episodes(task, _SCORING_WORK))
    totals = {name: own["total"] for name, own in results.items()}
    scores = compare(totals, episodes_in_words(programs[LEARNED], lengthened, len(totals[LEARNED])))
    scores.notes.extend(f"Warning: {warning}" for warning in warnings)
    return scores.with_measures({name: measures_in(own) for name, own in results.items()}, task.limits)


def explanation_of(saved: SavedPolicy, task: Task, source: DataSource, leaves: int) -> Explanation:
    """A policy from a table is explained on episodes from that table, which is read again if need be."""
    check_integer("leaves", leaves, 1, _MOST_LEAVES)
    if task.obstacle:
        raise UserError(f"only a problem that compiles can be explained, and {task.name} does not")
    if task.is_endless:
        raise UserError(
            f"a policy for {task.name} is a list of prices, which `plot` and `onlineco report` show"
        )
    if source.file is not None and task.rows is None:
        task = read_to_score(task, source.after(saved.reading), None).fed(trained=True)
    return explained(saved, task, int(leaves))
