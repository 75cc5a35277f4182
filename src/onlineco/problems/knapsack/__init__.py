"""Online Knapsack, for the total value or for a target."""

from .problem import DecisionKnapsack, Knapsack

__all__ = ["DecisionKnapsack", "Knapsack"]
