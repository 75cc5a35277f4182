import gymnasium
import numpy as np


class Dials(gymnasium.Env):
    """Two dials are to be set to what is shown. The last place of the second is barred at odd steps."""

    observation_space = gymnasium.spaces.Box(0, 4, (2,), np.int64)
    action_space = gymnasium.spaces.MultiDiscrete([3, 4], start=[1, 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._shown()

    def step(self, action):
        reward, self.t = -float(abs(action - self.wanted).sum()), self.t + 1
        observation, info = self._shown()
        return observation, reward, self.t == 5, False, info

    def _shown(self):
        self.wanted = self.np_random.integers([1, 0], 4)
        return self.wanted, {"action_mask": np.array([1] * 6 + [self.t % 2 == 0], np.int8)}
