"""Applies an elementwise rule to numbers and arrays, and records its slopes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from adcompiler.errors import MissingRuleError
from adcompiler.locations import Location
from adcompiler.runtime.device import holds_device, is_array, is_device, to_device
from adcompiler.runtime.frames import as_user
from adcompiler.runtime.precision import at_least_single
from adcompiler.runtime.registry import Elementwise, is_users_rule
from adcompiler.runtime.support import Quotient, chain, chain_divide
from adcompiler.structures import trees
from adcompiler.tape import arrays
from adcompiler.tape.core import Tape
from adcompiler.tape.entries import Ends, Entry, total
from adcompiler.tape.memory import Node
from adcompiler.tape.routes import unnamed_parameters
from adcompiler.tape.walks import Outermost, Walk

REALS = {float, int, bool, np.float64, np.float32, np.int64, np.bool_}
_NUMPY = {int: np.float64, float: np.float64, complex: np.complex128}
NUMERIC = (np.ndarray, np.generic, float, int, complex)


def is_numeric(value: Any) -> bool:
    """Whether `value` is a number, or an array of either library."""
    return isinstance(value, NUMERIC) or is_device(value)


def elementwise(tape: Tape, function: Any, rule: Elementwise, args: tuple[Any, ...]) -> Any:
    y = as_user(function, args, {})
    for arg in args:
        if type(arg) not in REALS:
            break
    else:
        if type(y) in REALS:
            return _scalar(tape, rule, y, args)
    is_sent = is_device(y) and function is not to_device and not holds_device(args)
    if is_sent and any(map(tape.node, args)):
        # CuPy's function of numbers alone: a partial may not mix them with its result.
        args = tuple(tape.call(to_device, arg) for arg in args)
    nodes = [partial and tape.node(arg) for partial, arg in zip(rule.partials, args, strict=True)]
    return recorded(tape, function, rule, nodes, y, args) if any(nodes) else y


def recorded(
    tape: Tape, function: Any, rule: Elementwise, nodes: list[Any], y: Any, args: tuple[Any, ...]
) -> Any:
    """The result `y` of a call, or an equal one, with the entry that leads to `nodes`."""
    for value in (y, *args):
        arrays.check_plain(value)
    if not trees.is_float_leaf(y):
        return y
    if is_array(y) and (allocation := tape.find(y)):
        if not is_users_rule(function) and any(map(tape.node, args)) and allocation.active:
            return y  # a view, such as the real part
        y = y.copy()
    elif any(y is arg for arg in args) or is_users_rule(function):
        y = trees.fresh(y)
    _record(tape, rule, nodes, y, args)
    return y


def _scalar(tape: Tape, rule: Elementwise, y: Any, args: tuple[Any, ...]) -> Any:
    if any(y is arg for arg in args):
        y = trees.fresh(y)
    pairs = zip(rule.partials, args, strict=True)
    nodes = [partial and tape.slots.get(id(arg)) for partial, arg in pairs]
    if any(nodes) and isinstance(y, (float, np.floating)):
        tape.entries.append(Slopes(tape.activate(y), rule.partials, nodes, [y, *args]))
    return y


def _record(tape: Tape, rule: Elementwise, nodes: list[Any], y: Any, args: Any) -> None:
    tape.entries.append(entry := Slopes(tape.activate(y), rule.partials, nodes, [y, *args]))
    # Holding `y` may record a copy of it, which has to come after the entry that made it.
    active = functools.reduce(lambda bits, node: 2 * bits + bool(node), nodes, 0)
    pairs = zip(entry.values, positions_read(rule.partials, active), strict=True)
    entry.values = [tape.hold(value) if is_read else None for value, is_read in pairs]


@functools.lru_cache(maxsize=1024)
def positions_read(partials: tuple[Any, ...], active: int) -> tuple[bool, ...]:
    """Which of the result and the operands are read. `active` has a bit for each operand."""
    needed = (partial for bit, partial in enumerate(reversed(partials)) if active >> bit & 1)
    unread = frozenset.intersection(*map(_unread, needed))
    return tuple(position not in unread for position in range(len(partials) + 1))


def _unread(partial: Any) -> frozenset[int]:
    return unnamed_parameters(partial.__code__) if type(partial) is FunctionType else frozenset()


@dataclass(eq=False, slots=True)
class Slopes(Entry):
    """`values` are the result and the operands, as far as the partials of `sources` read them."""

    target: Node
    partials: Sequence[Any]
    sources: Sequence[Node | None]
    values: list[Any]

    def ends(self) -> Ends:
        return self.sources, [self.target]

    def pull(self, walk: Outermost) -> None:
        if (d := walk.take(self.target)) is None:
            return
        for partial, source in zip(self.partials, self.sources, strict=True):
            if source and walk.wants(source):
                walk.send(source, self.careful_share(walk, d, partial))

    def careful_share(self, walk: Outermost, d: Any, partial: Any) -> Any:
        """An operand's cotangent, in which zero cancels infinity."""
        factor, divisor = (_conjugate(walk, part) for part in self._slope(walk, partial))
        return _scaled(walk, chain_divide, _scaled(walk, chain, d, factor), divisor)

    def push(self, walk: Walk) -> None:
        def term(t: Any, partial: Any) -> Any:
            factor, divisor = self._slope(walk, partial)
            return _scaled(walk, chain, _scaled(walk, chain_divide, t, divisor), factor)

        terms = (
            term(t, partial)
            for partial, source in zip(self.partials, self.sources, strict=True)
            if (t := walk.peek(source)) is not None
        )
        walk.put(self.target, total(walk, terms))

    def _slope(self, walk: Outermost, partial: Any) -> tuple[Any, Any]:
        """A partial derivative's two sides. It may be infinite where Python would raise."""
        values = [_as_precise(walk, value, self.target.primal) for value in self.values]
        try:
            slope = walk.call(partial, *values)
        except ArithmeticError:
            ieee = (walk.call(_NUMPY[type(v)], v) if type(v) in _NUMPY else v for v in values)
            slope = walk.call(partial, *ieee)
        if type(slope) is Quotient:
            return slope
        if type(slope) not in REALS:
            _check_slope(partial, slope, np.shape(self.target.primal))
        return slope, 1


