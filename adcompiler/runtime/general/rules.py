"""Applies a rule to the arguments that a call meets, and records its pullback."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from adcompiler.errors import Location, MissingRuleError, MutationError, UnsupportedError
from adcompiler.runtime import trees
from adcompiler.runtime.general import arrays, opaque
from adcompiler.runtime.general.cotangents import Outputs, deliver, nodes_of
from adcompiler.runtime.general.memory import Slot
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import (
    Composition,
    Constant,
    Elementwise,
    Pullback,
    Rule,
    View,
    is_users_rule,
)
from adcompiler.runtime.support import chain, force

if TYPE_CHECKING:
    from adcompiler.runtime.general.tape import Tape

Args, Kwargs = tuple[Any, ...], dict[str, Any]
REALS = {float, int, bool, np.float64, np.float32, np.int64, np.bool_}
NUMERIC = (np.ndarray, np.generic, float, int, complex)


def apply(tape: Tape, function: Any, rule: Rule, args: Args, kwargs: Kwargs) -> Any:
    users = is_users_rule(function)
    if not users and (kwargs or len(args) > 1):
        args, kwargs = _out_by_name(function, args, kwargs)
        if kwargs.get("out") is not None:
            return _apply_into(tape, function, args, dict(kwargs))
        kwargs.pop("out", None)
    if isinstance(rule, Constant) and users:
        return trees.rebuild(opaque.run_untouched(tape, function, args, kwargs), trees.fresh)
    if isinstance(rule, Constant):
        return function(*args, **kwargs)
    if isinstance(rule, Elementwise) and not kwargs and len(args) == len(rule.partials):
        if not users and all(isinstance(arg, NUMERIC) for arg in args):
            return elementwise(tape, function, rule, args)
    if users and opaque.reaches_active(tape, [function]):
        cause = f"{dotted_name(function)} has a rule, and closes over a differentiated value"
        raise UnsupportedError(cause, "Pass that value as an argument, and cover it in the rule.")
    if not opaque.reaches_active(tape, (*args, *kwargs.values())):
        if users or (isinstance(rule, Composition) and rule.writes):
            return opaque.run_untouched(tape, function, args, kwargs)
        return opaque.run_pure(tape, function, args, kwargs)
    for value in (*args, *kwargs.values()):
        arrays.check_plain(value)
    match rule:
        case Elementwise():
            return _elementwise_in_full(tape, function, rule, args, kwargs)
        case Pullback():
            return _pullback(tape, function, rule, args, kwargs)
        case View():
            return _view(tape, function, args, kwargs)
    return _compose(tape, function, rule, args, kwargs)


# `out=` and `where=`


@functools.lru_cache(maxsize=4096)
def _out_position(function: Any) -> int | None:
    if isinstance(function, np.ufunc):
        return function.nin
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {np.dot: 2, np.ndarray.dot: 2, np.concatenate: 2}.get(function)
    out = parameters.get("out")
    return list(parameters).index("out") if out and out.kind is not out.KEYWORD_ONLY else None


def _out_by_name(function: Any, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    position = _out_position(function)
    if position is None or len(args) <= position:
        return args, dict(kwargs)
    if isinstance(function, np.ufunc):
        return args[:position], {**kwargs, "out": args[position:]}
    later = list(inspect.signature(function).parameters)[position:] if args[position + 1 :] else []
    return args[:position], {**kwargs, **dict(zip(later or ["out"], args[position:], strict=False))}


def _apply_into(tape: Tape, function: Any, args: Args, kwargs: Kwargs) -> Any:
    given = kwargs.pop("out")
    outs = given if isinstance(given, tuple) else (given,)
    if not opaque.reaches_active(tape, (*args, *outs, *kwargs.values())):
        return opaque.run_untouched(tape, function, args, {**kwargs, "out": given})
    # The library's own call, on scratch arrays, raises what the plain call would.
    scratch = tuple(None if out is None else out.copy() for out in outs)
    function(*args, **kwargs, out=scratch if isinstance(given, tuple) else scratch[0])
    index: Any = ...
    if isinstance(function, np.ufunc):
        kwargs.pop("casting", None)
        if "where" in kwargs:
            index = np.broadcast_to(kwargs.pop("where"), outs[0].shape)
            args = tuple(_selected(tape, arg, index) for arg in args)
    with np.errstate(all="ignore"):
        result = tape.call(function, *args, **kwargs)
    results = result if len(outs) > 1 else (result,)
    for out, part in zip(outs, results, strict=True):
        if out is not None:
            arrays.write(tape, out, index, part)
    filled = tuple(part if out is None else out for out, part in zip(outs, results, strict=True))
    return filled if len(outs) > 1 else filled[0]


def _selected(tape: Tape, operand: Any, mask: np.ndarray) -> Any:
    if not np.ndim(operand):
        return operand
    return arrays.read(tape, np.broadcast_to(tape.call(np.asarray, operand), mask.shape), mask)


# Elementwise rules


def elementwise(tape: Tape, function: Any, rule: Elementwise, args: Args) -> Any:
    """Apply an elementwise rule to numbers and arrays."""
    y = function(*args)
    for arg in args:
        if type(arg) not in REALS:
            break
    else:
        if type(y) in REALS:
            return _scalar(tape, rule, y, args)
    nodes = [partial and tape.node(arg) for partial, arg in zip(rule.partials, args, strict=True)]
    if not any(nodes):
        return y
    for value in (y, *args):
        arrays.check_plain(value)
    if not trees.is_float_leaf(y):
        return y
    if isinstance(y, np.ndarray) and (allocation := tape.find(y)):
        if not is_users_rule(function) and any(map(tape.node, args)) and allocation.active:
            return y  # a view, such as the real part
        y = y.copy()
    elif any(y is arg for arg in args) or is_users_rule(function):
        y = trees.fresh(y)
    out, held = tape.activate(y), [tape.hold(value) for value in (y, *args)]

    def pullback() -> None:
        if (d := out.take()) is not None:
            for partial, node in zip(rule.partials, nodes, strict=True):
                if node:
                    slope = _slope(partial, *held)
                    if np.iscomplexobj(slope):
                        slope = np.conj(slope)
                    arrays.send(node, d if type(slope) is int and slope == 1 else chain(d, slope))

    tape.entries.append(pullback)
    return y


def _scalar(tape: Tape, rule: Elementwise, y: Any, args: Args) -> Any:
    slots = tape.slots
    flows = []
    for partial, arg in zip(rule.partials, args, strict=True):
        if y is arg:
            y = trees.fresh(y)
        if partial and (slot := slots.get(id(arg))):
            flows.append((partial, slot))
    if not flows or not isinstance(y, (float, np.floating)):
        return y
    slots[id(y)] = out = Slot(y)

    def pullback() -> None:
        d, out.d = out.d, None
        if d is not None:
            for partial, slot in flows:
                share = chain(d, _slope(partial, y, *args))
                slot.d = share if slot.d is None else slot.d + share

    tape.entries.append(pullback)
    return y


def _slope(partial: Any, *values: Any) -> Any:
    """A partial derivative, which may be infinite where Python's arithmetic would raise."""
    try:
        return partial(*values)
    except ArithmeticError:
        return partial(*(np.asarray(v)[()] if type(v) in (float, complex) else v for v in values))


