"""The type of a library call's result, found by making the call on small samples.

So NumPy itself answers every question of promotion and rank. Where a result's type may also depend
on values or lengths, typed code checks it when it runs.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from adcompiler.ir.nodes import (
    Const,
    Declined,
    Operand,
    Pack,
    Value,
    map_operand,
    operand_key,
    values_in,
)
from adcompiler.ir.types import (
    INT,
    Array,
    Flavour,
    Handle,
    Scalar,
    Type,
    is_either,
    is_inexact,
    is_on_device,
    join,
    type_of,
)
from adcompiler.ops.effects import is_elementwise
from adcompiler.runtime.declared import declared
from adcompiler.runtime.device import cupy, is_device
from adcompiler.runtime.mirrors import original_of
from adcompiler.runtime.naming import dotted_name

_LARGEST_CONSTANT, _LARGEST_AS_IT_IS = 16, 1000
_OPERATORS = {abs, *(getattr(operator, name) for name in operator.__all__)}
# The length of each axis, the value of integers, and the value of floats.
_TRIALS = ((3, 1, 0.5), (1, 1, 1.5), (2, 1, 0.5), (1, 0, 0.5), (4, 2, 0.25), (16, 2, 0.25))


MOST_COMBINATIONS = 64
Args = tuple[Operand, ...]
Kwargs = Mapping[str, Operand]


class Results(NamedTuple):
    """The type of a result that is a tuple or a list."""

    kind: type
    types: tuple[Type, ...]


def result_type(function: Any, args: Args, kwargs: Kwargs) -> Type | Results:
    """Raises Declined if no sample gives numbers or arrays, or if the call writes to one."""
    return _inferred(function, tuple(map(_Described, args)), _described_keywords(kwargs))[0]


def is_settled(function: Any, args: Args, kwargs: Kwargs) -> bool:
    """Whether that type also holds where an operand has one of its narrower types."""
    return _inferred(function, tuple(map(_Described, args)), _described_keywords(kwargs))[1]


def result_with(
    function: Any, args: Args, kwargs: Kwargs, kinds: Mapping[Value, Scalar]
) -> Type | Results | None:
    """The type of the result where some operands have these `kinds`; None if there is none."""

    def retyped(operand: Operand) -> Operand:
        return map_operand(operand, lambda value: Value(kinds[value]) if value in kinds else value)

    try:
        named = {name: retyped(arg) for name, arg in kwargs.items()}
        return result_type(function, tuple(map(retyped, args)), named)
    except Declined:
        return None


def common_dtype(kinds: Sequence[Type]) -> np.dtype[Any]:
    """The type in which NumPy compares: a Python float takes the other operand's precision."""
    if not any(map(is_inexact, kinds)):
        return INT.dtype
    weak = [k.dtype.type(0).item() for k in kinds if getattr(k, "flavour", 0) is Flavour.PYTHON]
    strong = [k.dtype for k in kinds if getattr(k, "flavour", 0) is not Flavour.PYTHON]
    return np.result_type(*strong, *weak)


def sample_of(operand: Operand, python: bool = False) -> Any:
    """An object of the operand's type. `python` chooses, for a scalar that may be either's."""
    return _sample(operand, (*_TRIALS[0], python), [])


def _described_keywords(kwargs: Kwargs) -> tuple[tuple[str, _Described], ...]:
    return tuple((name, _Described(arg)) for name, arg in kwargs.items())


class _Described:
    """An operand, equal to any other of the same types and constants."""

    def __init__(self, operand: Operand) -> None:
        self.operand, self.key = operand, _key(operand)

    def __eq__(self, other: Any) -> bool:
        return bool(self.key == other.key)

    def __hash__(self) -> int:
        return hash(self.key)


def _key(operand: Operand) -> Any:
    if isinstance(operand, Pack):
        return operand.kind, tuple(map(_key, operand.items))
    return operand.type if isinstance(operand, Value) else operand_key(operand)


@functools.lru_cache(maxsize=8192)
def _inferred(
    function: Any, args: tuple[_Described, ...], kwargs: tuple[tuple[str, _Described], ...]
) -> tuple[Type | Results, bool]:
    if _is_elementwise_on_device(function, args, kwargs):
        return _elementwise_on_device(function, args), True
    # Each use of a value stands alone, as it does in the key of this cache.
    given = tuple(map_operand(arg.operand, lambda v: Value(v.type)) for arg in args)
    named = {name: map_operand(arg.operand, lambda v: Value(v.type)) for name, arg in kwargs}
    mixed = {
        value: value.type.alternatives
        for value in values_in((*given, *named.values()))
        if isinstance(value.type, Scalar) and is_either(value.type)
    }
    found, is_sure = _sampled(function, args, kwargs), True
    for kinds in _combinations(list(mixed.values())):
        other = result_with(function, given, named, dict(zip(mixed, kinds, strict=True)))
        if other is None or other == found:
            continue  # a call that raises has no result
        if isinstance(found, Scalar) and isinstance(other, Scalar) and (both := join(found, other)):
            found = both
        elif all(
            kind.dtype == v.type.dtype for v, kind in zip(mixed, kinds, strict=True) if v.type
        ):
            raise Declined(f"the precision of {dotted_name(function)} is known only at run time")
        else:
            is_sure = False
    return found, is_sure


def _combinations(choices: list[tuple[Scalar, ...]]) -> Iterable[tuple[Scalar, ...]]:
    """All of them if they are few. Promotion has its extremes where all operands are alike."""
    if math.prod(map(len, choices)) <= MOST_COMBINATIONS:
        return itertools.product(*choices) if choices else ()
    return zip(*([*kinds, *kinds[-1:] * max(map(len, choices))] for kinds in choices), strict=False)


