"""Online bin packing: each item goes into a bin for good, and every bin opened costs 1."""

from .problem import BinPacking

__all__ = ["BinPacking"]
