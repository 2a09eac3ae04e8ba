"""Applies a rule to the arguments that a call meets, and records its pullback."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from adcompiler.errors import MissingRuleError, UnsupportedError
from adcompiler.runtime import layout
from adcompiler.runtime.annotations import signature_of
from adcompiler.runtime.device import holds_device, is_array, is_device, namespace, to_device
from adcompiler.runtime.frames import as_user
from adcompiler.runtime.mirrors import dispatches, original_of, shares_rule
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import (
    REGISTRY,
    Composition,
    Constant,
    Elementwise,
    Pullback,
    Rule,
    View,
    is_users_rule,
)
from adcompiler.structures import trees
from adcompiler.tape import arrays, frozen, opaque
from adcompiler.tape.adoption import adopt_value, unsupported_call
from adcompiler.tape.call_shapes import shape_of
from adcompiler.tape.core import Tape
from adcompiler.tape.destinations import Args, Kwargs, apply_into, out_by_name
from adcompiler.tape.elementwise import elementwise, is_numeric
from adcompiler.tape.overwriting import apply_overwriting, options_set, overwrites
from adcompiler.tape.owners import is_detached, owner_of
from adcompiler.tape.reach import reaches_active
from adcompiler.tape.rule_entry import Ruled
from adcompiler.tape.structure_nodes import WORDS, Outputs, nodes_of
from adcompiler.tape.users_rules import run_users_rule
from adcompiler.tape.views import view

# These choose a ufunc's precision and layout, which its derivative does not depend on.
_LOOP_KEYWORDS = {"dtype", "signature", "casting", "order", "subok"}
_LEAVES = WORDS | {float, np.float64, complex, np.complex128, np.ndarray}


def apply(tape: Tape, function: Any, rule: Rule, args: Args, kwargs: Kwargs) -> Any:
    users = is_users_rule(function)
    if args and isinstance(args[0], np.generic) and _is_array_method(function):
        return _scalar_method(tape, function, rule, args, kwargs)
    if not users and (kwargs or len(args) > 1):
        args, kwargs = out_by_name(function, args, kwargs)
        if kwargs.get("out") is not None:
            return apply_into(tape, function, args, kwargs)
        kwargs.pop("out", None)
        kwargs = {name: value for name, value in kwargs.items() if value is not NO_VALUE}
    if isinstance(rule, Constant) and users:
        return frozen.run_constant(tape, function, args, kwargs)
    if isinstance(rule, Constant):
        return function(*args, **kwargs)
    if isinstance(rule, Elementwise) and not users and _are_operands(rule, args, kwargs):
        return elementwise(tape, function, rule, args)
    if users and reaches_active(tape, [function]):
        cause = f"{dotted_name(function)} has a rule, and closes over a differentiated value"
        raise UnsupportedError(cause, "Pass that value as an argument, and cover it in the rule.")
    values = (*args, *kwargs.values())
    if not reaches_active(tape, values if users else map(trees.bare, values)):
        if users or may_write(rule, args, kwargs):
            return opaque.run_untouched(tape, function, args, kwargs)
        result = as_user(function, args, kwargs)
        if is_device(result) and tape.has_detached and args and is_device(args[0]):
            # A view that CuPy makes from a pointer does not know what it was taken from.
            is_loose = result.base is None and layout.may_overlap(result, args[0])
            result = tape.detached(result) if is_loose and is_detached(args[0]) else result
        return result
    for value in (*args, *kwargs.values()):
        arrays.check_plain(value)
    if isinstance(rule, (Pullback, Composition)) and not users and overwrites(rule, args, kwargs):
        return apply_overwriting(tape, function, rule, args, kwargs)
    if holds_device((*args, *kwargs.values())):
        refuses = function in REGISTRY.mirrors and not dispatches(function)
        if refuses and isinstance(rule, Pullback) and not users:
            as_user(function, args, kwargs)  # raises, where the rule would not
    elif shares_rule(function) and not isinstance(rule, Elementwise):
        return _from_host(tape, function, rule, args, kwargs)
    match rule:
        case Elementwise():
            return _elementwise_in_full(tape, function, rule, args, kwargs)
        case Pullback():
            return by_pullback(tape, function, rule, args, kwargs)
        case View():
            return view(tape, function, args, kwargs)
    return by_composition(tape, function, rule, args, kwargs)


NO_VALUE = inspect.signature(np.sum).parameters["initial"].default


def _from_host(tape: Tape, function: Any, rule: Rule, args: Args, kwargs: Kwargs) -> Any:
    """A call of CuPy's that has none of its arrays, from which a rule would take its library."""
    plain = function(*args, **kwargs)
    varying = [arg for arg in (*args, *kwargs.values()) if reaches_active(tape, [arg])]
    if isinstance(rule, (Pullback, Composition)) and all(map(np.isscalar, varying)):

        def sent(arg: Any) -> Any:
            return tape.call(to_device, arg) if tape.node(arg) else arg

        args, kwargs = tuple(map(sent, args)), {name: sent(arg) for name, arg in kwargs.items()}
        follower = rule.function if isinstance(rule, Composition) else function
    else:
        follower = original_of(function)
    return adopt_value(tape, plain, tape.call(follower, *args, **kwargs), function)


