"""Online Knapsack, for the total value or for a target."""

from .problem import DecisionKnapsack, Knapsack
from .several import MultiKnapsack

__all__ = ["DecisionKnapsack", "Knapsack", "MultiKnapsack"]
