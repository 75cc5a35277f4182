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

from onlineco.compiler import trace
from onlineco.compiler.engine import Kernel, Program
from onlineco.compiler.trace import Loop, Node
from onlineco.core import cache
from onlineco.core.errors import UserError
from onlineco.core.files import write_atomically
from onlineco.learning import npg
from onlineco.models import moments
from onlineco.models.bases import Basis

BLOCK = 32  # one warp, so that asking whether any lane is alive needs no barrier

_TYPES = {"bool": "tl.int1", "int": "tl.int32", "float": "tl.float32"}
_HEAD = """\
import triton
import triton.language as tl


@triton.jit
def unsigned(x):
    return x.to(tl.uint32, bitcast=True)


@triton.jit(do_not_specialize=["iteration", "groups", "lanes"])
def kernel(ints, floats, tables, table, out, iteration, groups, lanes, BLOCK: tl.constexpr):
    group = tl.program_id(0) % groups
    lane = tl.program_id(0) // groups * BLOCK + tl.arange(0, BLOCK)
    place = group.to(tl.int64) * lanes + lane
    plane = groups.to(tl.int64) * lanes
"""


def source(recorded: trace.Trace) -> str:
    lines = list(_block(recorded.statements))
    for index, output in enumerate(recorded.outputs):
        lines.append(f"tl.store(out + plane * {index} + place, {_lanes(output)}, mask=lane < lanes)")
    return _HEAD + "".join(f"    {line}\n" for line in lines)


def _block(statements: list[Node | Loop]) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, Node):
            yield f"v{statement.id} = {_expression(statement)}"
            continue
        loop, counter = statement, f"v{statement.counter.id}"
        carried = ", ".join(f"v{node.id}" for node in loop.carried)
        yield f"{carried} = {', '.join(map(_lanes, loop.initial))}"
        yield f"{counter} = v{loop.start.id}"
        yield f"while ({counter} < v{loop.stop.id}) & (tl.max(v{loop.carried[0].id}, 0) > 0):"
        yield from (f"    {line}" for line in _block(loop.body))
        yield f"    {carried} = {', '.join(map(_lanes, loop.updated))}"
        yield f"    {counter} = {counter} + 1"


def _lanes(node: Node) -> str:
    return f"v{node.id}" if node.varying else f"tl.where(lane >= 0, v{node.id}, v{node.id})"


def _expression(node: Node) -> str:
    x = [f"v{operand.id}" for operand in node.operands]
    match node.operation:
        case "iteration" | "group" | "lane":
            return node.operation
        case "literal":
            return f"tl.full((), {np.int64(node.detail[0]).astype(np.int32)}, {_TYPES[node.kind]})"
        case "constant":
            return f"tl.load({node.kind}s + {node.detail[0]})"
        case "table" | "tables":
            row = f"tl.minimum(tl.maximum({x[0]}, 0), {x[1]})"
            return f"tl.load({node.operation} + {x[2]} + {row} * {node.detail[0]} + {node.detail[1]})"
        case "convert":
            return f"{x[0]}.to({_TYPES[node.kind]})"
        case "floor":
            return f"tl.floor({x[0]}).to(tl.int32)"
        case "where" | "exp" | "log" | "sqrt":
            return f"tl.{node.operation}({', '.join(x)})"
        case ">>":
            return f"(unsigned({x[0]}) >> unsigned({x[1]})).to(tl.int32, bitcast=True)"
        case "multiply_high":
            return f"tl.umulhi(unsigned({x[0]}), unsigned({x[1]})).to(tl.int32, bitcast=True)"
        case _:
            return f"{x[0]} {node.operation} {x[1]}"


def load(recorded: trace.Trace) -> Any:
    """Triton reads a kernel's text from its file, so the text goes through the cache folder."""
    text = source(recorded).encode()
    name = f"onlineco_kernel_{hashlib.sha256(text).hexdigest()[:20]}"
    path = cache.folder() / f"{name}.py"
    if not path.exists():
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

    def compile(self, program: Program, basis: Basis, groups: int, lanes: int) -> Kernel:
        recorded = trace.record(program, basis.fold(np.zeros(basis.size)).shape)
        launch = load(recorded)[(groups * triton.cdiv(lanes, BLOCK),)]
        data = [torch.from_numpy(array).to(self.device) for array in recorded.data()]
        out = torch.empty(len(recorded.outputs), groups, lanes, dtype=torch.float32, device=self.device)

        def kernel(iteration: int, theta: Tensor, wait: bool = True) -> Tensor:
            table = basis.fold(theta).float().contiguous()
            launch(*data, table, out, iteration, groups, lanes, BLOCK=BLOCK, num_warps=1)
            return out

        return kernel

    def wait(self) -> None:
        pass

    def statistics(self, basis: Basis, batch: npg.Batch) -> tuple[Tensor, Tensor]:
        return moments.on_device(basis, batch)
