"""Takes the CUDA C that CuPy would give NVRTC, and compiles it for the host."""

import ctypes
import functools
import re

from . import device
from .build import CACHE, HERE, BuildError, build, site

# Whole-program mode drops the many functions of CuPy's headers that a kernel does not call.
FLAGS = ("-O0", "-fwhole-program", "-ftoplevel-reorder", "-fwrapv", "-fno-exceptions")
FLAGS += ("-fno-rtti", "-fno-threadsafe-statics", "-fno-strict-aliasing")
LINK = ("-fuse-ld=gold", "-nostdlib", "-Wl,--no-as-needed,-l:libm.so.6,-l:libgcc_s.so.1")
# Headers whose contents cuda.h already gives.
EMPTY = ["cuda_fp16.h", "thrust/detail/config/namespace.h"] + [
    f"cuda/std/{name}"
    for name in "array bit cmath cstddef cstdint limits tuple type_traits utility".split()  # noqa: SIM905
]
ENTRY = """
static void emu_run(void** args) {{ emu_call({name}, args); }}
__attribute__((externally_visible)) Kernel emu_kernel = {{emu_run, {waits}}};
"""


@functools.cache
def _flags():
    import cupy

    for name in EMPTY:
        header = CACHE / "include" / name
        if not header.exists():
            header.parent.mkdir(parents=True, exist_ok=True)
            header.touch()
    flags = (*FLAGS, f"-I{CACHE}/include", f"-I{site()}/cupy/_core/include")
    prelude = f"// CuPy {cupy.__version__}\n" + (HERE / "cuda.h").read_text()
    precompiled = build(prelude, *flags, suffix=".h.gch")
    return (*flags, *LINK, "-include", str(precompiled.with_suffix("")))


@functools.cache
def _compile(source, name, options):
    """The address of the kernel `name`, which may be an instance of a template."""
    source = re.sub(
        r"extern\s+__shared__\s+([^;]+?)\s*\b(\w+)\[\];", r"auto \2 = (\1*)emu_shared;", source
    )
    source += ENTRY.format(name=name, waits=int("__sync" in source or "__shfl" in source))
    defines = [option for option in options if option.startswith("-D")]
    library = ctypes.CDLL(build(source, *_flags(), *defines))
    return ctypes.addressof(ctypes.c_char.in_dll(library, "emu_kernel"))


def _special(name, x):
    import scipy.special

    return getattr(scipy.special, name.decode())(x)


def install():
    from cuda import pathfinder
    from cupy.cuda import compiler, function

    # CuPy looks for the toolkit's headers, but no kernel here includes them.
    pathfinder.find_nvidia_header_directory = lambda name: str(CACHE / "include")

    class Module(function.Module):
        def __init__(self, source, options=(), *, name_expressions=None, **ignored):
            self.source, self.options = source, options
            self._set_mapping({name: name for name in name_expressions or ()})

        def get_function(self, name):
            try:
                kernel = _compile(self.source, name, self.options)
            except BuildError as error:
                raise compiler.CompileException(str(error), self.source, name, ()) from None
            return function.Function(self, str(kernel))

    compiler._compile_module_with_cache = Module
    special = ctypes.PYFUNCTYPE(ctypes.c_double, ctypes.c_char_p, ctypes.c_double)(_special)
    ctypes.c_void_p.in_dll(device.scheduler(), "emu_special").value = device.address(special)
