"""Returns to a step of a surveyed episode, without repeating the work that the survey has done."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onlineco import ops
from onlineco.compiler.engine import Grid
from onlineco.compiler.recorder import ChangingTable
from onlineco.core.options import Choices
from onlineco.core.rng import Purpose, Stream, starting_words
from onlineco.core.rules import Rule, Values
from onlineco.learning.episodes import Playing, begin, play
from onlineco.learning.sampling import Sampling, Visit
from onlineco.ops import Lanes

_MOST_ENTRIES = 32  # entries of a state; larger ones seldom meet again, and take long to compare


class Surveyed(NamedTuple):
    episode: Lanes
    total: Lanes
    actions: ChangingTable | None  # [n × choices, episodes], if they were noted


@dataclass(frozen=True)
class _Repeating(Rule):
    actions: ChangingTable
    episode: Lanes
    choices: Choices

    is_constrained = True

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        count = self.choices.count
        places = [ops.floor(ops.lookup(self.actions, t * count + k, self.episode)) for k in range(count)]
        return self.choices.action(places)


class Revisit(Visit):
    """A `Visit` along a surveyed episode. `taken` is the action that the survey took at step h.

    With `reuses_endings`, the survey's own ending serves as the return of that action, and the other action
    meets the survey's random numbers. That pays with prices, which leave many states of an episode
    undecided. Elsewhere the same few states are picked again and again, and need fresh endings.
    """

    def __init__(
        self, program: Sampling, grid: Grid, policy: Any, h: Lanes, reach: Any, surveyed: Surveyed
    ) -> None:
        self.surveyed = surveyed
        # Only the learner's own, plain and uncut endings are returns of the learner's.
        is_plain = not (program.sampler or program.reg or reach or program.task.discount)
        self.reuses_ending = program.reuses_endings and is_plain
        super().__init__(program, grid, policy, h, reach)

    @property
    def _surveyor(self) -> Rule:
        if self.surveyed.actions:
            return _Repeating(self.surveyed.actions, self.surveyed.episode, self.task.choices)
        return self.task.dynamics.obeying(self.program.sampler or self.learner)

    def _reach(self) -> Playing:
        place = self.grid._replace(group=0, lane=ops.word(self.surveyed.episode))
        first = begin(place, self.task, self.program.key)
        return play(self.grid, self.task, self._surveyor, first, 0, self.h)

    def _uniforms(self, stream: Stream) -> Values:
        grid, key = self.grid, self.program.key._replace(purpose=Purpose.BRANCHES)
        fresh = Stream(starting_words(key, grid.iteration, grid.group, grid.lane))
        uniforms = super()._uniforms(fresh)
        self.taken = self._surveyor.choose(*self.at, stream())
        if not self.reuses_ending:
            stream.words = fresh.words
        return uniforms

    def _returns(self, actions: Sequence[Lanes]) -> list[Lanes]:
        """With a reused ending, one of the two actions is the survey's, and both count from its return."""
        if not self.reuses_ending:
            is_cheap = self.task.dynamics.state_size <= _MOST_ENTRIES
            totals = self._totals(actions, until_alike=is_cheap and self.program.reach is not None)
            return [total / self.task.reward_scale for total in totals]
        first, second = actions
        other = ops.where(first == self.taken, second, first)
        # Added up and rounded as in the survey, so that equal rewards leave exactly nothing.
        (total,) = self._totals([other], so_far=self.reached.total)
        gain = ops.real(ops.single(total) - self.surveyed.total) / self.task.reward_scale
        return [ops.where(action == self.taken, 0.0, gain) for action in actions]
