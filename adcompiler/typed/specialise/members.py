"""A variable that holds one of an enumeration's members, as a reference to that member."""

from __future__ import annotations

import operator
from typing import Any

from adcompiler.ir.nodes import Const
from adcompiler.typed.specialise.calls import FIRST, Kwargs, Specialiser
from adcompiler.typed.specialise.values import Abstract, is_member

_ASKING = (
    operator.is_, operator.is_not, operator.eq, operator.ne, operator.getitem, operator.contains,
    operator.truth, bool, getattr, format, str, dict.get,
)  # fmt: skip


def _for_each_member(
    s: Specialiser, function: Any, args: list[Abstract], kwargs: Kwargs
) -> Abstract:
    """A question about a member is a branch, with the constant answer for each."""
    at = next((i for i, arg in enumerate(args) if is_member(arg)), None)
    if at is None or not any(function is f for f in _ASKING):
        return NotImplemented
    members, [place] = [*args[at].kind.cls], args[at].items

    def answer(number: int) -> list[Abstract]:
        def own() -> list[Abstract]:
            given = [*args[:at], Const(members[number]), *args[at + 1 :]]
            return [s.invoke(Const(function), given, kwargs)]

        if number == len(members) - 1:
            return own()
        is_it = s.run(operator.truth, s.run(operator.eq, place, number))
        return s.branch(is_it, own, lambda: answer(number + 1))

    return answer(0)[0]


FIRST.append(_for_each_member)
