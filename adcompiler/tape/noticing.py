"""Has the tape count each call that finds an active value on an edge."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.locations import is_library
from adcompiler.runtime import edges
from adcompiler.runtime.device import holds_device, is_array
from adcompiler.runtime.edges import EDGES, RESULT, SEARCH, START, TIE, ZONE, Edge, Tie, count_edges
from adcompiler.runtime.frames import caller
from adcompiler.runtime.mirrors import original_of
from adcompiler.structures import trees
from adcompiler.tape import origins
from adcompiler.tape.core import Callee, Tape
from adcompiler.tape.elementwise import REALS, is_numeric

_WORDS = {str, int, bool, type(None), type}
_MANTISSA = 52  # bits, with which an integer is no rounding of a float, but another spelling of it
_DOUBLES = {float, np.float64, int}


def noticing(tape: Tape, function: Any, callee: Callee) -> Callee:
    """What calls `function` as `callee` does, and counts its edges."""
    function = function if function in EDGES else original_of(function)
    if (edge := EDGES.get(function)) is None:
        return callee
    if edge.rounds:
        return lambda *args, **kwargs: _note_rounding(tape, callee(*args, **kwargs), args, kwargs)
    slots, is_pythons = tape.slots, getattr(function, "__module__", "") in ("builtins", "_operator")

    is_operator = is_pythons and type(tape).watched is Tape.watched

    def call(*args: Any, **kwargs: Any) -> Any:
        y = callee(*args, **kwargs)
        if (
            tape.rounded
            and edge.equates
            and (tape.is_hashed or any(map(trees.is_float_leaf, args)))
        ):
            count_edges(ZONE, is_numeric(y) and y == (function not in edges.UNEQUAL))
        for arg in args:
            if type(arg) is np.ndarray:
                if arg.base is not None or id(arg) in tape.allocations or tape.allocations.regions:
                    break
            elif id(arg) in slots or not (type(arg) in REALS or type(arg) in _WORDS):
                break
        else:
            if not kwargs:
                return y
        # Python's own functions take a list as a whole, and NumPy's as an array.
        is_whole = is_pythons and not all(map(is_numeric, args))
        if not (tape.walking or tape.ignoring or is_whole or "out" in kwargs):
            _count(tape, edge, y, args, kwargs)
        return y

    def compare(*args: Any, **kwargs: Any) -> Any:
        """Most calls are of words, or of numbers that are nowhere near an edge."""
        if len(args) == 2 and type(args[0]) in _WORDS and type(args[1]) in _WORDS and is_operator:
            return call(*args) if tape.rounded else function(*args)
        if (
            kwargs
            or len(args) != 2
            or type(a := args[0]) not in _DOUBLES
            or type(b := args[1]) not in _DOUBLES
        ):
            return call(*args, **kwargs)
        bound = b if id(a) in slots else a
        if a == b or tape.rounded or (type(bound) is not int and _may_guard(float(bound))):
            return call(a, b)
        if (
            edge.orders
            and (id(a) in slots or id(b) in slots)
            and not (tape.walking or tape.ignoring)
            and edges.closes_in(_state(tape, SEARCH), *((a, b) if bound is b else (b, a)))
        ):
            count_edges(SEARCH, 1)
        return callee(a, b)

    def at_zero(*args: Any, **kwargs: Any) -> Any:
        is_off = (
            not kwargs
            and args
            and type(x := args[0]) in _DOUBLES
            and x not in (0, 1)
            and abs(x) < np.inf
        )
        return (
            callee(*args) if is_off and (len(args) == 1 or edge.exponent) else call(*args, **kwargs)
        )

    if edge.ties == (Tie(0, other=1),):
        return compare
    return at_zero if edge.ties in ((Tie(0),), (Tie(RESULT),)) else call


def _is_active(tape: Tape, value: Any) -> bool:
    if type(value) in (list, tuple):
        return any(_is_active(tape, item) for item in value)
    if not is_array(value):
        return id(value) in tape.slots
    return (allocation := tape.find(value)) is not None and allocation.active


def _count(tape: Tape, edge: Edge, y: Any, args: Any, kwargs: Any) -> None:
    given = (*args, *kwargs.values()) if kwargs else args
    active = [_is_active(tape, arg) for arg in given]
    if not any(active) or not is_numeric(y):
        return
    if edge.exponent is not None and _is_whole(given[edge.exponent]):
        return
    for position, other, number in edge.ties:
        if position == RESULT:
            count_edges(TIE, y == number)
        elif other is None and position < len(given) and active[position]:
            count_edges(TIE, _numbers(given[position]) == number)
        elif other is not None and other < len(given) and (active[position] or active[other]):
            first, second = (position, other) if active[position] else (other, position)
            _compared(tape, edge, _numbers(given[first]), _numbers(given[second]), active[second])
    if edge.counter and active[0] and args:
        count_edges(TIE, edge.counter(y, _numbers(args[0]), *args[1:], **kwargs))
    if edge.tolerates and (np.ndim(y) or holds_device([y])):
        count_edges(ZONE, y)
    elif edge.tolerates:
        count_edges(START, edges.holds_at_once(_state(tape, START), y))


def _numbers(value: Any) -> Any:
    return np.array(value) if type(value) in (list, tuple) and not holds_device(value) else value


def _is_whole(exponent: Any) -> bool:
    is_integer = is_array(exponent) and exponent.dtype.kind in "biu"
    return is_integer or (type(exponent) in REALS and exponent % 1 == 0)


def _compared(tape: Tape, edge: Edge, value: Any, other: Any, is_active: bool) -> None:
    """`value` is active, and `is_active` says whether `other` is."""
    if value is other or not (is_numeric(value) and is_numeric(other)):
        return
    count_edges(TIE, value == other)
    is_small = type(other) in REALS and 0 < abs(other) <= edges.SMALL
    if edge.has_bounds and not is_active and _may_guard(other):
        count_edges(ZONE, edges.is_guarded(value, other))
    if not edge.orders or not (_is_real_on_host(value) and _is_real_on_host(other)):
        return
    if is_small:
        count_edges(START, edges.is_met_at_once(_state(tape, START), value, other))
    count_edges(SEARCH, edges.closes_in(_state(tape, SEARCH), value, other))


def _may_guard(bound: Any) -> bool:
    if type(bound) is float:
        return 0 < min(bound % 1, -bound % 1) <= edges.SMALL
    return trees.is_float_leaf(bound) and not np.iscomplexobj(bound)


def _is_real_on_host(value: Any) -> bool:
    return type(value) in REALS or (type(value) is np.ndarray and value.dtype.kind in "fiu")


def _state(tape: Tape, kind: str) -> list[float]:
    """The test of a `while` loop is in the code twice, so a tolerance goes by its line."""
    frame = caller(sys._getframe(2))
    key = kind, id(frame.f_code), frame.f_lineno if kind == START else frame.f_lasti
    return tape.comparisons.get(key) or tape.comparisons.setdefault(key, [0.0] * edges.STATE_SIZE)


def _note_rounding(tape: Tape, y: Any, args: Any, kwargs: Any) -> Any:
    is_exact = type(y) is int and y.bit_length() > _MANTISSA and args and id(args[0]) in tape.slots
    if is_exact and is_library(caller(sys._getframe(1)).f_code.co_filename):
        raise UnsupportedError(
            "a library keeps all the digits of a differentiated value in an integer",
            origins.library_remedy() or "",
        )
    if args and not tape.rounded and _is_active(tape, args[0]):
        digits = (*args[1:], *kwargs.values(), None)[0]
        tape.rounded = edges.is_fine(digits) or (type(y) in REALS and abs(y) > 1 / edges.SMALL)
    return y
