"""Python's operators: rules for numbers and arrays, and special methods for everything else."""

from __future__ import annotations

import functools
import operator
from types import FunctionType
from typing import Any

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.runtime import intrinsics
from adcompiler.runtime.general import arrays, opaque, rules
from adcompiler.runtime.general.rules import NUMERIC, REALS
from adcompiler.runtime.general.tape import HANDLERS, Tape, handles, lookup
from adcompiler.runtime.registry import Elementwise, find_rule

_BINARY = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split()
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def python_method(value: Any, name: str) -> FunctionType | None:
    """A special method of `value`, if it is written in Python."""
    method = lookup(type(value), name)
    return method if type(method) is FunctionType else None


def _numeric(tape: Tape, function: Any, *args: Any) -> Any:
    rule = find_rule(function)
    if type(rule) is Elementwise and all(type(arg) in REALS for arg in args):
        return rules.elementwise(tape, function, rule, args)
    if rule is None:
        return opaque.call(tape, function, args, {})
    return rules.apply(tape, function, rule, args, {})


def _binary(function: Any, name: str, mirror: str, tape: Tape, a: Any, b: Any) -> Any:
    if type(a) in REALS and type(b) in REALS:
        return _numeric(tape, function, a, b)
    if not (python_method(a, name) or python_method(b, mirror)):
        arrayed = any(isinstance(side, (np.ndarray, np.generic)) for side in (a, b))
        repeats = function is operator.mul and any(isinstance(s, np.integer) for s in (a, b))
        if (arrayed and not repeats) or (isinstance(a, NUMERIC) and isinstance(b, NUMERIC)):
            return _numeric(tape, function, a, b)
        if isinstance(a, (str, bytes)) and function is operator.mod:
            tape.printed = tape.printed or opaque.reaches_active(tape, [b])
        return function(a, b)  # on containers, which only moves references
    attempts = [(a, name, b), (b, mirror, a)][: 1 + (type(a) is not type(b) or name == mirror)]
    if issubclass(type(b), type(a)) and lookup(type(b), mirror) is not lookup(type(a), mirror):
        attempts.reverse()
    for this, method_name, other in attempts:
        if method := python_method(this, method_name):
            result = tape.call(method, this, other)
        elif isinstance(this, np.ndarray) and not _defers_to(other):
            return opaque.call(tape, function, (a, b), {})
        elif isinstance(this, NUMERIC) or lookup(type(this), method_name) is None:
            continue
        else:
            result = getattr(this, method_name)(other)
        if result is not NotImplemented:
            return result
    if function in (operator.eq, operator.ne):
        return (a is b) == (function is operator.eq)
    kinds = f"{type(a).__name__!r} and {type(b).__name__!r}"
    raise TypeError(f"unsupported operand type(s) for {function.__name__}: {kinds}")


def _defers_to(other: Any) -> bool:
    """Whether an array's operator gives way to the other operand's."""
    return getattr(other, "__array_ufunc__", ...) is None or hasattr(other, "__array_priority__")


def _in_place(function: Any, plain: Any, name: str, tape: Tape, a: Any, b: Any) -> Any:
    if isinstance(a, np.ndarray):
        if not opaque.reaches_active(tape, (a, b)):
            return arrays.write_with(tape, a, ..., lambda: function(a, b))
        result = tape.call(plain, a, b)
        if np.shape(result) != a.shape or not np.can_cast(result.dtype, a.dtype, "same_kind"):
            function(a.copy(), b)  # raises what the plain call does
        arrays.write(tape, a, ..., result)
        return a
    if type(a) not in REALS and (method := lookup(type(a), name)):
        result = tape.call(method, a, b)
        if result is not NotImplemented:
            return result
    return HANDLERS[plain](tape, a, b)


def _unary(function: Any, name: str, tape: Tape, a: Any) -> Any:
    if method := python_method(a, name):
        return tape.call(method, a)
    return _numeric(tape, function, a)


