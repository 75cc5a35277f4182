"""A Gymnasium environment as a problem. The entries of a `MultiDiscrete` action are several choices,
and a `Box` is a vector of amounts.
"""

import copy
import functools
import inspect
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from onlineco import ops
from onlineco.contract.interpreter import TRUNCATED, Episode, as_shard, blaming
from onlineco.contract.plain_draws import PlainDraw
from onlineco.contract.problem import MAX_STEPS, Problem
from onlineco.contract.task import Outside, Task
from onlineco.core.digests import code_digest
from onlineco.core.errors import SettingError, UserError
from onlineco.core.options import Mixed, Turns
from onlineco.core.rules import Rule

if TYPE_CHECKING:  # it needs Gymnasium
    from onlineco.contract.copies import Copies

OBSTACLE = "it is a Gymnasium environment"
_PROBED = 4  # episodes
_UNBOUNDED = 1e30


@dataclass(slots=True)
class Moment:
    """The state of an episode."""

    environment: Any
    observation: Any
    mask: Any = None


@dataclass(frozen=True, kw_only=True)
class Environment(Problem, Outside):
    """`n` is the time limit or, without one, the most steps that random play took."""

    n: int = None  # type: ignore[assignment]
    id: str | None = None  # if `gymnasium.make` gives it as it is
    title: str | None = None
    spaces: list[Any] | None = None  # of its observations and its actions
    code: str | None = None  # a digest of its class
    has_mask: bool | None = None
    bounds: list[Any] | None = None  # the least and the most of each observed number, if it keeps to those
    statistics: list[Any] | None = None  # the means and variances by which wrappers scale its observations
    measures: list[str] | None = None  # the entries of `info` that are limited
    given: Any = field(default=None, metadata={"stored": False}, compare=False)

    def __post_init__(self) -> None:
        if self.spaces is None:
            with blaming("the environment"):
                self._read()
        super().__post_init__()

    @classmethod
    def of(cls, given: Any) -> "Environment":
        """From an environment, its id, or a function that makes one."""
        from onlineco.contract.copies import Copies

        return cls(id=given) if isinstance(given, str) else cls(given=Copies(given))

    @property
    def copies(self) -> "Copies":
        from onlineco.contract.copies import Copies

        if self.given is None:
            if self.id is None:
                raise UserError(
                    f"{self.title} cannot be made from an id, so give it too, as in evaluate(policy, env)"
                )
            vars(self)["given"] = Copies(functools.partial(_made, self.id, may_import=self.spaces is None))
        return self.given

    def close(self) -> None:
        if self.given:
            self.given.close()

    def check_like(self, other: "Environment") -> None:
        """Whether this one's policy would understand the other."""
        if other.spaces != self.spaces:
            raise UserError(
                f"this policy is for {self.title}, whose spaces differ from those of {other.title}"
            )
        if self.statistics not in (None, other.statistics):
            raise UserError(
                "a wrapper scales the observations by other means and variances than in training; "
                "the policy has those in policy.problem.statistics"
            )

    def measuring(self, names: Iterable[str]) -> "Environment":
        return replace(self, measures=list(names))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__ if name in vars(self)}

    @property
    def options(self) -> Any:
        return self.actions.options

    @cached_property
    def _turns(self) -> Turns | None:
        return Turns(tuple(self.actions.sizes)) if len(self.actions.sizes) > 1 else None

    @cached_property
    def actions(self) -> Any:
        from onlineco.contract.spaces import actions_in

        assert self.spaces
        return actions_in(self.spaces[1])

    def start(self, draw: PlainDraw) -> Moment:  # type: ignore[override]
        environment = self.copies.take()
        observation, info = environment.reset(seed=self._seed(draw))
        return Moment(environment, observation, self._mask_of(environment, observation, info))

    def arrive(self, t: int, now: Moment, draw: PlainDraw) -> tuple[()]:  # type: ignore[override]
        return ()

    def observe(self, t: int, now: Moment, arrival: Any) -> np.ndarray:  # type: ignore[override]
        seen = self._flatten(now.observation)
        if not self._turns:
            return seen
        return np.concatenate(
            [seen, np.arange(len(self.actions.sizes)) == arrival.choice, arrival.chosen[:-1]]
        )

    def must_accept(self, t: int, now: Moment, arrival: Any) -> bool:  # type: ignore[override]
        return True

    def candidates(self, t: int, now: Moment, arrival: Any) -> Any:  # type: ignore[override]
        allowed = self.actions.allowed(now.mask)
        if not self._turns:
            return allowed[0]
        return [self._turns.starts[arrival.choice] + x for x in allowed[arrival.choice]]

    def step(self, now: Moment, arrival: Any, action: Any, draw: PlainDraw) -> Any:  # type: ignore[override]
        environment, trial = now.environment, self.given.trial
        if trial.takes_generator:
            environment.unwrapped.np_random = draw.generator
        if trial.uses_globals and trial.most > 1:
            self._seed(draw)
        observation, reward, is_over, is_truncated, info = environment.step(self.actions.at(action))
        reward = float(reward)
        if self.measures:
            reward = {"reward": reward} | {name: float(info[name]) for name in self.measures if name in info}
        if is_over or is_truncated:
            self.given.give_back(environment)
            return Moment(None, copy.deepcopy(observation)), reward, bool(is_over) or TRUNCATED
        mask = self._mask_of(environment, observation, info)
        return Moment(environment, observation, mask), reward, False

    def adapted(self, rule: Callable[..., Any]) -> Callable[[int, Moment, Any], Any]:
        """From a function of an observation, and perhaps of a `mask`, that returns an action."""
        assert self.spaces
        starts, takes_mask = self.spaces[1][2], "mask" in inspect.signature(rule).parameters

        def decide(t: int, now: Moment, arrival: Any) -> Any:
            action = rule(now.observation, mask=now.mask) if takes_mask else rule(now.observation)
            if self.actions.kind == "Box":
                return np.ravel(action)
            places = np.ravel(np.subtract(action, starts)).tolist()
            allowed = self.actions.allowed(now.mask)
            if len(places) != len(allowed) or not all(place in own for place, own in zip(places, allowed)):
                raise UserError("the rule chose an action that is masked, or outside the action space")
            return tuple(map(int, places)) if self._turns else int(places[0])

        return decide

    def baselines(self) -> Mapping[str, Any]:
        return {"random": _AtRandom(self)}

    @cached_property
    def _mask_of(self) -> Callable[..., Any]:
        from onlineco.contract.spaces import mask_of

        return mask_of

    @cached_property
    def _flatten(self) -> Callable[[Any], Any]:
        import gymnasium

        from onlineco.contract.spaces import rebuilt

        assert self.spaces
        space = rebuilt(self.spaces[0])
        return functools.partial(gymnasium.spaces.flatten.dispatch(type(space)), space)

    def _seed(self, draw: PlainDraw) -> int:
        seed = draw.key >> 97
        if self.given.trial.uses_globals:  # this takes as long as a small environment's step
            random.seed(seed)
            np.random.seed(seed)
        return seed

    def _read(self) -> None:
        import gymnasium

        from onlineco.contract.spaces import described, described_actions

        environment = self.copies.original
        if not isinstance(environment, gymnasium.Env):
            raise UserError(f"expected one Gymnasium environment, not {environment!r:.60}")
        spec, kind = environment.spec, type(environment.unwrapped)
        found = {
            "title": spec.id if spec else kind.__name__,
            "spaces": [described(environment.observation_space), described_actions(environment.action_space)],
            "code": code_digest(kind),
            "statistics": _statistics(environment),
        }
        is_as_registered = self.id or (
            spec
            and spec == gymnasium.registry.get(spec.id)
            and self.copies.is_like(functools.partial(gymnasium.make, spec))
        )
        vars(self).update(found, n=MAX_STEPS, id=spec.id if spec and is_as_registered else None)
        task, limit = Task(self, None, OBSTACLE), spec and spec.max_episode_steps
        space: Any = gymnasium.spaces.flatten_space(environment.observation_space)
        longest, has_mask, keeps_bounds = 0, False, True
        with as_shard(task, "reading"):
            for seed in range(_PROBED):
                for t, now in enumerate(_at_random(task, _AtRandom(self), seed), start=1):
                    longest, has_mask, seen = (
                        max(longest, t),
                        has_mask or now.mask is not None,
                        self._flatten(now.observation),
                    )
                    keeps_bounds &= np.shape(seen) == space.shape and bool(
                        ((space.low <= seen) & (seen <= space.high)).all()
                    )
        bounds = [
            [x if abs(x) < _UNBOUNDED else None for x in end.tolist()] for end in (space.low, space.high)
        ]
        n = min(limit or longest, MAX_STEPS)
        vars(self).update(n=n, has_mask=has_mask, bounds=bounds if keeps_bounds else None)


