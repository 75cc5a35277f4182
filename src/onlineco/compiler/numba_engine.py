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
from llvmlite import binding

from onlineco.compiler import llvm_text, simd, vector_math
from onlineco.compiler.engine import Engine, Kernel
from onlineco.compiler.trace import Loop, Node, Trace, walk
from onlineco.core.files import kernel

# Of the iteration, the groups, the lanes and a share; and of the pools, the results and what is claimed.
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_int32] * 4, *[ctypes.c_void_p] * 6)
_FEW_READS = 16  # of a table, in one step
_LONG_TRACE = 3000  # statements: from here on, two registers gain little and compile for long
_SHARES = 64  # of the blocks of lanes: enough to even out the threads, few enough that they write far apart
_KEPT_BYTES = 31 * 2**20
_SOURCES = (__file__, *(x.__file__ for x in (llvm_text, simd, vector_math)))
_LOWERING = hashlib.sha256(b"".join(Path(str(file)).read_bytes() for file in _SOURCES)).hexdigest()

binding.initialize_native_target()
binding.initialize_native_asmprinter()
try:
    _FEATURES = binding.get_host_cpu_features()
except RuntimeError:  # LLVM cannot read them on every system, and then builds for the plainest
    _FEATURES = binding.FeatureMap()
_PROCESSOR = binding.get_host_cpu_name(), _FEATURES.flatten()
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
        widths = _block_widths(trace, lanes)
        name = f"{trace.fingerprint()} {widths} {_LOWERING}"
        play = _SIGNATURE(address_of(name, lambda: simd.kernel_text(trace, *widths)))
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


def _block_widths(trace: Trace, lanes: int) -> tuple[int, int]:
    """How many lanes to play at a time, and how many in the last block. No result depends on this.

    Two registers' worth share each coefficient that is loaded, and hide each other's latencies. With
    AVX2's few registers, a step with few coefficients gains more from fitting into them.
    float64 fills two registers as it is.
    """
    has_arrays = any(isinstance(x, Node) and x.size for x in walk(trace.statements))
    if len(trace.statements) > _LONG_TRACE or has_arrays:
        return 16, 16
    register = 16 if _FEATURES.get("avx512f") else 8
    steps = [statement.body for statement in trace.statements if isinstance(statement, Loop)]
    reads = (sum(isinstance(x, Node) and x.operation == "load" for x in step) for step in steps)
    if not trace.fast_math or lanes <= register or (register == 8 and max(reads, default=0) <= _FEW_READS):
        return register, register
    return 2 * register, register if 0 < lanes % (2 * register) <= register else 2 * register


def address_of(name: str, text: Callable[[], str]) -> int:
    """Of the kernel in that module. `name` must say what the text is, since it is seldom asked for."""
    with _compiling:
        if name not in _loaded:
            loader = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
            code = kernel((name, _PROCESSOR, binding.llvm_version_info), lambda: _compiled(text()))
            loader.add_object_file(binding.ObjectFileRef.from_data(code))
            loader.finalize_object()
            _loaded[name] = loader
        return _loaded[name].get_function_address(simd.FUNCTION)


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
