"""The stand-in has the names and parameters of the real package."""

import inspect
import json
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import cupy
import facts
import pytest

STANDIN = Path(__file__).parents[1] / "standin"
# What the stand-in defines by hand, and its table does not list.
OWNERS = [
    "cupy",
    "cupy.ndarray",
    "cupy.flatiter",
    "cupy.cuda",
    "cupy.cuda.Device",
    "cupy.cuda.Memory",
    "cupy.cuda.MemoryPointer",
    "cupy.cuda.Stream",
    "cupy.random",
    "cupy.random.Generator",
    "cupy.random.RandomState",
    "cupyx",
    "cupyx.scipy",
]
DESCRIBE = """
import inspect, json, pkgutil, sys

def parameters(item):
    return list(inspect.signature(item).parameters) if inspect.isfunction(item) else None

def described(owner):
    public = [n for n in dir(owner) if not n.startswith("_") or n.startswith("__array")]
    items = {name: getattr(owner, name) for name in public}
    return {n: parameters(item) for n, item in items.items() if not inspect.ismodule(item)}

print(json.dumps({name: described(pkgutil.resolve_name(name)) for name in sys.argv[1:]}))
"""


@pytest.fixture(scope="module")
def standin():
    """For each owner, its names and their parameters. One process can hold only one `cupy`."""
    command, path = [sys.executable, "-c", DESCRIBE, *OWNERS], {"PYTHONPATH": str(STANDIN)}
    return json.loads(subprocess.check_output(command, env=os.environ | path))


def test_this_is_the_real_package():
    assert STANDIN not in Path(cupy.__file__).resolve().parents


def test_the_table_has_nothing_that_the_package_lacks():
    """A later CuPy may have more names, and more parameters."""
    for line in (STANDIN / "cupy/names.txt").read_text().splitlines():
        if line.startswith("["):
            module = facts.imported(line.strip("[]"))
        elif not line.startswith("#"):
            item = getattr(module, re.match(r"\w+", line)[0])
            assert ("ufunc" in line.split()) <= isinstance(item, cupy.ufunc), line


@pytest.mark.parametrize("owner", OWNERS)
def test_nothing_is_made_up(standin, owner):
    real = pkgutil.resolve_name(owner)
    assert standin[owner]
    for name, parameters in standin[owner].items():
        item = getattr(real, name)
        if parameters is not None and inspect.isfunction(item):
            assert set(parameters) <= set(inspect.signature(item).parameters), name
