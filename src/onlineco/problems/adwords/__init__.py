"""AdWords, decision version."""

from .problem import AdWords

__all__ = ["AdWords"]
