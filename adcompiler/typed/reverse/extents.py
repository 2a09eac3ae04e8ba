"""Finds the arrays whose shapes are certain to be equal, so that a pullback need not compare them.

An extent is the length of an axis, as the set of the lengths that were broadcast to give it. Each
of those is a number or an axis of some array. One is the empty set, and any other number is all
that a broadcast with it can give.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Call, Const, If, Loop, Op, Operand, Pack, Region, Value
from adcompiler.ir.types import Array, Buffered, Scalar
from adcompiler.ops import effects
from adcompiler.runtime.buffer import Buffer

Extent = frozenset[Any]
Shape = tuple[Extent, ...]
_ONE: Extent = frozenset()
_ALIKE = (
    np.ndarray.copy,
    np.copy,
    np.linalg.inv,
    np.linalg.cholesky,
    Buffer.adopt,
    Buffer.constant,
)
_FILLED = (np.zeros, np.ones, np.empty)
_REDUCTIONS = (np.sum, np.mean, np.max, np.min, np.var, np.std, np.prod)


class Extents:
    def __init__(self, body: Region) -> None:
        self.body = body
        self.shapes: dict[Value, Shape] = {}
        self.changing: set[Value] = set()  # the variables of loops whose shapes may not stay

    def are_equal(self, a: Operand | None, b: Operand) -> bool:
        if not (isinstance(a, Value) and isinstance(b, Value) and a.type and b.type):
            return False
        return a.type.ndim == b.type.ndim and self._settled._shape(a) == self._shape(b)

    def numbers(self, array: Operand) -> list[int] | None:
        """The lengths of an array, if they are the same on every call."""
        shape = self._settled._shape(array) or ()
        lengths = [n for extent in shape for n in extent or [1] if type(n) is int]
        return lengths if shape and len(lengths) == len(shape) else None

    @functools.cached_property
    def _settled(self) -> Extents:
        """Each loop is first taken to keep its shapes, until that is borne out."""
        known = -1
        while known != len(self.changing):
            known, self.shapes = len(self.changing), {}
            self._visit(self.body.ops)
        return self

    def _shape(self, operand: Operand) -> Shape | None:
        if isinstance(operand.type, Scalar):
            return ()
        if not isinstance(operand, Value) or not isinstance(operand.type, (Array, Buffered)):
            return None
        own = (frozenset([(operand, axis)]) for axis in range(operand.type.ndim))
        return self.shapes.get(operand) or tuple(own)

    def _define(self, value: Value, shape: Shape | None) -> None:
        if shape and value.type and len(shape) == value.type.ndim:
            self.shapes[value] = shape

    def _visit(self, ops: list[Op]) -> None:
        for op in ops:
            if isinstance(op, Call) and len(op.results) == 1 and not op.unpack:
                is_array = op.result.type and op.result.type.ndim
                self._define(op.result, self._result(op) if is_array else None)
            elif isinstance(op, If):
                self._visit([*op.then.ops, *op.orelse.ops])
                for result, *sides in zip(
                    op.results, op.then.yields, op.orelse.yields, strict=True
                ):
                    a, b = map(self._shape, sides)
                    self._define(result, a if a == b else None)
            elif isinstance(op, Loop):
                self._loop(op)

    def _loop(self, op: Loop) -> None:
        for param, result, init in zip(op.carried, op.results, op.inits, strict=True):
            for value in () if param in self.changing else (param, result):
                self._define(value, self._shape(init))
        self._visit(op.body.ops)
        for param, following in zip(op.carried, op.body.yields, strict=True):
            if param in self.shapes and self._shape(following) != self.shapes[param]:
                self.changing.add(param)

    def _result(self, op: Call) -> Shape | None:
        function, args, shapes = op.function, op.args, [*map(self._shape, op.args)]
        first = shapes[0] if shapes else None
        if function in _REDUCTIONS and first:
            return _reduced(first, op)
        if op.kwargs or not args:
            return None
        if effects.is_elementwise(function):
            return None if None in shapes else _broadcast(shapes)  # type: ignore[arg-type]
        name = args[1].value if function is getattr and isinstance(args[1], Const) else None
        if function in _ALIKE or name == "data":
            return first
        if name == "T" or (function is np.transpose and len(args) == 1):
            return first and first[::-1]
        if function in (np.matmul, operator.matmul) and first and (second := shapes[1]):
            columns = second[-1:] if second[1:] else ()
            return (*_broadcast([first[:-2], second[:-2]]), *first[-2:-1], *columns)
        if function is operator.getitem and first:
            return _indexed(first, op)
        if function is np.array and len(args) == 1:
            return _displayed(args[0])
        if function is np.eye and len(args) == 1:
            return _given([args[0]] * 2)
        return _given(_items(args[0])) if function in _FILLED else None


def _number(length: int) -> Extent:
    return _ONE if length == 1 else frozenset([length])


def _items(operand: Operand) -> Sequence[Operand]:
    if isinstance(operand, Const) and type(operand.value) is tuple:
        return [*map(Const, operand.value)]
    return operand.items if isinstance(operand, Pack) and operand.kind is tuple else [operand]


def _given(lengths: Sequence[Operand]) -> Shape | None:
    """Each is a number, or a variable that holds one."""
    if not all(isinstance(n.type, Scalar) and n.type.dtype.kind == "i" for n in lengths):
        return None
    return tuple(_number(int(n.value)) if isinstance(n, Const) else frozenset([n]) for n in lengths)


def _displayed(operand: Operand) -> Shape | None:
    """Of nested lists of numbers."""
    if not isinstance(operand, Pack) or operand.kind not in (list, tuple) or not operand.items:
        return () if isinstance(operand.type, Scalar) else None
    inner = _displayed(operand.items[0])
    return None if inner is None else (_number(len(operand.items)), *inner)


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    found = []
    for extents in itertools.zip_longest(*map(reversed, shapes), fillvalue=_ONE):
        met = _ONE.union(*extents)
        found.append(frozenset(sorted(n for n in met if type(n) is int)[:1]) or met)
    return tuple(reversed(found))


def _reduced(shape: Shape, op: Call) -> Shape | None:
    axis = op.args[1] if op.args[1:] else op.kwargs.get("axis")
    keeps = op.kwargs.get("keepdims", Const(False))
    if op.args[3:] or not (isinstance(axis, Const) and isinstance(keeps, Const)):
        return None
    if type(axis.value) is not int:
        return None
    position = axis.value % len(shape)
    return (*shape[:position], *[_ONE] * bool(keeps.value), *shape[position + 1 :])


def _indexed(shape: Shape, op: Call) -> Shape | None:
    """For an index of integers, slices and new axes."""
    found, rest = list[Extent](), [*shape]
    for part in _items(op.args[1]):
        if isinstance(part, Const) and part.value is None:
            found.append(_ONE)
        elif isinstance(part, Pack) and part.kind is slice and rest:
            is_whole = all(isinstance(end, Const) and end.value is None for end in part.items)
            whole = rest.pop(0)
            found.append(whole if is_whole else frozenset([(op.result, len(found))]))
        elif isinstance(part.type, Scalar) and part.type.dtype.kind in "iu" and rest:
            del rest[0]
        else:
            return None
    return (*found, *rest)