for _name in _BINARY:
    _plain, _update = (getattr(operator, f"__{prefix}{_name}__") for prefix in ("", "i"))
    HANDLERS[_plain] = functools.partial(_binary, _plain, f"__{_name}__", f"__r{_name}__")
    HANDLERS[_update] = functools.partial(_in_place, _update, _plain, f"__i{_name}__")
for _name, _mirror in _MIRRORED.items():
    _plain = getattr(operator, _name)
    HANDLERS[_plain] = functools.partial(_binary, _plain, f"__{_name}__", f"__{_mirror}__")
for _name in ("neg", "pos", "abs", "invert"):
    _plain = getattr(operator, _name)
    HANDLERS[_plain] = functools.partial(_unary, _plain, f"__{_name}__")
HANDLERS[abs] = functools.partial(_unary, abs, "__abs__")
HANDLERS[pow] = HANDLERS[operator.pow]


@handles(operator.truth, bool)
def _truth(tape: Tape, value: Any = False) -> bool:
    if type(value) not in REALS:
        if method := python_method(value, "__bool__") or python_method(value, "__len__"):
            return bool(tape.call(method, value))
    return bool(value)


@handles(len)
def _length(tape: Tape, value: Any) -> Any:
    method = python_method(value, "__len__")
    return tape.call(method, value) if method else len(value)


def check_key(tape: Tape, container: Any, key: Any) -> None:
    """Refuse a memo keyed by an active float, whose hit would be taken for a constant."""
    if isinstance(container, dict) and isinstance(key, (float, np.floating, tuple)):
        if opaque.reaches_active(tape, [key]) and dict.__contains__(container, key):
            stored = next(other for other in container if other == key)
            if not _identical(stored, key):
                raise UnsupportedError(
                    "a differentiated value is the key of an entry stored for an equal value",
                    "Compute the entry again, or look it up by ad.stop_gradient(key).",
                )


def _identical(a: Any, b: Any) -> bool:
    if isinstance(a, tuple):
        return all(map(_identical, a, b))
    return a is b or not isinstance(b, (float, np.floating))


@handles(operator.getitem)
def _getitem(tape: Tape, container: Any, index: Any) -> Any:
    kind = type(container)
    if kind is list or kind is tuple:
        return container[index]
    if kind is not np.ndarray and (method := python_method(container, "__getitem__")):
        return tape.call(method, container, index)
    if isinstance(container, np.ndarray):
        return arrays.read(tape, container, index)
    if isinstance(container, np.generic):
        return arrays.read(tape, tape.call(np.array, container), index)
    if isinstance(container, dict):
        check_key(tape, container, index)
        return container[index]
    if isinstance(container, type):
        return container[index]  # type: ignore[index]
    return tape.call(intrinsics.special_method(container, "__getitem__"), container, index)


@handles(operator.setitem)
def _setitem(tape: Tape, container: Any, index: Any, value: Any) -> None:
    method = lookup(type(container), "__setitem__")
    if method is np.ndarray.__setitem__:
        arrays.write(tape, container, index, value)
    elif method is None:
        container[index] = value
    elif method is list.__setitem__ and isinstance(index, slice):
        container[index] = tape.call(list, value)
    else:
        tape.call(method, container, index, value)


@handles(operator.delitem)
def _delitem(tape: Tape, container: Any, index: Any) -> None:
    if method := python_method(container, "__delitem__"):
        tape.call(method, container, index)
    else:
        del container[index]


@handles(operator.contains)
def _contains(tape: Tape, container: Any, item: Any) -> bool:
    if method := python_method(container, "__contains__"):
        return bool(tape.call(method, container, item))
    return item in container


@handles(intrinsics.apply)
def _apply(tape: Tape, function: Any, args: Any, kwargs: Any) -> Any:
    return tape.call(function, *args, **kwargs)
