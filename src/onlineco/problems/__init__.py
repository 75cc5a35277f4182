"""The built-in problems."""

from onlineco.problems.adwords import AdWords
from onlineco.problems.knapsack import DecisionKnapsack, Knapsack
from onlineco.problems.secretary import Secretary

__all__ = ["AdWords", "DecisionKnapsack", "Knapsack", "Secretary"]
