"""The entry points for Python. Each imports what it needs, so that using a policy loads no framework."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from onlineco.contract.aim import Aim
from onlineco.contract.environment import Environment, Moment
from onlineco.contract.problem import Problem
from onlineco.contract.task import Task
from onlineco.core.errors import UserError, check_choice, check_integer, without_traceback
from onlineco.core.rng import MAX_SEED
from onlineco.core.rules import Observer, Rule
from onlineco.evaluation.lineup import LEARNED, RULE, Lineup
from onlineco.learning.settings import assign
from onlineco.policies import descriptions
from onlineco.policies.features import EXACT
from onlineco.policies.saved import SavedPolicy
from onlineco.serving.answers import spoken
from onlineco.serving.export_runtime import check_bounds, numbers_in
from onlineco.serving.interpreted_steps import chances_at, with_amounts
from onlineco.serving.policy import Decider
from onlineco.tables.source import is_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from onlineco.evaluation.scores import Scores
    from onlineco.report.explanation import Explanation

_GROUPS = ("mode", "sampler", "reg", "curriculum", "recipe")
_NO_STATE = "an environment's policy keeps no state, and has neither ids nor prices"


class Policy(Decider):
    """A trained policy, from `fit`, `solve` or `load_policy`.

    From `fit`, it also has the run's `summary` and `history`, as summary.json and metrics.csv hold them.
    """

    summary: dict[str, Any] | None = None
    history: list[dict[str, Any]] | None = None

    def plot(self) -> Figure:
        """A Matplotlib figure of what the policy does."""
        from onlineco.evaluation.ceiling import ceiling_of
        from onlineco.report.pictures import ShownFigure, policy_figure

        is_known = not self._saved.data or self._saved.task.rows is not None
        return policy_figure(self._saved, ceiling_of(self._saved.task) if is_known else None, ShownFigure)

    @without_traceback
    def explain(self, leaves: int = 12) -> Explanation:
        """A rule in words, with at most that many cases for each choice, and what it loses. Print it."""
        from onlineco.report.explanation import explanation_of
        from onlineco.tables.source import changed

        return explanation_of(self._saved, self._saved.task, changed(self._saved.data or {}, {}), leaves)

    @without_traceback
    def export(self, path: str | os.PathLike[str]) -> None:
        """As a Python file that needs the standard library alone, with `decide(t, state, arrival)`."""
        from onlineco.serving.export import export

        export(self._saved, self._task, Path(path))

    def __repr__(self) -> str:
        source = self._saved.source
        what = {LEARNED: f"{len(self.theta)} features", EXACT: "exactly optimal"}.get(
            source, f"the baseline {source!r}"
        )
        return f"<Policy for {type(self.problem).__name__} with n = {self.problem.n}, {what}>"


class EnvironmentPolicy(Policy):
    """The environment holds the state, so this keeps none."""

    def __init__(self, saved: SavedPolicy, seed: int | None = None) -> None:
        self._saved, self._task, self._seed, self.problem = saved, saved.task, seed, saved.problem
        self._basis, self.theta = saved.on(saved.task)
        self._rule, self._random = self._basis.policy(self.theta), np.random.default_rng(seed)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._saved, self._seed), {"summary": self.summary, "history": self.history}

    def __getattr__(self, name: str) -> Any:
        if name == "_process":
            raise UserError(_NO_STATE)
        raise AttributeError(name)

    def __repr__(self) -> str:
        return f"<Policy for {self._task.name}, {len(self.theta)} features>"

    def reset(self) -> None:
        pass

    def decide(self, observation: Any, mask: Any = None) -> Any:
        """The action. `mask` is as the environment gives it."""
        if mask is None and isinstance(observation, dict):
            mask = observation.get("action_mask")
        environment: Any = self.problem
        if mask is None and environment.has_mask:
            raise UserError(f"{environment.title} masks its actions, so call decide(observation, mask)")
        try:
            check_bounds(environment.bounds, numbers_in(environment.spaces[0], observation))
        except ValueError as error:
            raise UserError(str(error)) from None
        now = Moment(None, observation, mask)

        def choose(arrival: Any) -> int:
            chances = chances_at(self._task, self._rule, 0, now, arrival)[1:]
            return int(
                chances.argmax() if self._seed is None else self._random.choice(len(chances), p=chances)
            )

        action = with_amounts(self._task, self._rule, 0, now, (), self._task.choices.chosen((), choose))
        return environment.actions.at(spoken(self._task, action))


def _policy(saved: SavedPolicy, seed: int | None = None, file: Path | None = None) -> Policy:
    if not saved.task.is_environment:
        return Policy(saved, seed, file=file)
    if file:
        raise UserError(_NO_STATE)
    return EnvironmentPolicy(saved, seed)


@without_traceback
def fit(
    problem: Any,
    data: Any = None,
    *,
    target: float | None = None,
    discount: float | None = None,
    at_most: Mapping[str, float] | None = None,
    per: str | None = None,
    start: Policy | Rule | Observer | str | None = None,
    seconds: float | None = None,
    fallback: bool = True,
    quiet: bool = False,
    seed: int = 0,
    folder: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Policy:
    """Train with the fast recipe.

    `problem` may also be a Gymnasium environment, its id, or a function that makes one.
    `data` is a table's path or a data frame. A `target` makes the policy maximise the chance that an
    episode's total reward reaches it. A `discount` is what a reward is worth if it comes one step later.
    `at_most` holds limits on the means of measures, by name. With `per`, a long run earns most for each unit
    of that measure. Training begins at `start`: a rule, a policy or
    a baseline's name. `seconds` is a budget of time. Without `fallback` the result is the learner's own, even
    if a baseline or the solver is better. A `quiet` run prints warnings alone. With a `folder`, the run is
    stored, and can be continued.
    `settings` changes any key or group, as in `{"iterations.final": 300, "mode": "direct"}`.
    """
    from onlineco.experiment import trainer
    from onlineco.learning.settings import Job

    problem = _as_problem(problem)
    aim = Aim(target, discount, at_most, per)._asdict()
    given = {"recipe": "fast", "seed": seed, **aim, "seconds": seconds, "quiet": quiet}
    given |= {} if fallback else {"fallback": False}
    typed = {key: _plain(value) for key, value in {**given, **(settings or {})}.items()}
    if own := [key for key in typed if key.partition(".")[0] == "env"]:
        raise UserError(f"{own[0]} is the problem's own; give it to the class")
    source, frame = _table(data)
    groups = {key: value for key, value in typed.items() if key in _GROUPS}
    changes: dict[str, Any] = {
        "name": Task(problem).name,
        "env": descriptions.describe(problem),
        "threads": None,
        **source,
    }
    if folder is None:  # κ and err are for TensorBoard and the report
        changes["log.diagnostics"] = any(key in typed for key in ("log.comparator", "log.bound"))
    changes |= {key: value for key, value in typed.items() if key not in groups}
    job = Job(
        assign(_config(groups), changes),
        typed,
        problem,
        frame,
        start if isinstance(start, str | None) else _entrant(start, "start"),
    )
    with _closing(problem):
        if folder is None:
            result = trainer.run(job)
        else:
            from onlineco.experiment.folder import run_in

            result = run_in(Path(folder), job, on_lightning=False)
    policy = _policy(result.policy)
    policy.summary, policy.history = result.summary, result.history
    return policy


def _config(groups: Mapping[str, Any]) -> dict[str, Any]:
    if groups == {"recipe": "fast"}:
        from onlineco.learning.settings import fast_config

        return fast_config()
    from onlineco.experiment.app import compose

    overrides = (
        f"{'+' * (key == 'recipe')}{key}={value}" for key, value in groups.items() if value is not None
    )
    return compose(["env=custom", "env._target_=null", *overrides])


@without_traceback
def solve(
    problem: Problem, *, target: float | None = None, discount: float | None = None, per: str | None = None
) -> Policy:
    """The exactly optimal policy of a finite problem. `summary["value"]` is its value.

    It raises a UserError, with the reason, for a problem that is continuous or too large.
    """
    from onlineco.evaluation.solving import solved

    problem = _as_problem(problem)
    saved, summary = solved(problem, Aim(_plain(target), _plain(discount), per=per))
    policy = Policy(saved)
    policy.summary = summary
    return policy


@without_traceback
def evaluate(
    policy: Policy | Rule | Observer | Problem,
    problem: Any = None,
    data: Any = None,
    *,
    rivals: Mapping[str, Policy | Rule | Observer] | None = None,
    target: float | None = None,
    discount: float | None = None,
    per: str | None = None,
    episodes: int | None = None,
    seed: int = 0,
    device: str = "auto",
    resample: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Scores:
    """Score a policy beside the textbook rules, as `onlineco evaluate` does.

    `rivals` are further policies or rules, by name. A rule is written as a baseline is, and may also take the
    policy's place, with its `problem` and perhaps a `target`. A problem in that place scores the rivals and
    its baselines alone. A `discount` or a `per` takes the place of the policy's own.
    `settings` holds `data.*` keys.
    """
    from onlineco.evaluation import scoring
    from onlineco.evaluation.sources import fed
    from onlineco.tables.source import IN_MEMORY, changed

    check_integer("episodes", 1 if episodes is None else episodes, 1, 10**7)
    check_integer("seed", seed, 0, MAX_SEED)
    check_choice("device", device, ("auto", "cpu", "cuda"))
    if isinstance(policy, Problem | str) or hasattr(policy, "action_space"):
        problem = policy = _as_problem(policy)
    lineup = _lineup(policy, rivals or {}, target=_plain(target), discount=_plain(discount), per=per)
    (named, frame) = _table(data)
    saved, stored = lineup.learned, dict[str, Any]()
    if saved is None:
        task = lineup.aim.task(_as_problem(problem))
    else:
        problem = _as_problem(saved.problem if problem is None else problem)
        if not descriptions.is_a(problem, type(saved.problem)):
            raise UserError(
                f"this policy is for {type(saved.problem).__name__}, not {type(problem).__name__}"
            )
        # Another problem object starts from its class's defaults, but the features must stay the policy's.
        task = lineup.aim.task(Task(problem).inputs.fitted_as(saved.problem))
        if saved.has_doubts:
            saved.task.share_arms_with(task.problem)
        stored = dict(saved.data or {})
        if not named and stored.get("file") == IN_MEMORY and saved.task.rows is not None:
            edges = saved.task.feed.edges if saved.task.feed else None
            task = fed(task, saved.task.rows, edges, stored.get("episodes"), trained=True)
            stored["file"] = None
    changes = {key.removeprefix("data."): value for key, value in {**named, **(settings or {})}.items()}
    how = scoring.Simulation(episodes, int(seed), device, resample)
    with _closing(task.problem):
        return scoring.score(lineup, task, changed(stored, changes), how, frame)


def _lineup(first: Any, rivals: Mapping[str, Any], **changes: Any) -> Lineup:
    if not isinstance(rivals, Mapping) or not all(isinstance(name, str) for name in rivals):
        raise UserError('rivals must be a dictionary by name, as in {"last week\'s": other}')
    own = {} if isinstance(first, Problem) else {LEARNED if isinstance(first, Policy) else RULE: first}
    if taken := rivals.keys() & {LEARNED, *own}:
        raise UserError(f"the name {min(taken)!r} is taken; give that rival another")
    entrants = {name: _entrant(x, "evaluate") for name, x in {**own, **rivals}.items()}
    aim = first._saved.aim if isinstance(first, Policy) else Aim()
    return Lineup(entrants, aim._replace(**{key: x for key, x in changes.items() if x is not None}))


def _entrant(given: Any, taker: str) -> Any:
    if isinstance(given, type) or not (isinstance(given, Policy | Rule) or callable(given)):
        raise UserError(
            f"{taker} needs a policy from fit or load_policy, or a function of (t, state, arrival), "
            f"not {type(given).__name__}"
        )
    return given._saved if isinstance(given, Policy) else given


@without_traceback
def load_policy(
    path: str | os.PathLike[str],
    *,
    problem: type[Problem] | Sequence[type[Problem]] | None = None,
    seed: int | None = None,
    features: Any = None,
    state: str | os.PathLike[str] | None = None,
    simulate: bool = False,
) -> Policy:
    """Open a policy.json, or the run folder that holds it.

    The policy takes its likeliest action. With a `seed` it draws its actions, as in training.
    `problem` is the class of a problem that is not built in, or a list of a wrapper's class and that of what
    it wraps. `features` is likewise for `features.kind`. `state` is a file that keeps what has been handed
    out, for any number of processes. To `simulate` is to draw the outcomes that are not reported.
    """
    classes: Any = [] if problem is None else problem if isinstance(problem, list | tuple) else [problem]
    if not all(isinstance(kind, type) and issubclass(kind, Problem) for kind in classes):
        raise UserError("problem= takes the class, since the file holds its fields")
    policy = _policy(SavedPolicy.read(Path(path), classes, features), seed, Path(state) if state else None)
    policy.simulate = simulate
    return policy


@without_traceback
def train(*overrides: str, folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Run `onlineco train OVERRIDES` in `folder`, or continue it there. Returns summary.json's content."""
    from onlineco.experiment.app import compose, typed_keys
    from onlineco.experiment.folder import run_in
    from onlineco.learning.settings import Job

    return run_in(Path(folder), Job(compose(overrides), typed_keys(overrides))).summary


def _as_problem(given: Any) -> Problem:
    if isinstance(given, Problem):
        return given
    is_class = isinstance(given, type) and issubclass(given, Problem)
    if isinstance(given, str) or hasattr(given, "action_space") or (callable(given) and not is_class):
        return Environment.of(given)
    raise UserError(
        "expected an instance of onlineco.Problem, such as Secretary(n=100), or a Gymnasium environment, "
        f"not {given!r:.60}"
    )


def _closing(problem: Problem) -> Any:
    return contextlib.closing(problem) if isinstance(problem, Environment) else contextlib.nullcontext()


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else descriptions.plain(value)


def _table(data: Any) -> tuple[dict[str, str], Any]:
    """The `data.file` that stands for it, and the frame if it is one."""
    from onlineco.tables.source import IN_MEMORY

    if isinstance(data, str | os.PathLike):
        return {"data.file": os.fspath(data)}, None
    if data is not None and not is_frame(data):
        raise UserError(f"data must be a file's path or a data frame, not {type(data).__name__}")
    return {} if data is None else {"data.file": IN_MEMORY}, data