def _check_slope(partial: Any, slope: Any, shape: tuple[int, ...]) -> None:
    """A slope with other axes than the result would be summed over them without a word."""
    if is_numeric(slope):
        found = np.shape(slope)
        pairs = zip(reversed(found), reversed(shape), strict=False)
        if found == shape or (len(found) <= len(shape) and all(n in (1, m) for n, m in pairs)):
            return
        what = f"an array of shape {found}, for a result of shape {shape}"
    else:
        what = "None" if slope is None else f"a {type(slope).__name__}"
    raise MissingRuleError(
        f"a partial derivative in an elementwise rule returned {what}",
        "Return a number or an array that broadcasts to the result, or use ad.pullback_rule.",
        [Location.of_code(partial.__code__)] if type(partial) is FunctionType else None,
    )


def _conjugate(walk: Outermost, slope: Any) -> Any:
    is_complex = type(slope) not in REALS and np.iscomplexobj(slope)
    return walk.call(np.conj, slope) if is_complex else slope


def _scaled(walk: Outermost, operation: Callable[[Any, Any], Any], d: Any, by: Any) -> Any:
    return d if type(by) is int and by == 1 else walk.call(operation, d, by)


def _as_precise(walk: Outermost, operand: Any, y: Any) -> Any:
    """An operand for the partials: as precise as the result, and in single precision at least."""
    dtype = getattr(operand, "dtype", None)
    if dtype is None or dtype.kind not in "fc":
        return operand
    if dtype.char != "e" and dtype is getattr(y, "dtype", None):
        return operand
    wanted = np.promote_types(dtype, at_least_single(np.result_type(y.real)))
    if is_array(operand):
        return walk.cast(operand, wanted)
    return operand if wanted == dtype else walk.call(wanted.type, operand)
