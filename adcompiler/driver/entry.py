"""The entry points of the compiler: a function and its arguments in, derivatives out.

Each tries the typed path for the whole function, and else takes the general one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType
from typing import Any

from adcompiler.driver import cache, running
from adcompiler.driver.fallback import Stopped, attempted
from adcompiler.driver.general_forms import GENERAL, TapeCompiler
from adcompiler.driver.options import Options
from adcompiler.driver.programs import Program, Variants
from adcompiler.driver.shortcuts import Repeat, Shortcuts
from adcompiler.driver.usual_edges import Usual
from adcompiler.frontend.lowered import identifier
from adcompiler.ir.nodes import Declined, Origin
from adcompiler.locations import Location, is_ours
from adcompiler.runtime import layout
from adcompiler.runtime.by_code import ByCode
from adcompiler.runtime.checkpoints import checkpoint
from adcompiler.runtime.device import is_array, is_writeable
from adcompiler.runtime.registry import REGISTRY, Wrapper
from adcompiler.runtime.support import handed_over
from adcompiler.structures import trees
from adcompiler.structures.arguments import Arguments
from adcompiler.structures.changes import restore_structures
from adcompiler.tape.debugging import DEBUGGING
from adcompiler.tape.journal import after
from adcompiler.tape.recording import Recording
from adcompiler.tape.routes import check_parameters
from adcompiler.typed.specialise import Typed, specialise_call
from adcompiler.typed.specialise.outside import World

Roots = tuple[Any, tuple[Any, ...], dict[str, Any]]  # a function, its arguments and its keywords
Selected = tuple[Program, list[Any], list[Any]]
_FOR_GRADIENTS: ByCode[Variants] = ByCode()
_FOR_TAPES: ByCode[Variants] = ByCode()
_USUAL: ByCode[Usual] = ByCode()
_USUAL_IN_COMPILED = Usual()


def clear_caches() -> None:
    for table in (_FOR_GRADIENTS, _FOR_TAPES, _USUAL, GENERAL):
        table.clear()
    with REGISTRY.lock:
        REGISTRY.epoch += 1  # so that no shortcut is taken either
    cache.clear_disk()


def python_function(function: Any) -> FunctionType | None:
    """The function whose body a callable runs, if that is written in Python."""
    while not isinstance(function, FunctionType):
        if isinstance(function, (Wrapper, MethodType, functools.partial, checkpoint)):
            names = ("__func__", "func", "__wrapped__")
            function = next(getattr(function, name) for name in names if hasattr(function, name))
        elif isinstance(type(function).__call__, (FunctionType, MethodType)):
            function = type(function).__call__
        else:
            return None
    return function


def usual_for(function: Any) -> Usual:
    if (found := python_function(function)) is None:
        return _USUAL_IN_COMPILED
    return _USUAL.get(found.__code__) or _USUAL.put(found.__code__, Usual())


def location_of(function: Any) -> Location:
    """Where a callable is defined, for an error that concerns the call as a whole."""
    if found := python_function(function):
        return Location.of_code(found.__code__)
    return Location("<compiled>", getattr(function, "__name__", "?"), 0)


def specialise(roots: Roots, world: World, failures: list[Declined] | None = None) -> Typed:
    place = location_of(roots[0])
    at = Origin(place, place.lineno, "")
    return specialise_call(world, identifier(place.function), at, roots, failures)


def _select(
    table: ByCode[Variants], roots: Roots, is_active: Callable[[Any], Any], options: Options
) -> Selected | None:
    function = python_function(roots[0])
    if function is None or DEBUGGING.get():
        return None
    code = (_users_among(roots[0], *roots[1], *roots[2].values()) or function).__code__
    variants = table.get(code) or table.put(code, Variants(returns_written=table is _FOR_TAPES))
    return variants.select(roots, is_active, options, lambda world: specialise(roots, world))


def _users_among(*given: Any) -> FunctionType | None:
    """The programs of a function of ours, as of a batch's loop, go by the one that it calls."""
    for item in filter(callable, given):
        found = python_function(item)
        if found and not is_ours(found.__code__.co_filename):
            return found
        if isinstance(item, functools.partial) and (found := _users_among(*item.args)):
            return found
    return None


