"""NumPy's functions on subclasses of `ndarray` that are written in Python.

Such an array is known by its allocation, as any other is. Its own Python methods are followed, by
NumPy's protocols. Where compiled code would run, that is followed on plain views.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from types import FunctionType
from typing import Any

import numpy as np
from numpy._core import _methods  # type: ignore[attr-defined, unused-ignore]

from adcompiler.errors import UnsupportedError
from adcompiler.runtime.frames import as_user, call_site
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import find_rule
from adcompiler.structures import trees
from adcompiler.structures.trees import bare, is_subclassed
from adcompiler.tape import arrays, opaque
from adcompiler.tape.core import Tape, handles, handles_each
from adcompiler.tape.destinations import Args, Kwargs, out_by_name
from adcompiler.tape.entries import Sum
from adcompiler.tape.libraries import is_installed, is_users
from adcompiler.tape.rule_calls import may_write
from adcompiler.tape.special import lookup, python_method

# Their Python source takes the numbers out of any subclass, and leads to code that has no rule.
_WHOLE_MODULES = ("numpy.linalg", "numpy.fft")
_WHOLE = (np.interp, np.einsum, np.convolve, np.correlate, np.copy, np.broadcast_to)
_UFUNCS = {
    operator.neg: np.negative, operator.pos: np.positive, operator.abs: np.absolute,
    abs: np.absolute,
}  # fmt: skip
# The methods that NumPy writes in Python, with ufuncs that a subclass may take over.
_BY_UFUNCS = {
    getattr(np.ndarray, name.removeprefix("a")): getattr(_methods, f"_{name}")
    for name in ("sum", "prod", "amax", "amin", "mean", "var", "std", "clip")
}
_DROPPING = (np.asarray, np.ascontiguousarray, np.asfortranarray)


def holds_subclassed(values: Iterable[Any]) -> bool:
    for value in values:
        if is_subclassed(value) or (type(value) in (list, tuple) and holds_subclassed(value)):
            return True
    return False


def all_bare(value: Any) -> Any:
    if type(value) is dict:
        return {name: all_bare(item) for name, item in value.items()}
    return type(value)(map(all_bare, value)) if type(value) in (list, tuple) else bare(value)


def without_overrides(tape: Tape, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Make a call that meets an active value, and that no operand has taken over."""
    if function in _UFUNCS:
        return tape.call(_UFUNCS[function], *args)
    if function in _DROPPING or (function is np.array and not kwargs.get("subok")):
        return tape.call(function, *all_bare(args), **all_bare(kwargs))
    if isinstance(getattr(function, "__self__", function), np.ufunc):
        return _wrapped_ufunc(tape, function, args, kwargs)
    if function in _BY_UFUNCS and python_method(args[0], "__array_ufunc__"):
        return tape.call(_BY_UFUNCS[function], *args, **kwargs)
    own = getattr(function, "_implementation", function)
    if own is not function and type(own) is FunctionType:
        is_whole = function in _WHOLE or function.__module__.startswith(_WHOLE_MODULES)
        if not (is_whole and find_rule(function)):
            return tape.call(own, *args, **kwargs)
    args, kwargs = out_by_name(function, args, kwargs)
    if kwargs.get("out") is not None or may_write(find_rule(function), args, kwargs):
        result = tape.call(function, *all_bare(args), **all_bare(kwargs))
        return result if kwargs.get("out") is None else kwargs["out"]
    plain = as_user(own, args, kwargs)
    if not (is_subclassed(plain) and tape.node(plain)):  # else it is a view
        with np.errstate(all="ignore"):
            followed = tape.call(function, *all_bare(args), **all_bare(kwargs))
        plain = _attached(tape, plain, followed, function)
    return _finalised(tape, plain, args)


def _attached(tape: Tape, plain: Any, followed: Any, function: Any) -> Any:
    """`plain` with the derivative of `followed`, but for elements that the subclass has changed."""
    if isinstance(plain, (tuple, list)) and isinstance(followed, (tuple, list)):
        pairs = enumerate(zip(plain, followed, strict=True))
        return trees.assemble(plain, {i: _attached(tape, *pair, function) for i, pair in pairs})
    if not (trees.is_float_leaf(plain) and tape.node(followed)) or tape.node(plain):
        return plain
    if not isinstance(plain, np.ndarray):
        plain = trees.fresh(plain)
    numbers = np.asarray(plain)
    if numbers.size != np.size(followed) or (numbers.base is not None and tape.find(numbers)):
        opaque.distrust(tape, plain, function)
        return plain
    if numbers.shape != np.shape(followed):
        followed = tape.call(np.reshape, followed, numbers.shape)
    if (differs := opaque.changed_in(numbers, np.asarray(followed))).any():
        opaque.distrust(tape, changed := numbers.copy(), function)
        followed = tape.call(np.where, differs, changed, followed)
    source = tape.node(followed)
    assert source is not None
    tape.entries.append(Sum(tape.activate(plain), [source]))
    return plain


