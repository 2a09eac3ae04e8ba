"""`closure_convert` and `call_opaque`: what a rule needs for a function that takes a callback."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adcompiler.api.gradient import grad
from adcompiler.driver.callback_pullbacks import CallbackPullback, Recorded, is_varied
from adcompiler.driver.general_forms import TapeCompiler
from adcompiler.driver.options import Options, resolve_options
from adcompiler.driver.surroundings import MOST_BYTES_PER_CALL, Surroundings
from adcompiler.driver.switches import Watcher
from adcompiler.errors import UnsupportedError
from adcompiler.runtime.device import is_array
from adcompiler.runtime.frames import HEADROOM, as_user
from adcompiler.structures import trees
from adcompiler.tape import journal, remains
from adcompiler.tape.copies import Copier
from adcompiler.tape.core import Tape, handles
from adcompiler.tape.reach import reaches_active


def call_opaque(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, run untransformed even where it meets differentiated values.

    The numbers that it returns or leaves behind have no known derivative. It is an error if the
    differentiated result depends on one, unless that went through `stop_gradient`.
    """
    return as_user(function, args, kwargs)


handles(call_opaque)(remains.call_opaque)


def closure_convert(function: Callable[..., Any]) -> tuple[Converted, list[Any]]:
    """`(converted, leaves)`, where `converted(leaves, *args)` is `function(*args)` as it is now.

    `leaves` are the differentiated floats and arrays that `function` can reach through its closure,
    its globals or the object that it is bound to. In a plain call there are none.
    """
    return _convert(function, lambda value: False, resolve_options(None, None, None))


@handles(closure_convert)
def _closure_convert(tape: Tape, function: Callable[..., Any]) -> tuple[Converted, list[Any]]:
    options = Options(getattr(tape.compiler, "options").backend, "rewrite")  # noqa: B009
    converted, leaves = _convert(function, tape.node, options)
    if reaches_active(tape, [converted.surroundings.copy]):
        raise UnsupportedError(
            "a callback reaches a differentiated value through a class, a cache, an iterator or"
            " compiled code",
            "Pass the value as an argument, or keep it in the callback's closure or its object.",
        )
    # Later writes do not reach these copies.
    return converted, [tape.call(np.copy, x) if is_array(x) else x for x in leaves]


def _convert(function: Any, is_leaf: Any, options: Options) -> tuple[Converted, list[Any]]:
    found: dict[int, tuple[Any, Any]] = {}

    def stand_in(leaf: Any) -> Any:
        return found.setdefault(id(leaf), (leaf, trees.fresh(leaf)))[1]

    surroundings = Surroundings(function, lambda kept: Copier(is_leaf, stand_in, math.inf, kept))
    constants = [constant for _, constant in found.values()]
    return Converted(surroundings, constants, options), [leaf for leaf, _ in found.values()]


class Converted:
    """A function of `(leaves, *args)`. A call sees and changes no state outside itself."""

    def __init__(self, surroundings: Surroundings, constants: list[Any], options: Options) -> None:
        self.surroundings, self.constants, self.options = surroundings, constants, options
        self.positions = {id(leaf): position for position, leaf in enumerate(constants)}
        self.pullbacks: dict[Any, CallbackPullback] = {}

    def __call__(self, leaves: Sequence[Any], /, *args: Any) -> Any:
        if self.surroundings.is_loud:  # the tape sees each call, and refuses one with an effect
            with HEADROOM:
                return _call_converted(Tape(TapeCompiler(self.options), True), self, leaves, *args)
        with self.surroundings.unseen():
            return as_user(self.bind(leaves), args, {})

    def bind(self, leaves: Sequence[Any]) -> Callable[..., Any]:
        """A faster function of the other arguments, for use inside `surroundings.unseen()`.

        Its calls share their state.
        """
        positions = self.positions
        copier = Copier(
            lambda value: id(value) in positions,
            lambda value: leaves[positions[id(value)]],
            MOST_BYTES_PER_CALL,
            self.surroundings.kept,
        )
        return copier(self.surroundings.copy)

    def gradient(self, dy: Any, *args: Any) -> np.ndarray:
        """For a cotangent of the result, those of the arrays in `args` and of the leaves, joined.

        It is `pullback` for a callback that is pulled back thousands of times, at the leaves as
        they were found. The result is a number, an array or a list of numbers.
        """
        if not self.surroundings.is_open():
            with self.surroundings.unseen():
                return self.gradient(dy, *args)
        signature = tuple([(x.shape, x.dtype) if type(x) is np.ndarray else type(x) for x in args])
        if (pullback := self.pullbacks.get(signature)) is None:
            with self.surroundings.unseen():  # earlier calls may have filled a memo
                function = self.surroundings.copy
                pullback = CallbackPullback(function, self.constants, args, self.options)
            self.pullbacks[signature] = pullback
        found = pullback.typed(dy, args) if pullback.program else None
        if found is None:
            leaves = trees.stop_gradient([*filter(is_varied, args), *self.constants])
            parts = grad(_weighted, backend=self.options.backend)(leaves, self, dy, args)
            found = pullback.layout.joined(parts)
        return found

    def compiled(self, driver: Callable[..., Any], *args: np.ndarray) -> Recorded | None:
        """`driver(function, *args)` as machine code, or None. Call it in `surroundings.unseen()`.

        Its array result comes with a pullback, which gives a vector like that of `gradient`.
        """
        function = functools.partial(driver, self.surroundings.copy)
        options = self.options._replace(backend="native")
        return CallbackPullback(function, self.constants, args, options).recorded(args)


def _weighted(leaves: list[Any], converted: Converted, dy: Any, args: tuple[Any, ...]) -> Any:
    rest = iter(leaves)
    given = [next(rest) if is_varied(x) else x for x in args]
    return np.real(np.vdot(dy, converted(list(rest), *given)))


@handles(Converted.__call__)
def _call_converted(tape: Tape, converted: Converted, leaves: Any, /, *args: Any) -> Any:
    surroundings = converted.surroundings
    with surroundings.unseen(tape.call), journal.unseen(tape, surroundings.shared):
        return tape.call(converted.bind(leaves), *args)


def show_switches(converted: Converted, leaves: Any, /, *args: Any) -> None:
    """Let a solver around this one see the comparisons that this one's callback makes."""


@handles(show_switches)
def _show_switches(tape: Tape, converted: Converted, leaves: Any, /, *args: Any) -> None:
    if isinstance(tape, Watcher):
        _call_converted(tape, converted, leaves, *args)
