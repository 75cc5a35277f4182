"""A policy as a short rule in words."""
