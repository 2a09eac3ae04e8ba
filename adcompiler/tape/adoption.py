"""Gives the library's own result the derivative of an equal value that was followed."""

from __future__ import annotations

from typing import Any

import numpy as np

from adcompiler.errors import MissingRuleError
from adcompiler.runtime import layout
from adcompiler.runtime.device import is_array, namespace
from adcompiler.runtime.naming import dotted_name
from adcompiler.structures import trees
from adcompiler.tape import arrays
from adcompiler.tape.core import Tape
from adcompiler.tape.elementwise import is_numeric
from adcompiler.tape.entries import Sum
from adcompiler.tape.reach import reaches_active


def unsupported_call(function: Any, reason: str) -> MissingRuleError:
    cause = f"the rule for {dotted_name(function)} does not cover this call: {reason}"
    return MissingRuleError(cause, "Call it another way, or give it a rule with ad.pullback_rule.")


def adopt_value(tape: Tape, plain: Any, followed: Any, function: Any) -> Any:
    """The library's own result `plain`, with the derivative of the equal value `followed`."""
    if isinstance(plain, (tuple, list)):
        if is_array(followed):
            followed = [arrays.read(tape, followed, i) for i in range(len(followed))]
        parts = zip(plain, followed, strict=True)
        adopted = [adopt_value(tape, part, other, function) for part, other in parts]
        return trees.assemble(plain, dict(enumerate(adopted)))
    if not trees.is_float_leaf(plain):
        if reaches_active(tape, [followed]) and not is_numeric(plain):
            raise unsupported_call(function, f"it returns a {type(plain).__name__}")
        arrays.check_plain(plain)
        return plain
    if tape.node(plain):
        return plain  # an argument, or a view of one
    if isinstance(followed, (tuple, list)):
        followed = tape.call(namespace(followed).array, followed)
    if np.shape(plain) != np.shape(followed):
        raise unsupported_call(function, f"it gives the shape {np.shape(followed)}")
    if not (source := tape.node(followed)):
        return plain
    arrays.check_plain(plain)
    if not is_array(plain):
        plain = trees.fresh(plain)
    elif layout.overlaps_itself(plain):
        return followed  # its elements cannot each hold a cotangent, and broadcasting is exact
    elif tape.find(plain) or getattr(plain.base, "dtype", plain.dtype) != plain.dtype:
        plain = plain.copy(order="K")
    tape.entries.append(Sum(tape.activate(plain), [source]))
    return plain
