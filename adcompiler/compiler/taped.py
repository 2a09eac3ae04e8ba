"""Calls that are recorded on a tape, as typed code if the whole function can be."""

from __future__ import annotations

import functools
from typing import Any

from adcompiler.compiler import recorded
from adcompiler.compiler.entry import location_of, select_for_tape
from adcompiler.compiler.general import TapeCompiler
from adcompiler.compiler.options import Options
from adcompiler.runtime.arguments import Arguments
from adcompiler.runtime.general.recording import Recording
from adcompiler.runtime.general.routes import check_parameters
from adcompiler.runtime.general.tape import Tape, handles


def record_call(
    function: Any, arguments: Arguments, kwargs: dict[str, Any], options: Options
) -> Recording:
    """Run the forward pass for a `back` that the user may keep, and call many times."""
    check_parameters(function, arguments)
    offered = functools.partial(_offered, function, options)
    where = functools.partial(location_of, function)
    return Recording(TapeCompiler(options), offered, arguments, kwargs, True, where)


def _offered(function: Any, options: Options, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


@handles(_offered)
def _typed_if_possible(
    tape: Tape, function: Any, options: Options, /, *args: Any, **kwargs: Any
) -> Any:
    selected = select_for_tape((function, args, kwargs), tape.node, options)
    done = selected and recorded.record(tape, *selected, options.backend)
    return done[0] if done else tape.call(function, *args, **kwargs)
