"""A Gymnasium environment as a problem. The entries of a `MultiDiscrete` action are several choices."""

import copy
import functools
import inspect
import random
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from onlineco.contract.interpreter import TRUNCATED, Episode, as_shard, blaming, global_generators
from onlineco.contract.plain_draws import PlainDraw
from onlineco.contract.problem import MAX_STEPS, Problem
from onlineco.contract.task import Outside, Task
from onlineco.core.digests import code_digest
from onlineco.core.errors import SettingError, UserError
from onlineco.core.options import Turns
from onlineco.core.rules import Rule

OBSTACLE = "it is a Gymnasium environment"
_PROBED = 4  # episodes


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
    uses_globals: bool = False  # whether it draws from `random`, or from NumPy's global generator
    measures: list[str] | None = None  # the entries of `info` that are limited
    make: Callable[[], Any] | None = field(default=None, metadata={"stored": False}, compare=False)

    def __post_init__(self) -> None:
        if self.spaces is None:
            with blaming("the environment"):
                self._read(self._made())
        super().__post_init__()

    @classmethod
    def of(cls, given: Any) -> "Environment":
        """From an environment, which is left as it is, or a function that makes one."""
        is_function = isinstance(given, type) or not hasattr(given, "action_space")
        return cls(make=given if is_function else functools.partial(_copy_of, given))

    def measuring(self, names: Iterable[str]) -> "Environment":
        return replace(self, measures=list(names))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__ if name in vars(self)}

    @property
    def options(self) -> int:
        return sum(self.sizes)

    @cached_property
    def _turns(self) -> Turns | None:
        return Turns(tuple(self.sizes)) if len(self.sizes) > 1 else None

    @cached_property
    def sizes(self) -> list[int]:
        """Of the action's entries."""
        assert self.spaces
        return np.ravel(self.spaces[1][1]).tolist()

    def start(self, draw: PlainDraw) -> Moment:  # type: ignore[override]
        environment = self._idle.pop() if self._idle else self._made()
        observation, info = environment.reset(seed=self._seed(draw))
        return Moment(environment, observation, _mask_of(environment, observation, info))

    def arrive(self, t: int, now: Moment, draw: PlainDraw) -> tuple[()]:  # type: ignore[override]
        return ()

    def observe(self, t: int, now: Moment, arrival: Any) -> np.ndarray:  # type: ignore[override]
        seen = self._flatten(now.observation)
        if not self._turns:
            return seen
        return np.concatenate([seen, np.arange(len(self.sizes)) == arrival.choice, arrival.chosen[:-1]])

    def must_accept(self, t: int, now: Moment, arrival: Any) -> bool:  # type: ignore[override]
        return True

    def candidates(self, t: int, now: Moment, arrival: Any) -> Any:  # type: ignore[override]
        if not self._turns:
            return self.allowed_places(now)[0]
        return [self._turns.starts[arrival.choice] + x for x in self.allowed_places(now)[arrival.choice]]

    def allowed_places(self, now: Moment) -> list[Any]:
        """For each entry of the action."""
        if now.mask is None:
            return list(map(range, self.sizes))
        mask = np.concatenate([np.ravel(x) for x in now.mask]) if isinstance(now.mask, tuple) else now.mask
        if np.size(mask) != sum(self.sizes):
            raise UserError(f"the action mask must have {sum(self.sizes)} entries, not {np.size(mask)}")
        masks = np.split(np.ravel(mask), self._turns.starts[1:]) if self._turns else [mask]
        if not all(found := [np.flatnonzero(own).tolist() for own in masks]):
            raise UserError("the action mask allows no action")
        return found

    def step(self, now: Moment, arrival: Any, action: Any, draw: PlainDraw) -> Any:  # type: ignore[override]
        environment = now.environment
        environment.unwrapped.np_random = draw.generator  # which keeps twins in step
        self._seed(draw)
        observation, reward, is_over, is_truncated, info = environment.step(self.action(action))
        reward = float(reward)
        if self.measures:
            reward = {"reward": reward} | {name: float(info[name]) for name in self.measures if name in info}
        if is_over or is_truncated:
            self._idle.append(environment)
            return Moment(None, copy.deepcopy(observation)), reward, bool(is_over) or TRUNCATED
        mask = _mask_of(environment, observation, info)
        return Moment(environment, observation, mask), reward, False

    def action(self, chosen: Any) -> Any:
        assert self.spaces
        kind, counts, starts = self.spaces[1]
        return chosen + starts if kind == "Discrete" else np.reshape(chosen, np.shape(counts)) + starts

    def adapted(self, rule: Callable[..., Any]) -> Callable[[int, Moment, Any], Any]:
        """From a function of an observation, and perhaps of a `mask`, that returns an action."""
        assert self.spaces
        starts, takes_mask = self.spaces[1][2], "mask" in inspect.signature(rule).parameters

        def decide(t: int, now: Moment, arrival: Any) -> Any:
            action = rule(now.observation, mask=now.mask) if takes_mask else rule(now.observation)
            places = np.ravel(np.subtract(action, starts)).tolist()
            if not all(place in own for place, own in zip(places, self.allowed_places(now), strict=True)):
                raise UserError("the rule chose an action that is masked, or outside the action space")
            return tuple(map(int, places)) if self._turns else int(places[0])

        return decide

    def baselines(self) -> Mapping[str, Any]:
        return {"random": _AtRandom(self)}

    @cached_property
    def _idle(self) -> list[Any]:
        """Copies whose episodes have ended."""
        return []

    @cached_property
    def _flatten(self) -> Callable[[Any], Any]:
        import gymnasium

        from onlineco.contract.spaces import rebuilt

        assert self.spaces
        space = rebuilt(self.spaces[0])
        return functools.partial(gymnasium.spaces.flatten.dispatch(type(space)), space)

    def _seed(self, draw: PlainDraw) -> int:
        seed = draw.key >> 97
        if self.uses_globals:  # this takes as long as a small environment's step
            random.seed(seed)
            np.random.seed(seed)
        return seed

    def _made(self) -> Any:
        import gymnasium

        if self.make:
            return self.make()
        if self.id is None:
            raise UserError(
                f"{self.title} cannot be made from an id, so give it too, as in evaluate(policy, env)"
            )
        try:  # an id may name a module to import, which a stored file must not bring about
            return gymnasium.make(self.id if self.spaces is None else gymnasium.spec(self.id))
        except (gymnasium.error.Error, ImportError) as error:
            raise SettingError(f"id: {error}") from None

    def _read(self, environment: Any) -> None:
        import gymnasium

        from onlineco.contract.spaces import described

        if not isinstance(environment, gymnasium.Env):
            raise UserError(f"expected one Gymnasium environment, not {environment!r:.60}")
        if not isinstance(
            environment.action_space, gymnasium.spaces.Discrete | gymnasium.spaces.MultiDiscrete
        ):
            raise UserError(
                f"the action space must be Discrete or MultiDiscrete, not {environment.action_space!s:.60}; "
                "wrap the environment so that it offers a list of actions"
            )
        spec, kind = environment.spec, type(environment.unwrapped)
        is_as_registered = spec and spec.id in gymnasium.registry and spec == gymnasium.spec(spec.id)
        found = {
            "id": spec.id if spec and (is_as_registered or self.id) else None,
            "title": spec.id if spec else kind.__name__,
            "spaces": [described(environment.observation_space), described(environment.action_space)],
            "code": code_digest(kind),
        }
        vars(self).update(found, n=MAX_STEPS, _idle=[environment])
        task, limit = Task(self, None, OBSTACLE), spec and spec.max_episode_steps
        with as_shard(task, "reading"):
            before = repr(global_generators())
            longest = max(_length_at_random(task, _AtRandom(self), seed) for seed in range(_PROBED))
            vars(self)["uses_globals"] = repr(global_generators()) != before
        vars(self)["n"] = min(limit or longest, MAX_STEPS)


