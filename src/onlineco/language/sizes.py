"""How large a whole number can be, as far as its trace shows, so that most need no check."""

from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.recorder import stored
from onlineco.compiler.trace import Node, is_float
from onlineco.ops import Lanes, Symbolic
from onlineco.ops.arrays import tracer

ALL_BITS, REAL_BITS = 63, 53
_FEWEST_BITS = 10  # of a constant, so that a kernel's text seldom depends on its size
_DEEPEST = 8
_AS_A_REAL = "a whole number of over 53 bits meets a real; keep the two apart"


def bits_of(x: Lanes) -> int:
    """Its size is below 2 to that power."""
    if isinstance(x, Symbolic):
        return _bits_of_node(x.node, _DEEPEST)  # type: ignore[attr-defined]
    return max(int(x).bit_length(), _FEWEST_BITS)


def known_to_have(x: Lanes, bits: int) -> Lanes:
    if isinstance(x, Symbolic):
        tracer.get().memos[x.node] = min(bits, bits_of(x))  # type: ignore[attr-defined]
    return x


def _bits_of_node(node: Node, depth: int) -> int:
    recorder = tracer.get()
    if node in recorder.memos or not depth:
        return recorder.memos.get(node, ALL_BITS + 1)
    found, first = ALL_BITS + 1, next(iter(node.operands), node)

    def inner() -> list[int]:
        return [_bits_of_node(x, depth - 1) for x in node.operands]

    match node.operation:
        case _ if node.kind in ("bool", "int32"):
            found = 1 if node.kind == "bool" else 32
        case "literal":
            found = int(node.detail[0]).bit_length()
        case "load" if node.detail[0] == "singles":
            found = 25
        case "load" if not node.operands and not is_float(node.kind):
            found = bits_of(recorder.numbers["ints"][node.detail[1]])
        case "convert" | ">>" | "//" if first.operation == "load" or not is_float(first.kind):
            found = inner()[0]
        case "where":
            found = max(inner()[1:])
        case "+" | "-":
            found = max(inner()) + 1
        case "*":
            found = sum(inner())
    recorder.memos[node] = min(found, ALL_BITS + 1)
    return recorder.memos[node]


def is_whole_number(x: Any) -> bool:
    """Or an array of them. A flag is none."""
    x = stored(x)
    return x.kind.startswith("int") if isinstance(x, Symbolic) else np.asarray(x).dtype.kind in "iuO"


def check_fits_a_real(x: Any, only_if: Lanes = True) -> None:
    """For a number or an array that is held as a real, where Python would keep it whole."""
    recorder = tracer.get()
    if recorder is None or recorder.fast_math or not is_whole_number(x):
        return
    x = abs(x).max() if isinstance(x, ops.Array) else x
    if bits_of(x) > REAL_BITS:
        is_large = (x > 2**REAL_BITS) | (x < -(2**REAL_BITS))
        recorder.faults.doubt(ops.where(only_if, is_large, False), _AS_A_REAL)
