"""Finds what a stored pickle names, where a later release has moved it."""

from __future__ import annotations

import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType

# For each module that is gone, the module that now has each of its names. One with no names is a
# parent of others, or a package that cloudpickle notes if a function has an attribute so named.
_MOVED: dict[str, dict[str, str]] = {
    "adcompiler.analysis": {},
    "adcompiler.cache": {"CacheInfo": "driver.cache"},
    "adcompiler.compiler": {},
    "adcompiler.compiler.description": {
        "DynamicLine": "driver.description",
        "Source": "driver.description",
    },
    "adcompiler.compiler.options": {"Options": "driver.options"},
    "adcompiler.compiler.shortcuts": {"Shortcuts": "driver.shortcuts"},
    "adcompiler.runtime.general": {},
    "adcompiler.runtime.general.debugging": {"debug_nans": "tape.debugging"},
    "adcompiler.runtime.trees": {
        "hook": "structures.trees",
        "stop_gradient": "structures.trees",
        "tree_map": "api.flattening",
    },
    "adcompiler.transform": {},
}


class MovedModules:
    """An import hook, since pickle finds a name only by importing the module that it wrote down."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for name, home in _MOVED[module.__name__].items():
            setattr(module, name, getattr(importlib.import_module(f"adcompiler.{home}"), name))
