"""Lets a derivative be taken inside a differentiated function.

Each is written once, as a function whose first parameter is that function's tape, or None.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from adcompiler.api.conventions import positions_in, undecorated
from adcompiler.api.gradient import Gradient, grad, value_and_grad
from adcompiler.driver.edge_calls import Linearisation
from adcompiler.driver.tape_calls import at_run_time
from adcompiler.structures.arguments import Arguments
from adcompiler.tape import opaque
from adcompiler.tape.core import Tape
from adcompiler.tracebacks import tidied

F = TypeVar("F", bound=Callable[..., Any])


def outermost(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Take a derivative for a plain call."""
    try:
        return run(None, *args, **kwargs)
    except BaseException as error:
        tidied(error)
        raise


def inner_form_of(public: Callable[..., Any]) -> Callable[[F], F]:
    """Run the decorated function on the tape, where `public` meets a differentiated value."""

    def decorate(run: F) -> F:
        @at_run_time(public)
        def _(tape: Tape, /, *args: Any, **kwargs: Any) -> Any:
            found = opaque.constants_within(tape, public, args, kwargs)
            if found is None:
                return run(tape, *args, **kwargs)
            return opaque.run_on_constants(tape, public, args, kwargs, found)

        return run

    return decorate


def computes_nothing(*functions: Callable[..., Any]) -> None:
    """Declare that `functions` only wrap their arguments, and so can run as they are."""
    for function in functions:
        at_run_time(function)(lambda tape, /, *args, _f=function, **kwargs: _f(*args, **kwargs))


computes_nothing(grad, value_and_grad)


@inner_form_of(Gradient.__call__)
def _inner_gradient(tape: Tape | None, gradient: Gradient, /, *args: Any, **kwargs: Any) -> Any:
    arguments = Arguments(args, positions_in(args, gradient.argnums))
    call = undecorated(gradient.function), arguments, kwargs, gradient.options
    run = Linearisation(tape, call, lambda result: [gradient.scalar_of(result)])
    cotangents = run.pull(tape, [1.0])
    return gradient.packed(run.result, gradient.structured(tape, arguments, cotangents))
