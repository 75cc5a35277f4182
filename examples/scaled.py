"""A wrapper as a user would write it."""

from dataclasses import dataclass

from onlineco import kit


@dataclass(frozen=True, kw_only=True)
class Scaled(kit.Wrapper):
    """Multiplies every reward."""

    factor: float = 1.0

    @property
    def reward_scale(self):
        return self.factor * self.inner.reward_scale

    def step(self, state, arrival, option, t, draw):
        state, reward, done = super().step(state, arrival, option, t, draw)
        return state, self.factor * reward, done
