"""A call of compiled code that has no rule, and meets active values.

It runs, since a result such as a p-value, a list of neighbours or a hash may need no derivative.
Whatever may now hold its numbers is marked: a float is distrusted, so the pullback refuses a
cotangent for it; a compiled object, or the library itself, is sealed; and bytes are noted as such.
"""

from __future__ import annotations

import datetime
import numbers
import os
import re
from collections.abc import Callable
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from adcompiler.errors import ADError, MissingRuleError
from adcompiler.locations import Location, running_steps
from adcompiler.runtime.by_class import by_class
from adcompiler.runtime.device import IS_DEVICE, holds_device, is_array
from adcompiler.runtime.edges import TIE, count_edges, will_write
from adcompiler.runtime.naming import dotted_name
from adcompiler.structures import stand_ins, trees
from adcompiler.tape import opaque, origins
from adcompiler.tape.core import Tape
from adcompiler.tape.entries import Distrusted
from adcompiler.tape.libraries import is_users, module_of
from adcompiler.tape.opaque import Args, Kwargs, storage_of
from adcompiler.tape.reach import BUFFERS, constants_near, held_by, is_active, reached_by

_STOP = "Give it a rule with ad.pullback_rule, or wrap the argument in ad.stop_gradient."
# They spell a float in integers or text, from which it can be made again.
_SPELLING = frozenset(("as_integer_ratio", "hex", "__getnewargs__"))
_LARGEST_INDEX = 1 << 31
_OTHER_NUMBERS = (numbers.Number, datetime.date, datetime.timedelta)
_TRANSPARENT = (
    tuple, list, dict, set, frozenset, slice, type, FunctionType, MethodType, BuiltinFunctionType,
    CellType, ModuleType, BaseException, str, bytes, int, float, complex, type(None), type(...),
    type(NotImplemented), range, np.ndarray, np.generic, np.dtype, np.ufunc, *BUFFERS,
)  # fmt: skip


