"""Arrays of dtype `object`. They hold references, so a differentiated value keeps its identity.

What only moves their elements runs as it is. What computes is followed element by element.
"""

from __future__ import annotations

import functools
import operator
from types import FunctionType
from typing import Any

import numpy as np

from adcompiler.runtime.registry import View, find_rule
from adcompiler.structures import trees
from adcompiler.tape import arrays
from adcompiler.tape.core import Tape
from adcompiler.tape.destinations import Args, Kwargs
from adcompiler.tape.iteration import iterate
from adcompiler.tape.reach import reaches_active

_MOVING = {
    np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack, np.append, np.delete,
    np.insert, np.take, np.repeat, np.tile, np.roll, np.copy,
    np.broadcast_arrays, np.put, np.copyto, np.ndarray.copy, np.ndarray.flatten, np.ndarray.take,
    np.ndarray.repeat, np.ndarray.tolist, np.ndarray.item, np.ndarray.fill, np.ndarray.put,
}  # fmt: skip
_WRAPPING = (np.atleast_1d, np.atleast_2d)
# With the position of their `dtype`.
_CONVERTING = {np.array: 1, np.asarray: 1, np.asanyarray: 1, np.ndarray.astype: 1, np.full: 2}
_CONVERTING[np.fromiter] = 1
_OPERATORS: dict[Any, Any] = {
    np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul,
    np.divide: operator.truediv, np.power: operator.pow, np.negative: operator.neg,
    np.absolute: abs,
}  # fmt: skip
_OPERATORS |= {function: function for function in _OPERATORS.values()}
_FOLDS = {
    np.sum: operator.add, np.ndarray.sum: operator.add,
    np.prod: operator.mul, np.ndarray.prod: operator.mul,
}  # fmt: skip


def is_involved(function: Any, args: Args, kwargs: Kwargs) -> bool:
    """Whether a call is given an array of objects, or is asked for one."""
    if function in _CONVERTING and args:
        asked = (*args[_CONVERTING[function] :], kwargs.get("dtype"))[0]
        if _holds_records(args[0]) if asked is None else np.dtype(asked) == object:
            return True
        if function is np.fromiter:
            return False
    if function in _WRAPPING and len(args) == 1 and _holds_records(args[0]):
        return True
    return any(map(_holds_objects, (*args, *kwargs.values())))


def _holds_records(value: Any) -> bool:
    """Whether NumPy finds an element that is no number."""
    if type(value) in (list, tuple):
        return bool(value) and _holds_records(value[0])
    kind = type(value)
    is_whole = not any(hasattr(kind, name) for name in ("__array__", "__len__"))
    return kind is dict or kind is FunctionType or (is_whole and trees.is_record(kind))


def _holds_objects(value: Any) -> bool:
    if type(value) in (list, tuple):
        return any(map(_holds_objects, value))
    return type(value) is np.ndarray and value.dtype == object


def apply(tape: Tape, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """The result of such a call, or NotImplemented."""
    if function is np.fromiter and args:
        return function(iterate(tape, args[0]), *args[1:], **kwargs)
    if function in _CONVERTING and args:
        return _converted(tape, function, args, kwargs)
    if function in _WRAPPING and len(args) == 1:
        return function(_as_objects(tape, args[0]))
    if function in _MOVING or isinstance(find_rule(function), View):
        if not (args and _holds_objects(args[0])) or reaches_active(tape, kwargs.values()):
            return NotImplemented
        if function is np.ndarray.fill:
            return function(*args)
        # NumPy would make an array of numbers from a list, and copy those.
        given = [_as_objects(tape, arg) if reaches_active(tape, [arg]) else arg for arg in args[1:]]
        first = args[0] if type(args[0]) is np.ndarray else [_as_objects(tape, x) for x in args[0]]
        return function(first, *given, **kwargs)
    if function in _OPERATORS and not kwargs:
        each = np.frompyfunc(tape.through(_OPERATORS[function]), len(args), 1)
        return each(*[_as_objects(tape, arg) for arg in args])
    if function in _FOLDS and len(args) == 1 and not kwargs and np.size(args[0]):
        items = np.ravel(_as_objects(tape, args[0])).tolist()
        return functools.reduce(tape.through(_FOLDS[function]), items)
    return NotImplemented


def _as_objects(tape: Tape, value: Any) -> Any:
    return _converted(tape, np.asarray, (value, object), {})


def _converted(tape: Tape, function: Any, args: Args, kwargs: Kwargs) -> Any:
    plain, at = function(*args, **kwargs), int(function is np.full)
    source = args[at] if args[at:] else kwargs["fill_value"]
    if plain is source or plain.dtype.kind in "biu":
        return plain
    if plain.dtype == object:
        if not args[at:]:
            return NotImplemented
        source = arrays.as_references(tape, source, plain.ndim)
        return function(*args[:at], source, *args[at + 1 :], **kwargs)
    if plain.dtype.kind not in "fc" or type(source) is not np.ndarray:
        return NotImplemented
    number = tape.through(complex if plain.dtype.kind == "c" else float)
    numbers = [np.nan if item is None else number(item) for item in source.ravel().tolist()]
    followed = tape.call(np.reshape, tape.call(np.array, numbers, plain.dtype), source.shape)
    plain = np.empty_like(plain)
    arrays.write(tape, plain, ..., followed)
    return plain
