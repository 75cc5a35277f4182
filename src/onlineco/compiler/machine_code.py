"""From LLVM's text to a function in this process, by way of the cache.

It uses Numba's binding of LLVM alone. Numba itself would take longer to start than most kernels to run.
"""

import threading
from collections.abc import Callable
from typing import Any

from llvmlite import binding

from onlineco.core import cache

FUNCTION = "kernel"

binding.initialize_native_target()
binding.initialize_native_asmprinter()
_PROCESSOR = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
_loaded: dict[str, Any] = {}  # they own the code's memory
_compiling = threading.Lock()


def address_of(name: str, text: Callable[[], str]) -> int:
    """Of the `FUNCTION` in that module. `name` must say what the text is, since it is seldom asked for."""
    with _compiling:
        if name not in _loaded:
            loader = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
            code = cache.kernel((name, _PROCESSOR, binding.llvm_version_info), lambda: _compiled(text()))
            loader.add_object_file(binding.ObjectFileRef.from_data(code))
            loader.finalize_object()
            _loaded[name] = loader
        return _loaded[name].get_function_address(FUNCTION)


def _compiled(text: str) -> bytes:
    machine, module = _machine(), binding.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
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
