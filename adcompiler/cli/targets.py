"""Takes the words of a command line, and returns the function and the arguments that they name."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from adcompiler.api.inspection import call_mismatch

Call = tuple[tuple[Any, ...], dict[str, Any]]


class UsageError(Exception):
    """The command line names something that is not there, or that cannot be loaded."""


def load_target(target: str) -> tuple[ModuleType, Any]:
    """The module and the function of `file.py:function` or `package.module:Class.method`."""
    home, _, path = target.rpartition(":")
    if not home or not path:
        raise UsageError(f"{target!r} is no target; give file.py:function or module:function")
    is_file = home.lower().endswith((".py", ".pyw")) or os.sep in home or "/" in home
    if is_file and not Path(home).is_file():
        raise UsageError(f"there is no file {home}")
    try:
        module = _import_file(Path(home).resolve()) if is_file else _import_module(home)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{home} cannot be imported: {type(error).__name__}: {error}") from error
    found: Any = module
    for name in path.split("."):
        if not hasattr(found, name):
            raise UsageError(f"{home} has no {path}")
        found = getattr(found, name)
    if not callable(found):
        raise UsageError(f"{path} is of type {type(found).__name__}, and not a function")
    return module, found


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())  # as `python -m` does
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").is_file():
        root, parts = root.parent, [root.name, *parts]
    sys.path[:0] = [str(root)]
    if len(parts) > 1:  # its relative imports need its package
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    name = f"{path.stem}_target" if path.stem in sys.modules else path.stem
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def evaluate_arguments(text: str, module: ModuleType, f: Any) -> Call:
    """The arguments that `text` spells as in a call, or that it gives as one tuple."""
    scope = {"np": np, **vars(module)}
    try:
        call: Call = eval(f"(lambda *args, **kwargs: (args, kwargs))({text}\n)", scope)
    except SyntaxError:
        raise UsageError(f"--args {text!r} is not a list of Python expressions") from None
    except Exception as error:
        raise UsageError(f"--args {text!r} raises {type(error).__name__}: {error}") from error
    args, kwargs = call
    if not (mismatch := call_mismatch(f, args, kwargs)):
        return call
    if len(args) == 1 and type(args[0]) is tuple and not call_mismatch(f, args[0], kwargs):
        return args[0], kwargs
    raise UsageError(mismatch)
