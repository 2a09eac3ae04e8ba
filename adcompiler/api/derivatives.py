"""`grad`, `value_and_grad` and `pullback`."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from adcompiler.compiler.entry import record_call, value_and_cotangents
from adcompiler.compiler.options import Options, resolve_options
from adcompiler.runtime import trees
from adcompiler.runtime.arguments import Arguments
from adcompiler.runtime.registry import Wrapper

Argnums = int | Sequence[int]


def options_for(f: Any, backend: str | None, mutation: str | None) -> Options:
    """The options given, or else those of `f`'s decorator, or else the defaults."""
    if not callable(f):
        raise TypeError(f"expected a function to differentiate, not {type(f).__name__}")
    if isinstance(f, Wrapper):
        backend = f.backend if backend is None else backend
        mutation = f.mutation if mutation is None else mutation
    return resolve_options(backend, mutation)


def undecorated(f: Any) -> Any:
    return f.__wrapped__ if isinstance(f, Wrapper) else f


def checked_argnums(argnums: Argnums) -> int | tuple[int, ...]:
    try:
        if isinstance(argnums, (tuple, list, range)):
            return tuple(map(operator.index, argnums))
        return operator.index(argnums)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"argnums is {argnums!r}; give an int or a tuple of ints") from None


def positions_in(args: tuple[Any, ...], argnums: int | tuple[int, ...]) -> list[int]:
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    for number in numbers:
        if not -len(args) <= number < len(args):
            raise TypeError(
                f"argnums names argument {number}, but the call has {len(args)} positional"
                " arguments. Pass differentiated arguments by position."
            )
    return [number % len(args) for number in numbers]


