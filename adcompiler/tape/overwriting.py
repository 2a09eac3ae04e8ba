"""Calls with `overwrite_*` set: the call without it, and then the writes that the library makes.

Whether it writes depends on layouts, dtypes and versions, so its own call is made to find out.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from adcompiler.runtime import layout
from adcompiler.runtime.device import is_array, is_writeable, namespace
from adcompiler.runtime.registry import Composition, Pullback
from adcompiler.structures import trees
from adcompiler.tape import arrays, opaque
from adcompiler.tape.core import Tape
from adcompiler.tape.destinations import Args, Kwargs
from adcompiler.tape.muting import muted


def options_set(rule: Pullback | Composition, args: Args, kwargs: Kwargs, prefix: str) -> list[str]:
    """The parameters of a call that start with `prefix`, and are neither None nor False."""
    if not (rule.may_overwrite or kwargs):
        return []
    given = dict(zip(rule.signature.parameters, args, strict=False)) | kwargs
    names = (name for name in given if name.startswith(prefix))
    return [name for name in names if given[name] is not None and given[name] is not False]


def overwrites(rule: Pullback | Composition, args: Args, kwargs: Kwargs) -> bool:
    return bool((kwargs or len(args) > 1) and options_set(rule, args, kwargs, "overwrite_"))


def apply_overwriting(
    tape: Tape, function: Any, rule: Pullback | Composition, args: Args, kwargs: Kwargs
) -> Any:
    off = dict.fromkeys(options_set(rule, args, kwargs, "overwrite_"), False)
    by_position = dict(zip(rule.signature.parameters, args, strict=False))
    first = [off.get(name, arg) for name, arg in by_position.items()]
    named = {name: off.get(name, arg) for name, arg in kwargs.items()}
    y = tape.call(function, *first, *args[len(first) :], **named)

    targets = [(x, x.copy()) for x in (*args, *kwargs.values()) if is_array(x)]
    with muted():
        plain = function(*args, **kwargs)
    changes = [(x, old, x.copy()) for x, old in targets if opaque.changed_in(x, old).any()]
    for x, old, _ in changes:
        x[...] = old

    def is_in_place(part: Any) -> bool:
        return is_array(part) and any(layout.may_overlap(part, x) for x, _ in targets)

    results = list(filter(is_in_place, trees.leaves(plain)))
    for x, old, new in changes:
        if any(part.nbytes == x.nbytes and layout.may_overlap(part, x) for part in results):
            continue
        axis = (by_position | kwargs).get("axis")
        if "overwrite_input" in off and (places := _sources(old, new, axis)) is not None:
            new = tape.call(operator.getitem, tape.call(np.ravel, x), places)
        elif trees.is_float_leaf(new):  # scratch work, such as the factors of a matrix
            opaque.distrust(tape, new, function)
        arrays.write(tape, x, ..., new)

    def placed(own: Any, followed: Any) -> Any:
        if isinstance(own, tuple):
            return trees.assemble(followed, dict(enumerate(map(placed, own, followed))))
        if not is_in_place(own):
            return followed
        view = own.view()
        if not is_writeable(view):  # as the result of `solve` is, although the argument is not
            view.flags.writeable = True
        arrays.write(tape, view, ..., followed)
        return own

    return placed(plain, y)


def _sources(old: np.ndarray, new: np.ndarray, axis: Any) -> np.ndarray | None:
    """Where in `old` each element of `new` was, if they have only moved along `axis`."""
    xp, along = namespace(old), range(old.ndim) if axis is None else np.mod(axis, old.ndim).ravel()
    shape = [1 if k in along else n for k, n in enumerate(old.shape)]
    lanes = xp.broadcast_to(xp.arange(np.prod(shape)).reshape(shape), old.shape).ravel()
    source, target = (xp.lexsort(xp.stack([x.ravel(), lanes])) for x in (old, new))
    if opaque.changed_in(old.ravel()[source], new.ravel()[target]).any():
        return None
    return source[xp.argsort(target)].reshape(old.shape)
