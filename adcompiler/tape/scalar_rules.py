"""Elementwise rules on scalars in double precision, which most calls on this path are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.runtime.device import IS_DEVICE
from adcompiler.runtime.registry import Elementwise
from adcompiler.runtime.support import Quotient, chain, chain_divide
from adcompiler.tape.elementwise import Slopes
from adcompiler.tape.entries import Ends, Entry
from adcompiler.tape.memory import Memory, Slot
from adcompiler.tape.walks import OUTERMOST, Outermost, Walk

Callee = Callable[..., Any]
_DOUBLES = {float, np.float64}
_WIDE_REALS = _DOUBLES | {int, bool, np.int64, np.bool_}


def elementwise(tape: Memory, function: Any, rule: Elementwise, general: Callee) -> Callee:
    """What calls `function` and records it, leaving to `general` all but real scalars."""
    make = {1: _unary, 2: _binary}.get(len(rule.partials))
    return make(tape, function, rule.partials, general) if make and all(rule.partials) else general


def constant(function: Any, general: Callee) -> Callee:
    """The same for a function that has no derivative, which is also quick for plain arrays."""
    most = function.nin if type(function) is np.ufunc else 1 + (type(function) is type(len))

    def call(*args: Any, **kwargs: Any) -> Any:
        for arg in args:
            if type(arg) not in _WIDE_REALS and (
                type(arg) is not np.ndarray or arg.dtype.char == "O"
            ):
                return general(*args, **kwargs)
        if kwargs or not args or len(args) > most:
            return general(*args, **kwargs)
        return function(*args)

    return call


def _unary(tape: Memory, function: Any, partials: Any, general: Callee) -> Callee:
    slots, record, partial = tape.slots, tape.entries.append, partials[0]

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != 1 or type(x := args[0]) not in _WIDE_REALS:
            return general(*args, **kwargs)
        y, source = function(x), slots.get(id(x))
        if source is None:
            return y
        if y is x or type(y) not in _DOUBLES:
            return general(x)
        slots[id(y)] = out = Slot(y)
        record(_Unary((out, partial, source)))
        return y

    return call


def _binary(tape: Memory, function: Any, partials: Any, general: Callee) -> Callee:
    slots, record = tape.slots, tape.entries.append

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != 2:
            return general(*args, **kwargs)
        a, b = args
        if type(a) not in _WIDE_REALS or type(b) not in _WIDE_REALS:
            return general(a, b)
        y, left, right = function(a, b), slots.get(id(a)), slots.get(id(b))
        if left is None and right is None:
            return y
        if type(y) not in _DOUBLES or y is a or y is b:
            return general(a, b)
        slots[id(y)] = out = Slot(y)
        record(_Binary((out, partials, left, right, a, b)))
        return y

    return call


class _Packed(Entry, tuple[Any, ...]):
    """An entry as a tuple, which is quick to make, with a short cut for the outermost pullback."""

    __slots__ = ()

    def whole(self) -> Slopes:
        raise NotImplementedError

    def ends(self) -> Ends:
        return self.whole().ends()

    def pull(self, walk: Outermost) -> None:
        self.whole().pull(walk)

    def push(self, walk: Walk) -> None:
        self.whole().push(walk)


class _Unary(_Packed):
    __slots__ = ()

    def whole(self) -> Slopes:
        out, partial, source = self
        return Slopes(out, [partial], [source], [out.primal, source.primal])

    def __call__(self) -> None:
        out, partial, source = self
        if IS_DEVICE[type(d := out.d)]:
            self.pull(OUTERMOST)
        elif d is not None:
            out.d = None
            share = _share(d, partial, out.primal, source.primal)
            source.d = share if source.d is None else source.d + share


class _Binary(_Packed):
    __slots__ = ()

    def whole(self) -> Slopes:
        out, partials, left, right, a, b = self
        return Slopes(out, partials, [left, right], [out.primal, a, b])

    def __call__(self) -> None:
        out, partials, left, right, a, b = self
        if (d := out.d) is None:
            return
        if IS_DEVICE[type(d)]:
            self.pull(OUTERMOST)
            return
        out.d, y = None, out.primal
        try:
            to_left = 0 if left is None else d * partials[0](y, a, b)
            to_right = 0 if right is None else d * partials[1](y, a, b)
        except ArithmeticError:
            to_left = to_right = np.nan
        if left is not None:
            share = to_left if to_left == to_left else _share(d, partials[0], y, a, b)
            left.d = share if left.d is None else left.d + share
        if right is not None:
            share = to_right if to_right == to_right else _share(d, partials[1], y, a, b)
            right.d = share if right.d is None else right.d + share


def _share(d: Any, partial: Any, *values: Any) -> Any:
    """A term of the chain rule. The slope may be infinite where Python's arithmetic raises."""
    try:
        if (share := d * partial(*values)) == share:
            return share
    except ArithmeticError:
        values = tuple(np.float64(value) if type(value) is float else value for value in values)
    factor, divisor = slope if type(slope := partial(*values)) is Quotient else (slope, 1)
    return chain_divide(chain(d, factor), divisor)
