"""Makes shared libraries with the names of NVIDIA's, whose functions call Python.

A C function such as `cusolverDnZheevjBatched` is served by `cusolver.syevjBatched`. Its first
parameter, if named `t`, gets the dtype. Of the others, one in capitals is 64 bits wide (an address
or a stride), one annotated is of that C type, and the rest are ints. Trailing ones may be left out.
"""

import ctypes
import inspect
import re
import subprocess
import sys
import traceback
from types import SimpleNamespace

import numpy as np

from . import cublas, cufft, curand, cusolver, device
from .build import build, site
from .views import vector

LIBRARIES = {
    "cublas": (12, "cupy_backends/cuda/libs", cublas),
    "cusolver": (11, "cupy_backends/cuda/libs", cusolver),
    "curand": (10, "cupy_backends/cuda/libs", curand),
    "cusparse": (12, "cupy_backends/cuda/libs", None),  # Only so that cupyx.scipy imports.
    "cufft": (11, "cupy/cuda", cufft),
}
DTYPES = dict(zip("SDCZ", map(np.dtype, "fdFD"), strict=True))
FAILED = 7  # An internal error, in each library's list of statuses.
REASON = ctypes.create_string_buffer(b"not emulated")


def _routine(module, name):
    """The Python function for a C function's name, and the dtype that the name asks for."""
    if hasattr(module, name):
        return getattr(module, name), None
    if module and re.search("Create|Destroy|Set[A-Z]", name):
        return (lambda: None), None
    real_name = re.sub("^un", "or", re.sub("^he", "sy", name[1:]))
    routine = getattr(module, real_name.removesuffix("_bufferSize"), None)
    if routine and name.endswith("_bufferSize"):
        # A query takes the routine's arguments up to WORK, unless `cusolver` says otherwise.
        position = cusolver.QUERIES.get(routine) or [*_parameters(routine)].index("WORK")

        def query(*ARGS):
            vector(ARGS[position], "i")[0] = 1

        names = [inspect.Parameter(f"A{i}", 0) for i in range(position + 1)]
        query.__signature__ = inspect.Signature(names)
        routine = query
    return routine, DTYPES.get(name[0])


def _parameters(routine):
    return {key: p for key, p in inspect.signature(routine).parameters.items() if key != "t"}


def _callback(module, symbol):
    name = re.sub("^cu[a-z]+(Dn)?|_v2$", "", symbol)
    if name.startswith("GetError"):
        return ctypes.CFUNCTYPE(ctypes.c_void_p)(lambda: ctypes.addressof(REASON))
    routine, dtype = _routine(module, name)
    if routine is None:
        message = f"The emulator has no {symbol}."
        return ctypes.CFUNCTYPE(ctypes.c_int)(lambda: print(message, file=sys.stderr) or FAILED)
    leading = [dtype] if "t" in inspect.signature(routine).parameters else []
    computes = not re.search("Create|Destroy|Set|Get|Make|_bufferSize", name)
    types = [
        routine.__annotations__.get(key, ctypes.c_ssize_t if key.isupper() else ctypes.c_int)
        for key in _parameters(routine)
    ]

    def call(*args):
        try:
            if computes:
                device.count(device.LAUNCHES)
                with np.errstate(all="ignore"):
                    routine(*leading, *args)
            else:
                routine(*args)
        except Exception:
            traceback.print_exc()
            return FAILED
        return 0

    return ctypes.CFUNCTYPE(ctypes.c_int, *types)(call)


def _load(name, version, folder, module):
    [extension] = (site() / folder).glob(f"{name}.*.so")
    listing = subprocess.check_output(["nm", "-Du", extension], text=True)
    symbols = re.findall(rf" ({name}\w+)@", listing)
    if name == "cusolver":  # CuPy looks these up as it runs.
        symbols += ["cusolverDnXgeev", "cusolverDnXgeev_bufferSize"]
    source = "".join(
        f'void* to_{each}; asm(".pushsection .text; .globl {each}; .type {each}, @function;"'
        f'"{each}: mov to_{each}@GOTPCREL(%rip), %r11; jmp *(%r11); .popsection");\n'
        for each in symbols
    )
    library = ctypes.CDLL(build(source, f"-Wl,-soname,lib{name}.so.{version},--default-symver"))
    for symbol in symbols:
        slot = ctypes.c_void_p.in_dll(library, f"to_{symbol}")
        slot.value = device.address(_callback(module, symbol))
    return SimpleNamespace(_handle_uint=library._handle)


def install():
    from cuda import pathfinder

    loaded = {name: _load(name, *details) for name, details in LIBRARIES.items()}
    find = pathfinder.load_nvidia_dynamic_lib
    pathfinder.load_nvidia_dynamic_lib = lambda name: loaded.get(name) or find(name)
