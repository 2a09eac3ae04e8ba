"""Says, for a refusal, which of the differentiated variables a call's arguments depend on."""

from __future__ import annotations

import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable
from typing import Any

from adcompiler.locations import is_entry_point, is_hidden, is_library, is_ours
from adcompiler.runtime.annotations import signature_of
from adcompiler.runtime.device import is_array
from adcompiler.tape.core import Tape
from adcompiler.tape.entries import Entry
from adcompiler.tape.memory import root_of
from adcompiler.tape.reach import held_by, reachable, reaches_active

_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")


def dependence(
    tape: Tape, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[[], str]:
    """What makes the sentence, now or in the pullback. Only that goes over the entries."""
    labels = [f"{word} argument" for word in _ORDINALS]
    labels += (f"argument {position + 1}" for position in range(len(labels), len(args)))
    given = [*zip(labels, args, strict=False), *((f"`{k}`", v) for k, v in kwargs.items())]
    active = ((f"Its {label} depends on", x) for label, x in given if reaches_active(tape, [x]))
    start, value = next(active, ("It can reach a value that depends on", function))
    within = (reachable if callable(value) else held_by)([value])
    found = (tape.find(x) if is_array(x) else tape.slots.get(id(x)) for x in within)
    roots, entries, count = set(filter(None, found)), tape.entries, len(tape.entries)
    variables = [*tape.variables]
    return lambda: f"{start} {_variables(variables, _sources(roots, entries[:count]))}."


def _sources(roots: set[Any], entries: list[Any]) -> set[Any]:
    found = set(roots)
    for entry in reversed(entries):
        if isinstance(entry, Entry):
            read, written = ({root_of(node) for node in part if node} for part in entry.ends())
            found |= set() if found.isdisjoint(written) else read
    return found


def _variables(variables: list[tuple[Any, int, list[Any]]], sources: set[Any]) -> str:
    """Where the entries do not tell, as in forward mode, any of them may be the one."""

    def names(chosen: Iterable[Any]) -> list[str]:
        return [*dict.fromkeys(_parameter(function, at) for function, at, _ in chosen)]

    found = names(v for v in variables if not sources.isdisjoint(map(root_of, v[2])))
    if len(found) > 1:
        return f"{', '.join(found[:-1])} and {found[-1]}, which are being differentiated"
    if found := found or names(variables):
        return f"{' or '.join(found)}, which is being differentiated"
    return "a value that is being differentiated"


def _parameter(function: Any, position: int) -> str:
    while type(function) is functools.partial and _is_ours(function.func):
        function = next(filter(callable, function.args), None)
    try:
        parameters = [*signature_of(function).parameters.values()]
    except (TypeError, ValueError):
        parameters = []
    named = [p.name for p in parameters if p.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
    return f"`{named[position]}`" if position < len(named) else f"argument {position}"


def _is_ours(function: Any) -> bool:
    return inspect.isfunction(function) and is_ours(function.__code__.co_filename)


def library_remedy() -> str | None:
    """Inside a library's code, what can be done about that from the user's own line."""
    entered = None
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if is_entry_point(code := frame.f_code):
            break
        if not (is_library(code.co_filename) or is_hidden(code)):
            break
        entered = entered if is_hidden(code) else frame
    if entered is None:
        return None
    return (
        f"Give the call into {entered.f_globals.get('__name__')} on your line a rule with"
        " ad.pullback_rule, or wrap what it is passed in ad.stop_gradient."
    )