def _elementwise_in_full(
    tape: Tape, function: Any, rule: Elementwise, args: Args, kwargs: Kwargs
) -> Any:
    """An elementwise call with keywords, or with lists for arrays."""
    if isinstance(function, np.ufunc) and kwargs.keys() <= {"dtype", "casting", "order", "subok"}:
        plain = function(*args, **kwargs)
        if not kwargs.keys().isdisjoint(("dtype", "order")):
            return adopt_value(tape, plain, tape.call(function, *args), function)
    elif kwargs:
        try:
            bound = inspect.signature(function).bind(*args, **kwargs)
        except (TypeError, ValueError):
            raise _unsupported_call(function, "it takes no keywords") from None
        args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise _unsupported_call(function, f"it does not take {', '.join(kwargs)}")
    if len(args) != len(rule.partials):
        raise _unsupported_call(function, f"it takes {len(rule.partials)} arguments")
    args = tuple(arg if isinstance(arg, NUMERIC) else tape.call(np.asarray, arg) for arg in args)
    return elementwise(tape, function, rule, args)


def _unsupported_call(function: Any, reason: str) -> MissingRuleError:
    cause = f"the rule for {dotted_name(function)} does not cover this call: {reason}"
    return MissingRuleError(cause, "Call it another way, or give it a rule with ad.pullback_rule.")


# Other rules


