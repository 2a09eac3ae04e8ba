"""The compiled parts that hold a table's arrays, ask about types, or call back into Python."""

import operator
from typing import Any

import numpy as np
from pandas import Flags
from pandas._libs import internals, lib, ops_dispatch, properties
from pandas._libs.arrays import NDArrayBacked
from pandas._libs.indexing import NDFrameIndexerBase

from adcompiler import UnsupportedError, stop_gradient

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
for _class in (NDFrameIndexerBase, NDArrayBacked):
    moves(_class.__new__, _class.__init__)
moves(
    NDArrayBacked._from_backing_data,
    NDArrayBacked.__len__,
    vars(NDArrayBacked)["_simple_new"].__func__,
)
moves(properties.AxisProperty.__get__)


@handles(properties.AxisProperty.__set__)
def _(tape: Any, descriptor: Any, owner: Any, labels: Any) -> None:
    tape.call(owner._set_axis, descriptor.axis, labels)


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


@followed_as(*[vars(NDArrayBacked)[name] for name in ("copy", "ravel", "repeat", "reshape")])
def _(kernel: Any, array: Any, *args: Any, **kwargs: Any) -> Any:
    return array._from_backing_data(getattr(array._ndarray, kernel.__name__)(*args, **kwargs))


@followed_as(vars(NDArrayBacked)["_concat_same_type"].__func__)
def _(kernel: Any, cls: Any, arrays: Any, axis: int = 0) -> Any:
    return arrays[0]._from_backing_data(np.concatenate([a._ndarray for a in arrays], axis))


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


@followed_as(*present("_libs.tslibs.conversion", "cast_from_unit_vectorized"))
def _(kernel: Any, *args: Any, **kwargs: Any) -> Any:
    raise UnsupportedError(
        "a differentiated value is made a time, which pandas keeps as an integer",
        "Compute with the number, or wrap it in ad.stop_gradient.",
    )