def _wrapped_ufunc(tape: Tape, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """The result on plain views, which the operand of highest priority then wraps."""
    args, kwargs = out_by_name(function, args, kwargs)
    result = tape.call(function, *all_bare(args), **all_bare(kwargs))
    given, is_call = kwargs.get("out"), isinstance(function, np.ufunc)
    parts = result if type(result) is tuple else (result,)
    outs = given if type(given) is tuple else (given,) * len(parts)
    inputs = args if is_call or function.__name__ == "outer" else args[:1]
    first = max(filter(is_subclassed, inputs), key=_priority, default=None)
    if first is not None and _priority(first) < 0 and np.ndarray in map(type, inputs):
        first = None

    def wrapped(position: int) -> Any:
        out, part = outs[position], parts[position]
        is_given = isinstance(out, np.ndarray)
        owner = out if is_given else first if kwargs.get("subok", True) else None
        if part is None or not is_subclassed(owner):
            return part
        operands = args if given is None else (*args, *outs)
        context = (function, operands, position) if is_call else None
        array: Any = out if is_given else tape.call(np.asarray, part)
        wrap = tape.call(getattr, owner, "__array_wrap__")
        return tape.call(wrap, array, context, not (array.ndim or is_given))

    return tuple(map(wrapped, range(len(parts)))) if type(result) is tuple else wrapped(0)


def _priority(array: Any) -> float:
    return float(array.__array_priority__)


@handles_each(np.ndarray.view, np.ndarray.__array_wrap__)
def _view(function: Any, tape: Tape, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _finalised(tape, function(array, *args, **kwargs), (array, *args[:1]))


@handles(np.generic.view)
def _view_of_scalar(tape: Tape, scalar: np.generic, /, *args: Any, **kwargs: Any) -> Any:
    plain = scalar.view(*args, **kwargs)
    if not tape.node(scalar):
        return plain
    view = _view(np.ndarray.view, tape, tape.call(np.array, scalar), *args, **kwargs)
    return view if isinstance(plain, np.ndarray) else arrays.read(tape, bare(view), ())


@handles(np.ndarray.__getitem__)
def read(tape: Tape, array: np.ndarray, index: Any) -> Any:
    if not is_subclassed(array):
        return arrays.read(tape, array, index)
    plain = np.ndarray.__getitem__(array, index)
    if tape.node(array) and not tape.node(plain):
        followed = arrays.read(tape, bare(array), index)
        plain = _attached(tape, plain, followed, operator.getitem)
    return _finalised(tape, plain, (array,))


def _finalised(tape: Tape, made: Any, sources: Args) -> Any:
    """Compiled code has called `__array_finalize__`. Distrust what the user's own computed."""
    if not (is_subclassed(made) and python_method(made, "__array_finalize__")):
        return made
    finalize = lookup(type(made), "__array_finalize__")
    if type(finalize) is not FunctionType or not is_users(finalize.__module__):
        return made
    if is_installed(finalize) or not tape.node(made):
        return made
    held = [trees.attributes(source) for source in sources if is_subclassed(source)]
    given = trees.leaves([held, finalize.__code__.co_consts])
    known, where = {id(opaque.storage_of(leaf)) for leaf in given}, call_site()

    def refusal() -> UnsupportedError:
        cause = f"the result depends on a number that {dotted_name(finalize)} computed"
        return UnsupportedError(cause, "Compute it in a property or a method.", where())

    for leaf in trees.leaves(trees.attributes(made)):
        if trees.is_float_leaf(leaf) and id(opaque.storage_of(leaf)) not in known:
            opaque.distrust_with(tape, leaf, refusal)
    return made


@handles(np.ndarray.__array_finalize__)
def _base_finalize(tape: Tape, array: Any, source: Any) -> None:
    pass


@handles(np.ndarray.__array_ufunc__)
def _base_ufunc(
    tape: Tape, array: Any, ufunc: Any, method: str, /, *args: Any, **named: Any
) -> Any:
    if any(python_method(arg, "__array_ufunc__") for arg in (*args, *named.get("out", ()))):
        return NotImplemented
    return tape.call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **named)


@handles(np.ndarray.__array_function__)
def _base_function(
    tape: Tape, array: Any, function: Any, types: Any, args: Args, kwargs: Kwargs
) -> Any:
    if not all(issubclass(kind, np.ndarray) for kind in types):
        return NotImplemented
    if not holds_subclassed((*args, *kwargs.values())):
        return tape.call(function, *args, **kwargs)
    return without_overrides(tape, function, tuple(args), dict(kwargs))