@dataclass(frozen=True)
class _AtRandom(Rule):
    environment: Environment

    def choose(self, t: int, now: Any, arrival: Any, uniform: float) -> Any:
        if self.environment.actions.kind == "Box":
            return Mixed(0, ops.Array(self.environment.actions.drawn(None, random.Random(uniform))))
        first, *others = self.environment.actions.allowed(now.mask)
        place = first[int(uniform * len(first))]
        return (place, *map(random.Random(uniform).choice, others)) if others else place


def _at_random(task: Task, rule: Rule, seed: int) -> Iterator[Moment]:
    """Before each step of an episode."""
    luck, draw = random.Random(seed), PlainDraw()
    draw.restart(luck.getrandbits(128))
    episode, done = Episode(task, draw, task.methods.start(draw)), False
    while not done:
        if not episode.is_partway:
            yield episode.state
        episode.arrive(luck.getrandbits(128))
        _, done = episode.act(episode.chosen_by(rule, luck.random()), luck.getrandbits(128))


def _made(id: str, may_import: bool) -> Any:
    """An id may name a module to import, which a stored file must not bring about."""
    import gymnasium

    try:
        return gymnasium.make(id if may_import else gymnasium.spec(id))
    except (gymnasium.error.Error, ImportError) as error:
        raise SettingError(f"id: {error}") from None


def _statistics(environment: Any) -> list[Any]:
    from onlineco.contract.copies import layers_of

    scaling = [x for x in layers_of(environment) if vars(x).keys() & {"obs_rms", "return_rms"}]
    for each in (x for x in scaling if getattr(x, "update_running_mean", True)):
        raise UserError(
            f"{type(each).__name__} keeps changing its scale, so a policy or a score would not hold at work; "
            "leave it out, since the learner needs no scaling, or set update_running_mean to False"
        )
    moments = (x.obs_rms for x in scaling if "obs_rms" in vars(x))
    return [[np.ravel(x.mean).tolist(), np.ravel(x.var).tolist()] for x in moments]
