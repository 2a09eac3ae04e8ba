"""Calls that are recorded on a tape, as typed code if the whole function can be."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from adcompiler.driver import program_on_tape
from adcompiler.driver.entry import location_of, select_for_tape
from adcompiler.driver.forward_mode import Call
from adcompiler.driver.general_forms import TapeCompiler
from adcompiler.driver.options import Options
from adcompiler.ir.nodes import Declined
from adcompiler.structures import trees
from adcompiler.tape.core import Tape, handles
from adcompiler.tape.recording import Inner, Pass, Recording, Streamed
from adcompiler.tape.routes import check_parameters
from adcompiler.typed.specialise import calls

F = TypeVar("F", bound=Callable[..., Any])


def record_call(outer: Tape | None, call: Call, walked: bool = False) -> Pass:
    """Run the forward pass for derivatives that may be taken at any time, and many times.

    `outer` is the tape of the differentiated function that makes the call, if one does. With
    `walked`, they may be taken in forward mode too.
    """
    function, arguments, kwargs, options = call
    check_parameters(function, arguments)
    where = functools.partial(location_of, function)
    if outer is None:
        offered = functools.partial(offered_call, function, options)
        return Recording(TapeCompiler(options), offered, arguments, kwargs, True, where, walked)
    compiler = outer.compiler
    assert isinstance(compiler, TapeCompiler)
    if options.mutation == "reject":
        outer.compiler = TapeCompiler(compiler.options._replace(mutation="reject"))
    offered = functools.partial(offered_call, function, outer.compiler.options)  # type: ignore[attr-defined]
    try:
        return Inner(outer, offered, arguments, kwargs, where)
    finally:
        outer.compiler = compiler


def stream_call(call: Call, seeds: Sequence[Any]) -> Streamed:
    """Run the function with a tangent beside each value, from `seeds` for the leaves."""
    function, arguments, kwargs, options = call
    offered = functools.partial(offered_call, function, options)
    where = functools.partial(location_of, function)
    return Streamed(TapeCompiler(options), offered, arguments, kwargs, where, seeds)


def at_run_time(function: Any) -> Callable[[F], F]:
    """Give one of our own functions a handler on the tape, and keep typed code from inlining it."""

    def refuse(*_: Any, **__: Any) -> None:
        raise Declined(f"{function.__qualname__} is followed only at run time")

    calls.HANDLERS[function] = refuse
    return handles(function)


at_run_time(trees.hook)


def offered_call(function: Any, options: Options, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


@handles(offered_call)
def _typed_if_possible(
    tape: Tape, function: Any, options: Options, /, *args: Any, **kwargs: Any
) -> Any:
    if not tape.may_be_typed:
        return tape.call(function, *args, **kwargs)
    selected = select_for_tape((function, args, kwargs), tape.node, options)
    done = selected and program_on_tape.record(tape, *selected, options.backend)
    return done[0] if done else tape.call(function, *args, **kwargs)
