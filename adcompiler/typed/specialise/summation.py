"""The steps of the built-in `sum`, which from Python 3.12 compensates for rounding.

It does so by Neumaier's method, for as long as the total and the items are Python's own numbers.
"""

from __future__ import annotations

import functools
import math
import operator
import sys

from adcompiler.ir.nodes import Const, Declined
from adcompiler.ir.types import BOOL, COMPLEX, is_either, type_of
from adcompiler.runtime.speculation import has_type
from adcompiler.structures.trees import stop_gradient
from adcompiler.typed.specialise.calls import Specialiser
from adcompiler.typed.specialise.values import Abstract, Group

_TOTALS = (float,) if sys.version_info >= (3, 12) else ()
_COMPENSATED = (float, int, bool) if sys.version_info >= (3, 14) else (float,)


def step(s: Specialiser, before: Group, x: Abstract) -> Group:
    """The total and what rounding has taken from it, after one more item."""
    total, error = before.items
    kinds = getattr(getattr(x, "type", None), "alternatives", ())
    if sys.version_info >= (3, 14) and COMPLEX in kinds:
        raise Declined("`sum` of Python's complex numbers is compensated only at run time")

    def compensating() -> list[Abstract]:
        lost = _lost(s, *(s.run(float, s.run(stop_gradient, side)) for side in (total, x)))
        return [total, s.run(operator.add, error, lost)]

    def otherwise() -> list[Abstract]:
        goes_on = _is_among(s, x, (int, bool))
        return s.branch(goes_on, lambda: [total, error], lambda: [corrected(s, total, error), zero])

    def on_floats() -> list[Abstract]:
        return s.branch(_is_among(s, x, _COMPENSATED), compensating, otherwise)

    zero, so_far = Const(0.0), [total, error]
    has_error = not isinstance(error, Const) or error.value
    if has_error or any(type_of(cls()) in kinds for cls in _COMPENSATED):
        so_far = s.branch(_is_among(s, total, _TOTALS), on_floats, so_far.copy)
    return Group(tuple, (s.run(operator.add, so_far[0], x), so_far[1]))


def corrected(s: Specialiser, total: Abstract, error: Abstract) -> Abstract:
    if isinstance(error, Const) and not error.value:
        return total
    is_owed = s.run(operator.and_, s.run(math.isfinite, error), s.run(operator.ne, error, 0.0))
    return s.branch(is_owed, lambda: [s.run(operator.add, total, error)], lambda: [total])[0]


def _lost(s: Specialiser, a: Abstract, b: Abstract) -> Abstract:
    is_first = s.run(operator.ge, s.run(abs, a), s.run(abs, b))
    large, small = s.branch(is_first, lambda: [a, b], lambda: [b, a])
    return s.run(operator.add, s.run(operator.sub, large, s.run(operator.add, a, b)), small)


def _is_among(s: Specialiser, value: Abstract, classes: tuple[type, ...]) -> Abstract:
    kind = getattr(value, "type", None)
    possible = [cls for cls in classes if type_of(cls()) in getattr(kind, "alternatives", ())]
    if not (possible and is_either(kind)):
        return Const(bool(possible))
    tests = [s.call(has_type, value, cls, kind=BOOL) for cls in possible]
    return functools.reduce(functools.partial(s.run, operator.or_), tests)
