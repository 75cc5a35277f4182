"""Scores with their intervals, the paper's diagnostics, and the checker."""
