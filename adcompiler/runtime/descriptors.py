"""Finds and binds special methods as the interpreter does: on the type, whatever they are."""

from __future__ import annotations

from typing import Any


def lookup(cls: type, name: str) -> Any:
    """An attribute of a class as it is stored, without binding it; None if there is none."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def bound_to(owner: Any, stored: Any) -> Any:
    """What an attribute of its class gives for `owner`. The tape has a handler for this."""
    get = lookup(type(stored), "__get__")
    return stored if get is None else get(stored, owner, type(owner))
