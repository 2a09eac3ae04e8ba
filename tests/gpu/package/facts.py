"""Reads names and parameters off the real CuPy, in the form of the stand-in's table.

python tests/gpu/package/facts.py > tests/gpu/standin/cupy/names.txt
"""

import importlib
import inspect
import re
import warnings
from unittest import mock

import cupy
import cupy_backends.cuda.libs
import numpy as np

from adcompiler.runtime.registry import find_rule

HEADER = """\
# What CuPy has, as tests/gpu/package/facts.py reads it off the package.
#   name = other           the same object as another name, or as NumPy's
#   name ufunc ...         its own name, inputs and outputs, and "real" if it has no complex loop
#   name(...) uploads p    it passes parameter p through asarray"""
SCIPY = ("special", "linalg", "fft", "ndimage", "signal", "spatial.distance")
MODULES = ["cupy", "cupy.linalg", "cupy.fft", "cupy.lib.stride_tricks"]
MODULES += [f"cupyx.scipy.{name}" for name in SCIPY]
FILES = {"fromfile", "genfromtxt", "load", "loadtxt", "save", "savetxt", "savez"}
LEFT_OUT = {*FILES, "savez_compressed", "show_config"}
WITHOUT_RULES = {"get_window", "next_fast_len", "fftfreq", "rfftfreq"}


class Text(str):
    __repr__ = str.__str__


def parameters(function):
    def plain(p):
        default = p.default
        if default is np._NoValue:
            default = Text("numpy._NoValue")
        elif isinstance(default, type) and default is not p.empty:
            default = Text(f"{default.__module__}.{default.__name__}".removeprefix("builtins."))
        return p.replace(default=default, annotation=p.empty)

    return inspect.Signature(map(plain, inspect.signature(function).parameters.values()))


def uploaded(function):
    source = re.sub(r'(?s)""".*?"""', "", inspect.getsource(function))
    calls = r"\b_?(?:cupy|cp|_core|core|from_data)\.(?:(?:as|asany|)array|atleast_\dd)\((\w+)[,)]"
    found = re.findall(calls, source)
    return [name for name in inspect.signature(function).parameters if name in found]


def imported(name):
    # Some modules import the bindings of libraries of a gigabyte, which no signature needs.
    absent = {library: mock.MagicMock() for library in ("cublas", "cusolver", "cusparse")}
    with mock.patch.dict(vars(cupy_backends.cuda.libs), absent):
        return importlib.import_module(name)


def section(name, seen):
    module = imported(name)
    host = importlib.import_module(name.replace("cupyx.", "").replace("cupy", "numpy"))
    names = [n for n in dir(module) if n[0] != "_" and n not in LEFT_OUT and hasattr(host, n)]
    if name.startswith("cupyx"):
        names = [n for n in names if n in WITHOUT_RULES or find_rule(getattr(host, n))]

    def is_alias(n):
        return str(getattr(getattr(module, n), "__name__", n)).removeprefix("cupy_") != n

    for n in sorted(names, key=is_alias):
        item = getattr(module, n)
        if item is getattr(np, n, module) or (name == "cupy.linalg" and item is getattr(host, n)):
            yield f"{n} = {host.__name__}.{n}"
        elif id(item) in seen:
            yield f"{n} = {seen[id(item)]}"
        elif isinstance(item, cupy.ufunc):
            real = "" if "D" in "".join(item.types) else " real"
            seen[id(item)] = f"{name}.{n}"
            yield f"{n} ufunc {item.__name__} {item.nin} {item.nout}{real}"
        elif inspect.isfunction(item):
            seen[id(item)] = f"{name}.{n}"
            uploads = " ".join(uploaded(item))
            yield f"{n}{parameters(item)}" + (uploads and f" uploads {uploads}")
        elif item is cupy.matmul:
            seen[id(item)] = "cupy.matmul"


def lines():
    seen, found = {}, HEADER.splitlines()
    with warnings.catch_warnings(action="ignore"):
        for name in MODULES:
            found += [f"[{name}]", *section(name, seen)]
    return found


if __name__ == "__main__":
    print("\n".join(lines()))
