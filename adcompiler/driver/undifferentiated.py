"""Runs a function as typed code for its value alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

from adcompiler.driver import running
from adcompiler.driver.entry import Selected, select_for_tape
from adcompiler.driver.fallback import Stopped, attempted
from adcompiler.driver.general_forms import TapeCompiler
from adcompiler.driver.options import Options
from adcompiler.runtime.frames import HEADROOM
from adcompiler.tape.core import Tape
from adcompiler.tape.journal import after

T = TypeVar("T")


def compiled_call(options: Options, function: Callable[..., T], /, *args: Any) -> T:
    """What `function(*args)` does, in machine code as far as the options have it."""
    if options.backend == "numpy" or not (selected := _selected(options, function, args)):
        return function(*args)
    if found := _ran(selected, options):
        return cast(T, found[0])
    program, inputs, _ = selected
    if program.effects is None or not inputs[program.effects].made:
        return function(*args)
    # Only the tape can go past the effects that have happened, without having them again.
    with HEADROOM:
        tape = Tape(TapeCompiler(options), False)
        return cast(T, tape.call(after, inputs[program.effects], function, *args))


def if_pure(options: Options, function: Callable[..., T], /, *args: Any) -> tuple[T] | None:
    """The result, if typed code that changes nothing gives it. Otherwise nothing has happened."""
    selected = options.backend != "numpy" and _pure(options, function, args)
    return _ran(selected, options) if selected else None


def is_pure(options: Options, function: Callable[..., Any], /, *args: Any) -> bool:
    """Whether the call changes nothing. One with lines that only the tape can follow is tried."""
    selected = _pure(options, function, args)
    return bool(selected and (not selected[0].typed.left_to_tape or _ran(selected, options)))


def _selected(options: Options, function: Any, args: tuple[Any, ...]) -> Selected | None:
    options = options._replace(mutation="rewrite")
    selected = select_for_tape((function, args, {}), lambda _: False, options)
    return selected if selected and running.can_write(*selected[:2]) else None


def _pure(options: Options, function: Any, args: tuple[Any, ...]) -> Selected | None:
    selected = _selected(options, function, args)
    return selected if selected and not (selected[0].written or selected[2]) else None


def _ran(selected: Selected, options: Options) -> tuple[Any] | None:
    program, inputs, exports = selected
    run = attempted(running.Run, program, inputs, program.written, (), False, options.backend)
    if isinstance(run, Stopped):
        return None
    outputs = run.exported()[0]
    running.commit(program, inputs, [run.given[position] for position in program.written])
    return (program.typed.results.finish(outputs, exports),)