@functools.lru_cache(maxsize=4096)
def _signature(rule: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(rule)


def _bound(function: Any, rule: Any, args: Args, kwargs: Kwargs) -> inspect.BoundArguments:
    try:
        return _signature(rule).bind(*args, **kwargs)
    except TypeError as error:
        raise _unsupported_call(function, str(error)) from None


def _pullback(tape: Tape, function: Any, rule: Pullback, args: Args, kwargs: Kwargs) -> Any:
    bound = _bound(function, rule.function, args, kwargs)
    bound.apply_defaults()
    users, name = is_users_rule(function), dotted_name(function)
    for keyword, value in bound.kwargs.items():
        if opaque.reaches_active(tape, [value]):
            raise _unsupported_call(function, f"it has no derivative in {keyword}")
    nodes = [nodes_of(tape, arg, name) for arg in bound.args]
    hold = functools.partial(trees.rebuild, leaf=tape.hold)
    pairs = zip(nodes, bound.args, strict=True)
    held = [hold(arg) if node or type(arg) in _HELD else arg for node, arg in pairs]
    keywords = {keyword: hold(value) for keyword, value in bound.kwargs.items()}
    where = (lambda: [Location.of_code(rule.function.__code__)]) if users else opaque.call_site()
    if users:
        returned = _run_users_rule(tape, name, rule.function, held, keywords)
    else:
        returned = rule.function(*held, **keywords)
    if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
        cause = f"the rule for {name} returned {type(returned).__name__}"
        raise MissingRuleError(cause, "Return (y, back), where back(dy) gives a tuple.", where())
    y, back = returned
    if not users and _is_view_of(y, held):
        return function(*args, **kwargs) if tape.private else y
    outputs = Outputs(tape, y, copy=users or tape.private, inputs=held)

    def pullback() -> None:
        if (dy := outputs.take()) is None:
            return
        entries = back(trees.rebuild(dy, trees.fresh) if users else dy)
        if not isinstance(entries, (tuple, list)):
            cause = f"back, in the rule for {name}, returned {type(entries).__name__}"
            raise MissingRuleError(
                cause, "Return a tuple with an entry for each argument.", where()
            )
        for position, node in enumerate(nodes):
            if node:
                entry = force(entries[position]) if position < len(entries) else None
                entry = trees.rebuild(entry, trees.fresh) if users else entry
                deliver(node, entry, f"argument {position + 1} of {name}", where)

    tape.entries.append(pullback)
    return outputs.value


_HELD = (*arrays.PLAIN_ARRAYS, list, tuple, dict)


def _run_users_rule(tape: Tape, name: str, rule: Any, args: list[Any], kwargs: Kwargs) -> Any:
    """Run a rule on copies, which its `back` may then keep."""
    copies = trees.rebuild((args, kwargs), _copied)
    result = rule(*copies[0], **copies[1])
    for before, after in zip(trees.leaves((args, kwargs)), trees.leaves(copies), strict=False):
        if isinstance(before, np.ndarray) and before.tobytes() != np.asarray(after).tobytes():
            cause = f"{name} has a rule, and writes to one of its arguments"
            raise MutationError(cause, "Have it work on a copy, and return the result.")
    return result


def _copied(leaf: Any) -> Any:
    return leaf.copy(order="K") if isinstance(leaf, np.ndarray) else leaf


def _is_view_of(y: Any, inputs: list[Any]) -> bool:
    return isinstance(y, np.ndarray) and any(
        isinstance(value, np.ndarray) and np.may_share_memory(y, value) for value in inputs
    )


def _view(tape: Tape, function: Any, args: Args, kwargs: Kwargs) -> Any:
    if not args:
        bound = inspect.signature(function).bind(**kwargs)
        args, kwargs = bound.args, bound.kwargs
    source, *rest = args
    if opaque.reaches_active(tape, (*rest, *kwargs.values())):
        raise _unsupported_call(function, "only its first argument has a derivative")
    plain = function(source, *rest, **kwargs)
    if not isinstance(source, np.ndarray):
        source = tape.call(np.array, source)
        plain = function(source, *rest, **kwargs) if isinstance(plain, np.ndarray) else plain
    parts = list(plain) if isinstance(plain, (list, tuple)) else [plain]
    allocation = tape.find(source)
    if all(isinstance(p, np.ndarray) and (not p.size or tape.find(p) is allocation) for p in parts):
        return plain
    # A copy was made. The same call on the elements' positions tells where each came from.
    positions = np.empty_like(source, dtype=np.intp, subok=False)
    positions[...] = np.arange(source.size).reshape(source.shape)
    moved = function(positions, *rest, **kwargs)
    flat = source.reshape(1) if not source.ndim else source

    def gathered(where: Any) -> Any:
        return arrays.read(tape, flat, np.unravel_index(where, flat.shape))

    followed = list(map(gathered, moved)) if isinstance(plain, (list, tuple)) else gathered(moved)
    return adopt_value(tape, plain, followed, function)


def _compose(tape: Tape, function: Any, rule: Composition, args: Args, kwargs: Kwargs) -> Any:
    _bound(function, rule.function, args, kwargs)
    if rule.writes:
        return tape.call(rule.function, *args, **kwargs)
    plain = function(*args, **kwargs)
    with np.errstate(all="ignore"):
        followed = tape.call(rule.function, *args, **kwargs)
    return adopt_value(tape, plain, followed, function)


def adopt_value(tape: Tape, plain: Any, followed: Any, function: Any) -> Any:
    """The library's own result `plain`, with the derivative of the equal value `followed`."""
    if isinstance(plain, (tuple, list)):
        parts = zip(plain, followed, strict=True)
        adopted = [adopt_value(tape, part, other, function) for part, other in parts]
        return trees.assemble(plain, dict(enumerate(adopted)))
    if not trees.is_float_leaf(plain):
        if opaque.reaches_active(tape, [followed]) and not isinstance(plain, NUMERIC):
            raise _unsupported_call(function, f"it returns a {type(plain).__name__}")
        arrays.check_plain(plain)
        return plain
    source = tape.node(followed)
    if not source or tape.node(plain):
        return plain
    if np.shape(plain) != np.shape(followed):
        raise _unsupported_call(function, f"it gives the shape {np.shape(followed)}")
    arrays.check_plain(plain)
    out = tape.activate(plain := plain if isinstance(plain, np.ndarray) else trees.fresh(plain))

    def pullback() -> None:
        if (d := out.take()) is not None:
            arrays.send(source, d)

    tape.entries.append(pullback)
    return plain
