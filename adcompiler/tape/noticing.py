"""Has the tape count each call that finds an active value on an edge."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from adcompiler.runtime import edges
from adcompiler.runtime.device import holds_device, is_array
from adcompiler.runtime.edges import EDGES, RESULT, SEARCH, TIE, ZONE, Edge, count_edges
from adcompiler.runtime.frames import caller
from adcompiler.runtime.mirrors import original_of
from adcompiler.tape.core import Callee, Tape
from adcompiler.tape.elementwise import REALS, is_numeric
from adcompiler.tape.reach import holds_active

_ROUNDINGS = (round, int, np.round, np.around, np.ndarray.round, np.rint, np.floor)
_FINE = 1e4  # a rounding to this share of a unit, or of the number, may be making a key


def noticing(tape: Tape, function: Any, callee: Callee) -> Callee:
    """What calls `function` as `callee` does, and counts its edges."""
    function = function if function in EDGES else original_of(function)
    if function in _ROUNDINGS:
        return lambda *args, **kwargs: _note_rounding(tape, callee(*args, **kwargs), args, kwargs)
    if (edge := EDGES.get(function)) is None:
        return callee
    slots, is_pythons = tape.slots, getattr(function, "__module__", "") in ("builtins", "_operator")

    def call(*args: Any, **kwargs: Any) -> Any:
        y = callee(*args, **kwargs)
        for arg in args:
            if type(arg) not in REALS or id(arg) in slots:
                break
        else:
            return y
        # Python's own functions take a list as a whole, and NumPy's as an array.
        is_whole = is_pythons and not all(map(is_numeric, args))
        if not (tape.walking or tape.ignoring or is_whole or "out" in kwargs):
            _count(tape, edge, y, args, kwargs)
        return y

    return call


def _is_active(tape: Tape, value: Any) -> bool:
    if type(value) in (list, tuple):
        return any(_is_active(tape, item) for item in value)
    return holds_active(tape, [value]) if is_array(value) else id(value) in tape.slots


def _count(tape: Tape, edge: Edge, y: Any, args: Any, kwargs: Any) -> None:
    given = (*args, *kwargs.values())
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
        count_edges(ZONE, edges.holds_at_once(_state(tape, ZONE), y))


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
    if edge.has_bounds and not is_active and (is_small or type(other) not in REALS):
        count_edges(ZONE, edges.under_bound(value, other))
    if not edge.orders or not (_is_real_on_host(value) and _is_real_on_host(other)):
        return
    if is_small:
        count_edges(ZONE, edges.is_met_at_once(_state(tape, ZONE), value, other))
    count_edges(SEARCH, edges.closes_in(_state(tape, SEARCH), value, other))


def _is_real_on_host(value: Any) -> bool:
    return type(value) in REALS or (type(value) is np.ndarray and value.dtype.kind in "fiu")


def _state(tape: Tape, kind: str) -> list[float]:
    """The test of a `while` loop is in the code twice, so a tolerance goes by its line."""
    frame = caller(sys._getframe(2))
    key = kind, id(frame.f_code), frame.f_lineno if kind == ZONE else frame.f_lasti
    return tape.comparisons.get(key) or tape.comparisons.setdefault(key, [0.0] * edges.STATE_SIZE)


def _note_rounding(tape: Tape, y: Any, args: Any, kwargs: Any) -> Any:
    if args and not tape.rounded and _is_active(tape, args[0]):
        digits = (*args[1:], *kwargs.values(), None)[0]
        is_large = type(y) in REALS and abs(y) >= _FINE
        tape.rounded = is_large or (type(digits) is int and digits >= np.log10(_FINE))
    return y
