"""The mock device: host versions of the CUDA runtime and driver calls that CuPy makes.

A Cython module finds another's C functions in its `__pyx_capi__` when it is imported, so replacing
the entries before `import cupy` redirects every caller.
"""

import ctypes
import functools
import inspect
import itertools
import mmap
import re

from .build import HERE, build

SYNCS, UPLOADS, LAUNCHES = range(3)
_counts = [0, 0, 0]
_just_downloaded = False
_allocations = {}  # address -> (buffer, memory type)
HOST, DEVICE = 1, 2
MEMORY = 8 << 30
ATTRIBUTES = {
    "MaxThreadsPerBlock": 1024,
    "MaxBlockDimX": 1024,
    "MaxBlockDimY": 1024,
    "MaxBlockDimZ": 64,
    "MaxGridDimX": 2**31 - 1,
    "MaxGridDimY": 65535,
    "MaxGridDimZ": 65535,
    "MaxSharedMemoryPerBlock": 49152,
    "WarpSize": 32,
    "MultiProcessorCount": 2,
}
C_TYPES = {
    "PyObject *": ctypes.py_object,
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "float": ctypes.c_float,
    "intptr_t": ctypes.c_ssize_t,
    "size_t": ctypes.c_size_t,
}


def counts():
    """Running totals of (downloads and other synchronisations, uploads, kernel launches)."""
    return tuple(_counts)


def count(what, download=False):
    global _just_downloaded
    # CuPy follows a download with a wait for it; the two are one synchronisation.
    if download or what != SYNCS or not _just_downloaded:
        _counts[what] += 1
    _just_downloaded = download


@functools.cache
def scheduler():
    """The library that runs a grid. It keeps the GIL, so launches never overlap."""
    library = ctypes.PyDLL(build((HERE / "launch.cpp").read_text(), "-O2"), ctypes.RTLD_GLOBAL)
    library.launch.argtypes = [ctypes.c_void_p, *[ctypes.c_uint] * 6, ctypes.c_void_p]
    return library


def address(callback):
    """The C address of a callback, which is never freed: CuPy calls some while Python exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
    return ctypes.cast(callback, ctypes.c_void_p).value


def _allocate(size, kind):
    buffer = mmap.mmap(-1, size or 1, flags=mmap.MAP_PRIVATE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    # All ones is a NaN, so a read of memory that nothing wrote shows.
    ctypes.memset(start, 0xFF, min(size, 1 << 24))
    _allocations[start] = buffer, kind
    return start


def _memory_type(pointer):
    spans = list(_allocations.items())
    return next((kind for at, (buffer, kind) in spans if at <= pointer < at + len(buffer)), 0)


def _copy(target, source, size, direction):
    if direction == 4:  # "Default": the addresses decide.
        direction = (_memory_type(target) == DEVICE) + 2 * (_memory_type(source) == DEVICE)
    if direction == 1:
        count(UPLOADS)
    elif direction == 2:
        count(SYNCS, download=True)
    if 0 < abs(target - source) < size:  # CUDA leaves an overlapping copy undefined.
        ctypes.memset(target, 0xFF, size)
    else:
        ctypes.memmove(target, source, size)


def _set(target, value, size):
    ctypes.memset(target, value, size)


def _launch(kernel, grid_x, grid_y, grid_z, x, y, z, shared_bytes, stream, arguments):
    count(LAUNCHES)
    scheduler().launch(kernel, grid_x, grid_y, grid_z, x, y, z, arguments)


def _replace(module, names, function):
    """Put `function`, which takes the leading arguments that it needs, in place of each name."""
    api = ctypes.pythonapi
    text, pointer = ctypes.c_char_p, ctypes.c_void_p
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, pointer, text, pointer)(
        ("PyCapsule_New", api)
    )
    name_of = ctypes.PYFUNCTYPE(text, ctypes.py_object)(("PyCapsule_GetName", api))
    arity = len(inspect.signature(function).parameters)
    for name in names.split():
        setattr(module, name, lambda *args: function(*args[:arity]))
        signature = name_of(module.__pyx_capi__[name])
        api.Py_IncRef(ctypes.py_object(signature))  # A capsule borrows its name.
        result, parameters = re.fullmatch(r"(.*?) ?\((.*)\)", signature.decode()).groups()
        types = [C_TYPES[each] for each in parameters.split(", ")[:arity]]
        callback = ctypes.PYFUNCTYPE(C_TYPES.get(result, ctypes.py_object), *types)(function)
        module.__pyx_capi__[name] = new_capsule(address(callback), signature, None)


def install():
    from cupy_backends.cuda.api import driver, runtime

    attributes = {getattr(runtime, "cudaDevAttr" + key): n for key, n in ATTRIBUTES.items()}
    attributes[75] = 8  # The major compute capability, which has no name in Python.
    properties = {key[0].lower() + key[1:]: n for key, n in ATTRIBUTES.items()}
    handles, release = itertools.count(16), _allocations.pop
    for names, function in {
        "getDevice streamIsCapturing streamQuery eventQuery deviceCanAccessPeer": lambda: 0,
        "streamGetFlags streamGetPriority eventElapsedTime": lambda: 0,
        "setDevice _ensure_context streamDestroy streamWaitEvent": lambda: None,
        "eventRecord eventDestroy": lambda: None,
        "getDeviceCount": lambda: 1,
        "driverGetVersion runtimeGetVersion": lambda: 12090,
        "_getCUDAMajorVersion": lambda: 12,
        "deviceGetAttribute": lambda key: attributes.get(key, 0),
        "getDeviceProperties": lambda: {"name": b"CPU emulator", **properties},
        "memGetInfo": lambda: (MEMORY, MEMORY),
        "malloc mallocManaged": lambda size: _allocate(size, DEVICE),
        "hostAlloc": lambda size: _allocate(size, HOST),
        "free freeHost": lambda at: release(at, None) and None,
        "memcpy memcpyAsync": _copy,
        "memset memsetAsync": _set,
        "pointerGetMemoryType": _memory_type,
        "pointerGetAttributes": lambda at: runtime.PointerAttributes(0, at, 0, _memory_type(at)),
        "streamCreate streamCreateWithFlags streamCreateWithPriority": lambda: next(handles),
        "eventCreate eventCreateWithFlags": lambda: next(handles),
        "deviceSynchronize streamSynchronize eventSynchronize": lambda: count(SYNCS),
    }.items():
        _replace(runtime, names, function)
    # The "name" that a module asks for is the kernel's address: see `kernels.install`.
    _replace(driver, "moduleGetFunction", lambda module, name: int(name))
    _replace(driver, "launchKernel", _launch)
    _replace(driver, "funcGetAttribute", lambda key: 0 if key else ATTRIBUTES["MaxThreadsPerBlock"])
    _replace(driver, "funcSetAttribute", lambda: None)
    _replace(driver, "occupancyMaxActiveBlocksPerMultiprocessor", lambda: 1)
