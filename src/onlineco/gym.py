"""Any problem as a Gymnasium environment, so that other learners can try the same task."""

from typing import Any

import gymnasium
import numpy as np

from onlineco.contract.problem import Problem, act, first_state

__all__ = ["ProblemEnv"]


class ProblemEnv(gymnasium.Env[np.ndarray, Any]):
    """An observation is i/n, then what `observe` gives (for each option in turn); all 0 after the end.

    Action 0 declines the arrival, and action k takes option k.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self._basis = problem, problem.basis("polynomial", 1)
        largest, length = np.finfo(np.float32).max, 1 + problem.options * self._basis.variable_count
        self.observation_space = gymnasium.spaces.Box(-largest, largest, (length,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(problem.options + 1)
        self._running = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._step, self._state, self._running = np.int64(0), first_state(self.problem, self._draw), True
        return self._next_observation(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("call reset() to start an episode")
        if not self.action_space.contains(action):
            raise gymnasium.error.InvalidAction(f"{action!r} is not in {self.action_space}")
        taken = tuple(np.bool_(action == k + 1) for k in range(self.problem.options))
        self._state, reward, done = act(self.problem, self._state, self._arrival, taken)
        self._step += 1
        # The horizon is part of the task, so reaching it terminates rather than truncates.
        self._running = not (done or self._step == self.problem.n)
        return self._next_observation(), float(reward), not self._running, False, {}

    def _next_observation(self) -> np.ndarray:
        if not self._running:
            return np.zeros(self.observation_space.shape or (), dtype=np.float32)
        self._arrival = self.problem.arrive(self._step, self._state, self._draw)
        variables = self._basis.variables(self._step, self._state, self._arrival)
        return np.array([(self._step + 1) / self.problem.n, *np.ravel(variables)], dtype=np.float32)

    def _draw(self) -> np.float64:
        return np.float64(self.np_random.random())
