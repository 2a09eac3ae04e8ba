"""Built-ins that move references or make text, and the methods of containers.

Any compiled function that has no handler and no rule is opaque.
"""

from __future__ import annotations

import builtins
import collections
import copy
import csv
import functools
import gc
import io
import operator
import re
import sys
import types
import typing
import warnings
import weakref
from collections import OrderedDict, defaultdict, deque
from typing import Any

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.locations import is_library
from adcompiler.runtime import frames, intrinsics
from adcompiler.runtime.device import is_device
from adcompiler.structures import foreign, stand_ins, trees
from adcompiler.structures.links import CACHE
from adcompiler.tape import keys, opaque, special, unknown_calls
from adcompiler.tape.core import Tape, handles, handles_each
from adcompiler.tape.iteration import (
    CONTAINERS,
    FIRST,
    SECOND,
    VIEWS,
    followed,
    iterable,
    iterate,
    members,
    moves,
)
from adcompiler.tape.reach import is_near_active, reaches_active
from adcompiler.tape.special import python_method

_BASICS = "__len__ __iter__ __reversed__ __sizeof__ __reduce__ copy __copy__ clear"
_SEQUENCE = f"{_BASICS} __getitem__ __delitem__ __add__ __mul__ __rmul__ __imul__ __getnewargs__"
_ORDER = "__eq__ __ne__ __lt__ __le__ __gt__ __ge__"
_ALGEBRA = " ".join(
    f"__{p}{name}__" for name in ("or", "and", "sub", "xor") for p in ("", "r", "i")
)
_VIEWS = [type(view) for view in VIEWS]
_EXCEPTIONS = [
    kind
    for kind in vars(builtins).values()
    if isinstance(kind, type) and issubclass(kind, BaseException)
]


def _methods(kinds: Any, names: str) -> list[Any]:
    """The named methods that these classes define themselves."""
    return [getattr(kind, name) for kind in kinds for name in names.split() if name in vars(kind)]


moves(type.mro, type.__subclasses__, type.__instancecheck__, type.__subclasscheck__)
moves(np.dtype, typing.cast, *members(np.errstate, "__init__ __enter__ __exit__"))
moves(isinstance, issubclass, id, callable, super, range, slice, slice.indices)
moves(staticmethod.__get__, classmethod.__get__)
moves(property, staticmethod, classmethod, *members(property, "getter setter deleter"))
moves(types.MethodType, types.FunctionType.__get__, types.SimpleNamespace, types.MappingProxyType)
moves(functools.partial, operator.attrgetter, operator.itemgetter, operator.methodcaller)
moves(sys.getsizeof, sys.getrefcount, weakref.ref.__call__)
moves(trees.is_float_leaf, trees.children, trees.assemble)
moves(*_methods([object, types.SimpleNamespace, *_EXCEPTIONS], "__new__ __init__"), *_EXCEPTIONS)
moves(*members(BaseException, "with_traceback add_note"))
moves(*_methods([list, dict, set, deque], "__new__"))
moves(*_methods([list, tuple, deque], _SEQUENCE), str.__getitem__, range.__getitem__)
moves(*_methods([list, deque], "append appendleft pop popleft insert reverse rotate"))
moves(*_methods([dict, OrderedDict, defaultdict], f"{_BASICS} keys values items popitem"))
moves(*_methods([set, frozenset, *_VIEWS], f"{_BASICS} pop"), deque.__setitem__)
moves(*members(types.MappingProxyType, f"{_BASICS} keys values items"))
moves(*members(np.ndarray, "__len__ __array_namespace__ setflags"))
moves(*members(np.generic, "__array_namespace__"))
moves(list, tuple, deque, iterates=FIRST)
moves(*_methods([list, deque], "__init__ extend extendleft __iadd__"), iterates=SECOND)
moves(tuple.__new__, iterates=SECOND)


@handles_each(operator.is_, operator.is_not)
def _compare_identities(function: Any, tape: Tape, a: Any, b: Any) -> Any:
    return function(tape.doubles.original(a), tape.doubles.original(b))


