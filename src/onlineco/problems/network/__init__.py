"""Network revenue management: products that use up several resources, as trips do seats."""

from .problem import Network

__all__ = ["Network"]
