"""Python's operators and attribute reads in typed code, by the kinds of their operands."""

from __future__ import annotations

import functools
import operator
from dataclasses import replace
from types import MethodType
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Call, Const, Declined, Operand, Value, operand_key
from adcompiler.ir.types import (
    BOOL,
    INT,
    Array,
    Flavour,
    Scalar,
    is_complex,
    is_inexact,
    is_on_device,
)
from adcompiler.ops.effects import is_basic_index
from adcompiler.ops.inference import indexed_type, result_type, sample_of
from adcompiler.runtime.device import cupy
from adcompiler.runtime.device_indexing import settled
from adcompiler.runtime.support import cancelled, chain, chain_divide, is_hasty, pick
from adcompiler.typed.specialise import columns, known_containers, objects, reflection
from adcompiler.typed.specialise.calls import HANDLERS, Specialiser, handles
from adcompiler.typed.specialise.device_values import check_index
from adcompiler.typed.specialise.state import SEQUENCES, Mode
from adcompiler.typed.specialise.values import (
    Abstract,
    Group,
    Local,
    NeedsConstant,
    Outside,
    class_in,
    described,
    is_row,
    type_in,
)

_BINARY = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor"
# The methods of NumPy's scalars that agree with its functions of the same names.
_LIKE_FUNCTIONS = {
    "sum", "prod", "mean", "min", "max", "any", "all", "clip", "round", "conj", "conjugate",
    "astype", "reshape", "ravel", "repeat",
}  # fmt: skip
_NONE = Const(None)


def array_type(value: Abstract) -> Array | None:
    return value.type if isinstance(value, Value) and isinstance(value.type, Array) else None


def _is_number(value: Abstract) -> bool:
    return isinstance(value, (Value, Const)) and isinstance(value.type, Scalar)


def _is_opaque(value: Abstract) -> bool:
    return isinstance(value, Value) and value.type is None


def _first(*attempts: Any) -> Abstract:
    results = (attempt() for attempt in attempts)
    return next((result for result in results if result is not NotImplemented), NotImplemented)


def _binary(name: str, s: Specialiser, a: Abstract, b: Abstract, /) -> Abstract:
    function = getattr(operator, f"__{name}__")
    if s.mode is Mode.RULE and isinstance(b, Const) and b.type and b.value == 1:
        # Rules multiply by 1.0 to turn integers into floats.
        keeps_type = is_inexact(getattr(a, "type", None)) and type(b.value) in (int, float)
        if function in (operator.pow, operator.mul) and isinstance(a, Value) and keeps_type:
            return a
    if objects.is_object(a) or (objects.is_object(b) and not array_type(a)):
        own = functools.partial(objects.special_method, s, f"__{name}__", a, b)
        mirrored = functools.partial(objects.special_method, s, f"__r{name}__", b, a)
        subclass = objects.is_object(a) and objects.is_object(b) and class_in(a) is not class_in(b)
        if (result := NotImplemented if subclass else _first(own, mirrored)) is not NotImplemented:
            return result
    if not (array_type(a) or array_type(b)):
        return known_containers.combined(s, function, a, b)
    return NotImplemented


def _in_place(name: str, s: Specialiser, a: Abstract, b: Abstract, /) -> Abstract:
    function, update = (getattr(operator, f"__{prefix}{name}__") for prefix in ("", "i"))
    if _is_opaque(a) or (array_type(a) and s.mode is Mode.RULE):
        raise Declined("a rule works in place")
    # An array's reflected method comes before a list's own, so that `+=` then gives an array.
    if getattr(a, "kind", None) in SEQUENCES and not array_type(b):
        if function is not operator.add:
            return NotImplemented
        known_containers.extend(s, a, b)
        return a
    target = array_type(a)
    if target is None:
        own = functools.partial(objects.special_method, s, f"__i{name}__", a, b)
        return _first(own, lambda: s.run(function, a, b))
    kind = result_type(function, (a, s.operand(b)), {})
    if not isinstance(kind, (Array, Scalar)) or kind.ndim != target.ndim:
        raise Declined("the result does not fit the array that is updated")
    if not np.can_cast(kind.dtype, target.dtype, "same_kind") or function is operator.matmul:
        raise Declined(f"an array of {target.dtype} is updated with {kind.dtype}")
    if update in (operator.iadd, operator.isub) and isinstance(b, (Value, Const)):
        s.do(update, a, b)
    else:
        s.do(operator.setitem, a, ..., s.run(function, a, b))
    return a