def split_aux(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise TypeError(
            f"with has_aux=True the function must return (value, aux), not {_described(result)}"
        )
    return result[0], result[1]


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with shape {value.shape}"
    return "None" if value is None else f"a value of type {type(value).__name__}"


def _real_scalar(value: Any) -> Any:
    if isinstance(value, (float, int, np.floating, np.integer, np.bool_)):
        return value
    if isinstance(value, np.ndarray) and not value.ndim and value.dtype.kind in "biuf":
        return value
    if value is None:
        remedy = "Is a `return` missing?"
    elif isinstance(value, (tuple, list)):
        remedy = "Use has_aux=True to return (value, aux), or ad.pullback for several results."
    elif trees.is_float_leaf(value) and not np.ndim(value):
        remedy = "Take its real part or its absolute value, or use ad.pullback."
    else:
        remedy = "Reduce it to one number, such as with np.sum, or use ad.pullback."
    raise TypeError(f"a gradient needs a real scalar result, not {_described(value)}. {remedy}")


class Gradient:
    """The function that `grad` and `value_and_grad` return."""

    def __init__(
        self, f: Any, argnums: Argnums, has_aux: bool, with_value: bool, options: Options
    ) -> None:
        self.function, self.argnums, self.options = f, checked_argnums(argnums), options
        self.has_aux, self.with_value = has_aux, with_value
        kind = "value_and_grad" if with_value else "grad"
        self.__name__ = f"{kind}({getattr(f, '__name__', type(f).__name__)})"

    def __repr__(self) -> str:
        return f"<adcompiler {self.__name__}>"

    def _scalar_of(self, result: Any) -> Any:
        return _real_scalar(split_aux(result)[0] if self.has_aux else result)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        positions = positions_in(args, self.argnums)
        arguments = Arguments(args, positions)
        result, cotangents = value_and_cotangents(
            undecorated(self.function), arguments, kwargs, self.options, self._scalar_of
        )
        if isinstance(self.argnums, int):
            gradient = arguments.gradient(positions[0], cotangents)
        else:
            gradient = tuple(
                arguments.gradient(position, _unshared(cotangents, position in positions[:i]))
                for i, position in enumerate(positions)
            )
        if self.with_value:
            return (tuple(result) if self.has_aux else result), gradient
        return (gradient, result[1]) if self.has_aux else gradient


def _unshared(cotangents: list[Any], used_before: bool) -> list[Any]:
    return list(map(trees.fresh, cotangents)) if used_before else cotangents


def grad(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    backend: str | None = None,
    mutation: str | None = None,
) -> Callable[..., Any]:
    """A function that gives the gradient of `f`, whose result is a real scalar.

    With `has_aux`, `f` returns `(value, aux)`, and the function gives `(gradient, aux)`.
    """
    return Gradient(f, argnums, has_aux, False, options_for(f, backend, mutation))


def value_and_grad(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    backend: str | None = None,
    mutation: str | None = None,
) -> Callable[..., Any]:
    """Like `grad`, but the function gives `(value, gradient)`, or `((value, aux), gradient)`."""
    return Gradient(f, argnums, has_aux, True, options_for(f, backend, mutation))


def pullback(
    f: Callable[..., Any],
    *args: Any,
    argnums: Argnums | None = None,
    has_aux: bool = False,
    kwargs: dict[str, Any] | None = None,
    backend: str | None = None,
    mutation: str | None = None,
) -> tuple[Any, ...]:
    """Call `f`, and return `(y, back)`, or with `has_aux`, `(y, back, aux)`.

    `back(dy)` takes one cotangent with the structure of `y`, and returns a tuple with an entry
    for each argument: None for those that are not differentiated. By default, all that hold
    floats are.
    """
    options = options_for(f, backend, mutation)
    if argnums is None:
        argnums = [
            i for i, arg in enumerate(args) if any(map(trees.is_float_leaf, trees.leaves(arg)))
        ]
        if not argnums:
            raise TypeError("no argument holds a float. Pass floats, or name one with argnums=.")
    positions = positions_in(args, checked_argnums(argnums))
    arguments = Arguments(args, positions)
    recording = record_call(undecorated(f), arguments, kwargs or {}, options)
    y, *aux = split_aux(recording.result) if has_aux else (recording.result,)
    # The structure is copied, since the caller may change the result.
    like = trees.rebuild(y, lambda leaf: leaf)
    nodes = recording.nodes([leaf for leaf, _ in _paired(like, None, "y")])
    lock = threading.Lock()

    def back(*cotangent: Any) -> tuple[Any, ...]:
        if len(cotangent) != 1:
            raise TypeError("back takes one cotangent with the structure of y: back(dy), no *")
        seeds = [d for _, d in _paired(like, cotangent[0], "y")]
        with lock:
            cotangents = recording.pull(nodes, seeds)
        return tuple(
            arguments.gradient(i, cotangents) if i in positions else None for i in range(len(args))
        )

    return y, back, *aux


def _paired(y: Any, dy: Any, path: str, enclosing: tuple[int, ...] = ()) -> Iterator[Any]:
    """Each float leaf of `y` with its cotangent, or with None where that is zero."""
    if trees.is_float_leaf(y):
        if dy is not None:
            dy = np.array(dy)
            if dy.dtype.kind not in "biufc":
                raise TypeError(f"the cotangent of {path} must be a number or an array")
            if dy.shape != np.shape(y):
                shapes = f"has shape {dy.shape}, but {path} has shape {np.shape(y)}"
                raise ValueError(f"the cotangent of {path} {shapes}. Give it the same.")
        yield y, dy
        return
    parts = trees.children(y)
    if id(y) in enclosing or not parts or not any(map(trees.is_float_leaf, trees.leaves(y))):
        return
    if dy is not None and not trees.same_keys(dy, parts):
        is_rows = isinstance(dy, np.ndarray) and dy.ndim and list(parts) == list(range(len(dy)))
        if not is_rows:
            raise ValueError(
                f"the cotangent of {path} must have its structure: a {type(y).__name__} with the"
                f" parts {list(parts)}. Use None for a part whose cotangent is zero."
            )
    for key, item in parts.items():
        d_item = None if dy is None else trees.child(dy, key, y)
        yield from _paired(item, d_item, f"{path}[{key!r}]", (*enclosing, id(y)))
