"""Calls of library functions, which become the operations of typed IR."""

from __future__ import annotations

import operator
import warnings
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Call, Const, Declined, Effect, Operand, Pack, Value, values_in
from adcompiler.ir.types import INT, Array, Scalar, Type, array_of, is_either, is_inexact, type_of
from adcompiler.ops import effects
from adcompiler.ops.inference import Results, is_settled, result_type, sample_of
from adcompiler.ops.record import Result, operation_of
from adcompiler.ops.scalars import is_python
from adcompiler.runtime.declared import DeclaredBuffer
from adcompiler.runtime.mirrors import original_of, shares_rule
from adcompiler.runtime.naming import dotted_name, import_path
from adcompiler.runtime.registry import Composition, Elementwise, find_rule
from adcompiler.runtime.speculation import require_apart, require_type
from adcompiler.runtime.support import same_value
from adcompiler.structures import trees
from adcompiler.tape.destinations import out_by_name
from adcompiler.tape.rule_calls import may_write
from adcompiler.typed.specialise.calls import FALLBACKS, Kwargs, Specialiser, handles
from adcompiler.typed.specialise.columns import is_columns
from adcompiler.typed.specialise.device_values import fetched_for, may_be_view_on_device
from adcompiler.typed.specialise.state import SEQUENCES, Mode
from adcompiler.typed.specialise.values import (
    Abstract,
    Group,
    Local,
    NeedsConstant,
    is_none,
    is_row,
    known,
    type_in,
)

# Functions whose result follows from the types of their operands.
_TYPE_QUERIES = (np.ndim, np.isscalar, np.iscomplexobj, np.isrealobj, np.result_type)
_ON_CONSTANTS = (np.dtype, np.finfo, np.iinfo, np.issubdtype, np.promote_types, np.can_cast)
_FOLDED = (str, type, np.dtype, np.finfo, np.iinfo, type(None))
# Python's own raise where the chain rule needs an infinity.
_IEEE = {operator.truediv: np.divide, operator.pow: np.power}
_LARGEST_FOLDED = 64
_MOST_TRACED_AXES = 16
_SHAPING = {np.broadcast_to, np.real, np.imag}


def _primitive(s: Specialiser, function: Any, args: list[Abstract], kwargs: Kwargs) -> Abstract:
    if not (effects.is_pure(function) or function in _ON_CONSTANTS):
        return NotImplemented
    out = kwargs.get("out")
    kwargs = {name: arg for name, arg in kwargs.items() if name != "out"}
    ufunc = original_of(function)
    if isinstance(ufunc, np.ufunc) and len(args) == ufunc.nin + 1 and out is None:
        *args, out = args
    if out is not None and not is_none(out):
        return _into(s, function, args, kwargs, out)
    try:
        with s.tentatively():
            return _typed(s, function, args, kwargs)
    except Declined:
        if s.mode is not Mode.RULE:
            raise
    return NotImplemented


FALLBACKS.append(_primitive)


def _into(s: Specialiser, function: Any, args: list[Any], kwargs: Kwargs, out: Any) -> Abstract:
    is_ufunc = isinstance(original_of(function), np.ufunc)
    if is_ufunc and not kwargs and isinstance(out, Value) and out.type:
        result = s.invoke(Const(function), args, {})
        if result.type and np.can_cast(result.type.dtype, out.type.dtype, "same_kind"):
            s.run(operator.setitem, out, Const(...), result)
            return out
    raise Declined(f"out= of {dotted_name(function)} is followed only at run time")