for _name in _BINARY.split():
    HANDLERS[getattr(operator, f"__{_name}__")] = functools.partial(_binary, _name)
    HANDLERS[getattr(operator, f"__i{_name}__")] = functools.partial(_in_place, _name)
HANDLERS[pow] = lambda s, a, b, /: s.run(operator.pow, a, b)
HANDLERS[operator.neg] = lambda s, a, /: objects.special_method(s, "__neg__", a)
HANDLERS[abs] = lambda s, a, /: objects.special_method(s, "__abs__", a)


@handles(operator.truth, bool)
def _truth(s: Specialiser, value: Abstract, /) -> Abstract:
    if isinstance(value, Const):
        return Const(bool(value.value))
    if isinstance(value, Value):
        if value.type == BOOL:
            return value
        if value.type and value.type.ndim:
            raise Declined("an array is used as a condition")
        truth = s.call(bool, value, kind=BOOL)
        # An array may be written before its truth is used, and each test waits for the device.
        if not (array_type(value) or is_on_device(value.type) or type_in(value)):
            s.truths[truth] = value
        return truth
    size = known_containers.length(s, value)
    return size if size is NotImplemented else _truth(s, size)


@handles(operator.not_)
def _not(s: Specialiser, value: Abstract, /) -> Abstract:
    truth = s.run(operator.truth, value)
    if isinstance(truth, Const):
        return Const(not truth.value)
    return s.call(operator.not_, s.tested(truth), kind=BOOL)


@handles(int)
def _int(s: Specialiser, value: Abstract, /) -> Abstract:
    return value if getattr(value, "type", None) == INT else NotImplemented


@handles(chain)
def _chain(s: Specialiser, a: Abstract, b: Abstract, /) -> Abstract:
    constants = [side.value for side in (a, b) if isinstance(side, Const)]
    if not s.careful or any(0 < abs(value) < np.inf for value in constants):
        return s.run(operator.mul, a, b)
    operands = s.operand(a), s.operand(b)
    if _is_opaque(a) or _is_opaque(b):
        return s.call(chain, *operands)
    kind = result_type(operator.mul, operands, {})
    assert isinstance(kind, (Scalar, Array))
    return s.call(chain, *operands, kind=kind)


@handles(chain_divide)
def _chain_divide(s: Specialiser, a: Abstract, b: Abstract, /) -> Abstract:
    if not s.careful or (isinstance(b, Const) and 0 < abs(b.value) < np.inf):
        return s.run(operator.truediv, a, b)
    # NumPy looks for NaN first. What may become machine code or a device's kernel is spelled out.
    on_host = any(array_type(x) and x.type.ndim and not is_on_device(x.type) for x in (a, b))
    if s.mode is Mode.RULE and (on_host or _is_opaque(a) or _is_opaque(b)):
        return NotImplemented
    return s.run(cancelled, s.run(operator.truediv, a, b), a, b)


@handles(is_hasty)
def _is_hasty(s: Specialiser, varying: Abstract, /) -> Abstract:
    return Const(
        s.is_hasty and not (isinstance(varying, Const) and varying.value.real * 2 % 1 == 0)
    )


@handles(pick)
def _pick(s: Specialiser, condition: Abstract, a: Abstract, b: Abstract, /) -> Abstract:
    if isinstance(condition, Const):
        return a if condition.value else b
    return s.run(np.where, condition, a, b)


# Arrays


def _length_along(s: Specialiser, array: Value, axis: int, whole: Value | None) -> Value:
    if whole is None:
        length = s.call(len, array, kind=INT)
    else:
        length = s.call(operator.getitem, whole, axis, kind=INT)
    s.lengths[length] = array, axis
    return length


@handles(len)
def _len(s: Specialiser, value: Abstract, /) -> Abstract:
    if (kind := array_type(value)) and kind.ndim:
        return _length_along(s, value, 0, None)
    own = functools.partial(objects.special_method, s, "__len__", value)
    return _first(own, lambda: known_containers.length(s, value))


def _index(s: Specialiser, index: Abstract) -> Operand:
    if isinstance(index, (Local, Outside)) and index.kind is tuple:
        raise NeedsConstant("an array is indexed by a tuple of unknown length")
    return s.operand(index)


