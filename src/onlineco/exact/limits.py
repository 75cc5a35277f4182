"""How much the solver may do before it gives up."""

from dataclasses import dataclass, field

from onlineco.core.errors import UserError
from onlineco.exact.wide import WideNumbers

_CALL = 500  # a round of NumPy calls takes as long as this many outcomes
_SWEEP = 20_000  # and as this many entries of a sweep
_USUAL_OPERATIONS = 300  # of one outcome
_OPERATION = 10  # NumPy's overhead for one of them, in outcomes


class Unsolvable(UserError):
    """Its text is a reason, such as "its arrival is continuous"."""


class TooLarge(Unsolvable):
    pass


def work_of(outcomes: int, operations: int) -> int:
    return operations // _USUAL_OPERATIONS * outcomes + _OPERATION * operations


@dataclass
class Limits:
    """They count work rather than time, so that a problem is solved on every machine or on none."""

    outcomes: int = 4 * 10**7  # of draws, that are played to find the transitions
    numbers: int = 2 * 10**7  # that the states hold, and likewise the states with their arrivals
    sweeps: int = 10**10  # transitions, times the sweeps over them
    played: int = 0
    swept: int = 0
    counts: int = 4  # the values that are tried of a count whose parameters vary
    wide: WideNumbers = field(default_factory=WideNumbers, init=False)

    def allow_counts(self, counts: int) -> None:
        self.counts = max(self.counts, counts)

    def expect(self, outcomes: int) -> None:
        """Refuses before the work is done."""
        if self.played + outcomes > self.outcomes:
            raise TooLarge(
                f"its states, actions and draws have more than the limit of {self.outcomes:,} outcomes"
            )

    def play(self, outcomes: int) -> None:
        self.expect(outcomes + _CALL)
        self.played += outcomes + _CALL

    def add_for_length(self, outcomes: int, operations: int) -> None:
        """Outcomes that have been played count again where their code has long loops."""
        if operations >= _USUAL_OPERATIONS:
            self.play(work_of(outcomes, operations))

    def hold(self, count: int, width: int) -> None:
        if count * width > self.numbers:
            raise TooLarge(
                f"it has at least {count:,} states of {width} numbers; the limit is {self.numbers:,} in all"
            )

    def sweep(self, transitions: int, times: int = 1) -> None:
        self.swept += times * (transitions + _SWEEP)
        if self.swept > self.sweeps:
            raise TooLarge(
                f"its {transitions:,} transitions need too many sweeps; the limit is {self.sweeps:,} in all"
            )
