"""A call and its derivatives as steps from arrays to arrays, which is what a framework records.

The derivative of a step is again a step, so a framework can take any order in either mode.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adcompiler.api.forward import jvp
from adcompiler.api.gradient import value_and_grad
from adcompiler.api.pullback import pullback
from adcompiler.driver.entry import location_of
from adcompiler.driver.options import Options
from adcompiler.errors import UnsupportedError
from adcompiler.structures import trees

Arrays = Sequence[Any]
Positions = tuple[int, ...]


class Hole(NamedTuple):
    """Where the array of this number goes."""

    number: int


def _parts_of(tree: Any) -> dict[Any, Any] | None:
    is_record = dataclasses.is_dataclass(tree) and not isinstance(tree, type)
    return trees.children(tree) if is_record or isinstance(tree, (tuple, list, dict)) else None


def emptied(tree: Any, is_array: Callable[[Any], bool], arrays: list[Any]) -> Any:
    """`tree` with a `Hole` for each array, which is appended. What holds none stays itself."""
    if is_array(tree):
        arrays.append(tree)
        return Hole(len(arrays) - 1)
    before = len(arrays)
    parts = {key: emptied(part, is_array, arrays) for key, part in (_parts_of(tree) or {}).items()}
    return tree if len(arrays) == before else _Holder(tree, parts)


class _Holder:
    def __init__(self, tree: Any, parts: dict[Any, Any]) -> None:
        self.kind, self.parts = type(tree), parts
        self.like = None if self.kind in (tuple, list, dict) else trees.assemble(tree, parts)


def filled(form: Any, arrays: Arrays) -> Any:
    """The reverse of `emptied`. Typed code can follow it for tuples, lists and dicts."""
    if isinstance(form, Hole):
        return arrays[form.number]
    if not isinstance(form, _Holder):
        return form
    parts = {key: filled(part, arrays) for key, part in form.parts.items()}
    if form.kind is dict:
        return parts
    if form.kind is tuple:
        return tuple(parts.values())
    return list(parts.values()) if form.kind is list else trees.assemble(form.like, parts)


def _picked(form: Any, tree: Any) -> list[Any]:
    """The parts of `tree` that stand where `form` has holes."""
    if isinstance(form, Hole):
        return [tree]
    if not isinstance(form, _Holder):
        return []
    parts = tree if form.like is None else trees.children(tree)
    return [x for key, part in form.parts.items() for x in _picked(part, parts[key])]  # type: ignore[index]


def outline(form: Any) -> Any:
    """A key for all that may decide the shapes of a call's results, but for its holes."""
    if isinstance(form, _Holder):
        return form.kind, *[(key, outline(part)) for key, part in form.parts.items()]
    if isinstance(form, np.ndarray):
        return form.shape, form.dtype, None if form.dtype.kind in "fc" else hash(form.tobytes())
    if (parts := _parts_of(form)) is not None:
        return type(form), *[(key, outline(part)) for key, part in parts.items()]
    return form if isinstance(form, (int, str)) else type(form) if _is_number(form) else id(form)


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, complex, np.number, np.bool_, np.ndarray))


def as_argument(array: np.ndarray) -> Any:
    """A copy, which the function may write to. An array with no axes becomes a number."""
    return array.copy() if array.ndim else array[()]


class Step:
    """`function(*arrays)` is differentiable. `outputs` finds the arrays in its result."""

    function: Callable[..., Any]
    options: Options

    def outputs(self, result: Any) -> list[Any]:
        return list(result)

    def shaped(self, outputs: Arrays) -> Any:
        return list(outputs)

    def __call__(self, arrays: Arrays) -> list[Any]:
        return self.outputs(self.function(*arrays))

    @property
    def settings(self) -> dict[str, Any]:
        options = self.options
        return {"backend": options.backend, "mutation": options.mutation, "memory": options.memory}

    def recorded(self, arrays: Arrays, moving: Positions) -> tuple[list[Any], Callable[..., Any]]:
        """The outputs, and a function from their cotangents to those of the `moving` arrays."""
        result, back = pullback(self.function, *arrays, argnums=moving, **self.settings)

        def pull(cotangents: Arrays) -> list[Any]:
            found = back(self.shaped(cotangents))
            return [found[position] for position in moving]

        return self.outputs(result), pull


