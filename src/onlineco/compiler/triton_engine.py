"""The CUDA engine: each program becomes one Triton kernel, so a batch of rollouts is one launch."""

import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import triton

from onlineco.compiler.buffers import homes
from onlineco.compiler.engine import GRID_ARGUMENTS, Engine, Kernel
from onlineco.compiler.trace import COMPARISONS, Node, Statement, Trace, walk
from onlineco.core import cache
from onlineco.core.devices import Array, Device, on_device
from onlineco.core.errors import UserError
from onlineco.core.files import write_atomically

BLOCK = 32  # one warp, so that asking whether any lane is alive needs no barrier
_MOST_SCRATCH = 2**28  # 64-bit words, which make 2 GB

_HEAD = """\
import triton
import triton.language as tl


@triton.jit
def unsigned(x):
    return x.to(tl.uint32, bitcast=True)


@triton.jit(do_not_specialize=["iteration", "groups", "lanes", "first"])
def kernel(ints, singles, doubles, table, out, scratch, iteration, groups, lanes, first, BLOCK: tl.constexpr):
    block = first + tl.program_id(0)
    group = block % groups
    lane = block // groups * BLOCK + tl.arange(0, BLOCK)
    place = group.to(tl.int64) * lanes + lane
    plane = groups.to(tl.int64) * lanes
    own = tl.arange(0, BLOCK)
"""


class _Source:
    """Each block of lanes has `words` 64-bit words of scratch memory for its arrays."""

    def __init__(self, trace: Trace) -> None:
        self.outputs, self.homes, self.words = len(trace.outputs), homes(trace.statements), 0
        starts = {}
        for node in walk(trace.statements):
            if isinstance(node, Node) and node.operation in ("fill", "copy"):
                starts[node], self.words = self.words, self.words + node.size * BLOCK
        lines = [
            f"v{node.id} = (scratch + tl.program_id(0).to(tl.int64) * {self.words} + {start})"
            f".to(tl.pointer_type(tl.{_stored_kind(node)})) + own"
            for node, start in starts.items()
        ]
        lines += self._block(trace.statements)
        lines += [_write(index, output) for index, output in enumerate(trace.outputs)]
        self.text = _HEAD + "".join(f"    {line}\n" for line in lines)

    def _block(self, statements: list[Statement]) -> Iterator[str]:
        for statement in statements:
            if isinstance(statement, Node):
                yield from self._node(statement)
                continue
            loop, counter = statement, f"v{statement.counter.id}"
            triples = list(zip(loop.carried, loop.initial, loop.updated))
            numbers = [x for x in triples if not x[0].size]
            yield from (f"v{carried.id} = {_fresh(first)}" for carried, first, _ in numbers)
            yield f"{counter} = v{loop.start.id} + 0"
            any_goes_on = f" & (tl.max(v{loop.carried[0].id}, 0) > 0)" if loop.may_stop else ""
            yield f"while ({counter} < v{loop.stop.id}){any_goes_on}:"
            body = list(self._block(loop.body))
            for array, _, new in triples:
                if array.size and self._memory(array) != self._memory(new):
                    body += self._each_entry(array, f"tl.load({self._memory(new)} + i * BLOCK)")
            if numbers:
                body.append(
                    f"{', '.join(f'v{x[0].id}' for x in numbers)} = "
                    f"{', '.join(_fresh(x[2]) for x in numbers)}"
                )
            yield from (f"    {line}" for line in (*body, f"{counter} = {counter} + 1"))

    def _node(self, node: Node) -> list[str]:
        x = node.operands
        match node.operation:
            case "fill":
                return self._each_entry(node, f"{_lanes(x[0])}.to(tl.{_stored_kind(node)})")
            case "copy":
                return self._each_entry(node, f"tl.load({self._memory(x[0])} + i * BLOCK)")
            case "get":
                entry = f"tl.load({self._memory(x[0])} + v{x[1].id} * BLOCK)"
                return [f"v{node.id} = {entry} != 0" if node.kind == "bool" else f"v{node.id} = {entry}"]
            case "put":
                return [
                    f"tl.store({self._memory(node)} + v{x[1].id} * BLOCK, "
                    f"{_lanes(x[2])}.to(tl.{_stored_kind(node)}))"
                ]
            case "note":
                return [_write(f"(v{x[0].id} + {self.outputs})", x[2])]
        return [f"v{node.id} = {_expression(node)}"]

    def _memory(self, array: Node) -> str:
        return f"v{self.homes.get(array, array).id}"

    def _each_entry(self, array: Node, value: str) -> list[str]:
        return [f"for i in range({array.size}):", f"    tl.store({self._memory(array)} + i * BLOCK, {value})"]


def _stored_kind(array: Node) -> str:
    return array.kind.replace("bool", "int32")


def _write(plane: int | str, value: Node) -> str:
    return f"tl.store(out + plane * {plane} + place, {_lanes(value)}, mask=lane < lanes)"


def _lanes(node: Node) -> str:
    return f"v{node.id}" if node.varying else _fresh(node)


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
        case "/" if node.kind == "float32":  # Triton's own is approximate, so 41 // 41 could be 0
            return f"tl.div_rn({x[0]}, {x[1]})"
        case "fmod":
            return f"{x[0]} % {x[1]}"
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
    text = _Source(recorded).text.encode()
    name = f"onlineco_kernel_{hashlib.sha256(text).hexdigest()[:20]}"
    path = cache.folder() / f"{name}.py"
    if not path.exists() or path.read_bytes() != text:
        write_atomically(path, text)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.kernel


class TritonEngine(Engine):
    name = "triton"

    def __init__(self, device: Device) -> None:
        if device != "cuda" and not triton.knobs.runtime.interpret:
            raise UserError("engine=triton needs device=cuda, or TRITON_INTERPRET=1 to step through it")
        self.device = device

    def compile(self, trace: Trace, groups: int, lanes: int) -> Kernel:
        blocks = groups * triton.cdiv(lanes, BLOCK)
        compiled, words = load(trace), _Source(trace).words
        wave = max(1, min(blocks, _MOST_SCRATCH // max(words, 1)))  # blocks that are launched at once
        scratch = torch.empty(1 + wave * words, dtype=torch.int64, device=self.device)
        pools = [torch.from_numpy(pool).to(self.device) for pool in trace.pools.values()]
        # Triton fuses multiply-adds in a whole kernel or not at all, and float64 must not have them.
        options = {"BLOCK": BLOCK, "num_warps": 1, "enable_fp_fusion": trace.fast_math}

        def kernel(iteration: int, table: Array) -> Array:
            table = torch.as_tensor(table, dtype=torch.float32).contiguous()
            planes = len(trace.outputs) + trace.notes
            out = torch.empty(planes, groups, lanes, dtype=torch.float32, device=self.device)
            if trace.notes:
                out[len(trace.outputs) :] = 0
            for first in range(0, blocks, wave):
                launch = compiled[(min(wave, blocks - first),)]
                launch(*pools, table, out, scratch, iteration, groups, lanes, first, **options)
            return on_device(out, self.device)

        return kernel
