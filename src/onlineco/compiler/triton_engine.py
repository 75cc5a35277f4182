"""The CUDA engine: each program becomes one Triton kernel, so a batch of rollouts is one launch."""

import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

from onlineco.compiler.engine import GRID_ARGUMENTS, Kernel
from onlineco.compiler.trace import COMPARISONS, Node, Statement, Trace
from onlineco.core import cache
from onlineco.core.errors import UserError
from onlineco.core.files import write_atomically

BLOCK = 32  # one warp, so that asking whether any lane is alive needs no barrier

_HEAD = """\
import triton
import triton.language as tl


@triton.jit
def unsigned(x):
    return x.to(tl.uint32, bitcast=True)


@triton.jit(do_not_specialize=["iteration", "groups", "lanes"])
def kernel(ints, singles, doubles, table, out, iteration, groups, lanes, BLOCK: tl.constexpr):
    group = tl.program_id(0) % groups
    lane = tl.program_id(0) // groups * BLOCK + tl.arange(0, BLOCK)
    place = group.to(tl.int64) * lanes + lane
    plane = groups.to(tl.int64) * lanes
"""


def source(recorded: Trace) -> str:
    lines = list(_block(recorded.statements))
    for index, output in enumerate(recorded.outputs):
        lines.append(f"tl.store(out + plane * {index} + place, {_fresh(output)}, mask=lane < lanes)")
    return _HEAD + "".join(f"    {line}\n" for line in lines)


def _block(statements: list[Statement]) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, Node):
            yield f"v{statement.id} = {_expression(statement)}"
            continue
        loop, counter = statement, f"v{statement.counter.id}"
        carried = ", ".join(f"v{node.id}" for node in loop.carried)
        yield f"{carried} = {', '.join(map(_fresh, loop.initial))}"
        yield f"{counter} = v{loop.start.id}"
        yield f"while ({counter} < v{loop.stop.id}) & (tl.max(v{loop.carried[0].id}, 0) > 0):"
        yield from (f"    {line}" for line in _block(loop.body))
        yield f"    {carried} = {', '.join(map(_fresh, loop.updated))}"
        yield f"    {counter} = {counter} + 1"


def _fresh(node: Node) -> str:
    """A new value in every lane. Triton would not carry a variable whose update is also its first value."""
    return f"tl.where(lane >= 0, v{node.id}, v{node.id})"


def _expression(node: Node) -> str:
    x, dtype = [f"v{operand.id}" for operand in node.operands], f"tl.{node.kind.replace('bool', 'int1')}"
    match node.operation:
        case "argument":
            return GRID_ARGUMENTS[int(node.detail[0])]
        case "literal":
            value = np.int64(node.detail[0]).astype(np.int32 if node.kind == "int32" else np.int64)
            return f"tl.full((), {value}, {dtype})"
        case "load":
            return f"tl.load({' + '.join([str(node.detail[0]), *x, str(node.detail[1])])})"
        case "convert":
            return f"{x[0]}.to({dtype})"
        case "where" | "exp" | "log" | "sqrt" | "floor":
            return f"tl.{node.operation}({', '.join(x)})"
        case ">>" if node.kind == "int32":
            return f"(unsigned({x[0]}) >> unsigned({x[1]})).to(tl.int32, bitcast=True)"
        case "multiply_high":
            return f"tl.umulhi(unsigned({x[0]}), unsigned({x[1]})).to(tl.int32, bitcast=True)"
        case _ if node.operation in COMPARISONS and not node.varying:
            # Triton's interpreter would spread this over the lanes with the type of its operands.
            return (
                f"tl.where({x[0]} {node.operation} {x[1]}, tl.full((), 1, {dtype}), tl.full((), 0, {dtype}))"
            )
        case _:
            return f"{x[0]} {node.operation} {x[1]}"


def load(recorded: Trace) -> Any:
    """Triton reads a kernel's text from its file, so the text goes through the cache folder."""
    text = source(recorded).encode()
    name = f"onlineco_kernel_{hashlib.sha256(text).hexdigest()[:20]}"
    path = cache.folder() / f"{name}.py"
    if not path.exists() or path.read_bytes() != text:
        write_atomically(path, text)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.kernel


class TritonEngine:
    name = "triton"

    def __init__(self, device: torch.device) -> None:
        if device.type != "cuda" and not triton.knobs.runtime.interpret:
            raise UserError("engine=triton needs device=cuda, or TRITON_INTERPRET=1 to step through it")
        self.device = device

    def compile(self, trace: Trace, groups: int, lanes: int) -> Kernel:
        launch = load(trace)[(groups * triton.cdiv(lanes, BLOCK),)]
        pools = [torch.from_numpy(pool).to(self.device) for pool in trace.pools.values()]
        out = torch.empty(len(trace.outputs), groups, lanes, dtype=torch.float32, device=self.device)
        # Triton fuses multiply-adds in a whole kernel or not at all, and float64 must not have them.
        options = {"BLOCK": BLOCK, "num_warps": 1, "enable_fp_fusion": trace.fast_math}

        def kernel(iteration: int, table: Any, wait: bool = True) -> Tensor:
            table = torch.as_tensor(table, dtype=torch.float32).contiguous()
            launch(*pools, table, out, iteration, groups, lanes, **options)
            return out

        return kernel

    def wait(self) -> None:
        pass
