"""The built-in problems. Each is a package on top of `onlineco.kit`, which is loaded once it is named."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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

_PACKAGES = {"BinPacking": "bin_packing", "DecisionKnapsack": "knapsack", "MultiKnapsack": "knapsack"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_PACKAGES.get(name, name.lower())}"), name)
