"""Moves a test's data to the device and back, and its library names from NumPy's to CuPy's."""

import functools
import importlib
import sys
import types

import numpy as np
from harness import _child, _keys
from library import cupy

# In the first a program calls CuPy by name. In the second it calls NumPy, which dispatches.
MODES = ("cupy", "dispatch")
# In "mixed" it calls NumPy too, but makes its new arrays with these functions of CuPy's.
MAKERS = (
    "arange",
    "array",
    "asarray",
    "empty",
    "eye",
    "full",
    "identity",
    "linspace",
    "ones",
    "zeros",
)
SCIPY = ("", ".special", ".linalg", ".fft", ".ndimage", ".signal", ".spatial", ".spatial.distance")
MIRRORS = {
    **{f"numpy{end}": f"cupy{end}" for end in ("", ".linalg", ".fft", ".lib.stride_tricks")},
    **{f"scipy{end}": f"cupyx.scipy{end}" for end in SCIPY},
}


def is_on_device(value):
    return isinstance(value, cupy.ndarray)


def mapped(convert, value, seen=None):
    """`value` with its arrays converted. Mutable containers are changed in place."""
    seen = {} if seen is None else seen
    if id(value) in seen:
        return seen[id(value)][1]
    seen[id(value)] = value, value
    if isinstance(value, (np.ndarray, cupy.ndarray)):
        seen[id(value)] = value, convert(value)
    elif isinstance(value, tuple):
        items = [mapped(convert, item, seen) for item in value]
        seen[id(value)] = value, getattr(value, "_make", tuple)(items)
    elif not isinstance(value, (types.ModuleType, types.FunctionType)):
        for key in _keys(value):
            child = _child(value, key)
            if (new := mapped(convert, child, seen)) is child:
                continue
            if isinstance(value, (dict, list)):
                value[key] = new
            else:
                object.__setattr__(value, key, new)
    return seen[id(value)][1]


class Trip:
    """Arrays go to the device with their strides, and those that shared memory still do."""

    def __init__(self):
        self.owners = {}

    def there(self, value):
        return mapped(self._uploaded, value)

    def _uploaded(self, array):
        if type(array) is not np.ndarray or array.dtype.char not in "?bhilqBHILQefdFD":
            return array
        owner = array
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        if not (isinstance(owner, np.ndarray) and owner.flags.forc and array.size):
            owner = array = array.copy()
        if id(owner) not in self.owners:
            self.owners[id(owner)] = owner, cupy.array(owner)
        moved = self.owners[id(owner)][1]
        if array is owner:
            return moved
        offset = array.ctypes.data - owner.ctypes.data
        return cupy.ndarray(array.shape, array.dtype, moved.data + offset, array.strides)

    def back(self):
        """Make the host's arrays hold what those on the device now do."""
        for owner, moved in self.owners.values():
            if owner.flags.writeable:
                owner[...] = moved.get()


def to_device(value):
    return Trip().there(value)


def to_host(value):
    return mapped(lambda array: array.get() if is_on_device(array) else array, value)


@functools.cache
def _counterparts():
    found = {}
    for pair in MIRRORS.items():
        host, device = map(importlib.import_module, pair)
        found[id(host)] = device
        for name in dir(device):
            if not name.startswith("_") and callable(vars(host).get(name)):
                found[id(getattr(host, name))] = getattr(device, name)
    return found


@functools.cache
def _mixed():
    module = sys.modules["mixed_numpy"] = types.ModuleType("mixed_numpy")
    vars(module).update({name: getattr(cupy, name) for name in MAKERS})
    vars(module).update({n: item for n, item in vars(np).items() if n not in vars(module)})
    return module


def counterpart(value):
    """CuPy's module, function or method for one of NumPy or SciPy, or else `value` itself."""
    owner = getattr(value, "__self__", None) if callable(value) else None
    if isinstance(owner, np.ufunc):
        return getattr(counterpart(owner), value.__name__, value)
    if callable(value) and getattr(value, "__objclass__", None) is np.ndarray:
        return getattr(cupy.ndarray, value.__name__, value)
    return _counterparts().get(id(value), value)


def translated(value, mode, function=lambda f: f):
    """A global or captured value as a program in that mode would have it. Nothing is changed."""
    if type(value) in (tuple, list):
        return type(value)(translated(item, mode, function) for item in value)
    if type(value) is dict:
        return {key: translated(item, mode, function) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return to_device(value)
    if value is np and mode == "mixed":
        return _mixed()
    value = counterpart(value) if mode == "cupy" else value
    return function(value) if isinstance(value, types.FunctionType) else value


def host_facing(function):
    """A function of host arguments that runs on the device, and writes to them as it does."""

    def call(*args):
        trip = Trip()
        result = function(*trip.there(args))
        trip.back()
        to_host(args)
        return to_host(result)

    return call
