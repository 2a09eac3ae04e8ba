"""Calls that are not transformed: when that is safe, and the refusal when it is not."""

from __future__ import annotations

import gc
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from adcompiler.errors import Location, MissingRuleError, UnsupportedError, is_library, is_ours
from adcompiler.runtime import trees
from adcompiler.runtime.general.memory import Memory
from adcompiler.runtime.naming import dotted_name

if TYPE_CHECKING:
    from adcompiler.runtime.general.tape import Tape

_INERT = {str, bytes, int, bool, type(None), range, CodeType, FrameType, np.ufunc}
_CONCURRENT = ("threading", "concurrent", "multiprocessing", "queue", "asyncio")
_STOP = "Give it a rule with ad.pullback_rule, or wrap the argument in ad.stop_gradient."


def reachable(roots: Iterable[Any]) -> Iterator[Any]:
    """The numbers, arrays and tapes that code could reach from `roots`."""
    pending, seen = list(roots), dict[int, Any]()
    while pending:
        item = pending.pop()
        if type(item) in _INERT or id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, (float, complex, np.generic, Memory)):
            yield item
        elif isinstance(item, np.ndarray):
            yield item
            pending += item.ravel().tolist() if item.dtype == object else ()
        elif isinstance(item, np.flatiter):
            pending.append(item.base)
        elif isinstance(item, FunctionType):
            pending += _seen_by(item)
        elif isinstance(item, type):
            pending += _class_contents(item)
        elif not isinstance(item, ModuleType):
            pending += gc.get_referents(item)


def _seen_by(function: FunctionType) -> list[Any]:
    found = [function.__closure__, function.__defaults__, function.__kwdefaults__]
    if is_library(function.__code__.co_filename):
        return found
    names = set(_names(function.__code__))
    scopes, visited = [function.__globals__], set()
    while scopes:
        scope = scopes.pop()
        for value in (scope[name] for name in names & scope.keys()):
            found.append(value)
            if isinstance(value, ModuleType) and _is_users(value) and value not in visited:
                visited.add(value)
                scopes.append(vars(value))
    return [*found, vars(function)]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_users(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return True
    return not is_library(vars(module).get("__file__") or "<frozen")


def _class_contents(cls: type) -> list[Any]:
    own = [base for base in cls.__mro__ if _is_users(inspect.getmodule(base))]
    return [value for base in own for value in vars(base).values()]


def reaches_active(tape: Memory, roots: Iterable[Any]) -> bool:
    return any(item is tape or tape.node(item) for item in reachable(roots))


def needs_transform(
    tape: Tape, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bool:
    """The user's functions are always transformed; a library's, if they may meet an active value."""
    code = function.__code__
    if not is_library(code.co_filename) and code.co_filename != "<string>":
        return True
    if not reaches_active(tape, (function, *args, *kwargs.values())):
        return bool(code.co_flags & inspect.CO_GENERATOR)
    if is_ours(code.co_filename) and f"{os.sep}api{os.sep}" in code.co_filename:
        cause = "a derivative inside a differentiated function is not supported"
        raise UnsupportedError(cause, "Write the inner derivative out, or take it beforehand.")
    if (function.__module__ or "").partition(".")[0] in _CONCURRENT:
        cause = "a differentiated value cannot be handed to another thread or process"
        raise UnsupportedError(cause, "Call the function directly, or use ad.stop_gradient.")
    return True


def call(tape: Tape, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a function that has no rule and is not transformed, or refuse to."""
    roots = (function, *args, *kwargs.values())
    if reaches_active(tape, roots):
        raise missing_rule(tape, function, args, kwargs)
    return _unless_parsed(tape, function, args, run_untouched(tape, function, args, kwargs))


def run_pure(tape: Tape, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a function that writes nothing, on constants."""
    return _unless_parsed(tape, function, args[:1], function(*args, **kwargs))


def call_site() -> Callable[[], list[Location]]:
    """The user's line that is running, for an error that the pullback may have to raise."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library(frame.f_code.co_filename):
        frame = frame.f_back
    if frame is None:
        return list
    code, offset = frame.f_code, frame.f_lasti
    return lambda: [Location.of_instruction(code, offset)]


def _unless_parsed(tape: Tape, function: Any, args: tuple[Any, ...], result: Any) -> Any:
    if tape.printed and any(map(_may_hold_digits, args)):
        if any(map(trees.is_float_leaf, trees.leaves(result))):
            raise UnsupportedError(
                f"{dotted_name(function)} reads a number from text, and a differentiated value"
                " was turned into text earlier in the call",
                "Pass the number itself, or parse the text before the differentiated call.",
            )
    return result


def _may_hold_digits(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_may_hold_digits, value))
    if isinstance(value, (str, bytes)):
        return any(character.isdigit() for character in str(value))
    return hasattr(value, "read")


def missing_rule(
    tape: Tape, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> MissingRuleError:
    named = [*((str(n), arg) for n, arg in enumerate(args, 1)), *kwargs.items()]
    active = [name for name, arg in named if reaches_active(tape, [arg])]
    what = f"Its argument {active[0]} depends on" if active else "It can reach"
    cause = f"no derivative is known for {dotted_name(function)}, which is compiled code"
    return MissingRuleError(cause, f"{what} a value that is being differentiated.\n{_STOP}")


def run_untouched(tape: Tape, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a function as it is. What it writes to arrays is logged as a write of constants."""
    arrays = [
        (item, allocation, item.copy())
        for item in reachable((function, *args, *kwargs.values()))
        if isinstance(item, np.ndarray) and (allocation := tape.find(item)) and item.flags.writeable
    ]
    try:
        return function(*args, **kwargs)
    finally:
        for array, allocation, before in arrays:
            changed = np.asarray((array != before) & ((array == array) | (before == before)))
            if changed.any():
                if tape.node(array):
                    raise UnsupportedError(
                        f"{dotted_name(function)} wrote to a differentiated array",
                        "Have it return its result, or pass it a copy.",
                    )
                tape.overwritten(allocation, array, changed, before[changed])
