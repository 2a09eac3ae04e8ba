"""Calls that are not transformed: when that is safe, and what is noted of their writes."""

from __future__ import annotations

import ctypes
import io
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from adcompiler.errors import ADError, UnsupportedError
from adcompiler.runtime.device import is_array, is_device, is_writeable, namespace
from adcompiler.runtime.edges import NOTED
from adcompiler.runtime.frames import as_user, call_site
from adcompiler.runtime.naming import dotted_name
from adcompiler.structures import trees
from adcompiler.tape import journal, readings, text
from adcompiler.tape.call_effects import may_be_unrepeatable
from adcompiler.tape.core import Tape
from adcompiler.tape.entries import Assignment, Distrusted
from adcompiler.tape.heap import COMPUTING, package_of
from adcompiler.tape.libraries import is_users, module_of
from adcompiler.tape.memory import Allocation, Window
from adcompiler.tape.owners import owner_of
from adcompiler.tape.reach import BUFFERS, held_by, holds_active, is_active, reachable, reached_by

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
_QUIET = COMPUTING | {"xarray", "contextvars"}
_ACTING = (io.IOBase, FunctionType, MethodType)  # arguments through which more may happen
_WORDS, _SPELLERS = {str, int, bool, type(None)}, (format, str, repr, str.format)
_ATOMS = {str, int, bool, type(None), float, complex, np.float64, np.float32, np.int64, np.ndarray}


def constants_within(tape: Tape, function: Any, args: Args, kwargs: Kwargs) -> list[Any] | None:
    """All that a call can reach, or None if some of it is active."""
    found, seen = [], dict[int, Any]()
    for item in reached_by(function, (*kwargs.values(), *args), seen):
        if is_active(tape, item):
            return None
        found.append(item)
    return None if meets_sealed(tape, seen) else found


def meets_sealed(tape: Tape, seen: dict[int, Any]) -> bool:
    """Whether any of these objects may keep active numbers in compiled code."""
    if tape.sealed and not tape.sealed.keys().isdisjoint(seen.keys()):
        return True
    packages = tape.sealed_packages
    return bool(packages) and any(compiled_package(item) in packages for item in seen.values())


def compiled_package(item: Any) -> str | None:
    """The library of a compiled function or module, if that may keep what it is given."""
    if isinstance(item, ctypes._CFuncPtr) or type(item).__name__ == "fortran":  # type: ignore[attr-defined]
        return type(item).__name__
    if isinstance(item, ModuleType):
        module = item.__name__
    elif callable(item) and not (type(item) is FunctionType or trees.is_record(type(item))):
        module = module_of(item)
    else:
        return None
    return module.partition(".")[0] if is_users(module) else None


def run_on_constants(tape: Tape, function: Any, args: Args, kwargs: Kwargs, found: Any) -> Any:
    result = run_untouched(tape, function, args, kwargs, found)
    return text.unless_parsed(tape, function, args, kwargs, result)


def runner(tape: Tape, function: Any) -> Callable[[Args, Kwargs, list[Any]], Any]:
    """`run_on_constants` for one function, which spares the checks that it cannot need."""
    is_quiet = package_of(module_of(function)) in _QUIET and not may_be_unrepeatable(function)

    def run(args: Args, kwargs: Kwargs, found: list[Any]) -> Any:
        if is_quiet and tape.is_ordinary and not (tape.printed or tape.owed.pending):
            is_probed = (watch := NOTED.watch) is not None and watch.shared is not None
            for item in found:
                if is_array(item) and (is_probed or is_device(item) or tape.find(item)):
                    break
                if isinstance(item, BUFFERS):
                    break
            else:
                if not any(isinstance(arg, _ACTING) for arg in args):
                    return note_lender(tape, as_user(function, args, kwargs), found)
        return run_on_constants(tape, function, args, kwargs, found)

    return run


