"""The CPU engine: each program becomes one vectorised function, which all threads run at once."""

import contextvars
import ctypes
import hashlib
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from llvmlite import binding, ir

from onlineco.compiler import simd, vector_math
from onlineco.compiler.engine import Engine, Kernel
from onlineco.compiler.simd import INT, counting
from onlineco.compiler.trace import POOLS, Kind, Trace
from onlineco.core.files import kernel

_NUMBERS = ("iteration", "groups", "lanes", "share")
_ARRAYS: dict[str, Kind] = POOLS | {"out": "float32", "claimed": "int32"}
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_int32] * len(_NUMBERS), *[ctypes.c_void_p] * len(_ARRAYS))
_SHARES = 64  # of the blocks of lanes: enough to even out the threads, few enough that they write far apart
_KEPT_BYTES = 31 * 2**20
_LOWERING = hashlib.sha256(
    b"".join(Path(str(file)).read_bytes() for file in (__file__, *(x.__file__ for x in (simd, vector_math))))
).hexdigest()
FUNCTION = "kernel"

binding.initialize_native_target()
binding.initialize_native_asmprinter()
_PROCESSOR = binding.get_host_cpu_name(), simd.processor_features().flatten()
_loaded: dict[str, Any] = {}  # they own the code's memory
_compiling = threading.Lock()
Item = TypeVar("Item")
Result = TypeVar("Result")

_is_at_work = contextvars.ContextVar("is_at_work", default=False)  # then all the threads are busy already


class NumbaEngine(Engine):
    """Each lane writes results of its own, so the number of threads changes no bit."""

    name = "numba"

    def __init__(self, threads: int = 1) -> None:
        self.threads, self.cores = Threads(threads), threads
        # Once glibc has seen so large a block freed, it keeps smaller ones, and the shards' arrays are
        # not paged in afresh at each iteration.
        np.empty(_KEPT_BYTES, np.uint8)

    def map(self, function: Any, items: Any) -> list[Any]:
        return self.threads.map(function, items)

    def compile(self, trace: Trace, groups: int, lanes: int) -> Kernel:
        widths = simd.block_widths(trace, lanes)
        name = f"{trace.fingerprint()} {widths} {_LOWERING}"
        play = _SIGNATURE(address_of(name, lambda: _text(trace, *widths)))
        blocks = groups * -(-lanes // widths[0])
        numbers, turns = (groups, lanes, max(1, blocks // _SHARES)), range(min(self.threads.count, blocks))
        pools = [pool.ctypes.data for pool in trace.pools.values()]

        def kernel(iteration: int, table: Any) -> np.ndarray:
            out = np.empty((len(trace.outputs) + trace.notes, groups, lanes), dtype=np.float32)
            out[len(trace.outputs) - bool(trace.faults) :] = 0
            arrays = np.ascontiguousarray(table, np.float32), out, np.zeros(1, np.int32)
            addresses = [*pools, *(x.ctypes.data for x in arrays)]
            self.map(lambda _: play(iteration, *numbers, *addresses), turns)
            return out

        return kernel


def _text(trace: Trace, width: int, last_width: int) -> str:
    """A function that claims a share of the blocks of lanes and plays them, until none is left."""
    kinds = [*[INT] * len(_NUMBERS), *(simd.TYPES[kind].as_pointer() for kind in _ARRAYS.values())]
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), kinds), FUNCTION)
    given = dict(zip((*_NUMBERS, *_ARRAYS), function.args))
    for name in (*POOLS, "out"):
        given[name].add_attribute("noalias")
    entry, claim, share, done = (function.append_basic_block(x) for x in ("entry", "claim", "share", "done"))
    b = ir.IRBuilder(entry)
    b.branch(claim)
    b.position_at_end(claim)
    across = b.sdiv(b.add(given["lanes"], INT(width - 1)), INT(width))
    blocks = b.mul(given["groups"], across)
    first = b.atomic_rmw("add", given["claimed"], given["share"], "monotonic")
    b.cbranch(b.icmp_signed("<", first, blocks), share, done)
    b.position_at_end(share)
    stop = b.add(first, given["share"])
    with counting(b, first, b.select(b.icmp_signed("<", stop, blocks), stop, blocks)) as block:
        group, first_lane = b.sdiv(block, across), b.mul(b.srem(block, across), INT(width))
        arguments = given | {"group": group, "first_lane": first_lane}
        if last_width == width:
            simd.Lowering(b, arguments, width).emit(trace)
        else:
            is_last = b.icmp_signed("<=", b.sub(given["lanes"], first_lane), INT(last_width))
            with b.if_else(is_last) as cases:
                for case, own_width in zip(cases, (last_width, width)):
                    with case:
                        simd.Lowering(b, arguments, own_width).emit(trace)
    b.branch(claim)
    b.position_at_end(done)
    b.ret_void()
    return str(function.module)


def address_of(name: str, text: Callable[[], str]) -> int:
    """Of the `FUNCTION` in that module. `name` must say what the text is, since it is seldom asked for."""
    with _compiling:
        if name not in _loaded:
            loader = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
            code = kernel((name, _PROCESSOR, binding.llvm_version_info), lambda: _compiled(text()))
            loader.add_object_file(binding.ObjectFileRef.from_data(code))
            loader.finalize_object()
            _loaded[name] = loader
        return _loaded[name].get_function_address(FUNCTION)


def _compiled(text: str) -> bytes:
    machine, module = _machine(), binding.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # A trace is vector code already, and repeats no work. LLVM's usual passes take six times as long as
    # these, and make it no quicker.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    # LLVM's scheduler would finish one register's half of a step first, and spill all that it loaded.
    binding.set_option("onlineco", "-enable-misched=false")
    try:
        return machine.emit_object(module)
    finally:
        binding.set_option("onlineco", "-enable-misched=true")


def _machine() -> Any:
    target = binding.Target.from_triple(binding.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(*_PROCESSOR, opt=3, reloc=relocation, jit=True)


def free_cores() -> int:
    """Those that this process may use. Schedulers and joblib give a job its share in OMP_NUM_THREADS."""
    from joblib import cpu_count  # which heeds a container's quota

    cores, share = cpu_count(), os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(share))) if share.isdigit() else cores


class Threads:
    def __init__(self, count: int) -> None:
        self.count, self._pool = count, ThreadPoolExecutor(max(1, count - 1))

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """The caller joins in. Each thread takes the next item, so a slow one holds up only its own."""
        if self.count == 1 or len(items) == 1 or _is_at_work.get():
            return [function(item) for item in items]
        results: list[Any] = [None] * len(items)
        waiting = iter(list(enumerate(items)))

        def work() -> None:
            _is_at_work.set(True)
            for place, item in waiting:
                results[place] = function(item)

        count = min(self.count, len(items)) - 1
        helpers = [self._pool.submit(contextvars.copy_context().run, work) for _ in range(count)]
        try:
            contextvars.copy_context().run(work)
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        return results
