"""Algorithms 1 to 3 without a framework: estimators, solvers, the update and curricula."""
