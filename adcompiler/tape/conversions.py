"""What NumPy and `math` would do behind a rule's back: convert objects, and defer to them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.runtime.device import holds_device, is_array, is_device, to_host
from adcompiler.runtime.mirrors import ruled_on_device
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import REGISTRY, Composition, Constant, find_rule, is_users_rule
from adcompiler.structures.trees import is_subclassed
from adcompiler.tape import (
    arrays,
    flat,
    functions,
    object_arrays,
    opaque,
    rule_calls,
    subclasses,
    text,
    unknown_calls,
)
from adcompiler.tape.core import Tape
from adcompiler.tape.destinations import out_by_name
from adcompiler.tape.libraries import is_stateless
from adcompiler.tape.reach import BUFFERS, constants_near, reaches_active
from adcompiler.tape.special import ATOMS, lookup, python_method

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
_PLAIN = ATOMS | {slice, type, np.complex128, np.bool_}
_RAW_ARRAYS = (*BUFFERS, memoryview)
_MATH = ("math", "cmath")
_SCALAR_LIBRARIES = (*_MATH, "builtins", "statistics")


def apply_rule(tape: Tape, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function by its rule, or as opaque code if it has none."""
    values = (*args, *kwargs.values()) if kwargs else args
    if on_device := holds_device(values):
        function = ruled_on_device(function)
    rule = find_rule(function)
    if rule is None:
        return unknown_calls.call(tape, function, args, kwargs)
    if isinstance(rule, Composition) and getattr(function, "__module__", None) in _SCALAR_LIBRARIES:
        # The function and its composition both go over the data.
        args = tuple(tape.call(list, arg) if isinstance(arg, Iterator) else arg for arg in args)
        values = (*args, *kwargs.values())
    if on_device and (function is complex or getattr(function, "__module__", "") in _MATH):
        args = tuple(tape.call(to_host, arg) if _is_device_float(arg) else arg for arg in args)
        values = (*args, *kwargs.values())
    if any(map(_is_unusual, values)) and not (is_users_rule(function) or _is_ours(function)):
        if (result := _unusual(tape, function, args, kwargs)) is not NotImplemented:
            return result
        if not (isinstance(rule, Constant) or (isinstance(rule, Composition) and rule.writes)):
            convert = functools.partial(_converted, tape, function)
            args, kwargs = tuple(map(convert, args)), {k: convert(v) for k, v in kwargs.items()}
            pairs = zip((*args, *kwargs.values()), values, strict=True)
            if any(new is not old and is_array(new) and _is_unusual(new) for new, old in pairs):
                return tape.call(function, *args, **kwargs)
    result = rule_calls.apply(tape, function, rule, args, kwargs)
    if tape.printed and not is_users_rule(function):
        writes = isinstance(rule, Composition) and rule.writes and result is None
        text.unless_parsed(tape, function, args, kwargs, args[:1] if writes else result)
    return result


