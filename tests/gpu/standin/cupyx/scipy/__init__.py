import importlib as _importlib

import cupy as _cupy


def get_array_module(*args):
    is_ours = any(isinstance(arg, _cupy.ndarray) for arg in args)
    return _importlib.import_module(__name__ if is_ours else "scipy")


def __getattr__(name):
    if name in ("fft", "linalg", "ndimage", "signal", "spatial", "special"):
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
