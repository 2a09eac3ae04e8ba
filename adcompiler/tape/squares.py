"""Squares of `abs`, `norm` and their like, which are smooth at zero although these are not.

Step by step, the second derivative there would be zero. So inside an inner derivative, such a
result that holds a zero is noted, and its square takes the derivative of the smooth form.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.runtime.device import is_array, is_device, to_host
from adcompiler.runtime.mirrors import original_of
from adcompiler.runtime.registry import REGISTRY
from adcompiler.structures import trees
from adcompiler.tape.adoption import adopt_value
from adcompiler.tape.core import Root, Tape

PRODUCTS = (operator.mul, np.multiply)
QUOTIENTS = (operator.truediv, np.divide)
POWERS = (operator.pow, pow, np.power, np.float_power, np.square)
CONVERSIONS = (float, np.float64)


def watched(tape: Tape, function: Any, callee: Callable[..., Any]) -> Callable[..., Any]:
    """What calls `function` as `callee` does, and keeps track of roots."""
    function = function if function in REGISTRY.squares else original_of(function)
    if function in REGISTRY.squares:
        step = _note_root
    elif function in (*PRODUCTS, *QUOTIENTS, *POWERS, *CONVERSIONS):
        step = _follow_root
    else:
        return callee
    return lambda *args, **kwargs: step(tape, function, callee(*args, **kwargs), args, kwargs)


def _note_root(tape: Tape, function: Any, y: Any, args: Any, kwargs: Any) -> Any:
    if tape.node(y) and (is_device(y) or not np.all(y)) and "out" not in kwargs:
        square = tape.call(REGISTRY.squares[function], *args, **kwargs)
        if square is not None:
            tape.roots[id(y)] = Root(y, square, 1.0, (function, *args, *kwargs.values()))
    return y


def _follow_root(tape: Tape, function: Any, y: Any, args: Any, kwargs: Any) -> Any:
    if not tape.roots or kwargs or len(args) > 2 or not tape.node(y):
        return y
    first, second = [*(_root(tape, arg) for arg in args), None][:2]
    if function in POWERS and first and np.all(np.equal(list(map(to_host, args[1:])), 2)):
        function, second = operator.mul, first
    if function in PRODUCTS and first and second and _are_alike(tape, first, second):
        scale = tape.call(operator.mul, first.scale, second.scale)
        smooth = tape.call(operator.mul, scale, first.square)
        smooth = tape.call(np.broadcast_to, smooth, np.shape(y))
        return adopt_value(tape, trees.fresh(y), smooth, function)
    if function in PRODUCTS and second and not first:
        first, args = second, args[::-1]
    if first and function not in POWERS:
        scale = tape.call(function, first.scale, *args[1:])
        tape.roots[id(y)] = first._replace(value=y, scale=scale)
    return y


def _root(tape: Tape, value: Any) -> Root | None:
    root: Root | None = tape.roots.get(id(value))
    return None if root and _is_written(tape, value) else root


def _are_alike(tape: Tape, a: Root, b: Root) -> bool:
    """Whether two roots are of one square, as in `abs(x) * abs(x)`."""
    same = len(a.origin) == len(b.origin) and all(map(operator.is_, a.origin, b.origin))
    return a.square is b.square or (same and not any(_is_written(tape, x) for x in a.origin))


def _is_written(tape: Tape, value: Any) -> bool:
    return is_array(value) and tape.allocation(value).written