@handles(operator.getitem)
def _getitem(s: Specialiser, container: Abstract, index: Abstract, /) -> Abstract:
    if kind := array_type(container):
        if container in s.rows and (part := columns.part_of_item(s, container, index)):
            return part
        given = _index(s, index)
        check_index(kind, given)
        result = indexed_type(kind, given)
        return s.call(operator.getitem, container, given, kind=result, effect=s.effect)
    own = functools.partial(objects.special_method, s, "__getitem__", container, index)
    return _first(own, lambda: known_containers.item(s, container, index))


@handles(operator.setitem)
def _setitem(s: Specialiser, container: Abstract, index: Abstract, value: Abstract, /) -> Abstract:
    kind = array_type(container)
    if _is_opaque(container) or (kind and s.mode is Mode.RULE):
        raise Declined("a rule works in place")
    if kind is None:
        own = functools.partial(objects.special_method, s, "__setitem__", container, index, value)
        return _first(own, lambda: known_containers.set_item(s, container, index, value))
    where = _index(s, index)
    check_index(kind, where)
    part = indexed_type(kind, where)
    if not isinstance(value, (Value, Const)):
        value = s.run(np.array, value)
    if not isinstance(value.type, (Scalar, Array)) or (
        is_complex(value.type) and not is_complex(kind)
    ):
        raise Declined(f"a {described(value)} is assigned to an array of {kind.dtype}")
    if isinstance(value.type, Array) and value.type.device != kind.device:
        raise Declined("an assignment moves an array between the host and the device")
    if value.type.ndim > part.ndim:
        raise Declined("the value has more axes than the place that it is assigned to")
    if kind.device and value.type.ndim and is_inexact(kind) and not is_basic_index(where):
        value = s.run(settled, container, index, value)
    if not _is_own_view(s, container, where, value):
        s.do(operator.setitem, container, where, value)
    return _NONE


@handles(operator.delitem)
def _delitem(s: Specialiser, container: Abstract, index: Abstract, /) -> Abstract:
    if not _is_number(index) or not (is_row(container) or getattr(container, "kind", 0) is list):
        return NotImplemented
    s.invoke(s.run(getattr, container, "pop"), [index], {})
    return _NONE


@handles(np.ndarray.fill)
def _fill(s: Specialiser, array: Abstract, value: Abstract, /) -> Abstract:
    fits = array_type(array) and _is_number(value)
    return _setitem(s, array, Const(...), value) if fits else NotImplemented


@handles(np.copyto)
def _copyto(s: Specialiser, dst: Abstract, src: Abstract) -> Abstract:
    target, source = array_type(dst), getattr(src, "type", None)
    fits = target and source and np.can_cast(source.dtype, target.dtype, "same_kind")
    return _setitem(s, dst, Const(...), src) if fits else NotImplemented


def _is_own_view(s: Specialiser, array: Value, index: Any, value: Any) -> bool:
    """Whether `value` is `array[index]`, as in the last step of `array[1:] += x`."""
    if not array_type(value) or not is_basic_index(index):
        return False
    op = next((op for op in reversed(s.region.ops) if value in op.results), None)
    if not isinstance(op, Call) or op.function is not operator.getitem:
        return False
    return op.args[0] is array and operand_key(op.args[1]) == operand_key(index)


@handles(getattr)
def _getattr(s: Specialiser, owner: Abstract, name: Abstract, /, *default: Abstract) -> Abstract:
    key = s.static(name)
    if default and s.mode is Mode.RULE:
        return NotImplemented
    if default and not s.static(s.run(hasattr, owner, name)):
        return default[0] if len(default) == 1 else NotImplemented
    if getattr(owner, "kind", None) is super:
        return reflection.inherited(s, owner, key)
    if _is_opaque(owner):
        return s.call(getattr, owner, key)
    if not (array_type(owner) or _is_number(owner)):
        return objects.attribute(s, owner, key)
    flavour = getattr(owner.type, "flavour", Flavour.NUMPY)
    if not hasattr(sample_of(owner, python=flavour is not Flavour.NUMPY), key):
        return NotImplemented
    if key in ("shape", "ndim", "size", "real", "imag"):
        return s.run(getattr(np, key), owner)
    if key == "dtype":
        return Const(owner.type.dtype)
    if key in ("T", "mT"):
        return s.run(np.transpose if key == "T" else np.matrix_transpose, owner)
    arrays = (cupy() if owner.type.device else np).ndarray
    method = getattr(arrays, key, None) if array_type(owner) else _scalar_method(owner, key)
    return Group(MethodType, (Const(method), owner)) if callable(method) else NotImplemented


