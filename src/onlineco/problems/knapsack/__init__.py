"""Online Knapsack, for the total value or for a target."""
