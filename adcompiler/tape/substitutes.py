"""Python that the tape follows in place of a library's function, for rules that need no more."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

from adcompiler.tape import functions, unknown_calls
from adcompiler.tape.core import F, Tape, handles_each
from adcompiler.tape.reach import reaches_active

UNCOVERED = ...


def followed_as(*kernels: Any) -> Callable[[F], F]:
    """Follow the decorated function for each call of `kernels` that meets an active value.

    It takes the kernel and then the arguments, whatever their types, and must give the kernel's
    result and effects. It returns UNCOVERED, before any effect, to leave a call to the kernel.
    """

    def decorate(substitute: F) -> F:
        @handles_each(*kernels)
        def _(kernel: Any, tape: Tape, /, *args: Any, **kwargs: Any) -> Any:
            if reaches_active(tape, (*args, *kwargs.values())):
                result = tape.call(substitute, kernel, *args, **kwargs)
                if result is not UNCOVERED:
                    return result
            if type(kernel) is FunctionType:
                return functions.callee(tape, kernel)(*args, **kwargs)
            return unknown_calls.callee(tape, kernel)(*args, **kwargs)

        return substitute

    return decorate
