"""What all derivatives take alike: options, `argnums`, and results with `aux`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from adcompiler.driver.options import Options, resolve_options
from adcompiler.runtime.device import is_array
from adcompiler.runtime.registry import Wrapper
from adcompiler.structures import stand_ins, trees

Argnums = int | Sequence[int]


def options_for(f: Any, backend: str | None, mutation: str | None, memory: float | None) -> Options:
    """The options given, or else those of `f`'s decorator, or else the defaults."""
    if not callable(f):
        raise TypeError(f"expected a function to differentiate, not {type(f).__name__}")
    if isinstance(f, Wrapper):
        backend = f.backend if backend is None else backend
        mutation = f.mutation if mutation is None else mutation
        memory = f.memory if memory is None else memory
    return resolve_options(backend, mutation, memory)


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
                f"argnums names argument {number}, but the call has {len(args)} by position."
                " Count from 0, and pass differentiated arguments by position."
            )
    return [number % len(args) for number in numbers]


def split_aux(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise TypeError(
            f"with has_aux=True the function must return (value, aux), not {_described(result)}"
        )
    return result[0], result[1]


def _described(value: Any) -> str:
    if is_array(value):
        return f"an array of {value.dtype} with shape {value.shape}"
    return "None" if value is None else f"a value of type {type(value).__name__}"


def real_scalar(value: Any) -> Any:
    if type(value) in stand_ins.STAND_INS:
        value = stand_ins.taken_apart(value)[1]
    if isinstance(value, (float, int, np.floating, np.integer, np.bool_)):
        return value
    if is_array(value) and not value.ndim and value.dtype.kind in "biuf":
        return value
    if value is None:
        remedy = "Is a `return` missing?"
    elif isinstance(value, (tuple, list)):
        remedy = "Use has_aux=True to return (value, aux), or ad.pullback for several results."
    elif not trees.is_float_leaf(value) and not is_array(value):
        remedy = "Return one number, or use ad.pullback for a structure."
    elif trees.is_float_leaf(value) and not np.ndim(value):
        remedy = "Take its real part or its absolute value, or use ad.pullback."
    else:
        remedy = "Reduce it to one number, such as with np.sum, or use ad.jacobian."
    raise TypeError(f"a gradient needs a real scalar result, not {_described(value)}. {remedy}")
