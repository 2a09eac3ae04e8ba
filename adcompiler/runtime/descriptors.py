"""Finds and binds special methods as the interpreter does: on the type, whatever they are."""

from __future__ import annotations

from typing import Any

_HEAP_TYPE = 1 << 9
_FIXED: dict[type, dict[str, Any]] = {}  # all the attributes of classes that cannot change


def lookup(cls: type, name: str) -> Any:
    """An attribute of a class as it is stored, without binding it; None if there is none."""
    if (members := _FIXED.get(cls)) is not None:
        return members.get(name)
    if not cls.__flags__ & _HEAP_TYPE and not any(b.__flags__ & _HEAP_TYPE for b in cls.__mro__):
        _FIXED[cls] = {key: x for base in reversed(cls.__mro__) for key, x in vars(base).items()}
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def bound_to(owner: Any, stored: Any) -> Any:
    """What an attribute of its class gives for `owner`. The tape has a handler for this."""
    get = lookup(type(stored), "__get__")
    return stored if get is None else get(stored, owner, type(owner))
