"""Any problem as a Gymnasium environment, so that other learners can try the same task.

Importing this module registers the built-in ones, as in `gymnasium.make("onlineco/Secretary-v0", n=20)`.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from onlineco import ops, problems
from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.contract.bounds import observation_bounds
from onlineco.contract.problem import Problem
from onlineco.contract.stepping import Stepper
from onlineco.contract.task import Task
from onlineco.core.errors import UserError, check_choice, check_integer
from onlineco.core.options import Mixed

__all__ = ["ProblemEnv", "ProblemVectorEnv"]

_METADATA = {"render_modes": ["ansi"], "render_fps": 4}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "Secretary": {"n": 100},
    "Knapsack": {"n": 100, "budget": 10},
    "DecisionKnapsack": {"n": 100, "budget": 10, "target": 25},
    "AdWords": {"n": 20, "advertisers": 10, "target": 9},
    "Network": {"n": 200},
    "BinPacking": {"n": 120, "capacity": 150, "min_size": 20, "max_size": 100},
}


class _Episodes:
    """A batch of episodes, each at a step of its own."""

    words: Any
    state: Any
    arrival: Any

    def __init__(self, problem: Problem, count: int, render_mode: str | None) -> None:
        if render_mode is not None:
            check_choice("render_mode", render_mode, ["ansi"])
        task = Task(problem)
        self.problem, self.count, self.stepper = problem, count, Stepper(task)
        # All is 0 after the end. A variable that is always 0 gets some room, since wrappers divide by it.
        bounds = np.vstack([(0, 1), observation_bounds(task)])
        low, high = bounds[:, 0].clip(max=0), np.maximum(bounds[:, 1], ~bounds.any(axis=1))
        self.observation_space = gymnasium.spaces.Box(low.astype(np.float32), high.astype(np.float32))
        self.turns, self.may_decline = task.choices.turns, not task.choices.listing
        self.action_space: Any = gymnasium.spaces.Discrete(task.options + self.may_decline)
        if self.turns:
            self.action_space = gymnasium.spaces.MultiDiscrete(list(self.turns.sizes))
        self.amounts = task.choices.amounts
        if self.amounts:
            box = gymnasium.spaces.Box(self.amounts.low, self.amounts.high, dtype=np.float64)
            self.action_space = gymnasium.spaces.Tuple([self.action_space, box]) if self.turns else box
        self.t, self.ended, self.is_reset = np.zeros(count, dtype=np.int64), np.ones(count, dtype=bool), False

    def __getstate__(self) -> dict[str, Any]:
        """Traces cannot be pickled, so they are recorded again."""
        kept = {name: value for name, value in vars(self).items() if name != "stepper"}
        return kept | {name: tuple(leaves(kept[name])) for name in ("state", "arrival") if name in kept}

    def __setstate__(self, kept: dict[str, Any]) -> None:
        vars(self).update(kept, stepper=Stepper(Task(kept["problem"])))
        for name in kept.keys() & {"state", "arrival"}:
            setattr(self, name, shaped_like(getattr(self.stepper.dynamics, name), iter(kept[name])))

    def reset(self, words: np.ndarray, chosen: np.ndarray | None = None) -> np.ndarray:
        """`words` [4, count] start the random numbers. Only the `chosen` episodes start again."""
        words_after_start, state = self.stepper.start(tuple(words))
        fresh = (*self.stepper.arrive(True, 0 * self.t, words_after_start, state), state)
        if chosen is None:
            chosen = np.ones(self.count, dtype=bool)
        else:
            fresh = _where(chosen, fresh, (self.words, self.arrival, self._with_room(self.state)))
        self.words, self.arrival, self.state = fresh
        self.t, self.ended, self.is_reset = np.where(chosen, 0, self.t), self.ended & ~chosen, True
        return self._observe()

    def _action(self, actions: Any) -> Any:
        if not self.amounts:
            return tuple(actions.T) if self.turns else actions - self.may_decline
        places, numbers = actions if self.turns else ((), actions)
        held = self.amounts.held(np.arange(self.amounts.count), numbers.astype(float))
        return Mixed(tuple(np.transpose(places)) if self.turns else 0, ops.Array(held.T))

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """An episode that had ended starts again instead."""
        action = self._action(actions)
        step = self.stepper.advance(~self.ended, self.t, self.words, self.state, self.arrival, action)
        again, names = self.ended, self.stepper.dynamics.measure_names
        self.measures = {name: np.where(again, 0.0, x) for name, x in zip(names, step.measures)}
        self.words, self.state, self.t = step.words, step.state, np.where(again, 0, self.t + 1)
        if again.any():
            self.words, first = self.stepper.start(self.words)
            self.state = _where(again, first, self.state)
        self.ended = ~again & (step.done | (self.t == self.problem.n))
        self.words, self.arrival = self.stepper.arrive(self._goes_on, self.t, self.words, self.state)
        return self._observe(), np.where(again, 0.0, step.reward), ~self._goes_on, self.ended & self._goes_on

    @property
    def _goes_on(self) -> np.ndarray:
        """A horizon is part of the task, and terminates. The long run is only truncated at n."""
        return ~self.ended | self.stepper.task.long_run

    def _with_room(self, state: Any) -> Any:
        return self.stepper.with_room(state) if self.stepper.dynamics.has_varying_lists else state

    def masks(self) -> np.ndarray:
        if not self.may_decline:
            allowed = np.array(self.seen.eligible.storage.T)
            for own in np.split(allowed, self.turns.starts[1:] if self.turns else [], axis=1):
                own[:, 0] |= ~own.any(axis=1)
            return allowed
        allowed = np.vstack([np.broadcast_to(~self.seen.forced, self.count), self.seen.eligible.storage]).T
        allowed[:, 1:] |= ~allowed.any(axis=1, keepdims=True)  # forced, although nothing is eligible
        return allowed

    def render(self, lane: int) -> str:
        def shown(values: Any) -> str:
            names = getattr(values, "_fields", itertools.repeat(""))
            entries = (
                x.storage[:, lane] if isinstance(x, ops.Array) else np.broadcast_to(x, self.count)[lane]
                for x in leaves(values)
            )
            return ", ".join(f"{name} {np.round(1.0 * x, 4)}".strip() for name, x in zip(names, entries))

        state = f"state: {shown(self.state) or 'none'}"
        return (
            f"ended; {state}"
            if self.ended[lane]
            else f"arrival {self.t[lane] + 1} of {self.problem.n}: {shown(self.arrival)}; {state}"
        )

    def _observe(self) -> np.ndarray:
        self.seen = self.stepper.see(self._goes_on, self.t, self.state, self.arrival)
        observations = np.empty((self.count, *self.observation_space.shape), dtype=np.float32)
        observations[:, 0] = (self.t + 1) / self.problem.n * self.stepper.task.has_clock
        count = len(self.seen.variables)
        for column, values in enumerate(self.seen.variables):
            observations[:, 1 + column :: count] = values.storage.T
        observations[~self._goes_on] = 0
        return observations


def _where(chosen: np.ndarray, new: Any, old: Any) -> Any:
    def entry(x: Any, y: Any) -> Any:
        if isinstance(x, ops.Array):
            return ops.Array(np.where(chosen, x.storage.reshape(len(x), -1), y.storage.reshape(len(y), -1)))
        return np.where(chosen, x, y)

    return shaped_like(new, map(entry, leaves(new), leaves(old)))


def _words(random: np.random.Generator, count: int) -> np.ndarray:
    return random.integers(1, 2**32, (4, count))


class ProblemEnv(gymnasium.Env[np.ndarray, Any]):
    """An observation is i/n, then what `observe` gives (for each option in turn); all 0 after the end.

    In the long run the first entry is always 0, and an episode is truncated after n steps.
    Action 0 declines the arrival, and action k takes option k. Where the options are listed, an action is the
    place of a value, from 0, or one for each choice. Amounts lie end to end in a `Box`, which follows those
    places in a `Tuple` if there are any. `info` holds the measures.
    """

    metadata = _METADATA

    def __init__(self, problem: Problem, render_mode: str | None = None) -> None:
        self.problem = problem
        self.render_mode = render_mode
        self._episodes = _Episodes(problem, 1, render_mode)
        self.observation_space = self._episodes.observation_space
        self.action_space = self._episodes.action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self._episodes.reset(_words(self.np_random, 1))[0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._episodes.ended[0]:
            raise gymnasium.error.ResetNeeded("call reset() to start an episode")
        if not self.action_space.contains(action):
            raise gymnasium.error.InvalidAction(f"{action!r} is not in {self.action_space}")
        is_mixed = isinstance(self.action_space, gymnasium.spaces.Tuple)
        actions = tuple(np.array([x]) for x in action) if is_mixed else np.array([action])
        observations, rewards, ended, is_cut = self._episodes.step(actions)
        info = {name: float(x[0]) for name, x in self._episodes.measures.items()}
        return observations[0], float(rewards[0]), bool(ended[0]), bool(is_cut[0]), info

    def action_masks(self) -> np.ndarray:
        """For each action, whether it is allowed and can do any good."""
        return self._episodes.masks()[0]

    def render(self) -> Any:
        return self._episodes.render(0) if self.render_mode else None


class ProblemVectorEnv(VectorEnv):
    """`num_envs` of `ProblemEnv`, stepped as arrays. One that has ended starts again at the next step."""

    metadata = {**_METADATA, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, problem: Problem, num_envs: int = 1, render_mode: str | None = None) -> None:
        check_integer("num_envs", num_envs, 1, 10**7)
        self.problem, self.num_envs, self.render_mode = problem, num_envs, render_mode
        self._episodes = episodes = _Episodes(problem, num_envs, render_mode)
        self.single_observation_space = episodes.observation_space
        self.single_action_space = episodes.action_space
        self.observation_space = batch_space(episodes.observation_space, num_envs)
        self.action_space = batch_space(episodes.action_space, num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """With a list of seeds, each episode is the one that a `ProblemEnv` would start from its seed."""
        seeds, chosen = seed if isinstance(seed, Sequence) else None, (options or {}).get("reset_mask")
        if seeds is not None and len(seeds) != self.num_envs:
            raise UserError(f"seed must be one number, or a list of {self.num_envs}")
        if chosen is not None:
            if (chosen := np.asarray(chosen)).shape != (self.num_envs,) or chosen.dtype != bool:
                raise UserError(f"reset_mask must be {self.num_envs} flags")
            if not self._episodes.is_reset:
                raise gymnasium.error.ResetNeeded("the first reset() must start all the episodes")
        super().reset(seed=None if isinstance(seed, Sequence) else seed)
        words = _words(self.np_random, self.num_envs)
        for lane, own in enumerate(seeds or ()):
            if own is not None:
                words[:, [lane]] = _words(np.random.default_rng(own), 1)
        return self._episodes.reset(words, chosen), {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not self._episodes.is_reset:
            raise gymnasium.error.ResetNeeded("call reset() to start the episodes")
        is_mixed = isinstance(self.action_space, gymnasium.spaces.Tuple)
        actions = tuple(map(np.asarray, actions)) if is_mixed else np.asarray(actions)
        if not self.action_space.contains(actions):
            raise gymnasium.error.InvalidAction(f"{actions!r} is not in {self.action_space}")
        has_stepped = ~self._episodes.ended
        found, measures = self._episodes.step(actions), self._episodes.measures
        info = measures | {f"_{name}": has_stepped for name in measures}
        return *found, info

    def action_masks(self) -> np.ndarray:
        return self._episodes.masks()

    def render(self) -> Any:
        return tuple(map(self._episodes.render, range(self.num_envs))) if self.render_mode else None


def _single(name: str, render_mode: str | None = None, **fields: Any) -> ProblemEnv:
    return ProblemEnv(getattr(problems, name)(**fields), render_mode)


def _vector(name: str, num_envs: int = 1, render_mode: str | None = None, **fields: Any) -> ProblemVectorEnv:
    return ProblemVectorEnv(getattr(problems, name)(**fields), num_envs, render_mode)


_single.metadata = _METADATA  # type: ignore[attr-defined]  # where `gymnasium.make` looks for the render modes
for _name, _fields in _DEFAULTS.items():
    gymnasium.register(
        f"onlineco/{_name}-v0",
        "onlineco.gym:_single",
        vector_entry_point="onlineco.gym:_vector",
        kwargs={"name": _name, **_fields},
    )
gymnasium.register(
    "onlineco/Problem-v0", "onlineco.gym:ProblemEnv", vector_entry_point="onlineco.gym:ProblemVectorEnv"
)
