"""Simulators that are not compiled: Python plays them, and the policy is batched over many episodes."""