@handles(stand_ins.realised)
def _realise(tape: Tape, value: Any, use: str = "") -> Any:
    for leaf in stand_ins.within(value):
        if not trees.table_kind(leaf.__class__) and reaches_active(tape, [leaf]):
            raise stand_ins.refusal(leaf, use)
    return stand_ins.realised(value, use, tape.through(foreign.holding))


@handles(type)
def _type(tape: Tape, *args: Any, **kwargs: Any) -> Any:
    return type(args[0]) if len(args) == 1 else frames.as_user(type, args, kwargs)


@handles_each(locals, globals, vars, dir, eval, exec)
def _introspect(function: Any, tape: Tape, /, *args: Any, **kwargs: Any) -> Any:
    """Transformed code has variables of its own, so nothing may look at them by name."""
    runs_text = function in (eval, exec)
    if not args or (runs_text and (*args, kwargs.get("globals"))[1] is None):
        cause = f"{function.__name__}() would see the variables of the transformed code"
        raise UnsupportedError(cause, "Use the variables directly, or put them in a dict.")
    return unknown_calls.call(tape, function, args, kwargs) if runs_text else function(*args)


@handles_each(
    *_methods([list, tuple, deque], f"index count remove __contains__ {_ORDER}"),
    *_methods([dict, OrderedDict, defaultdict], "__eq__ __ne__ __or__ __ror__"),
    *_methods([set, frozenset, *_VIEWS], f"{_ORDER} {_ALGEBRA}"),
)
def _compares_all(function: Any, tape: Tape, /, *args: Any) -> Any:
    subjects = special.operands_compared(function, *args) if len(args) == 2 else args
    return special.compare(tape, subjects, function, *args)


