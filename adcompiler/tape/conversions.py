"""What NumPy and `math` would do behind a rule's back: convert objects, and defer to them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.runtime.device import holds_device, is_array, is_device, to_host
from adcompiler.runtime.mirrors import ruled_on_device
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import Composition, Constant, find_rule, is_users_rule
from adcompiler.tape import arrays, flat, opaque, rule_calls, text
from adcompiler.tape.core import Tape
from adcompiler.tape.libraries import is_stateless
from adcompiler.tape.reach import BUFFERS, reaches_active
from adcompiler.tape.special import ATOMS, lookup, python_method

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
_PLAIN = ATOMS | {slice, type, np.complex128, np.bool_}
_RAW_ARRAYS = (*BUFFERS, memoryview)
# These take an `np.matrix`, as SciPy's sparse matrices return, for the array that it is.
_TO_PLAIN_ARRAY = (np.asarray, np.array, np.ravel)
_MATH = ("math", "cmath")
_SCALAR_LIBRARIES = (*_MATH, "builtins", "statistics")


def apply_rule(tape: Tape, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function by its rule, or as opaque code if it has none."""
    if on_device := holds_device((*args, *kwargs.values())):
        function = ruled_on_device(function)
    rule = find_rule(function)
    if rule is None:
        return opaque.call(tape, function, args, kwargs)
    if isinstance(rule, Composition) and getattr(function, "__module__", None) in _SCALAR_LIBRARIES:
        # The function and its composition both go over the data.
        args = tuple(tape.call(list, arg) if isinstance(arg, Iterator) else arg for arg in args)
    if (
        args
        and type(args[0]) is np.matrix
        and function in _TO_PLAIN_ARRAY
        and "subok" not in kwargs
    ):
        args = (args[0].view(np.ndarray), *args[1:])
    if on_device and (function is complex or getattr(function, "__module__", "") in _MATH):
        args = tuple(tape.call(to_host, arg) if _is_device_float(arg) else arg for arg in args)
    values = (*args, *kwargs.values())
    if any(map(_is_foreign, values)) and not (is_users_rule(function) or _is_ours(function)):
        if isinstance(rule, Constant):
            return opaque.watch(tape, function, args, kwargs)
        if not reaches_active(tape, values):
            return opaque.call(tape, function, args, kwargs)
        if (result := _deferred(tape, function, args, kwargs)) is not NotImplemented:
            return result
        if not (isinstance(rule, Composition) and rule.writes):
            convert = functools.partial(_converted, tape, function)
            args, kwargs = tuple(map(convert, args)), {k: convert(v) for k, v in kwargs.items()}
    result = rule_calls.apply(tape, function, rule, args, kwargs)
    if tape.printed and not is_users_rule(function):
        writes = isinstance(rule, Composition) and rule.writes and result is None
        text.unless_parsed(tape, function, args, kwargs, args[:1] if writes else result)
    return result


def dispatch(tape: Tape, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of NumPy's Python functions, which has no rule."""
    if holds_device((*args, *kwargs.values())):
        return apply_rule(tape, function, *args, **kwargs)  # CuPy's own version would run
    if any(map(_is_foreign, (*args, *kwargs.values()))):
        if not reaches_active(tape, (*args, *kwargs.values())):
            return opaque.call(tape, function, args, kwargs)
        if (result := _deferred(tape, function, args, kwargs)) is not NotImplemented:
            return result
    return tape.call(function._implementation, *args, **kwargs)


def _is_device_float(value: Any) -> bool:
    """Such an operand is fetched once, and not again for each partial derivative."""
    return is_device(value) and not value.ndim and value.dtype.kind in "fc"


def _is_ours(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("adcompiler.")


def _is_foreign(value: Any) -> bool:
    """Whether `value` is or holds something that a rule could not take apart."""
    kind = type(value)
    if kind in _PLAIN:
        return False
    if is_array(value):
        return value.dtype.hasobject
    if isinstance(value, (list, tuple)):
        if kind not in (list, tuple) and (
            hasattr(kind, "__array__") or python_method(value, "__iter__")
        ):
            return True
        return not _PLAIN.issuperset(map(type, value)) and any(map(_is_foreign, value))
    if isinstance(value, np.generic):
        return value.dtype.kind in "mMV"
    if hasattr(kind, "__array__") or isinstance(value, _RAW_ARRAYS):
        return True
    return not (callable(value) or isinstance(value, (int, float)) or is_stateless(kind.__module__))


def _deferred(tape: Tape, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """The result of an operand's own version of a NumPy function, or else NotImplemented."""
    owner = getattr(function, "__self__", function)
    for arg in args:
        if isinstance(owner, np.ufunc) and python_method(arg, "__array_ufunc__"):
            name = "__call__" if owner is function else function.__name__
            # NumPy reads these two from the class, and then passes the operand itself.
            method = tape.call(getattr, type(arg), "__array_ufunc__")
            return tape.call(method, arg, owner, name, *args, **kwargs)
    if not hasattr(function, "_implementation"):
        return NotImplemented
    nested = [item for arg in args for item in (arg if type(arg) in (list, tuple) else [arg])]
    for arg in (*nested, *kwargs.values()):
        if python_method(arg, "__array_function__"):
            method = tape.call(getattr, type(arg), "__array_function__")
            types = dict.fromkeys(type(v) for v in nested if hasattr(v, "__array_function__"))
            return tape.call(method, arg, function, tuple(types), args, kwargs)
    keeps_type = function.__name__.startswith("poly") and np.poly1d in map(type, args)
    has_own = args and python_method(args[0], function.__name__)
    if (keeps_type or has_own) and type(function._implementation) is FunctionType:
        return tape.call(function._implementation, *args, **kwargs)
    return NotImplemented


def is_array_like(value: Any) -> bool:
    """Whether NumPy takes an object for an array, and not for an element of one."""
    kind = type(value)
    sized = hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
    return hasattr(kind, "__array__") or (sized and not isinstance(value, (str, bytes, dict)))


def _converted(tape: Tape, function: Any, value: Any) -> Any:
    if not _is_foreign(value):
        return value
    if isinstance(value, np.flatiter):
        return flat.read(tape, value, slice(None))
    if issubclass(type(value), _RAW_ARRAYS):
        return opaque.call(tape, np.array, (value,), {})
    if isinstance(value, (list, tuple)) and not hasattr(type(value), "__array__"):
        items = [_converted(tape, function, item) for item in tape.call(list, value)]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, np.ndarray):
        arrays.check_plain(value)
    if getattr(function, "__module__", None) in _SCALAR_LIBRARIES:
        if method := python_method(value, "__float__"):
            return tape.call(method, value)
        if python_method(value, "__iter__"):
            return _converted(tape, function, tape.call(list, value))
    elif lookup(type(value), "__array_wrap__") is None:
        if lookup(type(value), "__array__"):
            return tape.call(tape.call(getattr, value, "__array__"))
        if is_array_like(value):
            return _converted(tape, function, tape.call(list, value))
    raise UnsupportedError(
        f"{dotted_name(function)} meets a differentiated value and a {type(value).__name__}, whose"
        " methods it would call from compiled code",
        "Pass numbers or arrays, or write the operation as a Python loop.",
    )
