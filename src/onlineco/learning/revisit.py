"""Returns to a step of a surveyed episode, without repeating the work that the survey has done."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from onlineco import ops
from onlineco.compiler.engine import Grid
from onlineco.compiler.recorder import ChangingTable
from onlineco.core.rng import Purpose, Stream, starting_words
from onlineco.core.rules import Rule, Values, as_index
from onlineco.learning.episodes import Episode, begin, play
from onlineco.learning.programs import Sampling, Visit
from onlineco.ops import Lanes


class Surveyed(NamedTuple):
    episode: Lanes
    total: Lanes
    actions: ChangingTable | None  # [n, episodes], if they were noted


@dataclass(frozen=True)
class _Repeating(Rule):
    actions: ChangingTable
    episode: Lanes

    is_constrained = True

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        return ops.floor(ops.lookup(self.actions, t, self.episode))


class Revisit(Visit):
    """If the survey followed the learner, its own ending can serve as the return of the action that it took.

    The other action then meets the survey's random numbers. That pays with prices, which leave many states
    of an episode undecided. Elsewhere the same few states are picked again and again, and need fresh endings.
    """

    def __init__(self, program: Sampling, grid: Grid, table: Any, h: Lanes, surveyed: Surveyed) -> None:
        self.surveyed = surveyed
        self.reuses_ending = program.basis.is_sparse and not program.sampler and not program.reg
        super().__init__(program, grid, table, h)

    @property
    def _surveyor(self) -> Rule:
        episode, _, actions = self.surveyed
        if actions:
            return _Repeating(actions, episode)
        return self.dynamics.obeying(self.program.sampler or self.learner)

    def _reach(self, h: Lanes) -> tuple[Values, Episode]:
        place = self.grid._replace(group=0, lane=ops.word(self.surveyed.episode))
        words, first = begin(place, self.dynamics, self.program.key)
        words, (reached,) = play(self.grid, self.dynamics, self._surveyor, words, (first,), 0, h)
        return words, reached

    def _uniforms(self, stream: Stream) -> Values:
        fresh = Stream(starting_words(self.program.key._replace(purpose=Purpose.BRANCHES), *self.grid[:3]))
        uniforms = super()._uniforms(fresh)
        self.taken = as_index(self._surveyor.choose(*self.at, stream()))
        if not self.reuses_ending:
            stream.words = fresh.words
        return uniforms

    def returns(self, *actions: Any) -> list[Lanes]:
        """Of two actions. With a reused ending, one must be the survey's, and both count from its return."""
        if not self.reuses_ending:
            return super().returns(*actions)
        first, second = map(as_index, actions)
        # Added up and rounded as in the survey, so that equal rewards leave exactly nothing.
        (total,) = self._totals([ops.where(first == self.taken, second, first)], self.reached.total)
        gain = ops.real(ops.single(total) - self.surveyed.total) / self.program.problem.reward_scale
        return [ops.where(action == self.taken, 0.0, gain) for action in (first, second)]
