"""What twins have played: runs in sets of `TWINS`, which share their arrivals but not their decisions."""

from typing import NamedTuple

from onlineco.core.devices import Array

TWINS = 4


class Rollouts(NamedTuple):
    """H steps of N lanes. Each decision has the action that was taken and, if K is 2, a draw of the others.

    A lane whose episode has ended has zeros.
    """

    variables: Array  # [K, V, H, N]
    signs: Array  # [K, H, N]: of each φ in φ(taken) − φ(other), in which declining has none
    others: Array  # [H, N]: the chance of all actions but the one taken
    rewards: Array  # [H, N]
    steps: Array  # [H]: the step of each row
    goes_on: Array | float = 1.0  # [H, 1]: how much of what the next row earns counts for this one
    played: Array | None = None
    is_cut: bool = False  # whether some episodes were truncated
