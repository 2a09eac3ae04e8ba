"""`closure_convert` and `call_opaque`: what a rule needs for a function that takes a callback."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adcompiler.api.gradient import grad
from adcompiler.compiler import running
from adcompiler.compiler.entry import select_for_tape
from adcompiler.compiler.options import Options, resolve_options
from adcompiler.errors import UnsupportedError
from adcompiler.runtime import trees
from adcompiler.runtime.general import opaque, remains
from adcompiler.runtime.general.copies import Copier
from adcompiler.runtime.general.tape import Tape, handles

# A callback that keeps state in an array keeps it in a small one. Larger ones are its data.
_MOST_BYTES_PER_CALL = 1 << 16


def call_opaque(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, run untransformed even where it meets differentiated values.

    The numbers that it returns or leaves behind have no known derivative. It is an error if the
    differentiated result depends on one, unless that went through `stop_gradient`.
    """
    return opaque.as_user(function, args, kwargs)


handles(call_opaque)(remains.call_opaque)


def closure_convert(function: Callable[..., Any]) -> tuple[Converted, list[Any]]:
    """`(converted, leaves)`, where `converted(leaves, *args)` is `function(*args)` as it is now.

    `leaves` are the differentiated floats and arrays that `function` can reach through its closure,
    its globals or the object that it is bound to. In a plain call there are none.
    """
    return _convert(function, lambda value: False, resolve_options(None, None))


@handles(closure_convert)
def _closure_convert(tape: Tape, function: Callable[..., Any]) -> tuple[Converted, list[Any]]:
    options = Options(getattr(tape.compiler, "options").backend, "rewrite")  # noqa: B009
    converted, leaves = _convert(function, tape.node, options)
    if opaque.reaches_active(tape, [converted.function]):
        raise UnsupportedError(
            "a callback reaches a differentiated value through a class, a cache, an iterator or"
            " compiled code",
            "Pass the value as an argument, or keep it in the callback's closure or its object.",
        )
    # Later writes do not reach these copies.
    return converted, [tape.call(np.copy, x) if isinstance(x, np.ndarray) else x for x in leaves]


def _convert(function: Any, is_leaf: Any, options: Options) -> tuple[Converted, list[Any]]:
    leaves, constants = [], []

    def stand_in(leaf: Any) -> Any:
        leaves.append(leaf)
        constants.append(trees.fresh(leaf))
        return constants[-1]

    return Converted(Copier(is_leaf, stand_in, math.inf)(function), constants, options), leaves


class Converted:
    """A function of `(leaves, *args)`. A call sees and changes no state outside itself."""

    def __init__(self, function: Any, constants: list[Any], options: Options) -> None:
        self.function, self.constants, self.options = function, constants, options
        self.positions = {id(leaf): position for position, leaf in enumerate(constants)}
        self.is_typed = True

    def __call__(self, leaves: Sequence[Any], /, *args: Any) -> Any:
        return opaque.as_user(self.bind(leaves), args, {})

    def bind(self, leaves: Sequence[Any]) -> Callable[..., Any]:
        """A function of the other arguments. Its calls share their state, and are faster."""
        positions = self.positions
        copier = Copier(
            lambda value: id(value) in positions,
            lambda value: leaves[positions[id(value)]],
            _MOST_BYTES_PER_CALL,
        )
        return copier(self.function)

    def cotangents(self, dy: Any, *args: Any) -> tuple[list[Any], list[Any]]:
        """For a cotangent of the result, those of the leaves as they were found, and of `args`.

        It is `pullback` for a callback that is pulled back thousands of times. The result must be
        a number, an array or a list of numbers, and `args` must be floats or arrays of them.
        """
        args = tuple(map(trees.fresh, args))
        found = self._typed_cotangents(dy, args) if self.is_typed else None
        if found is None:
            gradient = grad(_weighted_call, backend=self.options.backend)
            found = gradient([*self.constants, *args], self, dy)
        return found[: len(self.constants)], found[len(self.constants) :]

    def _typed_cotangents(self, dy: Any, args: tuple[Any, ...]) -> list[Any] | None:
        leaves = [*self.constants, *args]
        positions = self.positions | {id(x): i for i, x in enumerate(args, len(self.constants))}
        roots = _weighted, (self.function, dy, *args), dict[str, Any]()
        selected = select_for_tape(roots, lambda value: id(value) in positions, self.options)
        if selected is None or selected[0].typed.results.changes:
            self.is_typed = False
            return None
        program, inputs, exports = selected
        for position in program.written:
            kept, inputs[position] = inputs[position], inputs[position].copy()
            if id(kept) in positions:
                positions[id(inputs[position])] = positions[id(kept)]
        try:
            _, cotangents = running.gradient(program, inputs, exports, self.options.backend)
        except Exception:
            return None  # the general path meets the same fault at the user's line, if it is one
        found: list[Any] = [None] * len(leaves)
        for position, d in zip(program.active, cotangents, strict=True):
            found[positions[id(inputs[position])]] = d
        return [_like(d, leaf) for d, leaf in zip(found, leaves, strict=True)]


def _like(d: Any, leaf: Any) -> Any:
    if d is None:
        return np.zeros_like(leaf)
    return d if np.shape(d) == np.shape(leaf) else np.broadcast_to(d, np.shape(leaf))


@handles(Converted.__call__)
def _call_converted(tape: Tape, converted: Converted, leaves: Any, /, *args: Any) -> Any:
    return tape.call(converted.bind(leaves), *args)


def _weighted(function: Any, dy: Any, /, *args: Any) -> Any:
    return np.real(np.vdot(dy, np.asarray(function(*args))))


def _weighted_call(leaves: list[Any], converted: Converted, dy: Any) -> Any:
    count = len(converted.constants)
    return np.real(np.vdot(dy, np.asarray(converted(leaves[:count], *leaves[count:]))))
