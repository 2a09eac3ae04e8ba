"""Subscripts, `in` and `len`."""

from __future__ import annotations

import collections
import operator
from typing import Any

import numpy as np

from adcompiler.runtime.device import IS_DEVICE, is_array
from adcompiler.tape import arrays, flat, keys, opaque, special
from adcompiler.tape.core import HANDLERS, Tape, handles, handles_each
from adcompiler.tape.iteration import CONTAINERS, iterable, iterate
from adcompiler.tape.libraries import is_users
from adcompiler.tape.special import python_method, special_method

_HASHED = {dict, set, frozenset}
_SEQUENCES = {list, tuple, str, range, collections.deque}
HANDLERS[np.ndarray.__setitem__] = arrays.write
HANDLERS[np.flatiter.__getitem__], HANDLERS[np.flatiter.__setitem__] = flat.read, flat.write


@handles(np.flatiter.copy, np.flatiter.__array__)
def _flat_copy(tape: Tape, items: Any) -> Any:
    return flat.read(tape, items, slice(None))


@handles(len)
def _length(tape: Tape, value: Any) -> Any:
    method = type(value) not in _SEQUENCES and python_method(value, "__len__")
    return tape.call(method, value) if method else len(value)


@handles(operator.getitem)
def _getitem(tape: Tape, container: Any, index: Any) -> Any:
    kind = type(container)
    if kind in _SEQUENCES:
        computed = type(index) is not int and python_method(index, "__index__")
        return container[tape.call(operator.index, index) if computed else index]
    if kind is dict and keys.is_simple(tape, index):
        return container[index]
    if kind is np.ndarray or (IS_DEVICE[kind] and arrays.is_plain_array(container)):
        return arrays.read(tape, container, index)
    if isinstance(container, np.generic) and tape.node(container):
        return arrays.read(tape, tape.call(np.array, container), index)
    method = special_method(container, "__getitem__")
    if method is not None:
        return tape.call(method, container, index)
    if isinstance(container, type) and _has_own_subscript(container):
        return tape.call(tape.call(getattr, container, "__class_getitem__"), index)
    return container[index]


def _has_own_subscript(cls: type) -> bool:
    """A library's `__class_getitem__` only makes an alias for annotations."""
    return any("__class_getitem__" in vars(b) and is_users(b.__module__) for b in cls.__mro__)


@handles(operator.setitem)
def _setitem(tape: Tape, container: Any, index: Any, value: Any) -> None:
    kind = type(container)
    if (kind is list and type(index) is int) or (kind is dict and keys.is_simple(tape, index)):
        container[index] = value
    elif arrays.is_plain_array(container):
        arrays.write(tape, container, index, value)
    elif method := special_method(container, "__setitem__"):
        tape.call(method, container, index, value)
    else:
        container[index] = value


@handles(operator.delitem)
def _delitem(tape: Tape, container: Any, index: Any) -> None:
    if method := special_method(container, "__delitem__"):
        tape.call(method, container, index)
    else:
        del container[index]


@handles(operator.contains)
def _contains(tape: Tape, container: Any, item: Any) -> bool:
    if type(container) in _HASHED and keys.is_simple(tape, item):
        return item in container
    if type(container) in (tuple, list, str) and type(item) is str:
        others = set() if type(container) is str else set(map(type, container))
        if others <= special.ATOMS:
            return item in container
    if is_array(container):
        return bool(special.compare(tape, [item], operator.contains, container, item))
    if method := special_method(container, "__contains__"):
        return bool(tape.call(method, container, item))
    if isinstance(container, CONTAINERS):
        return bool(special.compare(tape, [item, *container], operator.contains, container, item))
    return any(
        other is item or tape.call(bool, tape.call(operator.eq, other, item))
        for other in iterate(tape, container)
    )


@handles(list.__setitem__)
def _set_in_list(tape: Tape, items: list[Any], index: Any, value: Any) -> None:
    list.__setitem__(items, index, iterable(tape, value) if type(index) is slice else value)


@handles(dict.__getitem__)
def _get_from_dict(tape: Tape, mapping: Any, key: Any) -> Any:
    value = _look_up(dict.get, tape, mapping, key, tape)
    if value is not tape:
        return value
    if method := special_method(mapping, "__missing__"):
        return tape.call(method, mapping, key)
    raise KeyError(key)


@handles(collections.defaultdict.__missing__)
def _missing(tape: Tape, mapping: Any, key: Any) -> Any:
    if mapping.default_factory is None:
        raise KeyError(key)
    value = tape.call(mapping.default_factory)
    _setitem(tape, mapping, key, value)
    return value


_ORDERED = collections.OrderedDict


@handles_each(dict.get, dict.pop, dict.__contains__, _ORDERED.pop)
def _look_up(function: Any, tape: Tape, mapping: Any, key: Any, *rest: Any, **named: Any) -> Any:
    if keys.is_simple(tape, key):
        return function(mapping, key, *rest, **named)
    keys.check_lookup(tape, mapping, key)
    return special.compare(tape, [key], function, mapping, key, *rest, **named)


@handles_each(dict.setdefault, _ORDERED.setdefault)
def _set_default(
    function: Any, tape: Tape, mapping: Any, key: Any, *rest: Any, **named: Any
) -> Any:
    if function is not dict.setdefault and python_method(mapping, "__setitem__"):
        return opaque.watch(tape, function, (mapping, key, *rest), named)
    keys.note_store(tape, key)
    return _look_up(function, tape, mapping, key, *rest, **named)


@handles_each(dict.__setitem__, _ORDERED.__setitem__)
def _set_in_dict(function: Any, tape: Tape, mapping: Any, key: Any, value: Any) -> None:
    keys.note_store(tape, key)
    special.compare(tape, [key], function, mapping, key, value)
