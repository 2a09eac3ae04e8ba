"""Python's operators: rules for numbers and arrays, and special methods for everything else."""

from __future__ import annotations

import collections
import functools
import math
import operator
from typing import Any

import numpy as np

from adcompiler.runtime.device import is_array, namespace
from adcompiler.runtime.edges import ZONE, count_edges
from adcompiler.runtime.frames import as_user
from adcompiler.structures.trees import is_subclassed
from adcompiler.tape import arrays, opaque, special, unknown_calls
from adcompiler.tape.conversions import apply_rule, is_array_like
from adcompiler.tape.core import HANDLERS, Tape, handles
from adcompiler.tape.elementwise import REALS, is_numeric
from adcompiler.tape.iteration import CONTAINERS
from adcompiler.tape.reach import held_by, holds_active, reaches_active
from adcompiler.tape.special import lookup, python_method

_BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul,
    "lshift": np.left_shift, "rshift": np.right_shift,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip
_COMPARISONS = {
    "eq": ("eq", np.equal), "ne": ("ne", np.not_equal),
    "lt": ("gt", np.less), "le": ("ge", np.less_equal),
    "gt": ("lt", np.greater), "ge": ("le", np.greater_equal),
}  # fmt: skip
_SIGNS = "+ - * / // % ** @ << >> & | ^ == != < <= > >="
_SYMBOLS = dict(zip([*_BINARY, *_COMPARISONS], _SIGNS.split(), strict=True))
# Functions that defer to a special method of their first argument.
_UNARY = {
    operator.neg: "__neg__", operator.pos: "__pos__", operator.invert: "__invert__",
    operator.abs: "__abs__", abs: "__abs__", operator.index: "__index__", round: "__round__",
    int: "__int__", float: "__float__", complex: "__complex__",
    math.floor: "__floor__", math.ceil: "__ceil__", math.trunc: "__trunc__",
}  # fmt: skip
_ON_REFERENCES = {(operator.add, kind) for kind in (str, tuple, list)}
_WORDS = {int, str, bool, type(None)}
_EQUALITIES = (operator.eq, operator.ne)
_NUMBERS = (np.number, np.bool_, float, int, complex)
_SEQUENCES = (list, tuple, str, bytes, collections.deque)


def _has_dtype(value: Any) -> bool:
    return is_array(value) or isinstance(value, np.generic)


def _holds_numbers(value: Any) -> bool:
    if _has_dtype(value):
        return value.dtype.kind in "biufc"
    return isinstance(value, _NUMBERS)


