"""What branch-free code may call besides Python's operators.

A *lane* is one episode among many that advance together. Problems and policies are written once,
over symbols that stand for an entry per lane, and every engine runs what those record. Each function
here also takes plain numbers, so that a method can be tried by hand.
"""

from onlineco.ops.arrays import Array, array, fold, tabulate
from onlineco.ops.lanes import Lanes, add_amount, exp, floor, log, lookup, maximum, minimum, sqrt, where

# For the package's own use.
from onlineco.ops.lanes import Symbolic, amount_scale, flag, in_units, like, multiply_high, real, single, word  # noqa: F401  # isort: skip

__all__ = [
    "Array",
    "Lanes",
    "add_amount",
    "array",
    "exp",
    "floor",
    "fold",
    "log",
    "lookup",
    "maximum",
    "minimum",
    "sqrt",
    "tabulate",
    "where",
]
