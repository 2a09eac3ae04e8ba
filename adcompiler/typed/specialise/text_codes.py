"""Texts as their codes, so that columns can hold them and kernels compare them."""

from __future__ import annotations

import operator

from adcompiler.ir.nodes import Const, Value
from adcompiler.ir.types import INT, TEXT
from adcompiler.ops.access import NONE
from adcompiler.ops.record import Operation, declare
from adcompiler.runtime.text_table import Texts
from adcompiler.typed.specialise.state import State
from adcompiler.typed.specialise.values import Abstract

declare([Texts.code, Texts.spelled], Operation(has_effects=True, flows=NONE))


def code_of(s: State, text: Abstract) -> Abstract:
    table = s.world.texts()
    if isinstance(text, Const):
        return Const(s.world.known_texts.code(text.value))
    return s.codes.get(text) or s.call(Texts.code, s.world.handle(table, "texts"), text, kind=INT)


def letter(s: State, text: str, index: Abstract) -> Value:
    codes = s.world.part(s.world.texts(), "{0}.coded({1})", text)
    found = spelled(s, s.run(operator.getitem, codes, index))
    s.offsets[found] = operator.getitem, (Const(text), index)
    return found


def spelled(s: State, code: Abstract) -> Value:
    """It costs nothing unless it is shown."""
    code = s.run(int, code)
    text: Value = s.call(Texts.spelled, s.world.handle(s.world.texts(), "texts"), code, kind=TEXT)
    s.codes[text] = code
    return text