def _called(f: Callable[..., Any], form: Any, *arrays: Any) -> Any:
    args, kwargs = filled(form, arrays)
    return f(*args, **kwargs)


class Call(Step):
    """`form` is that of `(args, kwargs)`. `result` is that of the result, once it is known."""

    def __init__(self, f: Callable[..., Any], form: Any, options: Options) -> None:
        self.f, self.options, self.function = f, options, functools.partial(_called, f, form)
        self.result: Any = None

    def __repr__(self) -> str:
        return str(getattr(self.f, "__name__", type(self.f).__name__))

    def outputs(self, result: Any) -> list[Any]:
        if self.result is None:
            found: list[Any] = []
            self.result = emptied(result, _is_number, found)
            self._check(result, found)
        return _picked(self.result, result)

    def _check(self, result: Any, found: list[Any]) -> None:
        if not found or sum(map(trees.is_float_leaf, found)) < sum(
            map(trees.is_float_leaf, trees.leaves(result))
        ):
            raise TypeError(
                f"{self!r} returned a {type(result).__name__}. Return numbers and NumPy arrays, or"
                " tuples, lists, dicts and dataclasses of them."
            )

    def shaped(self, outputs: Arrays) -> Any:
        return filled(self.result, outputs)

    def require_pure(self, arrays: Arrays, outputs: Arrays) -> None:
        """Before a derivative that runs the function again. `arrays` are copies."""
        for again, first in zip(self(arrays), outputs, strict=True):
            size = np.max(np.abs(first * 1.0), initial=0, where=np.isfinite(first))
            if not np.allclose(again, first, 0, 1e-4 * size, equal_nan=True):
                raise UnsupportedError(
                    "this function is run again for its derivative, and gave another value",
                    "Draw random numbers outside it, or from a seed that is passed in.",
                    [location_of(self.f)],
                )


class Derived(Step):
    """Its first `count` arrays are those of `step`, of which some are `moving`."""

    def __init__(self, step: Step, count: int, moving: Positions) -> None:
        self.step, self.count, self.moving, self.options = step, count, moving, step.options

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.step!r})"


class Tangents(Derived):
    """From the tangents of the moving arrays, those of the outputs that are floats."""

    def function(self, *arrays: Any) -> list[Any]:
        given = dict(zip(self.moving, arrays[self.count :], strict=True))
        tangents = [given.get(position) for position in range(self.count)]
        moved = jvp(self.step.function, arrays[: self.count], tangents, **self.settings)[1]
        return [t for t in self.step.outputs(moved) if t is not None]


class Cotangents(Derived):
    """From the cotangents of the outputs that `are_floats`, those of the moving arrays."""

    def __init__(
        self, step: Step, count: int, moving: Positions, are_floats: Sequence[bool]
    ) -> None:
        super().__init__(step, count, moving)
        self.are_floats = are_floats

    def spread(self, cotangents: Arrays) -> list[Any]:
        given = iter(cotangents)
        return [next(given) if is_float else None for is_float in self.are_floats]

    def function(self, *arrays: Any) -> list[Any]:
        pull = self.step.recorded(arrays[: self.count], self.moving)[1]
        found: list[Any] = pull(self.spread(arrays[self.count :]))
        return found


class ValueAndGradient(Derived):
    """For a call whose result is one real number."""

    def __init__(self, step: Step, count: int, moving: Positions) -> None:
        super().__init__(step, count, moving)
        self.gradient = value_and_grad(step.function, moving, **self.settings)

    def function(self, *arrays: Any) -> list[Any]:
        value, gradients = self.gradient(*arrays)
        return [value, *gradients]