def _sampled(function: Any, args: Any, kwargs: Any) -> Type | Results:
    failure: Exception | None = None
    # In the last, integers ascend, as the two ends of a range must.
    for trial in (*_TRIALS, (2, 2, 0.5), (2, itertools.count(), 0.5)):
        try:
            return _outcome(function, args, kwargs, (*trial, False))
        except Declined:
            raise
        except Exception as error:  # the library's own, at a sample that does not suit it
            failure = failure or error
    raise _not_inferred(function, failure)


def _is_elementwise_on_device(function: Any, args: Any, kwargs: Any) -> bool:
    original, kinds = original_of(function), [arg.operand.type for arg in args]
    is_operator = isinstance(original, np.ufunc) or original in _OPERATORS
    is_plain = all(k and not is_either(k) for k in kinds)
    fits = is_plain and not kwargs and any(map(is_on_device, kinds))
    return fits and is_operator and is_elementwise(original) and getattr(original, "nout", 1) == 1


def _elementwise_on_device(function: Any, args: Any) -> Type:
    """For an empty sample CuPy compiles no kernel, and this one may be fused away."""
    operands = [arg.operand for arg in args]
    given = [cupy().empty(0, x.type.dtype) if x.type.device else sample_of(x) for x in operands]
    try:
        dtype = function(*given).dtype
    except Exception as error:
        raise _not_inferred(function, error) from None
    return Array(dtype, max(x.type.ndim for x in operands), device=True)


def _not_inferred(function: Any, failure: Exception | None) -> Declined:
    return Declined(f"the type of {dotted_name(function)}'s result cannot be inferred: {failure}")


def _outcome(function: Any, args: Any, kwargs: Any, trial: tuple[Any, ...]) -> Type | Results:
    arrays: list[np.ndarray] = []
    given = [_sample(arg.operand, trial, arrays) for arg in args]
    named = {name: _sample(arg.operand, trial, arrays) for name, arg in kwargs}
    # CuPy's functions are taken to write no more than NumPy's, since a look would mean waiting.
    before = [(array, array.copy()) for array in arrays if not is_device(array)]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        result = function(*given, **named)
    parts = list(result) if isinstance(result, (tuple, list)) else [result]
    changed = not all(itertools.starmap(np.array_equal, before))
    if changed or any(part is array for part in parts for array in arrays):
        raise Declined(f"{dotted_name(function)} writes to an argument, or returns it")
    types = tuple(filter(None, map(type_of, parts)))
    if len(types) != len(parts) or (isinstance(result, tuple) and hasattr(result, "__dict__")):
        raise Declined(f"{dotted_name(function)} gives something other than numbers and arrays")
    return Results(type(result), types) if isinstance(result, (tuple, list)) else types[0]


def _sample(operand: Operand, trial: tuple[Any, ...], arrays: list[np.ndarray]) -> Any:
    length, integer, real, python = trial
    integer = integer if isinstance(integer, int) else next(integer)
    if isinstance(operand, Const):
        value = operand.value
        large = type(value) is int and abs(value) > _LARGEST_CONSTANT
        if large and integer is not trial[1] and abs(value) <= _LARGEST_AS_IT_IS:
            return value
        return (_LARGEST_CONSTANT if value > 0 else -_LARGEST_CONSTANT) if large else value
    if isinstance(operand, Pack):
        return operand.built([_sample(item, trial, arrays) for item in operand.items])
    kind = operand.type
    if kind is None:
        raise Declined("an operand's type is known only at run time")
    if isinstance(kind, Handle):
        return np.random.default_rng(0) if kind.cls is np.random.Generator else kind.cls(0)
    value = kind.dtype.type(real if kind.dtype.kind in "fc" else integer)
    if isinstance(kind, Scalar):
        plain = kind.flavour is Flavour.PYTHON or (kind.flavour is Flavour.EITHER and python)
        return value.item() if plain else value
    if kind.ndim > 4:
        length = min(length, 2)
    xp = cupy() if kind.device else np
    array = xp.full((length,) * kind.ndim, value)
    if kind.ndim > 1 and kind.dtype.kind in "fc":
        array += xp.eye(length, dtype=kind.dtype)  # positive definite, for linear algebra
    arrays.append(declared(array) if isinstance(kind, Array) and kind.declared else array)
    return arrays[-1]


def indexed_type(array: Array, index: Operand) -> Scalar | Array:
    """The type of `array[index]`, which follows from the index's types alone."""

    def sample(part: Operand) -> Any:
        if isinstance(part, Pack):
            items = [sample(item) for item in part.items]
            if part.kind is slice:
                # A bound that is an array could change before the pullback slices by it again.
                plain = all(item is None or type(item) is int for item in items)
                return slice(None) if plain else NotImplemented
            return (
                [0] if part.kind is range else part.kind(items[:1] if part.kind is list else items)
            )
        if part.type is None:
            return part.value if isinstance(part, Const) else NotImplemented
        if isinstance(part.type, Scalar):
            return 0 if part.type.dtype.kind in "iu" else NotImplemented
        return np.zeros((1,) * part.type.ndim, part.type.dtype)

    try:
        result = np.zeros((1,) * array.ndim, array.dtype)[sample(index)]
    except (IndexError, TypeError, ValueError):
        raise Declined("this index does not fit the array's type") from None
    if isinstance(result, np.ndarray) or array.device:
        return replace(array, ndim=np.ndim(result))
    return Scalar(array.dtype)