def run_untouched(
    tape: Tape, function: Any, args: Args, kwargs: Kwargs, found: Iterable[Any] | None = None
) -> Any:
    """Run a function as it is. What it writes to arrays is logged as a write of constants."""
    found = list(reachable((function, *args, *kwargs.values())) if found is None else found)
    if (watch := NOTED.watch) and watch.shared is not None:  # a probe can afford the copies
        for array in filter(is_array, found):
            watch.will_write(array)
    snapshots = [
        (array, allocation, array.copy())
        for array in writable(found)
        if (allocation := tape.find(array))
        and (allocation.held or allocation.active or allocation.twins or allocation.aliases)
    ]
    try:
        result = tape.threads.run(tape, function, args, kwargs)
        if log := journal.open_journal(tape):
            readings.compare(log, function, (*args, *kwargs.values()), result)
        return note_lender(tape, result, found)
    finally:
        if is_users(module_of(function)) or any(map(callable, args)):  # it may have patched a class
            tape.forget_attributes()
        for array, allocation, before in snapshots:
            if is_device(array) and not (allocation.active or allocation.twins):
                tape.overwritten(allocation, array, ..., before)  # comparing would mean waiting
            elif (changed := changed_in(array, before)).any():
                _log_constants(tape, function, allocation, array, changed, before[changed])


def note_lender(tape: Tape, result: Any, found: Iterable[Any]) -> Any:
    """The result of a call, which may be a view whose base does not say of what."""
    if (isinstance(result, np.ndarray) and result.base is not None) or is_device(result):
        tape.note_borrowed(result, filter(is_array, found))
    return result


def writable(found: Iterable[Any]) -> Iterable[np.ndarray]:
    for item in found:
        if isinstance(item, BUFFERS) and len(item):
            item = np.frombuffer(item, np.uint8)
        if is_array(item) and is_writeable(item) and not item.dtype.hasobject:
            yield namespace(item).asarray(item)


def changed_in(array: np.ndarray, before: np.ndarray) -> np.ndarray:
    changed = (array != before) & ((array == array) | (before == before))
    return changed if is_array(changed) else np.asarray(changed)


def _log_constants(
    tape: Tape, function: Any, allocation: Allocation, array: np.ndarray, index: Any, old: Any
) -> None:
    allocation.check_unshared(array)
    if allocation.active and not tape.ignoring:
        raise _wrote(function)
    tape.overwritten(allocation, array, index, old)
    if allocation.active:
        tape.entries.append(Assignment(Window(allocation, array), index, None))


def _wrote(function: Any) -> UnsupportedError:
    return UnsupportedError(
        f"{dotted_name(function)} wrote to an array, from code that is not differentiated",
        "Have it return its result, or pass it a copy.",
    )


def watch(tape: Tape, function: Any, args: Args, kwargs: Kwargs, literals: Any = ()) -> Any:
    """Run a function that should only look at active values, but may call the user's code.

    A float that it leaves behind, such as a cached property's, could depend on them in a way that
    is not on the tape. So the pullback refuses any cotangent for it, unless it is in `literals`.
    """
    roots = (function, *args, *kwargs.values())
    before = list(held_by(roots, is_glance=True))
    if not any(is_active(tape, item) for item in before):
        return run_on_constants(tape, function, args, kwargs, before)
    known = {id(storage_of(item)) for item in (*before, *literals)}
    snapshots = [(array, array.copy()) for array in writable(before)]
    result = None
    try:
        result = journal.run(tape, function, args, kwargs)
    finally:
        if any(changed_in(array, old).any() for array, old in snapshots):
            raise _wrote(function)
        for item in list(held_by((result, *roots), is_glance=True)):
            if trees.is_float_leaf(item) and id(storage_of(item)) not in known:
                distrust(tape, item, function)
    return result


def storage_of(item: Any) -> Any:
    return owner_of(item) if is_array(item) else item


def distrust(tape: Tape, leaf: Any, function: Any) -> None:
    where = call_site()

    def refusal() -> UnsupportedError:
        return UnsupportedError(
            f"the result depends on a number that was computed inside {dotted_name(function)},"
            " by code that is not differentiated",
            "Compute it before this line, or wrap it in ad.stop_gradient.",
            where(),
        )

    distrust_with(tape, leaf, refusal)


def distrust_with(tape: Tape, leaf: Any, refusal: Callable[[], ADError]) -> None:
    if not tape.node(leaf):
        tape.entries.append(Distrusted(tape.activate(leaf), refusal))


def show(tape: Tape, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Run a function that turns values into text."""
    values = (*args, *kwargs.values())
    if _WORDS.issuperset(map(type, values)) and function in _SPELLERS and tape.is_ordinary:
        return function(*args, **kwargs)
    is_shown = holds_active(tape, held_by((function, *values), is_glance=True))
    tape.printed = tape.printed or is_shown
    if all(type(value) in _ATOMS or is_device(value) for value in values):
        result = journal.run(tape, function, args, kwargs)
        if is_shown and type(result) is str and not any(map(is_array, values)):
            tape.spelt.add(result)
        return result
    return watch(tape, function, args, kwargs)
