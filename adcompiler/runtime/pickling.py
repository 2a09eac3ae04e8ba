"""Pickles a decorated function, which has taken the name that pickle seeks the plain one by."""

from __future__ import annotations

import functools
import sys
from types import FunctionType
from typing import Any


class PicklableWrapper:
    """A subclass is made from `__wrapped__` and then `_settings()`."""

    __wrapped__: Any

    def _settings(self) -> tuple[Any, ...]:
        return ()

    @functools.cached_property
    def _plain(self) -> FunctionType:
        """The plain function, under a name by which it can be found."""
        f = self.__wrapped__
        copy = FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, f.__closure__)
        copy.__kwdefaults__, copy.__qualname__ = f.__kwdefaults__, f"{f.__qualname__}._plain"
        copy.__module__, copy.__doc__ = f.__module__, f.__doc__
        return copy

    def __reduce__(self) -> str | tuple[Any, ...]:
        name, home = getattr(self, "__qualname__", ""), sys.modules.get(self.__module__)
        found = functools.reduce(lambda at, part: getattr(at, part, None), name.split("."), home)
        if found is not self:
            return _remade, (type(self), self.__wrapped__, self._settings(), None)
        if self.__module__ != "__main__" or type(self.__wrapped__) is not FunctionType:
            return name
        # Another process has no notebook to look in. There cloudpickle sends the code instead.
        return _remade, (type(self), self._plain, self._settings(), name)


def _remade(kind: Any, function: Any, settings: tuple[Any, ...], name: str | None) -> Any:
    wrapper = kind(function, *settings)
    if name is not None:
        wrapper.__qualname__ = name
    return wrapper
