"""The checks of an exported function's arguments. Export copies in those that it uses.

Each takes a value, and the words for it in a message.
"""

from __future__ import annotations

from collections.abc import Iterable, Sized
from typing import Any

import numpy as np


def mismatch(value: Any, label: str, wanted: str) -> TypeError:
    if type(value) is np.ndarray:
        found = f"a {value.ndim}-dimensional array of {value.dtype}"
    else:
        found = f"of type {type(value).__name__}"
    return TypeError(f"{label} is {found}, and this derivative was exported for {wanted}")


def as_array(value: Any, label: str, dtype: type, ndim: int) -> np.ndarray:
    if type(value) is not np.ndarray or value.dtype != dtype or value.ndim != ndim:
        raise mismatch(value, label, f"a {ndim}-dimensional array of {np.dtype(dtype)}")
    return value


def as_number(value: Any, label: str, kind: type) -> Any:
    """NumPy's number may stand for Python's of the same precision, and the other way round."""
    if not isinstance(value, (int, float, complex, np.generic)) or np.dtype(type(value)) != kind:
        raise mismatch(value, label, f"the type {kind.__name__}")
    return kind(value)


def widened(value: Any) -> Any:
    """An integer that is differentiated is taken as a float."""
    if type(value) is np.ndarray and value.dtype.kind in "iu":
        return value.astype(float)
    return float(value) if type(value) is int or isinstance(value, np.integer) else value


def expect_type(value: Any, label: str, kind: type) -> None:
    if type(value) is not kind:
        raise mismatch(value, label, f"the type {kind.__name__}")


def expect_class(value: Any, label: str, name: str) -> None:
    """For a class that this module cannot import."""
    if type(value).__qualname__ != name:
        raise mismatch(value, label, f"the type {name}")


def expect_named(value: Any, label: str, name: str) -> None:
    """For a function, a class or an enumeration's member that this module cannot import."""
    expect_equal(getattr(value, "__qualname__", None) or str(value), label, name)


def expect_equal(value: Any, label: str, wanted: Any) -> None:
    if isinstance(value, np.ndarray):
        raise mismatch(value, label, repr(wanted))
    if value != wanted:
        raise TypeError(f"{label} is {value!r}, and this derivative was exported for {wanted!r}")


def expect_left_out(value: Any, label: str) -> None:
    if value is not ...:
        raise TypeError(f"this derivative was exported with the default of {label}; leave it out")


def expect_items(value: Sized, label: str, kind: type, count: int) -> None:
    expect_type(value, label, kind)
    expect_equal(len(value), f"len({label})", count)


def expect_keys(keys: Iterable[Any], label: str, wanted: list[Any]) -> None:
    if set(keys) != set(wanted):
        raise TypeError(f"{label} has {list(keys)}, and this derivative was exported for {wanted}")


def expect_key(value: Any, label: str, key: Any) -> None:
    if key not in value:
        raise TypeError(f"{label} has no key {key!r}, which this derivative was exported for")


def expect_attribute(value: Any, label: str, name: str) -> None:
    if not hasattr(value, name):
        raise TypeError(f"{label} has no attribute {name}, which this derivative was exported for")


def expect_sharing(values: list[Any], label: str, count: int) -> None:
    """`count` is the number of distinct objects among the values."""
    if len(set(map(id, values))) != count:
        wanted = "one object" if count == 1 else "distinct objects"
        raise TypeError(f"this derivative was exported for {wanted} as {label}")
