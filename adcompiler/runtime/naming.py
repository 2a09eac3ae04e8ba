"""Finds the name under which a function or class can be imported."""

from __future__ import annotations

import functools
import sys
import types
from typing import Any

_PUBLIC_HOMES = ("builtins", "operator", "math", "cmath", "numpy", "scipy.special", "cupy")

# The paths of functions that do not say where they are, by identity.
PUBLIC_PATHS: dict[int, tuple[str, str]] = {}


def import_path(target: Any) -> tuple[str, str] | None:
    """A module and a dotted path in it that give `target`, preferring public modules."""
    if id(target) in PUBLIC_PATHS:
        return PUBLIC_PATHS[id(target)]
    owner = None if isinstance(target, type) else getattr(target, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        path = import_path(owner)
        return path and (path[0], f"{path[1]}.{target.__name__}")
    name = getattr(target, "__qualname__", None) or getattr(target, "__name__", None)
    if not isinstance(name, str):
        return None
    home = getattr(getattr(target, "__objclass__", target), "__module__", None)
    parts = home.split(".") if isinstance(home, str) else []
    parents = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
    homes = parents[-1:] if parts[:1] == ["adcompiler"] else (*_PUBLIC_HOMES, *parents)
    for module in homes:
        first, *rest = name.split(".")
        found = vars(sys.modules[module]).get(first) if module in sys.modules else None
        if functools.reduce(lambda at, part: getattr(at, part, None), rest, found) is target:
            return module, name
    return None


def dotted_name(target: Any) -> str:
    """What to call `target` in a message."""
    if path := import_path(target):
        return path[1] if path[0] == "builtins" else ".".join(path)
    name = getattr(target, "__qualname__", None) or getattr(target, "__name__", None)
    return name if isinstance(name, str) else f"an object of type {dotted_name(type(target))}"