def _typed(s: Specialiser, called: Any, args: list[Abstract], kwargs: Kwargs) -> Abstract:
    """The IR has NumPy's function for one of CuPy's. The types say which of the two runs."""
    function = original_of(called) if shares_rule(called) else called
    rule, args = find_rule(function), fetched_for(s, function, args)
    if _may_overwrite(called, args, kwargs):
        raise Declined(f"{dotted_name(function)} may overwrite its argument")
    if isinstance(rule, Elementwise) and s.mode is not Mode.RULE:
        args = [s.run(np.array, arg) if _is_sequence(arg) else arg for arg in args]
    if any(_has_open_length(s, arg) for arg in args) and not _converts_lists(function):
        raise NeedsConstant(f"{dotted_name(function)} is given a list of unknown length")
    given = tuple(map(s.operand, args))
    named = {name: s.operand(arg) for name, arg in kwargs.items()}
    if handle := next(filter(type_in, values_in((*given, *named.values()))), None):
        raise NeedsConstant(f"{dotted_name(function)} is given a {handle.type} made at run time")
    if s.mode is Mode.USER and _is_in_doubt(function, given):
        raise Declined(f"{dotted_name(function)} asks for a type that is known only at run time")
    if (folded := _folded(called, given, named)) is not None:
        return folded
    if s.mode is Mode.RULE and s.careful and function in _IEEE and _may_raise(function, given):
        function = called = _IEEE[function]
    kind = result_type(called, given, named)
    compact = tuple(getattr(arg, "whole", None) or x for arg, x in zip(args, given, strict=True))
    if s.mode is Mode.RULE and not _is_sure(function, given, named) and function not in _SHAPING:
        function = called  # its result will have no type to tell the library by
    if isinstance(kind, Results):
        results = [Value(_plain(part, function)) for part in kind.types]
        s.add(Call(results, Const(function), compact, named, s.at, s.effect, unpack=True))
        plain: Abstract = (
            s.new_list(results) if kind.kind is list else Group(kind.kind, (*results,))
        )
    else:
        plain = s.call(
            function, *compact, kwargs=named, kind=_plain(kind, function), effect=s.effect
        )
        results = [plain]
        if kind == INT and function in (operator.add, operator.sub):
            s.offsets[plain] = function, given
    usual = effects.takes(rule, given, named)
    sure = _is_sure(function, given, named)
    if sure and effects.gives(function, Result.RESTRIDE):
        _note_axes(s, plain, function, given, named)
    if s.mode is Mode.RULE:
        for result in results if not sure and function not in _SHAPING else ():
            result.type = None
        return plain
    unsettled = not is_settled(called, given, named)
    if not sure or unsettled or (function is operator.pow and _may_change_type(*given)):
        for result in results:
            assert result.type is not None
            ndim = result.type.ndim if isinstance(result.type, Array) else None
            s.do(require_type, result, result.type.dtype, ndim, effect=Effect.RAISES)
    operands = list(values_in((*given, *named.values())))
    composition = rule if usual else getattr(rule, "otherwise", None)
    if isinstance(composition, Composition) and any(is_inexact(v.type) for v in operands):
        plain = _composed(s, plain, composition, args, kwargs)
    if not sure or may_be_view_on_device(function, kind):
        arrays = [value for value in operands if isinstance(value.type, Array)]
        for result in (plain,) if isinstance(plain, Value) else s.elements(plain) or ():
            if isinstance(result.type, Array) and arrays:
                s.do(require_apart, result, *arrays, effect=Effect.RAISES)
    return plain


def _is_sequence(value: Abstract) -> bool:
    return getattr(value, "is_tuple", False) or getattr(value, "kind", None) in SEQUENCES


def _has_open_length(s: Specialiser, value: Abstract) -> bool:
    """Whether a list in `value` would be passed as an array."""
    if is_row(value) or is_columns(s, value):
        return True
    inner = s.elements(value) if isinstance(value, (Group, Local)) else None
    return any(_has_open_length(s, item) for item in inner or ())


def _converts_lists(function: Any) -> bool:
    """Whether a list and the array of its items are the same to a function."""
    home = (import_path(function) or ("",))[0].partition(".")[0]
    return home in ("numpy", "scipy") and function is not np.block


def _note_axes(
    s: Specialiser, view: Value, function: Any, args: tuple[Any, ...], kwargs: dict[str, Operand]
) -> None:
    """Note where a view's axes come from, as a sample whose lengths all differ shows."""
    array, *rest = args
    if not any(values_in((*rest, *kwargs.values()))) and array.type.ndim <= _MOST_TRACED_AXES:
        sample = np.broadcast_to(0, range(2, 2 + array.type.ndim))
        named = {name: _constant(arg) for name, arg in kwargs.items()}
        shape = function(sample, *map(_constant, rest), **named).shape
        s.axes[view] = [Const(1) if n == 1 else (array, n - 2) for n in shape]


def _may_overwrite(function: Any, args: list[Abstract], kwargs: Kwargs) -> bool:
    def literal(value: Abstract) -> Any:
        return value.value if isinstance(value, Const) else value

    named = {name: literal(arg) for name, arg in kwargs.items()}
    given, named = out_by_name(function, tuple(map(literal, args)), named)
    asked = any(named[name] is not False for name in named if name.startswith("overwrite"))
    return asked or named.get("out") is not None or may_write(find_rule(function), given, named)


def _is_sure(function: Any, args: tuple[Operand, ...], kwargs: dict[str, Operand]) -> bool:
    """Whether a result's type, and what it is a view of, need no check when the code runs."""
    if effects.gives(function, Result.RESTRIDE):
        return bool(args) and isinstance(args[0].type, Array)
    # A shape that is given as an array has as many axes as that has elements.
    kinds = [operand.type for operand in (*args[:1], *kwargs.values())]
    sized = operation_of(function).takes_shape and any(isinstance(kind, Array) for kind in kinds)
    flags = (arg for name, arg in kwargs.items() if name in ("keepdims", "ndmin", "retstep"))
    fixed = "copy" not in kwargs and all(isinstance(flag, Const) for flag in flags)
    return effects.gives(function, Result.NEW) and fixed and not sized