def _scalar_method(owner: Value | Const, name: str) -> Any:
    """A function that gives what a number's method does, and None if there is none."""
    sample, flavour = sample_of(owner), getattr(owner.type, "flavour", None)
    if flavour is not Flavour.NUMPY:
        return getattr(type(sample), name) if flavour is Flavour.PYTHON else None
    if name in ("item", "copy"):
        return type(sample.item() if name == "item" else sample)
    return getattr(np, name, None) if name in _LIKE_FUNCTIONS else None


@handles(np.shape)
def _shape(s: Specialiser, a: Abstract) -> Abstract:
    if kind := array_type(a):
        whole = s.call(getattr, a, "shape")
        lengths = (_length_along(s, a, axis, whole) for axis in range(kind.ndim))
        return Group(tuple, tuple(lengths), whole)
    return Group(tuple, ()) if _is_number(a) else NotImplemented


@handles(np.size)
def _size(s: Specialiser, a: Abstract) -> Abstract:
    if array_type(a):
        return s.call(getattr, a, "size", kind=INT)
    return Const(1) if _is_number(a) else NotImplemented


def _same_if_real(s: Specialiser, a: Abstract, /) -> Abstract:
    return a if _is_real(a) else NotImplemented


def _is_real(a: Abstract) -> bool:
    return bool(array_type(a) or _is_number(a)) and not is_complex(a.type)


HANDLERS[np.real] = _same_if_real
HANDLERS[np.conj] = lambda s, a, /: _same_if_real(s, a) if s.mode is Mode.RULE else NotImplemented


@handles(np.asarray, np.asanyarray)
def _asarray(
    s: Specialiser, a: Abstract, dtype: Abstract = _NONE, order: Abstract = _NONE
) -> Abstract:
    if _is_opaque(a) or getattr(order, "value", order) is not None:
        return NotImplemented
    wanted, kind = s.static(dtype), array_type(a)
    if kind and (wanted is None or np.dtype(wanted) == kind.dtype):
        return a
    copy = (cupy() if kind and kind.device else np).array
    return s.run(copy, a) if wanted is None else s.run(copy, a, dtype)


_BY_ROWS = Const("C")


@handles(np.ndarray.flatten)
def _flatten(s: Specialiser, a: Abstract, /, order: Abstract = _BY_ROWS) -> Abstract:
    if s.static(order) not in ("C", "F"):
        return NotImplemented
    a = a if s.static(order) == "C" else s.run(getattr, a, "T")
    copy = s.invoke(s.run(getattr, a, "copy"), [], {})
    return s.run(np.ndarray.ravel, copy)


def _reshaped(
    function: Any, s: Specialiser, a: Abstract, /, *shape: Abstract, order: Abstract = _BY_ROWS
) -> Abstract:
    kind = array_type(a)
    if shape and isinstance(getattr(shape[-1], "value", None), str):
        order, shape = shape[-1], shape[:-1]
    if kind is None or s.static(order) not in ("C", "F"):
        return NotImplemented
    packed = s.elements(shape[0]) if len(shape) == 1 else None
    lengths = shape if packed is None else packed
    if s.static(order) == "F":  # the transpose is a view or a copy where the original is
        turned = [Group(tuple, (*reversed(lengths),))] if shape else []
        return s.run(getattr, _reshaped(function, s, s.run(getattr, a, "T"), *turned), "T")
    if not all(_is_number(n) and n.type.dtype.kind in "iu" for n in lengths):
        raise Declined("the order of this reshape is followed only at run time")
    result = replace(kind, ndim=len(lengths) if shape else 1)
    view = s.call(function, a, *map(s.compact, shape), kind=result, effect=s.effect)
    if shape:
        s.axes[view] = list(lengths)
    return view


for _function in (np.reshape, np.ravel, np.ndarray.reshape, np.ndarray.ravel):
    HANDLERS[_function] = functools.partial(_reshaped, _function)
