"""Refuses a function that reaches its differentiated argument only by another route."""

from __future__ import annotations

import dis
import weakref
from types import CodeType, FunctionType
from typing import Any

from adcompiler.errors import UnsupportedError
from adcompiler.locations import Location
from adcompiler.runtime import trees
from adcompiler.runtime.arguments import Arguments
from adcompiler.runtime.by_code import per_code
from adcompiler.runtime.general.reach import reachable

# By function as well as by code, since hashing code takes longer than a small gradient.
_UNREAD: weakref.WeakKeyDictionary[FunctionType, frozenset[int]] = weakref.WeakKeyDictionary()


def other_route(where: Location) -> UnsupportedError:
    return UnsupportedError(
        "a differentiated value is used only by another route than the argument, such as a"
        " global or an attribute, and there it is a constant",
        "Use the argument, or differentiate the object that holds it.",
        [where],
    )


def check_parameters(function: Any, arguments: Arguments) -> None:
    """Refuse a function that never reads its differentiated parameters, and sees one's value.

    That covers floats and structures, whose uses are not tracked as an array's are. A bare float
    counts only as an attribute, since equal literals are often one object.
    """
    if type(function) is not FunctionType:
        return
    unread = _unread(function)
    if not unread or not unread.issuperset(arguments.shapes):
        return
    seen: dict[int, Any] = {}
    list(reachable([function], seen))
    records = (item for item in seen.values() if trees.is_record(type(item)))
    held = {id(value) for item in records for value in trees.attributes(item).values()}
    for value in (arguments.args[position] for position in arguments.shapes):
        if id(value) in (held if trees.is_float_leaf(value) else seen):
            raise other_route(Location.of_code(function.__code__))


def _unread(function: FunctionType) -> frozenset[int]:
    if (known := _UNREAD.get(function)) is None:
        known = _UNREAD[function] = unnamed_parameters(function.__code__)
    return known


@per_code
def unnamed_parameters(code: CodeType) -> frozenset[int]:
    """The positions of the parameters that no instruction names."""
    named = {
        name
        for step in dis.get_instructions(code)
        if step.opcode in dis.haslocal or step.opcode in dis.hasfree
        for name in (step.argval if isinstance(step.argval, tuple) else [step.argval])
    }
    if "locals" in code.co_names or "vars" in code.co_names:
        return frozenset()
    return frozenset(at for at in range(code.co_argcount) if code.co_varnames[at] not in named)
