"""The compiled parts that hold a table's arrays, ask about types, or call back into Python."""

import operator
from typing import Any

import numpy as np
from pandas import Flags
from pandas._libs import internals, lib, ops_dispatch, properties

from adcompiler import stop_gradient

from ..helpers import UNCOVERED, followed_as, handles, moves, without_numbers
from .kernels import are_floats, present, starting_with

_ASKING = """
    infer_dtype has_infs has_only_ints_or_nan is_scalar is_iterator is_list_like is_all_arraylike
    dtypes_all_equal array_equivalent_object
"""
moves(*present("_libs.lib", _ASKING), *starting_with("_libs.lib", "is_"))
moves(*present("_libs.missing", "checknull isnaobj is_matching_na is_numeric_na"))
moves(*starting_with("_libs.internals", "get_", "update_", "slice_len"))
without_numbers(internals.BlockPlacement, internals.BlockValuesRefs, Flags)
moves(internals.BlockPlacement, internals.BlockValuesRefs)
for _holder in ("Block", "SharedBlock", "NumpyBlock", "BlockManager", "BlockValuesRefs"):
    for _class in present("_libs.internals", _holder):
        moves(*[member for member in vars(_class).values() if callable(member)], _class.__new__)
moves(properties.AxisProperty.__get__, properties.AxisProperty.__set__)


@handles(properties.CachedProperty.__get__)
def _(tape: Any, descriptor: Any, owner: Any, kind: Any = None) -> Any:
    if owner is None:
        return descriptor
    if getattr(owner, "_cache", None) is None:
        owner._cache = {}
    name = descriptor.fget.__name__
    if name not in owner._cache:
        owner._cache[name] = tape.call(descriptor.fget, owner)
    return owner._cache[name]


class _Operand:
    """It answers any special method with that method's name and arguments."""

    def __getattr__(self, name: str) -> Any:
        return lambda *args: (name, args)


@handles(ops_dispatch.maybe_dispatch_ufunc_to_dunder_op)
def _(tape: Any, table: Any, ufunc: Any, method: str, /, *inputs: Any, **named: Any) -> Any:
    mark = _Operand()
    marked = [mark if operand is table else operand for operand in inputs]
    found = ops_dispatch.maybe_dispatch_ufunc_to_dunder_op(mark, ufunc, method, *marked, **named)
    if found is NotImplemented or not hasattr(table, found[0]):
        return NotImplemented
    others = [table if operand is mark else operand for operand in found[1]]
    return tape.call(tape.call(getattr, table, found[0]), *others)


@handles(lib.item_from_zerodim)
def _(tape: Any, value: Any) -> Any:
    is_scalar = type(value) is np.ndarray and not value.ndim
    return tape.call(operator.getitem, value, ()) if is_scalar else value


@followed_as(*present("_libs.algos", "ensure_float64"))
def _(kernel: Any, values: Any, copy: bool = True) -> Any:
    return np.asarray(values, np.float64)


@followed_as(*present("_libs.algos", "ensure_object"))
def _(kernel: Any, values: Any) -> Any:
    return np.asarray(values, object)


@followed_as(lib.maybe_convert_objects)
def _(kernel: Any, objects: Any, **options: Any) -> Any:
    constants = np.empty(len(objects), object)
    for i, item in enumerate(objects.tolist()):
        constants[i] = (
            stop_gradient(item) if isinstance(item, (float, complex, np.inexact)) else item
        )
    plain = _without_floats(kernel, constants, options)
    if type(plain) is not np.ndarray:
        return UNCOVERED
    return objects if plain.dtype == object else objects.astype(plain.dtype)


def _without_floats(kernel: Any, objects: Any, options: Any) -> Any:
    return kernel(objects, **options)


moves(_without_floats)  # only the dtype of its result is used


@followed_as(lib.map_infer)
def _(kernel: Any, values: Any, f: Any, convert: bool = True, ignore_na: bool = False) -> Any:
    if ignore_na:
        return UNCOVERED
    results = np.empty(len(values), object)
    for i, item in enumerate(values.tolist() if are_floats(values) else values):
        results[i] = lib.item_from_zerodim(f(item))
    return lib.maybe_convert_objects(results, convert_non_numeric=False) if convert else results