@dataclass(frozen=True)
class _AtRandom(Rule):
    environment: Environment

    def choose(self, t: int, now: Any, arrival: Any, uniform: float) -> Any:
        first, *others = self.environment.allowed_places(now)
        place = first[int(uniform * len(first))]
        return (place, *map(random.Random(uniform).choice, others)) if others else place


def _length_at_random(task: Task, rule: Rule, seed: int) -> int:
    luck, draw = random.Random(seed), PlainDraw()
    draw.restart(luck.getrandbits(128))
    episode, done = Episode(task, draw, task.methods.start(draw)), False
    while not done:
        episode.arrive(luck.getrandbits(128))
        _, done = episode.act(episode.chosen_by(rule, luck.random()), luck.getrandbits(128))
    return episode.t


def _copy_of(environment: Any) -> Any:
    try:
        return copy.deepcopy(environment)
    except Exception as error:
        raise UserError(
            f"the environment cannot be copied ({error}); give a function that makes one"
        ) from None


def _mask_of(environment: Any, observation: Any, info: Any) -> Any:
    """In any of the three usual places."""
    if "action_mask" in info:
        return info["action_mask"]
    if isinstance(observation, dict) and "action_mask" in observation:
        return observation["action_mask"]
    if environment.has_wrapper_attr("action_masks"):
        return environment.get_wrapper_attr("action_masks")()
    return None
