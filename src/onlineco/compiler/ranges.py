"""The least and the most that each result of a trace can be, by interval arithmetic."""

import math
from collections.abc import Sequence

import numpy as np

from onlineco.compiler.interpreter import OPERATORS
from onlineco.compiler.trace import Node, Trace, extreme_in

Range = tuple[float, float]

ANY: Range = (-math.inf, math.inf)


def ranges(trace: Trace, arguments: Sequence[Range]) -> list[Range]:
    """They always hold, but are wide where operands depend on each other."""
    known: dict[Node, Range] = {}
    with np.errstate(all="ignore"):
        for node in trace.statements:
            if isinstance(node, Node):
                low, high = _range(node, [known.get(x, ANY) for x in node.operands], trace, arguments)
                known[node] = ANY if math.isnan(low) or math.isnan(high) else (float(low), float(high))
    return [known.get(node, ANY) for node in trace.outputs]


def _range(node: Node, x: list[Range], trace: Trace, arguments: Sequence[Range]) -> Range:
    match node.operation:
        case "argument":
            return arguments[int(node.detail[0])]
        case "literal":
            return float(node.detail[0]), float(node.detail[0])
        case "load":
            first, last = (
                int(np.clip(end, 0, 2**40)) + int(node.detail[1]) for end in (x[0] if x else (0, 0))
            )
            entries = trace.pools[str(node.detail[0])][first : last + 1]
            return entries.min(), entries.max()
        case "convert" | "get" | "fill" | "copy":
            return x[0]
        case "put":
            return min(x[0][0], x[2][0]), max(x[0][1], x[2][1])
        case "exp" | "floor" | "sqrt" | "log":
            return tuple(
                getattr(np, node.operation)(
                    np.clip(x[0], 0 if node.operation in ("sqrt", "log") else None, math.inf)
                )
            )
        case "where":
            if extreme := extreme_in(node):
                return tuple((np.minimum if extreme == "min" else np.maximum)(x[1], x[2]))
            return min(x[1][0], x[2][0]), max(x[1][1], x[2][1])
        case _ if node.kind == "bool":
            return 0, 1
        case "&" if max(x[0][0], x[1][0]) >= 0:
            return 0, min(high for low, high in x if low >= 0)
        case "^" if x[1] == (0, 0):
            return x[0]
        case "//" if x[0][0] >= 0:
            return 0, x[0][1] / max(x[1][0], 1)
        case "fmod":
            largest = max(map(abs, x[1]))
            return -largest * (x[0][0] < 0), largest
        case ">>" if x[0][0] >= 0 and x[0][1] < math.inf:
            return 0, x[0][1] // 2 ** max(x[1][0], 0)
        case "+" | "-" | "*" | "/" if node.operation != "/" or x[1][0] > 0 or x[1][1] < 0:
            corners = OPERATORS[node.operation](np.array(x[0])[:, None], np.array(x[1]))
            return np.nanmin(corners), np.nanmax(corners)
    return ANY
