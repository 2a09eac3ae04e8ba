"""Fills a module with the names that names.txt lists for it, and arrays with their methods."""

import importlib
import inspect
import re
import sys
from pathlib import Path

import numpy

from cupy._calls import Routine
from cupy._ufuncs import ufunc

_parts = re.split(r"(?m)^\[(.*)\]\n", Path(__file__).with_name("names.txt").read_text())
SECTIONS = dict(zip(_parts[1::2], _parts[2::2], strict=True))

# These are compiled, so the package does not tell their parameters.
METHODS = """\
all(a, axis=None, out=None, keepdims=False)
any(a, axis=None, out=None, keepdims=False)
argmax(a, axis=None, out=None, dtype=None, keepdims=False)
argmin(a, axis=None, out=None, dtype=None, keepdims=False)
argpartition(a, kth, axis=-1)
argsort(a, axis=-1, kind=None)
choose(a, choices, out=None, mode='raise')
clip(a, min=None, max=None, out=None)
compress(a, condition, axis=None, out=None)
cumprod(a, axis=None, dtype=None, out=None)
cumsum(a, axis=None, dtype=None, out=None)
diagonal(a, offset=0, axis1=0, axis2=1)
dot(a, b, out=None)
flatten(a, order='C')
max(a, axis=None, out=None, keepdims=False)
mean(a, axis=None, dtype=None, out=None, keepdims=False)
min(a, axis=None, out=None, keepdims=False)
nonzero(a)
partition(a, kth, axis=-1)
prod(a, axis=None, dtype=None, out=None, keepdims=None)
ptp(a, axis=None, out=None, keepdims=False)
put(a, indices, values, mode='wrap')
repeat(a, repeats, axis=None)
reshape(a, *shape, order='C', copy=None)
round(a, decimals=0, out=None)
searchsorted(a, v, side='left', sorter=None)
sort(a, axis=-1, kind=None)
squeeze(a, axis=None)
std(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False)
sum(a, axis=None, dtype=None, out=None, keepdims=False)
swapaxes(a, axis1, axis2)
take(a, indices, axis=None, out=None)
trace(a, offset=0, axis1=0, axis2=1, dtype=None, out=None)
transpose(a, *axes)
var(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False)
"""


def _function(line, module, host):
    """A plain function with the parameters in `line`, which hands them all to a Routine."""
    head, _, uploads = line.partition(" uploads ")
    name = head.partition("(")[0]
    scope = {"__name__": module, "numpy": numpy, "_locals": locals}
    exec(compile(f"def {head}: return _routine(_locals())", __file__, "exec"), scope)
    parameters = inspect.signature(scope[name]).parameters
    scope["_routine"] = Routine(host, name, parameters, uploads.split())
    return scope.pop(name)


def define(namespace):
    module = namespace["__name__"]
    host = module.replace("cupyx.", "").replace("cupy", "numpy")
    # As in CuPy, a function's `__module__` is a private one, and not where users find it.
    private = f"{module}._routines"
    sys.modules[private] = sys.modules[module]
    for line in SECTIONS[module].splitlines():
        match line.split():
            case [name, "=", other]:
                owner, _, attribute = other.rpartition(".")
                if hasattr(importlib.import_module(owner), attribute):  # NumPy may be older
                    namespace[name] = getattr(sys.modules[owner], attribute)
            case [name, "ufunc", own_name, nin, nout, *real]:
                namespace[name] = ufunc(own_name, int(nin), int(nout), (host, name), bool(real))
            case _:
                function = _function(line, private, host)
                namespace[function.__name__] = function


def define_methods(kind):
    for line in METHODS.splitlines():
        method = _function(line, "cupy", "ndarray")
        method.__qualname__ = f"ndarray.{method.__name__}"
        setattr(kind, method.__name__, method)
