"""Calls on constants from outside, such as a data frame, which the guard makes as they are.

So they run at the library's own speed, and their results are inputs whose types are known.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from adcompiler.ir.nodes import Const, Declined, Value, operand_key
from adcompiler.ir.types import Array
from adcompiler.ops.effects import is_pure
from adcompiler.runtime import typed_only
from adcompiler.runtime.descriptors import lookup
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import computing_methods
from adcompiler.typed.specialise.calls import FIRST, Kwargs, Specialiser, handles
from adcompiler.typed.specialise.values import (
    Abstract,
    Group,
    NeedsConstant,
    Outside,
    described,
    known,
)

_NAMES = """
    add sub mul truediv floordiv mod pow matmul neg invert and_ or_ xor lt le eq ne ge gt getitem
    contains
"""
_READING = (*(getattr(operator, name) for name in _NAMES.split()), getattr, len, abs, float, int)
_ITERATING = (iter, list, tuple, enumerate, zip, reversed, sum, min, max)
_CHANGING = ("inplace", "out")


class _Given(NamedTuple):
    """An operand: what tells it from others, its text in the guard, and what it is now."""

    key: Any
    text: Callable[[], str]
    actual: Any


def _given(s: Specialiser, value: Abstract, is_trusted: bool) -> _Given:
    if isinstance(value, Const):
        return _Given(operand_key(value), lambda: s.world.constant(value.value), value.value)
    if isinstance(value, Outside) and (is_trusted or _is_table(value)):
        return _Given(value, lambda: value.name, value.actual)
    if isinstance(value, Value):
        if value in s.world.active:
            raise Declined("a differentiated value is combined with a table")
        if value not in s.world.inputs:
            return _given(s, known(s.static(value)), is_trusted)
        s.world.reads_early |= isinstance(value.type, Array)
        name, actual = s.world.inputs[value]
        return _Given(value, lambda: name, actual)
    kind = getattr(value, "kind", None)
    if kind is dict:
        pairs = (Group(tuple, (known(key), item)) for key, item in s.entries(value).items())
        return _built(s, lambda *items: dict(items), dict, tuple(pairs), is_trusted)
    if kind in (slice, range):
        return _built(s, kind, kind, value.items, is_trusted)
    if kind in (tuple, list) and (items := s.elements(value)) is not None:
        return _built(s, lambda *items: kind(items), kind, items, is_trusted)
    raise Declined(f"a {described(value)} is passed to a library function")


def _built(s: Specialiser, build: Any, kind: type, items: Any, is_trusted: bool) -> _Given:
    parts = [_given(s, item, is_trusted) for item in items]
    return _Given(
        (kind, *(part.key for part in parts)),
        lambda: f"{s.world.constant(build)}({', '.join(part.text() for part in parts)})",
        build(*(part.actual for part in parts)),
    )


def _early(
    s: Specialiser, function: Any, args: Any, kwargs: Kwargs, is_trusted: bool = False
) -> Abstract:
    given = _given(s, Group(tuple, tuple(args)), is_trusted)
    named = _given(s, s.new(dict, Group.of(kwargs)), is_trusted)

    def call() -> tuple[str, Callable[[], Any]]:
        text = f"{s.world.constant(function)}(*{given.text()}, **{named.text()})"
        return text, lambda: function(*given.actual, **named.actual)

    return s.world.called((function, given.key, named.key), call)


@handles(typed_only.beforehand)
def _beforehand(s: Specialiser, function: Const, /, *args: Any, **kwargs: Any) -> Abstract:
    return _early(s, function.value, args, kwargs, is_trusted=True)


def _is_table(value: Abstract) -> bool:
    return isinstance(value, Outside) and computing_methods(value.kind) is not None


def _holds_table(value: Abstract) -> bool:
    return any(map(_is_table, value.items)) if isinstance(value, Group) else _is_table(value)


def _method(name: str, table: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = getattr(table, name)(*args, **kwargs)
    return list(result) if hasattr(result, "__next__") else result


def _on_table(s: Specialiser, function: Any, args: list[Abstract], kwargs: Kwargs) -> Abstract:
    if function is _method or any(map(_holds_table, (*args, *kwargs.values()))):
        return _table_call(s, function, args, kwargs)
    return NotImplemented


def _table_call(s: Specialiser, function: Any, args: list[Abstract], kwargs: Kwargs) -> Abstract:
    if function is getattr and len(args) == 2 and _is_table(table := args[0]):
        name = s.static(args[1])
        if type(lookup(table.kind, name)) is FunctionType:
            if name not in (computing_methods(table.kind) or ()):
                raise Declined(f"{described(table)}.{name} is followed only at run time")
            return Group(MethodType, (Group(MethodType, (Const(_method), Const(name))), table))
    elif any(function is f for f in _ITERATING):
        lists = [_table_call(s, _items, [x], {}) if _is_table(x) else x for x in args]
        return s.invoke(Const(function), lists, kwargs) if lists != args else NotImplemented
    elif not (any(function is f for f in (*_READING, _method, _items)) or _is_numpys(function)):
        return NotImplemented
    if any(name in kwargs for name in _CHANGING) or len(args) > getattr(function, "nin", len(args)):
        raise Declined(f"{dotted_name(function)} may change a table")
    s.world.reads_early = True
    try:
        return _early(s, function, args, kwargs)
    except NeedsConstant:
        raise NeedsConstant("a table is used with a value that is computed in the call") from None


def _items(table: Any) -> list[Any]:
    return list(table)


def _is_numpys(function: Any) -> bool:
    return is_pure(function) and dotted_name(function).startswith(("numpy.", "scipy."))


FIRST.append(_on_table)
