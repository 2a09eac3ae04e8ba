"""`grad` and `value_and_grad`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from adcompiler.api.conventions import (
    Argnums,
    options_for,
    positions_in,
    real_scalar,
    split_aux,
    undecorated,
)
from adcompiler.api.derivative import Derivative
from adcompiler.driver.edge_calls import Taken, taken
from adcompiler.driver.entry import value_and_cotangents
from adcompiler.driver.options import Options
from adcompiler.driver.shortcuts import OnEdge, Shortcuts
from adcompiler.structures.arguments import Arguments
from adcompiler.tape.muting import muted
from adcompiler.tracebacks import tidied


class Gradient(Derivative):
    """The function that `grad` and `value_and_grad` return."""

    def __init__(
        self, f: Any, argnums: Argnums, has_aux: bool, with_value: bool, options: Options
    ) -> None:
        super().__init__("value_and_grad" if with_value else "grad", f, argnums, options)
        self.has_aux, self.with_value = has_aux, with_value
        self._shortcuts = Shortcuts(self.argnums)

    def scalar_of(self, result: Any) -> Any:
        return real_scalar(split_aux(result)[0] if self.has_aux else result)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            try:
                for shortcut in self._shortcuts.known:
                    if found := shortcut(args, kwargs):
                        result, gradient = found
                        if self.has_aux or not isinstance(result, float):
                            self.scalar_of(result)
                        return self.packed(result, gradient)
                again: Any = contextlib.nullcontext()
            except OnEdge:
                again = muted()  # its warnings have been given
            with again:
                result, gradient = self._result_and_gradient(args, kwargs)
        except BaseException as error:
            tidied(error)
            raise
        return self.packed(result, gradient)

    def packed(self, result: Any, gradient: Any) -> Any:
        """What a call returns, given what the function did."""
        if self.with_value:
            return (tuple(result) if self.has_aux else result), gradient
        return (gradient, result[1]) if self.has_aux else gradient

    def _result_and_gradient(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        positions = positions_in(args, self.argnums)
        arguments, function = Arguments(args, positions), undecorated(self.function)

        def take(given: Arguments) -> Taken[Any]:
            result, cotangents = value_and_cotangents(
                function, given, kwargs, self.options, self.scalar_of, self._shortcuts
            )
            return result, [self.scalar_of(result)], cotangents

        result, cotangents = taken((function, arguments, kwargs, self.options), take)
        return arguments.outside(result), self.structured(None, arguments, cotangents)


def grad(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Callable[..., Any]:
    """A function that gives the gradient of `f`, whose result is a real scalar.

    With `has_aux`, `f` returns `(value, aux)`, and the function gives `(gradient, aux)`.
    """
    return Gradient(f, argnums, has_aux, False, options_for(f, backend, mutation, memory))


def value_and_grad(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Callable[..., Any]:
    """Like `grad`, but the function gives `(value, gradient)`, or `((value, aux), gradient)`."""
    return Gradient(f, argnums, has_aux, True, options_for(f, backend, mutation, memory))
