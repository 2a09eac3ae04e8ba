"""`jacobian`, `value_and_jacobian`, `hessian`, `hvp` and `elementwise_grad`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adcompiler.api.conventions import (
    Argnums,
    options_for,
    positions_in,
    real_scalar,
    split_aux,
    undecorated,
)
from adcompiler.api.derivative import Derivative
from adcompiler.api.gradient import Gradient
from adcompiler.api.nesting import computes_nothing, inner_form_of, outermost
from adcompiler.api.pullback import floats_in_result
from adcompiler.api.seeds import float_leaves, moves, tangents_of, with_floats
from adcompiler.driver.edge_calls import Linearisation, typed_hessian_product
from adcompiler.driver.forward_mode import Call
from adcompiler.driver.options import Options
from adcompiler.errors import MissingRuleError
from adcompiler.runtime.device import is_array, namespace
from adcompiler.structures.arguments import Arguments, Guides
from adcompiler.tape.core import Tape
from adcompiler.tape.walks import Walk

MODES = ("auto", "forward", "reverse")


class Nestable(Derivative):
    """A derivative that computes through the tape of the function that calls it, if any."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return outermost(_take, self, *args, **kwargs)

    def take(self, tape: Tape | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


@inner_form_of(Nestable.__call__)
def _take(tape: Tape | None, derivative: Nestable, /, *args: Any, **kwargs: Any) -> Any:
    return derivative.take(tape, args, kwargs)


class Jacobian(Nestable):
    def __init__(
        self, kind: str, f: Any, argnums: Argnums, options: Options, mode: str, has_aux: bool
    ) -> None:
        if mode not in MODES:
            raise ValueError(f"mode is {mode!r}; use one of {', '.join(map(repr, MODES))}")
        super().__init__(kind, f, argnums, options)
        self.kind, self.mode, self.has_aux = kind, mode, has_aux

    def take(self, tape: Tape | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = Arguments(args, positions_in(args, self.argnums))
        if any(map(np.iscomplexobj, arguments.leaves)):
            raise TypeError(
                f"{self.kind} needs real arguments. Pass the real and imaginary parts apart, or"
                " use ad.jvp or ad.pullback."
            )
        call = undecorated(self.function), arguments, kwargs, self.options
        if self.kind == "hessian":
            run = _of_gradient(tape, call, self.argnums, self.has_aux)
            y, aux = run.result[1], [run.result[0][1]] if self.has_aux else []
        else:
            outputs_of = functools.partial(floats_in_result, self.has_aux)
            run = Linearisation(tape, call, outputs_of, self.mode != "reverse")
            y, *aux = split_aux(run.result) if self.has_aux else (run.result,)
        if y is None:
            raise TypeError("a Jacobian needs a result, not None. Is a `return` missing?")
        blocks = _Blocks(tape, run).by_mode(self.mode)
        found = with_floats(tape, y, [self.structured(tape, arguments, row) for row in blocks])
        y, *aux = (y, *aux) if tape else map(arguments.outside, (y, *aux))
        if self.kind == "value_and_jacobian":
            return ((y, *aux) if aux else y), found
        return (found, *aux) if aux else found


def _of_gradient(tape: Tape | None, call: Call, argnums: Argnums, has_aux: bool) -> Linearisation:
    """Its result is that of `value_and_grad`. The gradient may jump where the value does not."""
    function, arguments, kwargs, options = call
    gradient = Gradient(function, argnums, has_aux, True, options)
    return Linearisation(
        tape,
        (gradient, arguments, kwargs, options),
        lambda result: float_leaves(result[1]),
        walked=True,
        values_of=lambda result: [gradient.scalar_of(result[0])],
        subject=function,
    )


class _Blocks:
    """A Jacobian as a block for each float of the result, and each leaf of the arguments."""

    def __init__(self, tape: Tape | None, run: Linearisation) -> None:
        self.tape, self.run, self.walk = tape, run, Walk(tape)
        self.xs, self.ys = run.arguments.leaves, run.outputs

    def by_mode(self, mode: str) -> list[list[Any]]:
        rows = sum(np.size(y) * (1 + np.iscomplexobj(y)) for y in self.ys)
        if mode == "auto" and self.run.hooks:
            # Only a pullback applies a hook, and that of an inner derivative has done so already.
            mode = "reverse" if 0 in self.run.hooks else "forward"
        if mode == "forward" or (mode == "auto" and sum(map(np.size, self.xs)) <= rows):
            try:
                return self._forward()
            except MissingRuleError:
                if mode == "forward":
                    raise
        return self._reverse()

    def _forward(self) -> list[list[Any]]:
        columns = [
            [self.run.push(self.tape, seeds) for seeds in _units(self.xs, position, 1.0)]
            for position in range(len(self.xs))
        ]
        return [
            [
                self._block([c[i] for c in found], -1, y, x)
                for x, found in zip(self.xs, columns, strict=True)
            ]
            for i, y in enumerate(self.ys)
        ]

    def _reverse(self) -> list[list[Any]]:
        blocks = []
        for position, y in enumerate(self.ys):
            blocks.append(real := self._rows(position, 1.0))
            if np.iscomplexobj(y):
                imaginary = (self.walk.call(np.multiply, 1j, b) for b in self._rows(position, 1j))
                real[:] = (self.walk.call(np.add, *b) for b in zip(real, imaginary, strict=True))
        return blocks

    def _rows(self, position: int, unit: complex) -> list[Any]:
        pull, y = self.run.pull, np.real(self.ys[position])
        rows = [pull(self.tape, seeds) for seeds in _units(self.ys, position, unit)]
        return [self._block([row[i] for row in rows], 0, y, x) for i, x in enumerate(self.xs)]

    def _block(self, parts: list[Any], axis: int, y: Any, x: Any) -> Any:
        """It has the precision of `x`, in either mode."""
        shape, dtype = np.shape(y) + np.shape(x), np.result_type(x, 1j if np.iscomplexobj(y) else 1)
        if not parts:
            return namespace(x).zeros(shape, dtype)
        block = self.walk.call(np.reshape, self.walk.call(np.stack, parts, axis), shape)
        if shape or is_array(x):
            return self.walk.cast(self.walk.beside(block, x), dtype)
        return self.walk.like(block, dtype.type(0) if dtype.kind == "c" else x)


def _units(leaves: list[Any], position: int, unit: complex) -> Iterator[list[Any]]:
    """For each element of one leaf, seeds for all the leaves that are zero but there."""
    leaf = leaves[position]
    for index in np.ndindex(np.shape(leaf)):
        seed = namespace(leaf).zeros(np.shape(leaf), np.result_type(leaf))
        seed[index] = unit
        yield [seed if i == position else None for i in range(len(leaves))]


class HessianProduct(Nestable):
    def take(self, tape: Tape | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) < 2:
            raise TypeError("the function that hvp gives takes (x, v, *rest), by position")
        x, v, *rest = args
        guides = Guides({0: [v]}, lambda _, n, is_taken, t: is_taken or moves(n, is_taken, t[0]))
        arguments, function = Arguments((x, *rest), [0], guides), undecorated(self.function)
        seeds, walk = tangents_of(tape, arguments, [v]), Walk(tape)
        call = function, arguments, kwargs, self.options
        typed = seeds and not tape and typed_hessian_product(call, seeds)
        if typed:
            real_scalar(typed[0])
            return arguments.gradient(0, list(map(walk.like, typed[1], arguments.leaves)))
        seeds, run = walk.copied(seeds), _of_gradient(tape, call, 0, False)
        try:
            found = run.push(tape, seeds)
        except MissingRuleError:
            if run.hooks:
                raise  # a second pullback would apply them again
            found = run.pull(tape, seeds)
        return arguments.gradient(0, found, bool(tape))


class ElementwiseGradient(Nestable):
    def take(self, tape: Tape | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = Arguments(args, positions_in(args, self.argnums))
        call = undecorated(self.function), arguments, kwargs, self.options
        ys = (run := Linearisation(tape, call, _summands)).outputs
        if run.result is None or any(map(np.iscomplexobj, ys)):
            found = "complex. Take its real part, or use ad.pullback." if ys else "None."
            raise TypeError(f"elementwise_grad needs a real result, and this is {found}")
        cotangents = run.pull(tape, list(map(np.ones_like, ys)))
        return self.structured(tape, arguments, cotangents)


def _summands(y: Any) -> list[Any]:
    """The float leaves. A row that is in a list twice counts twice, as in `np.sum`."""
    is_rows = isinstance(y, (list, tuple))
    return [leaf for row in y for leaf in _summands(row)] if is_rows else float_leaves(y)


def jacobian(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    mode: str = "auto",
    has_aux: bool = False,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Callable[..., Any]:
    """A function that gives blocks of shape `y.shape + x.shape`, for the result `y` of `f`.

    They are in the structure of `y`, with that of `x` at each leaf. `f` runs once. `mode` may be
    "forward" or "reverse"; by default it is whichever needs fewer passes.
    """
    return Jacobian(
        "jacobian", f, argnums, options_for(f, backend, mutation, memory), mode, has_aux
    )


def value_and_jacobian(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    mode: str = "auto",
    has_aux: bool = False,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Callable[..., Any]:
    """Like `jacobian`, but the function gives `(y, jacobian)`, or `((y, aux), jacobian)`."""
    options = options_for(f, backend, mutation, memory)
    return Jacobian("value_and_jacobian", f, argnums, options, mode, has_aux)


def hessian(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Callable[..., Any]:
    """The Jacobian of the gradient of `f`. A tuple `argnums` gives every block `H[i][j]`."""
    return Jacobian(
        "hessian", f, argnums, options_for(f, backend, mutation, memory), "auto", has_aux
    )


def hvp(
    f: Callable[..., Any],
    *,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Callable[..., Any]:
    """A function of `(x, v, *rest)` that gives the Hessian of `f(x, *rest)` times `v`."""
    return HessianProduct("hvp", f, 0, options_for(f, backend, mutation, memory))


def elementwise_grad(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Callable[..., Any]:
    """A function that gives the gradient of `sum(f(...))`: each slope of a pointwise function."""
    return ElementwiseGradient(
        "elementwise_grad", f, argnums, options_for(f, backend, mutation, memory)
    )


computes_nothing(jacobian, value_and_jacobian, hessian, hvp, elementwise_grad)