def call(tape: Tape, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Run a function that has no rule and is not transformed."""
    found = opaque.constants_within(tape, function, args, kwargs)
    if found is not None:
        return opaque.run_on_constants(tape, function, args, kwargs, found)
    refusal = missing_rule(tape, function, args, kwargs)
    before = list(reached_by(function, (*args, *kwargs.values()), {}))
    given = (getattr(function, "__self__", None), *args, *kwargs.values())
    # A record is a view that is no array. To see a write on the device would mean waiting for it.
    is_hidden = holds_device(before) or any(isinstance(item, np.void) for item in before)
    if is_hidden or stand_ins.within(given) or getattr(function, "__name__", "") in _SPELLING:
        raise refusal()
    # A count that is drawn has no slope at one seed, though its mean has one.
    if any(isinstance(item, (np.random.Generator, np.random.RandomState)) for item in given[:2]):
        raise refusal()
    return _run(tape, function, args, kwargs, before, refusal)


def callee(tape: Tape, function: Any) -> Callable[..., Any]:
    """What makes such calls. Most are of small functions, on a few constants."""
    run = opaque.runner(tape, function)

    def checked(*args: Any, **kwargs: Any) -> Any:
        if not tape.sealed_packages:
            found = constants_near(tape, (*args, *kwargs.values(), function), True)
            if found is not None:
                return run(args, kwargs, found)
        return call(tape, function, args, kwargs)

    return checked


def missing_rule(tape: Tape, function: Any, args: Args, kwargs: Kwargs) -> Callable[[], ADError]:
    """What makes the refusal of this call, now or in the pullback."""
    depends, steps = origins.dependence(tape, function, args, kwargs), running_steps()
    remedy = origins.library_remedy() or _STOP

    def refusal() -> ADError:
        cause = f"no derivative is known for {dotted_name(function)}, which is compiled code"
        places = [Location.of_instruction(*step) for step in steps]
        return MissingRuleError(cause, f"{depends()}\n{remedy}", places)

    return refusal


def _run(
    tape: Tape,
    function: Any,
    args: Args,
    kwargs: Kwargs,
    before: list[Any],
    refusal: Callable[[], ADError],
) -> Any:
    given, known = (*args, *kwargs.values()), {id(storage_of(item)) for item in before}
    known -= tape.sealed.keys()
    # A view of a buffer would keep it from growing.
    watched = opaque.writable(x for x in before if is_array(x))
    arrays = [(array, array.copy()) for array in watched]
    buffers = [(x, bytes(x)) for x in before if isinstance(x, BUFFERS)]
    for array, _ in arrays:
        will_write(array)
    result = None
    try:
        result = opaque.note_lender(tape, tape.threads.run(tape, function, args, kwargs), before)
    finally:
        tape.forget_attributes()
        unchanged = _note_writes(tape, arrays, refusal)
        if changed := [x for x, old in buffers if bytes(x) != old]:
            if any(id(x) in tape.allocations for x in changed):
                raise refusal()
            tape.note_encoded(refusal)
        for item in [
            *reached_by(function, given, seen := dict[int, Any]()),
            *held_by([result], seen),
        ]:
            if trees.is_float_leaf(item) and id(storage_of(item)) not in known:
                opaque.distrust_with(tape, item, refusal)
    parts = [*trees.leaves(result)]
    # A write of equal numbers is not seen, nor the return of a cached array. A probe shows those.
    kept = sum(trees.is_float_leaf(x) and not is_active(tape, x) for x in parts)
    count_edges(TIE, unchanged + kept)
    for part in parts:
        _note_result(tape, part, refusal)
    if result is None or type(result) is int:
        tape.printed = tape.printed or any(map(_may_be_file, given))
    for item in (getattr(function, "__self__", function), *given, *parts):
        if _may_hide_numbers(type(item)) and (item is not function or is_users(module_of(item))):
            tape.sealed[id(item)] = item
            tape.forget_attributes()
    if package := opaque.compiled_package(function):
        tape.sealed_packages.add(package)
    return result


def _note_writes(
    tape: Tape, arrays: list[tuple[np.ndarray, np.ndarray]], refusal: Callable[[], ADError]
) -> int:
    """Distrust each array of floats that was written, and count the others."""
    if any(array.shape != old.shape for array, old in arrays):  # it was resized in place
        raise refusal()
    masks = ((array, old, opaque.changed_in(array, old)) for array, old in arrays)
    written = [(array, old, mask) for array, old, mask in masks if mask.any()]
    for array, _, _ in written:
        allocation = tape.allocation(array)
        if allocation.active or array.dtype.kind not in "biufc":
            raise refusal()
        allocation.check_unshared(array)
    for array, old, mask in written:
        tape.overwritten(tape.allocation(array), array, mask, old[mask])
        if trees.is_float_leaf(array):
            tape.entries.append(Distrusted(tape.activate(array), refusal))
    floats = [array for array, _ in arrays if trees.is_float_leaf(array)]
    # A stopped copy moves with its original, so no probe would show that it was overwritten.
    for array in floats if tape.has_stopped else ():
        if not tape.allocation(array).active:
            tape.entries.append(Distrusted(tape.activate(array), refusal))
    return len(floats) - sum(trees.is_float_leaf(array) for array, _, _ in written)


def _note_result(tape: Tape, part: Any, refusal: Callable[[], ADError]) -> None:
    if isinstance(part, (np.ndarray, np.generic)):
        kind, part = part.dtype.kind, np.asarray(part)
        # Integers beyond any index are the floats in fixed point, as times in nanoseconds are.
        if kind not in "biufcO" or (kind == "i" and np.any(np.abs(part) > _LARGEST_INDEX)):
            raise refusal()
        for item in part.ravel().tolist() if kind == "O" else ():
            _note_result(tape, item, refusal)
    elif isinstance(part, (bytes, *BUFFERS)):
        tape.note_encoded(refusal)
    elif isinstance(part, str):
        if re.search(r"(?<![a-z])\d|\d[a-f]", part):  # not a name, such as "float64"
            tape.note_encoded(refusal)
            tape.spelt.add(part)
    elif isinstance(part, _OTHER_NUMBERS) and not isinstance(part, (int, float, complex)):
        raise refusal()
    elif type(part) is int and part.bit_length() > 24:  # a checksum
        tape.is_hashed = tape.rounded = True


def _may_be_file(item: Any) -> bool:
    return (
        os.path.isfile(item)
        if isinstance(item, (str, os.PathLike))
        else hasattr(type(item), "write")
    )


@by_class
def _may_hide_numbers(cls: type) -> bool:
    """Whether instances may keep numbers that no walk over their parts would find."""
    return not (issubclass(cls, _TRANSPARENT) or trees.is_record(cls) or IS_DEVICE[cls])
