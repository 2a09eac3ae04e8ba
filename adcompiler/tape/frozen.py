"""Lazy attributes and memos that are filled while derivatives are ignored.

Such code means only to look, and its getter would later hand out a constant. So what it stored is
distrusted: a cached property at once, and a hand-written one when its getter next runs.
"""

from __future__ import annotations

import functools
import gc
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from adcompiler.errors import UnsupportedError
from adcompiler.runtime.frames import call_site
from adcompiler.runtime.intrinsics import load_cell
from adcompiler.structures import memos, trees
from adcompiler.structures.links import CACHE
from adcompiler.tape import opaque
from adcompiler.tape.core import Tape
from adcompiler.tape.libraries import is_users
from adcompiler.tape.reach import holds_active, named_by, reachable

# What fills a memo, the object that it belongs to, its contents, and whether that code must run.
Memo = tuple[FunctionType, Any, Any, bool]


def run_constant(tape: Tape, function: Any, args: opaque.Args, kwargs: opaque.Kwargs) -> Any:
    """Call a function that the user has declared to have no derivative."""
    seen: dict[int, Any] = {}
    found = list(reachable((function, *args, *kwargs.values()), seen))
    result = opaque.run_untouched(tape, function, args, kwargs, found)
    distrust_memos(tape, found, seen)
    return trees.rebuild(result, trees.fresh)


def distrust_memos(tape: Tape, found: list[Any], seen: dict[int, Any]) -> None:
    """Call this after an untouched call, with what `reachable` found and saw before it."""
    if not holds_active(tape, found):
        return
    known, where = {id(opaque.storage_of(item)) for item in found}, call_site()
    for getter, owner, contents, is_guarded in list(_memos(tape, list(seen.values()))):
        seen.pop(id(contents), None)  # a table is filled in place
        floats = filter(trees.is_float_leaf, reachable([contents], seen))
        new = [leaf for leaf in floats if id(opaque.storage_of(leaf)) not in known]
        given = [owner, *map(load_cell, getter.__closure__ or ())]
        inputs = named_by(getter.__code__, getter.__globals__, given) if new else ()
        if not holds_active(tape, reachable(inputs)):
            continue
        refusal = functools.partial(_refusal, getter.__qualname__, where)
        if is_guarded:
            tape.frozen.setdefault(getter.__code__, []).extend((leaf, refusal) for leaf in new)
            tape.is_ordinary = False
            tape.forget_classes()
        for leaf in () if is_guarded else new:
            opaque.distrust_with(tape, leaf, refusal)


def _refusal(getter: str, where: Any) -> UnsupportedError:
    return UnsupportedError(
        f"the result depends on what {getter} cached here, where derivatives are ignored",
        "Have it computed before this line, or wrap its later uses in ad.stop_gradient.",
        where(),
    )


def _memos(tape: Tape, objects: list[Any]) -> Iterator[Memo]:
    functions = [f for f in objects if type(f) is FunctionType and is_users(f.__module__)]
    by_name, getters = {f.__name__: f for f in functions}, dict[str, list[FunctionType]]()
    for function in functions:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for name in memos.filled_by(function, by_name):
            getters.setdefault(name, []).append(function)
            if name in cells:
                yield function, None, load_cell(cells[name]), True
            elif name in function.__code__.co_names:
                yield function, None, function.__globals__.get(name), True
    for item in objects:
        if tape.followed.get(id(item)) is CACHE and type(item.__wrapped__) is FunctionType:
            for part in gc.get_referents(item):
                yield item.__wrapped__, None, part, False
        elif trees.is_record(type(item)):
            cached = memos.cached_properties(type(item))
            for name, value in trees.attributes(item).items() if cached or getters else ():
                if name in cached:
                    yield cached[name], item, value, False
                yield from ((getter, item, value, True) for getter in getters.get(name, ()))
