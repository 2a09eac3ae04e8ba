"""Chooses between SciPy and CuPy's version of it, to which only SciPy's ufuncs dispatch."""

from __future__ import annotations

import importlib
from typing import Any

from adcompiler.runtime.device import holds_device


def scipy_package(on_device: bool) -> Any:
    return importlib.import_module("cupyx.scipy" if on_device else "scipy")


def scipy_namespace(*operands: Any) -> Any:
    """`cupyx.scipy` if any of these is CuPy's, or else `scipy`."""
    return scipy_package(holds_device(operands))
