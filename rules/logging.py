"""Logging in typed code. A record that its logger would drop is not compiled at all."""

import logging
from typing import Any

from .helpers import beforehand, once, typed_form

_LEVELS = {
    name: getattr(logging, name.upper())
    for name in ["debug", "info", "warning", "error", "critical"]
}


def _level_forms(level: int, method: Any, function: Any) -> None:
    @typed_form(method)
    def _(self: Any, *args: Any, **options: Any) -> None:
        if self.isEnabledFor(level):
            once(None, method, self, *args, **options)

    @typed_form(function)
    def _(*args: Any, **options: Any) -> None:
        if beforehand(_root_acts, level):
            once(None, function, *args, **options)


def _root_acts(level: int) -> bool:
    """Where the root has no handler, even a record that is dropped gives it one."""
    return logging.root.isEnabledFor(level) or not logging.root.handlers


for _name, _level in _LEVELS.items():
    _level_forms(_level, getattr(logging.Logger, _name), getattr(logging, _name))


@typed_form(logging.Logger.log)
def _(self: Any, level: Any, *args: Any, **options: Any) -> None:
    if self.isEnabledFor(level):
        once(None, logging.Logger.log, self, level, *args, **options)


@typed_form(logging.Logger.isEnabledFor)
def _(self: Any, level: Any) -> Any:
    return beforehand(logging.Logger.isEnabledFor, self, level)


@typed_form(logging.getLogger)
def _(name: Any = None) -> Any:
    return beforehand(logging.getLogger, name)
