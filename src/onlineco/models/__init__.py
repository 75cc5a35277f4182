"""Bases: feature maps, each with its log-linear policy and its Fisher statistics."""
