"""What branch-free code may call besides Python's operators.

A *lane* is one episode among many that advance together. Problems and policies are written once,
over symbols that stand for an entry per lane, and every engine runs what those record. Each function
here also takes plain numbers, so that a method can be tried by hand.
"""

from onlineco.ops.arrays import Array, array, fold, tabulate
from onlineco.ops.lanes import (  # noqa: F401  (those that `__all__` leaves out are for the package's own use)
    Lanes,
    Symbolic,
    add_amount,
    amount_scale,
    double,
    exp,
    flag,
    floor,
    in_units,
    like,
    log,
    lookup,
    maximum,
    minimum,
    multiply_high,
    real,
    single,
    sqrt,
    where,
    word,
)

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
