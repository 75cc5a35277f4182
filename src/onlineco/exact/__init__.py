"""Exact values and dynamic programmes, on plain arrays."""
