"""Plays episodes and replays tables, to check a problem, to score a policy, or to solve exactly."""