def _holds_objects(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype == object


class _Operator:
    """A binary operator, the special methods that implement it, and the ufunc of arrays."""

    def __init__(self, function: Any, name: str, mirror: str, ufunc: np.ufunc) -> None:
        self.function, self.ufunc = function, ufunc
        self.name, self.mirror = f"__{name}__", f"__{mirror}__"
        self.compares = name in _COMPARISONS

    def apply(self, tape: Tape, a: Any, b: Any) -> Any:
        if type(a) in REALS and type(b) in REALS:
            return apply_rule(tape, self.function, a, b)
        if isinstance(a, np.dtype) and type(b) in (type, type(a), str) and self.compares:
            return self.function(a, b)
        is_of_tuples = type(a) is tuple is type(b) and self.compares and not tape.rounded
        if is_of_tuples and _WORDS.issuperset(map(type, a + b)):  # shapes, mostly
            return self.function(a, b)
        if type(a) is type(b) and (self.function, type(a)) in _ON_REFERENCES:
            return self.function(a, b)
        if type(a) is np.ndarray is type(b) and a.dtype.kind in "fc" and b.dtype.kind in "fc":
            return apply_rule(tape, self.function, a, b)
        if any(python_method(side, name) for side, name in self._sought(a, b)):
            return self._by_methods(tape, a, b)
        if _holds_numbers(a) and _holds_numbers(b):
            return self.of_arrays(tape, a, b)
        return self._compiled(tape, a, b)

    def of_arrays(self, tape: Tape, a: Any, b: Any) -> Any:
        if is_subclassed(a) or is_subclassed(b) or not (_holds_numbers(a) and _holds_numbers(b)):
            return tape.call(self.ufunc, a, b)
        return apply_rule(tape, self.function, a, b)

    def of_method(
        self, is_mirrored: bool, tape: Tape, this: Any, other: Any, mod: Any = None
    ) -> Any:
        """The method of `ndarray` itself, as a subclass calls it."""
        if mod is not None or (not is_array(other) and _defers_to(other)):
            return NotImplemented
        return self.of_arrays(tape, *((other, this) if is_mirrored else (this, other)))

    def _sought(self, a: Any, b: Any) -> list[tuple[Any, str]]:
        """The methods that may decide. `!=` falls back on `==`."""
        fallback = [(a, "__eq__"), (b, "__eq__")] if self.function is operator.ne else []
        return [(a, self.name), (b, self.mirror), *fallback]

    def _compiled(self, tape: Tape, a: Any, b: Any) -> Any:
        """The operator on operands that have no Python method for it, and are not both numeric."""
        function = self.function
        if isinstance(a, (str, bytes)) and function is operator.mod:
            return opaque.show(tape, function, (a, b), {})
        sides = (a, b), (b, a)
        if function is operator.mul and any(_repeats(*side) for side in sides):
            return function(a, b)
        for this, other in sides:
            if _holds_objects(this) and not self.compares and not isinstance(other, str):
                return apply_rule(tape, function, a, b)
        for this, other in sides:
            if _has_dtype(this) and _holds_numbers(this) and _meets_as_array(other):
                return tape.call(self.ufunc, a, b)
        if self.compares or (isinstance(a, CONTAINERS) and isinstance(b, CONTAINERS)):
            subjects = special.operands_compared(function, a, b)
            result = special.compare(tape, subjects, function, a, b)
            if function in _EQUALITIES and result is (function is operator.eq) and a is not b:
                is_data = isinstance(a, CONTAINERS) and type(a) is not str
                count_edges(
                    ZONE,
                    is_data and (tape.rounded or holds_active(tape, held_by((a, b), None, True))),
                )
            return result
        if _may_compute(a, self.name) or _may_compute(b, self.mirror):
            return unknown_calls.call(tape, function, (a, b), {})
        return function(a, b)  # raises

    def _by_methods(self, tape: Tape, a: Any, b: Any) -> Any:
        attempts = [(a, self.name, b), (b, self.mirror, a)]
        if type(a) is type(b):
            attempts = attempts[: 1 + self.compares]
        elif type(a) in type(b).__mro__ and (
            self.compares or lookup(type(b), self.mirror) is not lookup(type(a), self.mirror)
        ):
            attempts.reverse()
        for this, name, other in attempts:
            if method := python_method(this, name):
                result = tape.call(method, this, other)
            elif _has_dtype(this) and not _defers_to(other):
                if _meets_as_array(other) or (is_subclassed(this) and _holds_numbers(other)):
                    return tape.call(self.ufunc, a, b)
                if is_array(this):
                    return unknown_calls.call(tape, self.function, (a, b), {})
                continue
            elif is_numeric(this):
                if _holds_numbers(other) and isinstance(other, (int, type(this))):
                    return apply_rule(tape, self.function, *map(_plain_number, (a, b)))
                continue
            elif isinstance(this, _SEQUENCES) and name in ("__add__", "__mul__", "__rmul__"):
                continue  # a sequence's own operators come last
            elif lookup(type(this), name) is object.__ne__ and python_method(this, "__eq__"):
                equal = tape.call(python_method(this, "__eq__"), this, other)
                result = equal if equal is NotImplemented else _not(tape, equal)
            elif (method := lookup(type(this), name)) in (None, getattr(object, name, None)):
                continue
            else:
                result = tape.call(method, this, other)
            if result is not NotImplemented:
                return result
        return self._last_resort(tape, a, b)

    def _last_resort(self, tape: Tape, a: Any, b: Any) -> Any:
        if self.function in (operator.eq, operator.ne):
            return (a is b) == (self.function is operator.eq)
        if isinstance(a, _SEQUENCES) and self.name in ("__add__", "__mul__"):
            return tape.call(lookup(type(a), self.name), a, b)
        kinds = f"{type(a).__name__!r} and {type(b).__name__!r}"
        symbol = _SYMBOLS.get(self.name[2:-2], self.function.__name__)
        if self.compares:
            raise TypeError(f"{symbol!r} not supported between instances of {kinds}")
        raise TypeError(f"unsupported operand type(s) for {symbol}: {kinds}")

    def apply_in_place(self, update: Any, tape: Tape, a: Any, b: Any) -> Any:
        if type(a) in REALS:
            return tape.call(self.function, a, b)
        method = special.special_method(a, name := f"__i{self.name[2:]}")
        if is_array(a) and method and method is lookup(namespace(a).ndarray, name):
            return self.update(update, tape, a, b)
        if isinstance(a, _SEQUENCES) and _has_dtype(b) and not python_method(a, name):
            # NumPy gets in before the sequence's own update, unless that is a repetition.
            method = method if update is operator.imul and isinstance(b, np.integer) else None
        if method:
            result = tape.call(method, a, b)
            if result is not NotImplemented:
                return result
        return tape.call(self.function, a, b)

    def update(self, update: Any, tape: Tape, a: np.ndarray, b: Any) -> Any:
        if is_subclassed(a) or (is_subclassed(b) and python_method(b, "__array_ufunc__")):
            return tape.call(self.ufunc, a, b, out=(a,))
        known = tape.find(a)
        if not (known and known.active) and not reaches_active(tape, (a, b)):
            return arrays.write_with(tape, a, ..., lambda: as_user(update, (a, b), {}))
        result = tape.call(self.function, a, b)
        if not (_holds_numbers(result) or a.dtype == object):
            return result  # the other operand's reflected method took over
        if np.shape(result) != a.shape or not np.can_cast(result.dtype, a.dtype, "same_kind"):
            update(a.copy(), b)  # raises what the plain call does
        arrays.write(tape, a, ..., result)
        return a


def _repeats(items: Any, times: Any) -> bool:
    return isinstance(items, _SEQUENCES) and isinstance(times, (int, np.integer))


def _may_compute(value: Any, name: str) -> bool:
    """Whether a compiled operator of `value` may do more than refuse a foreign operand."""
    refuses = isinstance(value, (float, int, complex, *CONTAINERS)) and not _has_dtype(value)
    return not refuses and lookup(type(value), name) is not None


def _plain_number(value: Any) -> Any:
    return int.__int__(value) if isinstance(value, int) else value


def _meets_as_array(other: Any) -> bool:
    """Whether an array's operator hands the other operand to a ufunc as more than one element."""
    return bool(python_method(other, "__array_ufunc__")) or is_array_like(other)


def _defers_to(other: Any) -> bool:
    """Whether an array's operator gives way to the other operand's."""
    if hasattr(type(other), "__array_ufunc__"):
        return other.__array_ufunc__ is None
    return getattr(other, "__array_priority__", 0) > 0


def _unary(function: Any, name: str, tape: Tape, /, *args: Any, **kwargs: Any) -> Any:
    if args and (method := python_method(args[0], name)):
        return tape.call(method, *args, *kwargs.values())
    return apply_rule(tape, function, *args, **kwargs)


for _name, _ufunc in _BINARY.items():
    _plain, _update = (getattr(operator, f"__{prefix}{_name}__") for prefix in ("", "i"))
    _operator = _Operator(_plain, _name, f"r{_name}", _ufunc)
    HANDLERS[_plain] = _operator.apply
    HANDLERS[_update] = functools.partial(_operator.apply_in_place, _update)
    for _prefix in ("", "r"):
        _method = getattr(np.ndarray, f"__{_prefix}{_name}__")
        HANDLERS[_method] = functools.partial(_operator.of_method, _prefix == "r")
    HANDLERS[getattr(np.ndarray, f"__i{_name}__")] = functools.partial(_operator.update, _update)
for _name, (_mirror, _ufunc) in _COMPARISONS.items():
    _plain = getattr(operator, _name)
    _operator = _Operator(_plain, _name, _mirror, _ufunc)
    HANDLERS[_plain] = _operator.apply
    HANDLERS[getattr(np.ndarray, f"__{_name}__")] = functools.partial(_operator.of_method, False)
for _plain, _name in _UNARY.items():
    HANDLERS[_plain] = functools.partial(_unary, _plain, _name)
HANDLERS[divmod] = _Operator(divmod, "divmod", "rdivmod", np.divmod).apply
HANDLERS[operator.concat], HANDLERS[operator.iconcat] = (
    HANDLERS[operator.add],
    HANDLERS[operator.iadd],
)


@handles(pow)
def _pow(tape: Tape, /, base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return tape.call(operator.pow, base, exp)
    if method := python_method(base, "__pow__"):
        return tape.call(method, base, exp, mod)
    return pow(base, exp, mod)  # of integers, or else an error


@handles(operator.truth, bool)
def _truth(tape: Tape, value: Any = False) -> bool:
    if type(value) not in REALS:
        name = "__bool__" if lookup(type(value), "__bool__") else "__len__"
        if method := python_method(value, name):
            return bool(tape.call(method, value))
    return bool(value)


@handles(operator.not_)
def _not(tape: Tape, value: Any) -> bool:
    return not _truth(tape, value)


@handles(operator.countOf)
def _count_of(tape: Tape, items: Any, item: Any) -> Any:
    return tape.call(list.count, tape.call(list, items), item)


@handles(operator.indexOf)
def _index_of(tape: Tape, items: Any, item: Any) -> Any:
    return tape.call(list.index, tape.call(list, items), item)


for _name, _ufunc in {"neg": np.negative, "pos": np.positive, "abs": np.absolute}.items():
    HANDLERS[getattr(np.ndarray, f"__{_name}__")] = functools.partial(
        lambda ufunc, tape, array: tape.call(ufunc, array), _ufunc
    )
