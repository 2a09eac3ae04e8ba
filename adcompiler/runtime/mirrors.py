"""Which function of NumPy or SciPy each of CuPy's mirrors, and whose rule a call then has."""

from __future__ import annotations

from typing import Any

import numpy as np

from adcompiler.runtime.registry import REGISTRY, find_rule, is_users_rule


def original_of(function: Any) -> Any:
    """The function of NumPy or SciPy that one of CuPy's mirrors. Any other is its own."""
    try:
        return REGISTRY.originals.get(function, function)
    except TypeError:  # it cannot be hashed
        return function


def is_mirror(function: Any) -> bool:
    return original_of(function) is not function


def shares_rule(function: Any) -> bool:
    """Whether one of CuPy's functions has no rule but that of its original."""
    return is_mirror(function) and find_rule(function) is find_rule(original_of(function))


def dispatches(function: Any) -> bool:
    """Whether one of NumPy's functions hands a call with CuPy's arrays to CuPy."""
    return isinstance(getattr(function, "__self__", function), (np.ufunc, type(np.sum)))


def ruled_on_device(function: Any) -> Any:
    """The function whose rule applies where an operand is CuPy's: the mirror, if it has its own."""
    found = REGISTRY.mirrors.get(function) if dispatches(function) else None
    is_own = found is not None and find_rule(found) and not shares_rule(found)
    return found if is_own and not is_users_rule(function) else function


def mirror(function: Any, original: Any) -> None:
    """Declare that one of CuPy's functions does what `original` does, and so has its rules."""
    REGISTRY.originals.setdefault(function, original)
    REGISTRY.mirrors[original] = function
    if original in REGISTRY.users:
        return
    tables: list[dict[Any, Any]] = [REGISTRY.rules, REGISTRY.squares]
    for table in (*tables, REGISTRY.forward):
        if original in table:
            table.setdefault(function, table[original])
