"""Calls that must raise, given their operands' types. Libraries tell numbers from arrays by them.

Where such a call stands directly in a `try`, typed code goes on with the handler.
"""

from __future__ import annotations

import operator
from typing import Any

from adcompiler.ir.nodes import Const
from adcompiler.ir.types import Array, Scalar, is_on_device
from adcompiler.runtime import intrinsics
from adcompiler.typed.specialise import objects
from adcompiler.typed.specialise.calls import FIRST, Kwargs, Specialiser, handles
from adcompiler.typed.specialise.state import Mode
from adcompiler.typed.specialise.values import Abstract, Raises

# The special method that each needs of its first operand.
_NEEDED: dict[Any, str] = {len: "__len__", iter: "__iter__", operator.setitem: "__setitem__"}
_ACCESSES = ((getattr, 2), (setattr, 3))


def _must_raise(s: Specialiser, function: Any, args: list[Abstract], kwargs: Kwargs) -> Abstract:
    kind = getattr(args[0], "type", None) if args and s.mode is Mode.USER else None
    if (
        not isinstance(kind, (Array, Scalar))
        or is_on_device(kind)
        or getattr(kind, "declared", False)
    ):
        return NotImplemented
    if any(function is f and len(args) == count for f, count in _ACCESSES):
        name, error = getattr(args[1], "value", None), AttributeError
    elif any(function is f for f in _NEEDED):
        name, error = _NEEDED[function], TypeError  # type: ignore[assignment]
    else:
        return NotImplemented
    if isinstance(name, str) and not any(hasattr(cls, name) for cls in objects.types_of(args[0])):
        raise Raises(f"a {kind} has no attribute {name!r}", error, s.calls[-1] if s.calls else None)
    return NotImplemented


def _never_equal(s: Specialiser, function: Any, args: list[Abstract], kwargs: Kwargs) -> Abstract:
    """A shape is compared with a number."""
    if (function is operator.eq or function is operator.ne) and len(args) == 2:
        is_tuple = getattr(args[0], "kind", None) is tuple
        if is_tuple and isinstance(args[1], Const) and type(args[1].value) is int:
            return Const(function is operator.ne)
    return NotImplemented


FIRST.extend([_must_raise, _never_equal])


@handles(intrinsics.pass_refusal)
def _pass_refusal(s: Specialiser, error: Abstract) -> Abstract:
    return Const(None)
