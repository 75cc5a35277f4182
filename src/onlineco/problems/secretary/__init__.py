"""The Secretary Problem, with the paper's theory worked out exactly."""

from .problem import Secretary

__all__ = ["Secretary"]