def dispatch(tape: Tape, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of NumPy's Python functions, which has no rule."""
    if holds_device((*args, *kwargs.values())):
        return apply_rule(tape, function, *args, **kwargs)  # CuPy's own version would run
    is_unusual = any(map(_is_unusual, (*args, *kwargs.values())))
    if is_unusual and (result := _unusual(tape, function, args, kwargs)) is not NotImplemented:
        return result
    return tape.call(function._implementation, *args, **kwargs)


def implement(tape: Tape, implementation: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call what one of NumPy's functions runs when no operand takes over, as an override may."""
    function, values = REGISTRY.dispatchers[implementation], (*args, *kwargs.values())
    if not any(map(_is_unusual, values)):
        return tape.call(function, *args, **kwargs)
    if type(implementation) is FunctionType:
        return functions.callee(tape, implementation)(*args, **kwargs)
    if subclasses.holds_subclassed(values):
        return subclasses.without_overrides(tape, function, args, kwargs)
    return unknown_calls.call(tape, implementation, args, kwargs)


def _unusual(tape: Tape, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """A call with more than numbers and plain arrays; or NotImplemented, if a rule may serve."""
    values, rule = (*args, *kwargs.values()), find_rule(function)
    is_foreign, is_constant = any(map(_is_foreign, values)), isinstance(rule, Constant)
    is_convertible = is_foreign and all(map(_converts_itself, filter(_is_foreign, values)))
    if (
        is_foreign
        and not is_convertible
        and (found := constants_near(tape, values, True)) is not None
    ):
        return opaque.run_on_constants(tape, function, args, kwargs, found)
    # What an override computes with is not known, even if NumPy's own result is constant.
    may_defer = is_foreign or any(map(_overrides, values))
    if may_defer and (result := _deferred(tape, function, args, kwargs)) is not NotImplemented:
        return result
    if is_convertible:
        convert = functools.partial(_converted, tape, function)
        named = {name: convert(value) for name, value in kwargs.items()}
        return tape.call(function, *map(convert, args), **named)
    if is_constant:
        return opaque.watch(tape, function, args, kwargs) if is_foreign else NotImplemented
    if not reaches_active(tape, subclasses.all_bare(values)):
        if is_foreign:
            return unknown_calls.call(tape, function, args, kwargs)
        return NotImplemented
    if object_arrays.is_involved(function, args, kwargs):
        return object_arrays.apply(tape, function, args, kwargs)
    if subclasses.holds_subclassed(values):
        return subclasses.without_overrides(tape, function, args, kwargs)
    return NotImplemented


def _converts_itself(value: Any) -> bool:
    is_wrapping = hasattr(type(value), "__array_wrap__") or hasattr(type(value), "__array_ufunc__")
    return bool(python_method(value, "__array__")) and not is_wrapping


def _is_unusual(value: Any) -> bool:
    kind = type(value)
    if kind is np.ndarray:
        return bool(value.dtype.hasobject)
    if kind in _PLAIN:
        return value is object or (kind is str and value in ("object", "O"))
    if kind is list or kind is tuple:
        return not _PLAIN.issuperset(map(type, value)) and any(map(_is_unusual, value))
    if isinstance(value, np.dtype):
        return value.hasobject
    return kind is dict or kind is FunctionType or is_subclassed(value) or _is_foreign(value)


def _overrides(value: Any) -> bool:
    if type(value) in (list, tuple):
        return any(map(_overrides, value))
    return bool(
        python_method(value, "__array_ufunc__") or python_method(value, "__array_function__")
    )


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
    if isinstance(owner, np.ufunc):
        name = "__call__" if owner is function else function.__name__
        inputs, named = out_by_name(function, args, kwargs)
        if (out := named.pop("out", None)) is not None:
            named["out"] = out if type(out) is tuple else (out,)
        if name in ("reduce", "accumulate"):
            named |= dict(zip(("axis", "dtype"), inputs[1:], strict=False))
            inputs = inputs[:1]
        named = {key: value for key, value in named.items() if value is not rule_calls.NO_VALUE}
        candidates = [*inputs, *named.get("out", ())]
        return _asked(tape, candidates, "__array_ufunc__", owner, name, *inputs, **named)
    if not hasattr(function, "_implementation"):
        return NotImplemented
    given = (*args, *kwargs.values())
    nested = [item for arg in given for item in (arg if type(arg) in (list, tuple) else [arg])]
    types = tuple(dict.fromkeys(type(v) for v in nested if hasattr(type(v), "__array_function__")))
    result = _asked(tape, nested, "__array_function__", function, types, args, kwargs)
    if result is not NotImplemented:
        return result
    keeps_type = function.__name__.startswith("poly") and np.poly1d in map(type, args)
    has_own = args and python_method(args[0], function.__name__)
    if (keeps_type or has_own) and type(function._implementation) is FunctionType:
        return tape.call(function._implementation, *args, **kwargs)
    return NotImplemented


def _asked(tape: Tape, operands: list[Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Each class that overrides is asked once, and before those that it derives from."""
    first = {type(x): x for x in reversed(operands) if python_method(x, name)}
    ordered: list[type] = []
    for kind in dict.fromkeys(type(x) for x in operands if type(x) in first):
        bases = (at for at, other in enumerate(ordered) if issubclass(kind, other))
        ordered.insert(next(bases, len(ordered)), kind)
    for kind in ordered:
        # NumPy reads the method from the class, and then passes the operand itself.
        result = tape.call(tape.call(getattr, kind, name), first[kind], *args, **kwargs)
        if result is not NotImplemented:
            return result
    if ordered:
        names = ", ".join(kind.__name__ for kind in ordered)
        raise TypeError(f"{name} of {names} returned NotImplemented for {args[0].__name__}")
    return NotImplemented


def is_array_like(value: Any) -> bool:
    """Whether NumPy takes an object for an array, and not for an element of one."""
    kind = type(value)
    sized = hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
    return hasattr(kind, "__array__") or (sized and not isinstance(value, (str, bytes, dict)))


def _wraps(function: Any) -> bool:
    """Whether a function may hand its result to an operand's `__array_wrap__`."""
    is_compiled = type(getattr(function, "_implementation", function)) is BuiltinFunctionType
    return not is_compiled or isinstance(getattr(function, "__self__", None), np.ufunc)


def _converted(tape: Tape, function: Any, value: Any) -> Any:
    if not _is_foreign(value):
        return value
    if isinstance(value, np.flatiter):
        return flat.read(tape, value, slice(None))
    if issubclass(type(value), _RAW_ARRAYS):
        return unknown_calls.call(tape, np.array, (value,), {})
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
    elif lookup(type(value), "__array_wrap__") is None or not _wraps(function):
        if lookup(type(value), "__array__"):
            return tape.call(tape.call(getattr, value, "__array__"))
        if is_array_like(value):
            return _converted(tape, function, tape.call(list, value))
    raise UnsupportedError(
        f"{dotted_name(function)} meets a differentiated value and a {type(value).__name__}, whose"
        " methods it would call from compiled code",
        "Pass numbers or arrays, or write the operation as a Python loop.",
    )