@handles_each(
    *_methods([set, frozenset, *_VIEWS], "add discard remove __contains__"),
    *_methods([dict, OrderedDict], "__delitem__ move_to_end"),
    *members(types.MappingProxyType, "__contains__"),
    *(range.__contains__, range.index, range.count),
)
def _compares_key(function: Any, tape: Tape, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    return special.compare(tape, args[:1], function, owner, *args, **kwargs)


@handles(hash)
def _hash(tape: Tape, value: Any) -> int:
    if type(value) is not str and keys.holds_active(tape, value):
        tape.is_hashed = tape.rounded = True  # so a lookup that finds an entry stands on an edge
    return int(special.compare(tape, [value], hash, value))


_SET_METHODS = """
    __init__ union intersection difference symmetric_difference issubset issuperset isdisjoint
    update intersection_update difference_update symmetric_difference_update
"""


@handles_each(*_methods([set, frozenset, *_VIEWS], _SET_METHODS), frozenset.__new__)
def _with_sets(function: Any, tape: Tape, owner: Any, /, *others: Any) -> Any:
    given = [o if isinstance(o, (set, frozenset)) else list(iterate(tape, o)) for o in others]
    return special.compare(tape, given, function, owner, *given)


@handles_each(set, frozenset)
def _new_set(kind: Any, tape: Tape, /, *sources: Any) -> Any:
    given = [s if isinstance(s, (set, frozenset)) else list(iterate(tape, s)) for s in sources]
    return special.compare(tape, given, kind, *given)


# Mappings


def _pairs(tape: Tape, source: Any) -> Any:
    """What `dict(source)` would take from `source`, taken through the tape."""
    if isinstance(source, dict) and not python_method(source, "__iter__"):
        return source
    if hasattr(source, "keys"):
        names = iterate(tape, tape.call(tape.call(getattr, source, "keys")))
        pairs = [(name, tape.call(operator.getitem, source, name)) for name in names]
    else:
        pairs = [tuple(iterable(tape, pair)) for pair in iterate(tape, source)]
    for pair in filter(None, pairs):
        keys.note_store(tape, pair[0])
    return pairs


def _takes_pairs(position: int, function: Any, tape: Tape, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) != position + 1 or (function is dict and type(args[0]) is dict):
        return function(*args, **kwargs)
    pairs = _pairs(tape, args[position])
    names = [] if isinstance(pairs, dict) else [pair[:1] for pair in pairs]
    return special.compare(tape, names, function, *args[:position], pairs, **kwargs)


for _position, _functions in enumerate(
    [(dict, OrderedDict), (defaultdict, *_methods([dict], "__init__ update __ior__"))]
):
    handles_each(*_functions)(functools.partial(_takes_pairs, _position))
handles_each(defaultdict.__init__)(functools.partial(_takes_pairs, 2))


@handles_each(*_methods([OrderedDict], "__init__ update __ior__"))
def _update_in_order(function: Any, tape: Tape, mapping: Any, /, *args: Any, **kwargs: Any) -> Any:
    # Unlike a dict, an OrderedDict calls the `__setitem__` of its subclass.
    for key, value in tape.call(dict, *args, **kwargs).items():
        tape.call(operator.setitem, mapping, key, value)
    return mapping if function is OrderedDict.__ior__ else None


moves(dict.fromkeys, OrderedDict.fromkeys, iterates=FIRST)
moves(vars(collections)["_count_elements"], iterates=SECOND)


@handles_each(*members(types.MappingProxyType, "__getitem__ get"))
def _through_proxy(function: Any, tape: Tape, proxy: Any, /, *args: Any) -> Any:
    (mapping,) = gc.get_referents(proxy)
    return tape.call(tape.call(getattr, mapping, function.__name__), *args)


# Callables


@handles(intrinsics.apply)
def _apply(tape: Tape, function: Any, args: Any, kwargs: Any) -> Any:
    return tape.call(function, *args, **kwargs)


@handles(operator.call, np.ufunc.__call__, types.FunctionType.__call__, types.MethodType.__call__)
def _call(tape: Tape, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return tape.call(function, *args, **kwargs)


@handles(functools.partial.__call__)
def _call_partial(tape: Tape, partial: Any, /, *args: Any, **kwargs: Any) -> Any:
    return tape.call(partial.func, *partial.args, *args, **(partial.keywords | kwargs))


@handles(staticmethod.__call__)
def _call_static(tape: Tape, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    return tape.call(method.__func__, *args, **kwargs)


@handles(operator.itemgetter.__call__)
def _get_items(tape: Tape, getter: Any, owner: Any) -> Any:
    found = tuple(tape.call(operator.getitem, owner, key) for key in getter.__reduce__()[1])
    return found if len(found) > 1 else found[0]


@handles(operator.attrgetter.__call__)
def _get_attributes(tape: Tape, getter: Any, owner: Any) -> Any:
    paths = (path.split(".") for path in getter.__reduce__()[1])
    found = tuple(functools.reduce(tape.through(getattr), path, owner) for path in paths)
    return found if len(found) > 1 else found[0]


@handles(operator.methodcaller.__call__)
def _call_method(tape: Tape, caller: Any, owner: Any) -> Any:
    make, given = caller.__reduce__()
    name, *args = make.args + given if isinstance(make, functools.partial) else given
    return tape.call(tape.call(getattr, owner, name), *args, **getattr(make, "keywords", {}))


@handles_each(functools.cache, functools.lru_cache)
def _new_cache(function: Any, tape: Tape, /, *args: Any, **kwargs: Any) -> Any:
    """A cache that is made inside the call holds only results that are on the tape."""
    if not (args and callable(args[0])):
        return functools.partial(_cache_with, function(*args, **kwargs))
    return _cache_through(tape, function, args[0])


def _cache_with(decorator: Any, function: Any) -> Any:
    return decorator(function)


@handles(_cache_with)
def _cache_through(tape: Tape, decorator: Any, function: Any) -> Any:
    return followed(tape, functools.update_wrapper(decorator(tape.through(function)), function))


moves(*members(CACHE, "cache_info cache_clear __get__"))


@handles(CACHE.__call__)
def _call_cache(tape: Tape, cache: Any, /, *args: Any, **kwargs: Any) -> Any:
    wrapped: Any = getattr(cache, "__wrapped__", None)
    is_followed = tape.followed.get(id(cache)) is CACHE
    if (
        not is_followed
        and type(wrapped) is types.FunctionType
        and is_library(wrapped.__code__.co_filename)
    ):
        # A library's cached function goes by its arguments, and gives the same without the cache.
        if is_near_active(tape, (*args, *kwargs.values(), wrapped.__closure__)):
            return tape.call(wrapped, *args, **kwargs)
        return opaque.run_on_constants(tape, cache, args, kwargs, ())
    keys.check_cache(tape, cache, args, kwargs)
    if is_followed:
        return special.compare(tape, args, cache, *args, **kwargs)
    # What it kept would be a constant in the next call.
    if (found := opaque.constants_within(tape, cache, args, kwargs)) is None:
        raise unknown_calls.missing_rule(tape, cache, args, kwargs)()
    return opaque.run_on_constants(tape, cache, args, kwargs, found)


# Copies

_COPIED_BY_REFERENCE = (*CONTAINERS, functools.partial, BaseException)
moves(*_methods([functools.partial, BaseException], "__setstate__"))


@handles(*_methods([np.ndarray], "__copy__ __deepcopy__"))
def _copy_array(tape: Tape, array: np.ndarray, *memo: Any) -> Any:
    if not tape.node(array):
        # The memo may reach active copies, and only an array of objects needs it.
        args = (array, *memo) if array.dtype.hasobject else (array,)
        return unknown_calls.call(tape, copy.deepcopy if memo else copy.copy, args, {})
    return (
        tape.call(np.copy, array)
        if is_device(array)
        else tape.call(np.ndarray.copy, array, order="K")
    )


@handles(np.ndarray.__array__)
def _as_array(tape: Tape, array: np.ndarray, /, dtype: Any = None, *, copy: Any = None) -> Any:
    return tape.call(np.array, array, dtype, copy=copy)


@handles(*_methods([np.generic], "__copy__ __deepcopy__"))
def _copy_scalar(tape: Tape, scalar: Any, *memo: Any) -> Any:
    return scalar if tape.node(scalar) else copy.copy(scalar)


@handles_each(object.__reduce_ex__, object.__reduce__, object.__getstate__)
def _reduce(function: Any, tape: Tape, owner: Any, /, *args: Any) -> Any:
    if not (isinstance(owner, _COPIED_BY_REFERENCE) or trees.is_record(type(owner))):
        return unknown_calls.call(tape, function, (owner, *args), {})
    custom = ("__reduce__", "__getstate__", "__getnewargs__", "__getnewargs_ex__")
    if any(python_method(owner, name) for name in custom):
        return opaque.watch(tape, function, (owner, *args), {})
    return function(owner, *args)


# Text

_SPELLINGS = "__repr__ __str__ __format__"
_SPELT = [object, float, complex, np.generic, np.float64, np.ndarray, list, tuple, dict, set, deque]


@handles_each(
    *(print, str, repr, ascii, format, str.format, str.format_map, str.__mod__, bytes.__mod__),
    *_methods([*_SPELT, BaseException], _SPELLINGS),
    *members(type(csv.writer(io.StringIO())), "writerow writerows"),
)
def _show(function: Any, tape: Tape, /, *args: Any, **kwargs: Any) -> Any:
    return opaque.show(tape, function, args, kwargs)


moves(str.join, iterates=SECOND)
_CALL_BACK = {"format", "format_map", "join", "translate"}
moves(*(m for name, m in vars(str).items() if name[0] != "_" and name not in _CALL_BACK))
moves(str.__contains__, str.__add__, str.__len__, str.__hash__)
moves(*members(re.Pattern, "match fullmatch search findall split"))
moves(*members(re.Match, "group groups groupdict start end span __getitem__"))


moves(warnings.simplefilter, warnings.filterwarnings)
moves(*members(warnings.catch_warnings, "__init__ __enter__ __exit__"))


@handles(warnings.warn)
def _warn(tape: Tape, /, message: Any, *rest: Any, **named: Any) -> None:
    tape.printed = tape.printed or reaches_active(tape, [message])
    if outcome := tape.owed.take(frames.warn, ()):
        outcome.repeated()
    else:
        frames.warn(message, *rest, **named)