def _plain(kind: Type, function: Any) -> Type:
    """Only an `ad.Buffer` and its views are declared."""
    declares = function is DeclaredBuffer or effects.gives(function, Result.RESTRIDE)
    return array_of(kind) if isinstance(kind, Array) and not declares else kind


def _is_in_doubt(function: Any, operands: tuple[Operand, ...]) -> bool:
    """Whether a query of types has an operand that may be of several."""
    return function in _TYPE_QUERIES[2:] and any(is_either(v.type) for v in values_in(operands))


def _may_raise(function: Any, operands: tuple[Operand, ...]) -> bool:
    last = operands[-1]
    safe = function is operator.truediv and isinstance(last, Const) and last.value != 0
    return all(map(is_python, operands)) and not safe


def _may_change_type(base: Operand, exponent: Operand) -> bool:
    """In Python, `(-1.0) ** 0.5` is complex, and `2 ** -1` is a float."""
    if not (is_python(base) and is_python(exponent)):
        return False
    if isinstance(exponent, Const):
        return isinstance(exponent.value, float) and not exponent.value.is_integer()
    if not is_inexact(exponent.type):
        return not is_inexact(base.type)
    return not (isinstance(base, Const) and base.value.real >= 0)


def _folded(function: Any, args: tuple[Operand, ...], kwargs: dict[str, Operand]) -> Abstract:
    """The result of a call, if it is a constant and holds no array; else None."""
    operands = (*args, *kwargs.values())
    variables = list(values_in(operands))
    if original_of(function) in _TYPE_QUERIES and all(value.type for value in variables):
        build: Any = sample_of
    elif variables or (_holds_large_integer(operands) and not _is_arithmetic(function, args)):
        return None
    else:
        build = _constant
    try:
        with np.errstate(all="raise"), warnings.catch_warnings(action="error"):
            result = function(*map(build, args), **{k: build(v) for k, v in kwargs.items()})
    except Exception:
        return None
    parts = result if type(result) is tuple else (result,)
    if all(isinstance(type_of(part), Scalar) or isinstance(part, _FOLDED) for part in parts):
        return known(result)
    return None


def _is_arithmetic(function: Any, args: tuple[Operand, ...]) -> bool:
    """Whether a call on large integers stays cheap."""
    if function in (operator.pow, operator.lshift):
        return not _holds_large_integer(args[1:])
    function = original_of(function)
    return effects.gives(function, Result.NEW) and effects.is_elementwise(function, False)


def _holds_large_integer(operands: tuple[Operand, ...]) -> bool:
    return any(
        _holds_large_integer(part.items)
        if isinstance(part, Pack)
        else type(value := getattr(part, "value", None)) is int and abs(value) > _LARGEST_FOLDED
        for part in operands
    )


def _constant(operand: Any) -> Any:
    if not isinstance(operand, Pack):
        return operand.value
    return operand.built(list(map(_constant, operand.items)))


def _composed(
    s: Specialiser, plain: Abstract, rule: Composition, args: list[Abstract], kwargs: Kwargs
) -> Abstract:
    """The library's own result, with the derivative of the composition where that is typed."""
    try:
        with s.tentatively():
            s.mode = Mode.COMPOSITION
            return _following(s, plain, s.inline(Const(rule.function), args, kwargs))
    except Declined:
        return plain


def _following(s: Specialiser, plain: Abstract, followed: Abstract) -> Abstract:
    if not isinstance(plain, Value):
        ours, theirs = s.elements(plain) or (), s.elements(followed) or ()
        if len(ours) != len(theirs):
            raise Declined("a composition gives another number of results")
        parts = [_following(s, *pair) for pair in zip(ours, theirs, strict=True)]
        return s.new_list(parts) if isinstance(plain, Local) else Group(plain.kind, (*parts,))
    assert plain.type is not None
    kind = getattr(followed, "type", None)
    if kind is None or kind.ndim != plain.type.ndim:
        raise Declined("a composition gives another type")
    return s.call(same_value, plain, followed, kind=plain.type)


@handles(trees.stop_gradient)
def _stop_gradient(s: Specialiser, x: Abstract) -> Abstract:
    if isinstance(x, Value):
        kind = x.type and _plain(x.type, None)
        return s.call(trees.stop_gradient, x, kind=kind, effect=s.effect)
    if isinstance(x, Const):
        return x
    if (items := s.elements(x)) is not None:
        parts = [_stop_gradient(s, item) for item in items]
        return Group(x.kind, (*parts,)) if isinstance(x, Group) else s.new_list(parts)
    return s.new(dict, Group.of({key: _stop_gradient(s, v) for key, v in s.entries(x).items()}))
