"""Calls with `out=`, and a ufunc's `where=`: the call without them, and then a write."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from adcompiler.runtime.annotations import signature_of
from adcompiler.runtime.device import is_array
from adcompiler.runtime.mirrors import original_of
from adcompiler.tape import arrays, opaque
from adcompiler.tape.core import Tape
from adcompiler.tape.reach import reaches_active

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

# Compiled functions, whose signatures only some versions of NumPy give.
_PARAMETERS: dict[Any, str] = {
    np.dot: "a b out",
    np.concatenate: "arrays axis out",
    np.ndarray.dot: "a b out",
    np.ndarray.clip: "a min max out",
    np.ndarray.take: "a indices axis out mode",
    np.ndarray.trace: "a offset axis1 axis2 dtype out",
    np.ndarray.round: "a decimals out",
    **dict.fromkeys((np.ndarray.cumsum, np.ndarray.cumprod), "a axis dtype out"),
    **dict.fromkeys((np.ndarray.max, np.ndarray.min), "a axis out keepdims initial where"),
    **dict.fromkeys((np.ndarray.var, np.ndarray.std), "a axis dtype out ddof keepdims"),
    **dict.fromkeys(
        (np.ndarray.sum, np.ndarray.prod, np.ndarray.mean),
        "a axis dtype out keepdims initial where",
    ),
}
_UFUNC_METHODS = {
    "reduce": "array axis dtype out keepdims initial where",
    "accumulate": "array axis dtype out",
    "reduceat": "array indices axis dtype out",
}


@functools.lru_cache(maxsize=4096)
def _positional_names(function: Any) -> list[str]:
    original = original_of(function)
    if isinstance(getattr(original, "__self__", None), np.ufunc):
        return _UFUNC_METHODS.get(original.__name__, "").split()
    if original in _PARAMETERS:
        return _PARAMETERS[original].split()
    try:
        parameters = signature_of(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]


@functools.lru_cache(maxsize=4096)
def most_inputs(function: Any) -> int:
    """How many positional arguments a call may have, with none of them its `out`."""
    if isinstance(function, np.ufunc):
        return function.nin
    names = _positional_names(function)
    return names.index("out") if "out" in names else sys.maxsize


def out_by_name(function: Any, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """The same arguments, with `out` and those after it as keywords."""
    if isinstance(ufunc := original_of(function), np.ufunc):
        if outs := args[ufunc.nin :]:
            return args[: ufunc.nin], {**kwargs, "out": outs if outs[1:] else outs[0]}
    elif "out" in (names := _positional_names(function))[: len(args)] and len(args) <= len(names):
        at = names.index("out")
        return args[:at], {**kwargs, **dict(zip(names[at:], args[at:], strict=False))}
    return args, dict(kwargs)


def apply_into(tape: Tape, function: Any, args: Args, kwargs: Kwargs) -> Any:
    given = kwargs.pop("out")
    outs = given if isinstance(given, tuple) else (given,)
    if not reaches_active(tape, (*args, *outs, *kwargs.values())):
        return opaque.run_untouched(tape, function, args, {**kwargs, "out": given})
    # The library's own call, on scratch arrays, raises what the plain call would.
    scratch = tuple(out.copy() if is_array(out) else out for out in outs)
    function(*args, **kwargs, out=scratch if isinstance(given, tuple) else scratch[0])
    written = [out for out in outs if is_array(out)]
    index: Any = ...
    if isinstance(original_of(function), np.ufunc) and written:
        if kwargs.get("dtype") is None:
            kwargs.pop("casting", None)  # it concerned only `out`
        if (where := kwargs.pop("where", True)) is not True:
            index = np.broadcast_to(np.asarray(where, bool), written[0].shape)
            args = tuple(_selected(tape, arg, index) for arg in args)
    with np.errstate(all="ignore"):
        result = tape.call(function, *args, **kwargs)
    filled = []
    for out, own, part in zip(outs, scratch, result if len(outs) > 1 else (result,), strict=True):
        if is_array(out):
            arrays.write(tape, out, index, part)
            out[index] = own[index]  # the library may work in the precision of `out`
        filled.append(tape.call(np.asarray, part) if out is ... else part if out is None else out)
    return tuple(filled) if len(outs) > 1 else filled[0]


def _selected(tape: Tape, operand: Any, mask: np.ndarray) -> Any:
    if not np.ndim(operand):
        return operand
    return arrays.read(tape, np.broadcast_to(tape.call(np.asarray, operand), mask.shape), mask)
