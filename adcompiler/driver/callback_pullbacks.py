"""The pullback of a solver's callback, which is taken thousands of times at the same leaves."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.driver.entry import select_for_tape
from adcompiler.driver.fallback import Stopped, attempted
from adcompiler.driver.options import Options
from adcompiler.driver.running import Run, can_write
from adcompiler.runtime.support import may_have_nan
from adcompiler.structures import trees
from adcompiler.structures.vectors import Layout

Recorded = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray | None]]


def is_varied(argument: Any) -> bool:
    """Whether an argument of a callback has a cotangent."""
    return type(argument) is np.ndarray


def _as_array(function: Any, /, *args: Any) -> Any:
    return np.asarray(function(*args))


class CallbackPullback:
    """A callback's typed program, if it has one. Only `args` change, so it needs no guard."""

    def __init__(
        self, function: Any, constants: list[Any], args: tuple[Any, ...], options: Options
    ) -> None:
        args = tuple(map(trees.fresh, args))
        leaves = [*filter(is_varied, args), *constants]
        self.layout, active = Layout(leaves), set(map(id, leaves))
        self.program: Any = None
        roots = _as_array, (function, *args), dict[str, Any]()
        selected = select_for_tape(roots, lambda value: id(value) in active, options)
        if selected is None or selected[0].varying[:1] != (0,) or not can_write(*selected[:2]):
            return
        if selected[0].on_device or selected[0].effects is not None:
            return
        self.program, self.inputs, _ = program, inputs, _ = selected
        # Without a loop, a callback is too short to repay the way into machine code.
        self.backend = options.backend if program.has_loops else "numpy"
        places = {id(value): position for position, value in enumerate(inputs)}
        self.places = [(places[id(x)], k) for k, x in enumerate(args) if id(x) in places]
        order = {id(inputs[position]): k for k, position in enumerate(program.active)}
        self.order = [order.get(id(leaf), -1) for leaf in leaves]
        is_straight = not (program.has_loops or program.written)
        self.is_simple = is_straight and program.count == 1 and len(program.active) > 1

    def _inputs(self, args: tuple[Any, ...]) -> list[Any]:
        inputs: list[Any] = self.inputs.copy()
        for position, k in self.places:
            inputs[position] = args[k]
        return inputs

    def recorded(self, args: tuple[Any, ...]) -> Recorded | None:
        """The value, and a pullback for one use. That gives None in place of a NaN."""
        if not self.program or isinstance(
            run := attempted(self._forward, self._inputs(args)), Stopped
        ):
            return None
        y, pull = run

        def joined(dy: np.ndarray) -> np.ndarray | None:
            if isinstance(parts := attempted(pull, dy), Stopped):
                return None
            found = self.layout.joined([(*parts, None)[k] for k in self.order])
            return None if may_have_nan(found) else found

        return y, joined

    def typed(self, dy: Any, args: tuple[Any, ...]) -> np.ndarray | None:
        if isinstance(parts := attempted(self._cotangents, self._inputs(args), dy), Stopped):
            return None
        found = self.layout.joined([parts[k] for k in self.order])
        if self.program.careful or not may_have_nan(found):
            return found
        self.program.careful = True
        return self.typed(dy, args)

    def _cotangents(self, inputs: list[Any], dy: Any) -> tuple[Any, ...]:
        y, pull = self._forward(inputs)
        if type(dy) is not np.ndarray or dy.dtype != y.dtype or dy.shape != y.shape:
            dy = np.asarray(dy if y.dtype.kind == "c" else dy.real, y.dtype).reshape(y.shape)[()]
        return *pull(dy), None

    def _forward(self, inputs: list[Any]) -> tuple[Any, Callable[[Any], Any]]:
        program = self.program
        if not self.is_simple:
            run = Run(program, inputs, program.written, (0,), program.careful, self.backend)
            return run.outputs[0], run.pull
        code = program.code((0,), program.careful, "numpy")  # a `Run` takes as long as such code
        y, saved = code.forward(*inputs)
        return y, functools.partial(code.pullback, saved)
