"""The built-in problems. Each is a package that uses only `onlineco.kit` and `onlineco.ops`."""

from onlineco.problems.adwords import AdWords
from onlineco.problems.bin_packing import BinPacking
from onlineco.problems.knapsack import DecisionKnapsack, Knapsack, MultiKnapsack
from onlineco.problems.network import Network
from onlineco.problems.reservations import Reservations
from onlineco.problems.secretary import Secretary

__all__ = [
    "AdWords",
    "BinPacking",
    "DecisionKnapsack",
    "Knapsack",
    "MultiKnapsack",
    "Network",
    "Reservations",
    "Secretary",
]