def distinct_leaves(arguments: Arguments) -> list[Any]:
    """The leaves as new objects. Typed code copies the ones that it writes to by itself."""
    return [x.view() if is_array(x) else trees.fresh(x) for x in arguments.leaves]


def select_for_tape(
    roots: Roots, is_active: Callable[[Any], Any], options: Options
) -> Selected | None:
    """A program for any result, which also returns the inputs that it writes to."""
    return _select(_FOR_TAPES, roots, is_active, options)


def value_and_cotangents(
    function: Any,
    arguments: Arguments,
    kwargs: dict[str, Any],
    options: Options,
    scalar_of: Callable[[Any], Any],
    shortcuts: Shortcuts,
) -> tuple[Any, list[Any]]:
    """The result, and for each leaf the gradient of the scalar that `scalar_of` finds in it."""
    check_parameters(function, arguments)
    where = functools.partial(location_of, function)
    leaves = distinct_leaves(arguments)
    roots = function, arguments.with_leaves(leaves), kwargs
    positions = {id(leaf): position for position, leaf in enumerate(leaves)}
    selected = _select(_FOR_GRADIENTS, roots, lambda value: id(value) in positions, options)
    if selected and is_separate(*selected[:2], leaves, arguments):
        program, inputs, exports = selected
        done = attempted(running.gradient, program, inputs, exports, options.backend)
        if not isinstance(done, Stopped):
            result, found = done
            if program.typed.results.changes:
                restore_structures(arguments, leaves, bool(program.written), where)
            scalar_of(result)
            order = [positions[id(inputs[position])] for position in program.active]
            totals = by_leaf(zip(order, found, strict=True))
            cotangents = [totals.get(position, 0) for position in range(len(leaves))]
            repeat = Repeat(
                running.repeater(program, options.backend), program.typed.results.finish
            )
            shortcuts.learn(function, arguments, program, order, usual_for(function), repeat)
            return result, handed_over(cotangents, arguments.leaves)
        if not done.gave_way:
            _raise_as_written(program, inputs, roots)
        program.note_abandoned()
        if program.effects is not None:
            function = functools.partial(after, inputs[program.effects], function)
    recording = Recording(TapeCompiler(options), function, arguments, kwargs, False, where)
    nodes = recording.nodes([scalar_of(recording.result)])
    return recording.result, recording.pull(nodes, [1.0])


def by_leaf(cotangents: Iterable[tuple[int, Any]]) -> dict[int, Any]:
    """The total for each leaf. That of an object which is met twice may be two inputs."""
    totals: dict[int, Any] = {}
    for position, d in cotangents:
        totals[position] = totals[position] + d if position in totals else d
    return totals


def is_separate(
    program: Program, inputs: list[Any], leaves: list[Any], arguments: Arguments
) -> bool:
    """Whether no leaf shares memory in a way that the general path may have to refuse."""
    if not program.written and len(program.used) == len(leaves):
        return True
    arrays = [leaf for leaf in leaves if is_array(leaf)]
    converted = [leaves[position] for position in arguments.converted]
    if any(inputs[i] is leaf for i in program.written for leaf in converted):
        return False
    used = {id(inputs[i]) for i in program.used}
    constants = [inputs[i] for i in program.arrays if i not in program.active]
    unused = [leaf for leaf in arrays if id(leaf) not in used]
    if any(layout.overlap(leaf, other) for leaf in unused for other in constants):
        return False
    return running.can_write(program, inputs, arrays)


def _raise_as_written(program: Program, inputs: list[Any], roots: Roots) -> None:
    """After typed code failed, make the plain call, which raises at the user's own line.

    If it does not raise, the failure was one of typed code alone, and the call is undone.
    """
    typed = program.typed
    if typed.results.changes or program.effects is not None or typed.catches or typed.left_to_tape:
        return  # it could do what cannot be undone
    # The failure may be that an array is a view after all, so any input may be written.
    arrays = [inputs[position] for position in program.arrays]
    before = [(array, array.copy()) for array in arrays if is_writeable(array)]
    function, args, kwargs = roots
    function(*args, **kwargs)
    for array, contents in before:
        array[...] = contents
