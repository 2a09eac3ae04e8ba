"""The entry points of the compiler: a function and its arguments in, derivatives out."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from adcompiler.compiler.general import TapeCompiler
from adcompiler.compiler.options import Options
from adcompiler.errors import Location
from adcompiler.runtime.arguments import Arguments
from adcompiler.runtime.general.recording import Recording
from adcompiler.runtime.registry import Wrapper


def location_of(function: Any) -> Location:
    """Where a callable is defined, for an error that concerns the call as a whole."""
    while not isinstance(function, FunctionType):
        if isinstance(function, (Wrapper, MethodType, functools.partial)):
            names = ("__func__", "func", "__wrapped__")
            function = next(getattr(function, name) for name in names if hasattr(function, name))
        elif isinstance(type(function).__call__, FunctionType):
            function = type(function).__call__
        else:
            return Location("<compiled>", getattr(function, "__name__", "?"), 0)
    return Location.of_code(function.__code__)


def run_general(
    function: Any, arguments: Arguments, kwargs: dict[str, Any], options: Options, private: bool
) -> Recording:
    """Run the forward pass on a tape."""
    where = functools.partial(location_of, function)
    return Recording(TapeCompiler(options), function, arguments, kwargs, private, where)


def value_and_cotangents(
    function: Any,
    arguments: Arguments,
    kwargs: dict[str, Any],
    options: Options,
    scalar_of: Callable[[Any], Any],
) -> tuple[Any, list[Any]]:
    """The result, and for each leaf the gradient of the scalar that `scalar_of` finds in it."""
    recording = run_general(function, arguments, kwargs, options, private=False)
    nodes = recording.nodes([scalar_of(recording.result)])
    return recording.result, recording.pull(nodes, [1.0])