def may_write(rule: Rule | None, args: Args, kwargs: Kwargs) -> bool:
    """Whether the library's own call may change an argument, as SciPy's keywords can ask."""
    if not isinstance(rule, (Pullback, Composition)):
        return False
    if isinstance(rule, Composition) and rule.writes:
        return True
    return overwrites(rule, args, kwargs) or bool(options_set(rule, args, kwargs, "output"))


def _are_operands(rule: Elementwise, args: Args, kwargs: Kwargs) -> bool:
    counted = not kwargs and len(args) == len(rule.partials)
    return counted and all(map(is_numeric, args))


def _is_array_method(function: Any) -> bool:
    return getattr(function, "__objclass__", None) is np.ndarray


def _scalar_method(tape: Tape, function: Any, rule: Rule, args: Args, kwargs: Kwargs) -> Any:
    """A NumPy scalar's method is that of an array with no axes, and gives scalars back."""
    y = apply(tape, function, rule, (tape.call(np.array, args[0]), *args[1:]), kwargs)
    return arrays.read(tape, y, ()) if is_array(y) and not y.ndim else y


def _elementwise_in_full(
    tape: Tape, function: Any, rule: Elementwise, args: Args, kwargs: Kwargs
) -> Any:
    """An elementwise call with keywords, or with lists for arrays."""
    if rule.otherwise and (kwargs or len(args) != len(rule.partials)):
        return by_composition(tape, function, rule.otherwise, args, kwargs)
    if kwargs and isinstance(ufunc := original_of(function), np.ufunc):
        plain = function(*args, **kwargs)
        if kwargs.pop("where", True) is not True or kwargs.keys() - _LOOP_KEYWORDS:
            raise unsupported_call(function, "`where` leaves elements unset, unless `out` is given")
        if trees.is_float_leaf(plain) and ufunc is not np.absolute:
            # `dtype` converts the operands first, which matters between real and complex.
            dtype = np.result_type(plain)
            args = tuple(_of_kind(tape, arg, dtype) for arg in args)
        return adopt_value(tape, plain, tape.call(function, *args), function)
    if kwargs:
        try:
            bound = signature_of(function).bind(*args, **kwargs)
        except (TypeError, ValueError):
            raise unsupported_call(function, "it takes no keywords") from None
        args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise unsupported_call(function, f"it does not take {', '.join(kwargs)}")
    if len(args) != len(rule.partials):
        raise unsupported_call(function, f"it takes {len(rule.partials)} arguments")
    if getattr(function, "__module__", None) in ("builtins", "math", "cmath"):
        as_user(function, args, {})  # these take no list, and code may count on the TypeError
    args = tuple(arg if is_numeric(arg) else tape.call(np.asarray, arg) for arg in args)
    return elementwise(tape, function, rule, args)


def _of_kind(tape: Tape, arg: Any, dtype: np.dtype) -> Any:
    """`arg`, real or complex as `dtype` is. A number stays one, which both libraries take."""
    if np.iscomplexobj(arg) == (dtype.kind == "c"):
        return arg
    converted = tape.call(namespace(arg).asarray, arg, dtype)
    return arrays.read(tape, converted, ()) if np.isscalar(arg) else converted


def _misfit(function: Any, args: Args, kwargs: Kwargs, error: TypeError) -> Exception:
    """The error for a call that a rule does not take. If the function does not, it is a slip."""
    try:
        signature = signature_of(function)
    except (TypeError, ValueError):
        return unsupported_call(function, str(error))
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        try:
            as_user(function, args, kwargs)  # a stated signature may be too narrow
        except TypeError as plain:
            return plain
    return unsupported_call(function, str(error))


