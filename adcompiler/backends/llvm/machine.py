"""Has LLVM compile a module to an object file, and loads such files."""

from __future__ import annotations

import ctypes
import functools
import mmap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from adcompiler.backends.llvm import pool, symbols
from adcompiler.ir.nodes import Declined
from adcompiler.loops.instructions import Symbol

# LLVM ends the process if it runs out of memory, so it starts only where there is this much.
_ROOM, _ROOM_PER_CHARACTER = 64 << 20, 200
# LLVM's best code takes time that grows faster than the module, so a longer one gets its quickest.
_MOST_LINES = 20_000
# The kernel itself lets go of the GIL, and may return with an exception.
_KERNEL = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p)
_OVER_MEMORY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


class Unavailable(Declined):
    """LLVM cannot be used just now."""


class Target(NamedTuple):
    triple: str
    processor: str = ""
    features: str = ""


@functools.cache
def _llvm() -> Any:
    try:
        from llvmlite import binding
    except (ImportError, OSError, MemoryError) as error:
        raise Unavailable(f"llvmlite cannot be loaded: {error}") from error
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@functools.cache
def host() -> Target:
    llvm = _llvm()
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def fingerprint() -> str:
    """What an object file is good for. A cluster's nodes may differ, and share one cache."""
    return repr((_llvm().llvm_version_info, host()))


def _target_machine(target: Target, level: int = 2) -> Any:
    return (
        _llvm()
        .Target.from_triple(target.triple)
        .create_target_machine(target.processor, target.features, opt=level, jit=True)
    )


def _require_room(size: int) -> None:
    try:
        mmap.mmap(-1, size).close()
    except (OSError, MemoryError) as error:
        raise Unavailable("there is too little memory for LLVM") from error


def object_file(text: str, target: Target | None = None) -> bytes:
    """Only one thread may be in LLVM at a time."""
    llvm, target = _llvm(), target or host()
    _require_room(_ROOM + _ROOM_PER_CHARACTER * len(text))
    is_long = text.count("\n") > _MOST_LINES
    # A context keeps every constant that it has seen, so each module has one of its own.
    with llvm.create_context() as context, _target_machine(target, 0 if is_long else 2) as machine:
        head = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
        with llvm.parse_assembly(head + text, context) as module:
            module.verify()
            tuning = llvm.create_pipeline_tuning_options(speed_level=1 if is_long else 2)
            # Unrolling was measured to add an eighth to the time of compiling, and to gain nothing.
            tuning.slp_vectorization, tuning.loop_unrolling = not is_long, False
            passes = llvm.create_pass_builder(machine, tuning)
            with tuning, passes, passes.getModulePassManager() as manager:
                manager.run(module, passes)
            return bytes(machine.emit_object(module))


class Loaded:
    """An object file in memory, which is freed with this. `table` has the addresses it imports."""

    def __init__(self, code: bytes, imports: Sequence[Symbol], steps: Mapping[Symbol, Any]) -> None:
        llvm = _llvm()
        self.callbacks = {s: symbols.callback(s) for s in imports if s.kind == "python"} | {**steps}
        pairs = (
            (id(self.callbacks[s]), 0) if s in self.callbacks else _addresses(s) for s in imports
        )
        words = [address for pair in pairs for address in pair]
        self.table = (ctypes.c_uint64 * len(words))(*words)
        _require_room(len(code) + (4 << 20))
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(host()))
        self.engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self.engine.finalize_object()

    def function(self, name: str) -> Any:
        """It is valid for as long as this object lives."""
        return _KERNEL(self.engine.get_function_address(name))


_POOL: list[tuple[Loaded, pool.Pool]] = []


def thread_pool(code: Callable[[], bytes] | None = None) -> tuple[Loaded, pool.Pool]:
    """The process's one pool. `code` gives its object file, if a cache may have that.

    Nothing of it is ever freed, since a helper may still be waiting when the interpreter ends.
    """
    if not _POOL:
        _POOL.append((Loaded(code() if code else object_file(pool.TEXT), (), {}), pool.Pool()))
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_POOL[0]))
    return _POOL[0]


@functools.cache
def _pool_function(name: str) -> Any:
    function, data = _addresses(Symbol("pool", "", name))
    return functools.partial(_OVER_MEMORY(function), data)


def on_pool(name: str) -> Callable[[int, int], int] | None:
    """The pool's function of an address and a count, if some kernel has loaded the pool."""
    return _pool_function(name) if _POOL else None


def _addresses(symbol: Symbol) -> tuple[int, int]:
    if symbol.kind != "pool":
        return symbols.addresses(symbol)
    code, shared = thread_pool()
    return code.engine.get_function_address(symbol.name), shared.address
