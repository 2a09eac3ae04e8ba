"""Runs a user's rule on copies of its arguments, and refuses one that writes to them."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from adcompiler.errors import MutationError
from adcompiler.runtime.device import cupy, is_array, is_device
from adcompiler.structures import trees
from adcompiler.tape import opaque
from adcompiler.tape.reach import reachable
from adcompiler.tape.rule_entry import Ruled


def run_users_rule(entry: Ruled) -> Any:
    """Run a rule on copies, which its `back` may then keep.

    On the device, only the first call waits to learn of a write. After that, one gives NaN.
    """
    given, rule = (entry.args, entry.kwargs), entry.rule.function
    copies = trees.rebuild(given, _copied)
    pairs = list(zip(trees.leaves(given), trees.leaves(copies), strict=False))
    if entry.stand_ins is not None:
        constants = [(item, item) for item in reachable([rule]) if np.isscalar(item)]
        entry.stand_ins |= {id(copy): (copy, held) for held, copy in (*constants, *pairs)}
    result = rule(*copies[0], **copies[1])
    changes = [_differ(before, after) for before, after in pairs if is_array(before)]
    if not changes:
        return result
    is_written = functools.reduce(operator.or_, changes)
    if is_device(is_written) and _is_pair_on_device(result) and entry.has_passed("writes"):
        return trees.map_floats(lambda y: cupy().where(is_written, np.nan, y), result[0]), result[1]
    if is_written:
        cause = f"{entry.name} has a rule, and writes to one of its arguments"
        raise MutationError(cause, "Have it work on a copy, and return the result.")
    entry.note_passed("writes")
    return result


def _is_pair_on_device(result: Any) -> bool:
    if not (isinstance(result, tuple) and len(result) == 2):
        return False
    floats = list(filter(trees.is_float_leaf, trees.leaves(result[0])))
    return bool(floats) and all(map(is_device, floats))


def _differ(before: np.ndarray, after: Any) -> Any:
    if is_device(before):
        return opaque.changed_in(after, before).any()
    return before.tobytes() != np.asarray(after).tobytes()


def _copied(leaf: Any) -> Any:
    return leaf.copy(order="K") if is_array(leaf) else leaf
