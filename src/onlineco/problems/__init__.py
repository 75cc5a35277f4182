"""The built-in problems."""

from onlineco.problems.adwords.problem import AdWords
from onlineco.problems.knapsack.problem import DecisionKnapsack, Knapsack
from onlineco.problems.secretary.problem import Secretary

__all__ = ["AdWords", "DecisionKnapsack", "Knapsack", "Secretary"]
