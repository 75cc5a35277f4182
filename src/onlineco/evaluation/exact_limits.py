"""How much the solver may do before it gives up."""

from dataclasses import dataclass, field

import numpy as np

from onlineco.core.errors import UserError

_CALL = 500  # a round of NumPy calls takes as long as this many outcomes
_SWEEP = 20_000  # and as this many entries of a sweep
_USUAL_OPERATIONS = 300  # of one outcome
_OPERATION = 10  # NumPy's overhead for one of them, in outcomes
_WIDE = 2**53


class Unsolvable(UserError):
    """Its text is a reason, such as "its arrival is continuous"."""


class TooLarge(Unsolvable):
    pass


def work_of(outcomes: int, operations: int) -> int:
    return operations // _USUAL_OPERATIONS * outcomes + _OPERATION * operations


class WideNumbers:
    def __init__(self) -> None:
        self.places: dict[int, int] = {}

    def as_reals(self, numbers: np.ndarray) -> np.ndarray:
        if numbers.dtype != np.int64 or not (is_wide := (numbers >= _WIDE) | (numbers <= -_WIDE)).any():
            return numbers
        wide, inverse = np.unique(numbers[is_wide], return_inverse=True)
        places = np.array([self.places.setdefault(x, len(self.places)) for x in wide.tolist()])
        found = np.array(numbers, dtype=np.float64)
        found[is_wide] = _WIDE + 2 * places[inverse]
        return found

    def as_kind(self, reals: np.ndarray, kind: str) -> np.ndarray:
        found = reals.astype(kind.replace("int32", "int64"))
        if self.places and kind == "int64" and (is_wide := found >= _WIDE).any():
            found[is_wide] = np.array(list(self.places))[(found[is_wide] - _WIDE) // 2]
        return found


@dataclass
class Limits:
    """They count work rather than time, so that a problem is solved on every machine or on none."""

    outcomes: int = 4 * 10**7  # of draws, that are played to find the transitions
    numbers: int = 2 * 10**7  # that the states hold, and likewise the states with their arrivals
    sweeps: int = 10**10  # transitions, times the sweeps over them
    patience: int = 2048  # rounds of the search for states, after which it must have an end in sight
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