def by_pullback(tape: Tape, function: Any, rule: Pullback, args: Args, kwargs: Kwargs) -> Any:
    try:
        shape = shape_of(rule, args, kwargs)
    except TypeError as error:
        if not rule.otherwise:
            raise _misfit(function, args, kwargs, error) from None
        shape = None
    if shape is None:
        assert rule.otherwise
        return by_composition(tape, function, rule.otherwise, args, kwargs)
    positional, named = shape.filled((*args, *kwargs.values()))
    users, keywords = is_users_rule(function), {}
    for keyword, value in named.items():
        if type(value) not in WORDS and reaches_active(tape, [value]):
            raise unsupported_call(function, f"it has no derivative in {keyword}")
        keywords[keyword] = _held(tape, value)
    nodes: list[Any] = []
    held = [*positional]
    for position, arg in enumerate(positional):
        if (kind := type(arg)) in WORDS:
            nodes.append(None)
        elif kind is np.ndarray and not arg.dtype.hasobject:
            nodes.append(tape.node(arg) if arg.dtype.kind in "fc" else None)
            held[position] = tape.hold(arg)
        else:
            nodes.append(node := nodes_of(tape, arg, function))
            held[position] = _held(tape, arg) if node or _is_held(arg) else arg
    entry = Ruled(tape, function, rule, (held, keywords), shape.given, nodes)
    if tape.stream and function in REGISTRY.forward:
        y, dy = entry.by_jvp_rule(tape.stream)
        entry.outputs = Outputs(tape, y, copy=True, inputs=held)
        entry.put(tape.stream, dy)
        return entry.outputs.value
    returned = run_users_rule(entry) if users else rule.function(*held, **keywords)
    if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
        cause = f"the rule for {entry.name} returned {type(returned).__name__}"
        remedy = "Return (y, back), where back(dy) gives a tuple."
        raise MissingRuleError(cause, remedy, entry.where())
    y, entry.back = returned
    on_copies = tape.private or tape.depth > 0
    if not users and _is_view_of(y, held):
        # A private copy is contiguous, so it may give a view where the argument itself does not.
        y = function(*args, **kwargs) if on_copies else y
        if _is_view_of(y, positional):
            return y
    elif on_copies and not users and any(map(_is_strided, positional)):
        y = rule.function(*positional, **named)[0]  # the layout decides the rounding
    entry.outputs = Outputs(tape, y, copy=users or on_copies, inputs=held)
    tape.entries.append(entry)
    if entry.stand_ins is not None:
        for own, leaf in entry.outputs.made:
            entry.stand_ins.setdefault(id(own), (own, tape.hold(leaf)))
    return entry.outputs.value


def _held(tape: Tape, value: Any) -> Any:
    if type(value) in WORDS:
        return value
    if type(value) is np.ndarray:
        return tape.hold(value)
    if type(value) in (list, tuple) and _LEAVES.issuperset(map(type, value)):
        return type(value)(map(tape.hold, value))
    return trees.rebuild(value, tape.hold)


def _is_held(value: Any) -> bool:
    return type(value) not in WORDS and (
        type(value) in (list, tuple, dict) or arrays.is_plain_array(value)
    )


def _is_strided(value: Any) -> bool:
    return is_array(value) and not value.flags.forc


def _is_view_of(y: Any, inputs: Any) -> bool:
    if type(y) is np.ndarray and y.base is None and y.flags.owndata:
        for value in inputs:
            if y is value or (isinstance(value, np.ndarray) and y is owner_of(value)):
                return True
        return False
    return is_array(y) and any(
        is_array(value) and (y is value or layout.may_overlap(y, value)) for value in inputs
    )


def by_composition(tape: Tape, function: Any, rule: Composition, args: Args, kwargs: Kwargs) -> Any:
    try:
        shape_of(rule, args, kwargs)
    except TypeError as error:
        raise _misfit(function, args, kwargs, error) from None
    if rule.writes:
        return tape.call(rule.function, *args, **kwargs)
    plain = function(*args, **kwargs)
    with np.errstate(all="ignore"):
        followed = tape.call(rule.function, *args, **kwargs)
    return adopt_value(tape, plain, followed, function)
