"""Elementwise rules on plain arrays and complex numbers in double precision, with no detours."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from adcompiler.runtime.device import IS_DEVICE
from adcompiler.runtime.frames import as_user
from adcompiler.runtime.registry import Elementwise
from adcompiler.runtime.support import Quotient, may_have_nan
from adcompiler.tape.core import Callee, Tape
from adcompiler.tape.elementwise import Slopes, positions_read, recorded
from adcompiler.tape.memory import Slot
from adcompiler.tape.walks import OUTERMOST

_INEXACT = {float, np.float64, complex, np.complex128}
_NUMBERS = _INEXACT | {int, bool, np.int64, np.bool_}
_DOUBLE, _COMPLEX = np.dtype(float), np.dtype(complex)
_DTYPES = {_DOUBLE, _COMPLEX, np.dtype(bool), np.dtype(np.int64)}
_OTHERS = (np.where, abs)


def elementwise(tape: Tape, function: Any, rule: Elementwise, general: Callee) -> Callee:
    """What calls a ufunc or an operator and records it, leaving all other operands to `general`."""
    is_operator = getattr(function, "__module__", None) == operator.add.__module__
    if not (type(function) is np.ufunc or is_operator or function in _OTHERS):
        return general
    slots, partials, count = tape.slots, rule.partials, len(rule.partials)

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != count:
            return general(*args, **kwargs)
        sources: list[Any] = []
        active, is_complex = 0, False
        for arg in args:
            if (kind := type(arg)) is np.ndarray:
                if (dtype := arg.dtype) is not _DOUBLE:
                    if dtype not in _DTYPES:
                        return general(*args)
                    is_complex = is_complex or dtype.kind == "c"
                source = partials[len(sources)] and tape.node(arg)
            elif kind in _NUMBERS:
                is_complex = is_complex or kind is complex or kind is np.complex128
                source = partials[len(sources)] and slots.get(id(arg))
            else:
                return general(*args)
            active += active + (source is not None)
            sources.append(source)
        y = as_user(function, args, kwargs)
        if not active:
            return y
        is_new = y is not args[0] and y is not args[-1]
        if type(y) is np.ndarray and is_new and y.base is None and y.dtype.char in "dD":
            target: Any = tape.activate_new(y)
            is_complex = is_complex or y.dtype.char == "D"
        elif type(y) in _INEXACT and is_new:
            target = slots[id(y)] = Slot(y)
        else:
            return recorded(tape, function, rule, sources, y, args)
        values, is_complex = [y, *args], is_complex or isinstance(y, complex)
        tape.entries.append((_Complex if is_complex else _Real)(target, partials, sources, values))
        # Holding `y` may record a copy of it, which has to come after the entry that made it.
        for position, is_read in enumerate(positions_read(partials, active)):
            if not is_read:
                values[position] = None
            elif type(values[position]) is np.ndarray:
                values[position] = tape.hold(values[position])
        return y

    return call


class _Real(Slopes):
    """The outermost pullback tries the plain product first."""

    __slots__ = ()

    def __call__(self) -> None:
        if (d := self.target.take()) is None:
            return
        for partial, source in zip(self.partials, self.sources, strict=True):
            if source is None:
                continue
            try:
                share = None if IS_DEVICE[type(d)] else self._share(d, partial(*self.values))
            except ArithmeticError:
                share = None
            if share is None or (share is not d and may_have_nan(share)):
                share = self.careful_share(OUTERMOST, d, partial)
            source.add(OUTERMOST.reduced(share, source.primal))

    @staticmethod
    def _share(d: Any, slope: Any) -> Any:
        if type(slope) is Quotient:
            numerator, denominator = slope
            return (d if type(numerator) is int and numerator == 1 else d * numerator) / denominator
        return d if type(slope) is int and slope == 1 else d * slope


class _Complex(_Real):
    __slots__ = ()

    @staticmethod
    def _share(d: Any, slope: Any) -> Any:
        if type(slope) is Quotient:
            return d * np.conj(slope.numerator) / np.conj(slope.denominator)
        return d if type(slope) is int and slope == 1 else d * np.conj(slope)
