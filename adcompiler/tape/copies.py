"""A private copy of a function, and of the cells, globals and objects that it can reach.

A rule may call such a copy at any time, and as often as it likes. The copy does not see what the
program changes later, and the program does not see what the copy changes, prints or logs. Classes,
functions with rules and compiled objects keep their identity: `Surroundings` covers those.
"""

from __future__ import annotations

import collections
import copy
import functools
import io
import logging
import random
import sys
import warnings
from collections.abc import Callable, Container
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from adcompiler.runtime import layout
from adcompiler.runtime.device import IS_DEVICE, is_array, is_device, root_of_views
from adcompiler.runtime.intrinsics import UNBOUND, load_cell
from adcompiler.runtime.registry import find_rule
from adcompiler.structures import trees
from adcompiler.tape.libraries import is_stateless
from adcompiler.tape.muting import Muffled
from adcompiler.tape.owners import owner_of
from adcompiler.tape.reach import REFLECTION, names_in, reachable

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_CONTAINERS = (list, tuple, dict)
_WITH_METHODS = (*_CONTAINERS, *_GENERATORS, collections.deque, set, np.ndarray)
_LOGGING = ("debug", "info", "warning", "error", "exception", "critical", "log")


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None


def _muted(module: ModuleType, **replaced: Any) -> ModuleType:
    result = ModuleType(module.__name__)
    vars(result).update(vars(module), **replaced)
    return result


_SILENT_LOGGER = logging.Logger("silent")
_SILENT_LOGGER.disabled = True
_MUTED_MODULES = {
    logging: _muted(logging, **dict.fromkeys(_LOGGING, _nothing)),
    warnings: _muted(warnings, warn=_nothing),
    sys: _muted(sys, stdout=Muffled(), stderr=Muffled()),
}


class Copier:
    """Makes one copy, in which parts that were shared stay shared.

    `is_leaf` picks the numbers and arrays for which `stand_in` is asked. Other arrays of more than
    `most_bytes` are not copied, and nor is what is `kept`, by its identity.
    """

    def __init__(
        self,
        is_leaf: Callable[[Any], Any],
        stand_in: Callable[[Any], Any],
        most_bytes: float,
        kept: Container[int],
    ) -> None:
        self.kept = kept
        self.is_leaf, self.stand_in, self.most_bytes = is_leaf, stand_in, most_bytes
        self.made: dict[int, tuple[Any, Any]] = {}  # with the original, whose identity is the key
        self.modules: dict[int, ModuleType] = {}

    def __call__(self, value: Any) -> Any:
        if id(value) not in self.made:
            result = value if id(value) in self.kept else self._copy(value)
            self.made.setdefault(id(value), (value, result))
        return self.made[id(value)][1]

    def _started(self, value: Any, result: Any) -> Any:
        """Note a copy before it is filled, since its parts may refer back to it."""
        self.made[id(value)] = value, result
        return result

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if trees.is_float_leaf(value) and self.is_leaf(value):
            return self.stand_in(value)
        if kind is np.ndarray or IS_DEVICE[kind]:
            return self._array(value)
        if kind is FunctionType:
            return value if find_rule(value) else self._function(value)
        if kind is MethodType:
            return value if find_rule(value) else self._method(value)
        if kind is BuiltinMethodType and isinstance(value.__self__, _WITH_METHODS):
            return getattr(self(value.__self__), value.__name__)
        if kind is functools.partial:
            return functools.partial(self(value.func), *self(value.args), **self(value.keywords))
        if kind is ModuleType:
            return _MUTED_MODULES.get(value, value)
        if isinstance(value, (*_GENERATORS, set)):
            return copy.copy(value) if kind is set else copy.deepcopy(value)
        if isinstance(value, logging.Logger):
            return _SILENT_LOGGER
        if isinstance(value, io.IOBase):
            return Muffled() if not value.closed and value.writable() else value
        return self._structure(value)

    def _array(self, array: np.ndarray) -> np.ndarray:
        owner = root_of_views(array) if is_device(array) else owner_of(array)
        if array.dtype.hasobject or array.nbytes > self.most_bytes:
            return array
        is_part = owner is not array and type(owner) is type(array) and owner.flags.c_contiguous
        if not is_part or owner.nbytes > self.most_bytes or self.is_leaf(owner):
            return array.copy(order="K")
        return layout.view_at(self(owner), layout.address(array) - layout.address(owner), array)

    def _method(self, method: MethodType) -> MethodType:
        return MethodType(self(method.__func__), self(method.__self__))

    def _structure(self, value: Any) -> Any:
        parts = trees.children(value)
        if parts is None or not self._may_vary(value, parts):
            return value
        if isinstance(value, tuple):
            return trees.assemble(value, {key: self(item) for key, item in parts.items()})
        result = self._started(value, trees.blank(value))
        if isinstance(value, dict):
            parts = {self(key): item for key, item in parts.items()}
        return trees.fill(result, {key: self(item) for key, item in parts.items()})

    def _may_vary(self, value: Any, parts: dict[Any, Any]) -> bool:
        """A library's object that holds no data, such as a distribution, is known by identity."""
        if isinstance(value, _CONTAINERS) or not is_stateless(type(value).__module__):
            return True
        if any(is_array(item) for item in parts.values()):
            return True
        return any(map(self.is_leaf, reachable([value])))

    def _function(self, function: FunctionType) -> FunctionType:
        home = function.__globals__
        is_own = self._is_own(home)
        if not (is_own or function.__closure__ or function.__defaults__):
            return function
        cells = function.__closure__ or ()
        blank = [cell for cell in cells if id(cell) not in self.made and id(cell) not in self.kept]
        for cell in blank:
            self._started(cell, CellType())
        scope = vars(self._module(home)) if is_own else home
        closure = tuple(map(self, cells))
        result = self._started(
            function, FunctionType(function.__code__, scope, None, None, closure)
        )
        for cell in blank:
            if (contents := load_cell(cell)) is not UNBOUND:
                self(cell).cell_contents = self(contents)
        if is_own:
            self._copy_variables(home, names_in(function.__code__), set())
        result.__defaults__ = self(function.__defaults__)
        result.__kwdefaults__ = self(function.__kwdefaults__)
        vars(result).update(self(vars(function)))
        return result

    def _is_own(self, scope: dict[str, Any]) -> bool:
        return id(scope) not in self.kept and not is_stateless(str(scope.get("__name__")))

    def _module(self, scope: dict[str, Any]) -> ModuleType:
        """What stands for the module with these variables. It starts with the originals."""
        if id(scope) not in self.modules:
            self.modules[id(scope)] = module = ModuleType("")
            vars(module).update({"print": _nothing} | scope)
        return self.modules[id(scope)]

    def _copy_variables(self, scope: dict[str, Any], names: Any, visited: set[int]) -> None:
        """Copy the variables that a function names, also those of the modules that it names."""
        visited.add(id(scope))
        target = vars(self._module(scope))
        for name in scope.keys() & names if names.isdisjoint(REFLECTION) else list(scope):
            value = scope[name]
            if type(value) is ModuleType and self._is_own(vars(value)):
                target[name] = self._module(vars(value))
                if id(vars(value)) not in visited:
                    self._copy_variables(vars(value), names, visited)
            elif not name.startswith("__"):
                target[name] = self(value)
