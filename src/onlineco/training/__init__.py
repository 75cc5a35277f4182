"""Algorithms 1 and 3 as a Lightning and Hydra application."""
