"""Where a walk over a tape's entries keeps its cotangents or tangents, and how it adds them up.

The outermost pullback keeps cotangents in the nodes themselves. Any other derivative has a `Walk`
of its own, so no two of them mix. One that is taken inside another computes through the tape,
which is all that makes it differentiable in turn.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from adcompiler.errors import NonFiniteError
from adcompiler.locations import Location
from adcompiler.runtime import layout
from adcompiler.runtime.device import IS_DEVICE, is_array, is_device, namespace, to_device, to_host
from adcompiler.runtime.precision import at_least_double, at_least_single, is_narrow, loses_digits
from adcompiler.runtime.support import add_at, is_basic, take_cotangent, unbroadcast
from adcompiler.structures import trees
from adcompiler.tape.memory import Allocation, Node, Slot, Window, root_of
from adcompiler.tape.owners import owner_of


class Recorder(Protocol):
    """What a walk needs of a tape."""

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any: ...


def caller_on(tape: Recorder | None) -> Callable[..., Any]:
    """What makes a call, and records it if there is a tape."""
    return operator.call if tape is None else tape.call


class Outermost:
    """The walk of the outermost pullback."""

    tape: Recorder | None = None
    call = staticmethod(caller_on(None))
    site: Callable[[], list[Location]] | None = None  # the line being checked, in `debug_nans`

    def check(self, d: Any) -> None:
        if self.site and d is not None and not np.all(np.isfinite(d)):
            kind = "NaN" if np.any(np.isnan(d)) else "infinite"
            raise NonFiniteError(
                f"the derivative first becomes {kind} here",
                "Keep this operation's operands finite and inside its domain, or leave such"
                " entries out with np.where, both before it and after it.",
                self.site(),
            )

    def wants(self, node: Node) -> bool:
        return True

    def take(self, node: Node) -> Any:
        """A node's cotangent, which is then zero; or None if it is."""
        return node.take()

    def take_at(self, window: Window, index: Any) -> Any:
        if window.allocation.d is None:
            return None
        return take_cotangent(window.allocation.shadow(window.primal), index)

    def send(self, node: Node, d: Any) -> None:
        """Add a cotangent to a node, summed over broadcast axes and cast to fit."""
        self.check(d)
        node.add(self.reduced(d, node.primal))

    def send_at(self, window: Window, index: Any, d: Any) -> None:
        window.add_at(index, self.beside(d, window.primal))

    def beside(self, d: Any, primal: Any) -> Any:
        """`d` in the library of `primal`."""
        if IS_DEVICE[type(d)] is IS_DEVICE[type(primal)]:
            return d
        return self.call(to_host if is_device(d) else to_device, d)

    def reduced(self, d: Any, primal: Any) -> Any:
        """A number's cotangent is in double precision, and stays on the device to spare a wait."""
        if type(d) is np.ndarray and d.dtype is _DOUBLE and self.tape is None:
            if type(primal) is float or type(primal) is np.float64:
                return np.add.reduce(d, None)
            if type(primal) is np.ndarray and primal.dtype is _DOUBLE:
                return d if d.shape == primal.shape else np.asarray(unbroadcast(d, primal.shape))
        elif type(d) is type(primal) and type(d) in _WIDE:
            return d
        if not is_array(primal):
            d = self.call(np.sum, d, None, at_least_double(d.dtype)) if is_array(d) else d
            # Python's numbers do not widen the arrays that they meet.
            d = self.call(_DOUBLES[type(d)], d) if type(d) in _DOUBLES else d
            return d if isinstance(primal, _COMPLEX) else self.real(d)
        if np.shape(d) != primal.shape:
            d = self.call(unbroadcast, d, primal.shape)
        return self.cast(self.beside(d, primal), at_least_single(primal.dtype))

    def real(self, d: Any) -> Any:
        is_complex = d.dtype.kind == "c" if is_array(d) else isinstance(d, _COMPLEX)
        return self.call(np.real, d) if is_complex else d

    def cast(self, d: Any, dtype: np.dtype[Any]) -> Any:
        if (type(d) is np.ndarray or is_device(d)) and d.dtype == dtype:
            return d
        return self.call(namespace(d).asarray, d if dtype.kind == "c" else self.real(d), dtype)

    def copied(self, value: Any) -> Any:
        """A structure with copies of its arrays."""
        return trees.rebuild(
            value, lambda x: self.copy(x) if type(x) is np.ndarray or is_device(x) else x
        )

    def copy(self, array: np.ndarray) -> Any:
        return self.call(namespace(array).array, array)

    def like(self, d: Any, primal: Any) -> Any:
        """`d`, or zero for None, as a new object with the dtype and the kind of `primal`."""
        if is_array(primal):
            if d is None:
                return namespace(primal).zeros(primal.shape, primal.dtype)
            return self.copy(self.cast(self.beside(d, primal), primal.dtype))
        d = 0.0 if d is None else self.beside(self.reduced(d, primal), primal)
        return self.call(type(primal), d)


OUTERMOST = Outermost()
_DOUBLE, _WIDE = np.dtype(float), {float, np.float64, complex, np.complex128}
_COMPLEX = (complex, np.complexfloating)
_DOUBLES: dict[type, type] = {np.float16: float, np.float32: float, np.complex64: complex}


class Walk(Outermost):
    """An array in `values` is never changed, unless it is one of the `shadows`.

    `wanted` are the slots and allocations that depend on its inputs, if not all do.
    """

    def __init__(self, tape: Recorder | None) -> None:
        self.tape, self.call = tape, caller_on(tape)
        self.values: dict[Slot | Allocation, Any] = {}
        self.shadows: dict[Allocation, np.ndarray] = {}
        self.blocks: set[int] = set()  # the identities of the shadows' memory
        self.terms: Counter[Allocation] = Counter()  # added to each narrow cotangent
        self.wanted: set[Slot | Allocation] | None = None
        self.is_in_doubt = False  # whether a tangent is right only if no pullback is refused

    def wants(self, node: Node) -> bool:
        return self.wanted is None or root_of(node) in self.wanted

    def forget(self, root: Slot | Allocation) -> Any:
        if type(root) is Allocation and (shadow := self.shadows.pop(root, None)) is not None:
            self.blocks.discard(id(owner_of(shadow)))
        return self.values.pop(root, None)

    def shadow(self, window: Window) -> np.ndarray:
        """The part of an allocation's value that lies where a view does, to be changed in place."""
        allocation, view = window.allocation, window.primal
        if (whole := self.shadows.get(allocation)) is None:
            is_wide = self._is_wide(allocation)
            whole = self.shadows[allocation] = layout.zeros_alike(allocation.primal, is_wide)
            self.blocks.add(id(owner_of(whole)))
            if (earlier := self.values.get(allocation)) is not None:
                self.call(operator.setitem, whole, ..., earlier)
            self.values[allocation] = whole
        return (
            whole if view is allocation.primal else layout.matching(view, allocation.primal, whole)
        )

    # Cotangents

    def _is_wide(self, allocation: Allocation) -> bool:
        terms = self.terms.get(allocation)
        return terms is not None and loses_digits(allocation.primal.dtype, terms)

    def _count(self, allocation: Allocation, terms: int) -> None:
        """Note additions to a cotangent, whose shadow is made anew when they become too many."""
        if is_narrow(allocation.primal.dtype) and not self._is_wide(allocation):
            self.terms[allocation] += terms
            if self._is_wide(allocation) and allocation in self.shadows:
                self.values[allocation] = self.forget(allocation)

    def take(self, node: Node) -> Any:
        d = self.take_at(node, ...) if isinstance(node, Window) else self.forget(node)
        return self.reduced(d, node.primal) if d is not None and root_of(node) in self.terms else d

    def take_at(self, window: Window, index: Any) -> Any:
        if window.allocation not in self.values:
            return None
        self._count(window.allocation, 0)
        shadow = self.shadow(window)
        if not is_basic(index):
            return self.call(take_cotangent, shadow, index)
        part = self.call(operator.getitem, shadow, index)
        part = self.copy(part) if is_array(part) else part
        self.call(operator.setitem, shadow, index, 0)
        return part

    def send(self, node: Node, d: Any) -> None:
        if not self.wants(node):
            return
        self.check(d)
        d = self.reduced(d, node.primal)
        if isinstance(node, Window):
            self.send_at(node, ..., d)
        elif isinstance(node, Allocation) and (node in self.shadows or self._is_wide(node)):
            self.send_at(Window(node, node.primal), ..., d)
        elif (earlier := self.values.get(node)) is None:
            self.values[node] = d
        else:
            self.values[node] = self.reduced(self.call(operator.add, earlier, d), node.primal)
            if isinstance(node, Allocation):
                self._count(node, 1)

    def send_at(self, window: Window, index: Any, d: Any) -> None:
        if not self.wants(window):
            return
        may_repeat = not is_basic(index) or layout.overlaps_itself(window.primal)
        self._count(window.allocation, np.size(d) if may_repeat else 1)
        shadow, d = self.shadow(window), self.beside(d, window.primal)
        if layout.overlaps_itself(shadow):
            shadow, places = layout.flat_places(shadow)
            index = places[index]
        if is_basic(index):
            total = self.call(operator.add, self.call(operator.getitem, shadow, index), d)
            self.call(operator.setitem, shadow, index, total)
        else:
            self.call(add_at if is_device(shadow) else np.add.at, shadow, index, d)

    # Tangents

    def peek(self, node: Node | None) -> Any:
        """A node's tangent, which a later write may change; or None if it is zero."""
        if not isinstance(node, Window):
            return node and self.values.get(node)
        return self.shadow(node) if node.allocation in self.values else None

    def put(self, node: Node, t: Any) -> None:
        """Give a new value its tangent, which is broadcast and cast to fit."""
        primal = node.primal
        if t is None:
            return
        self.check(t)
        if isinstance(node, Window):
            self.put_at(node, ..., t)
        elif isinstance(node, Slot):
            self.values[node] = self.beside(self.reduced(t, primal), primal)
        else:
            t = self.cast(self.beside(t, primal), primal.dtype)
            if t.shape != primal.shape or id(owner_of(t)) in self.blocks:
                t = self.copy(self.call(np.broadcast_to, t, primal.shape))
            self.forget(node)
            self.values[node] = t

    def put_at(self, window: Window, index: Any, t: Any) -> None:
        if t is not None and window.primal.dtype.kind != "c":
            t = self.real(t)
        if t is not None or window.allocation in self.values:
            shadow, t = self.shadow(window), self.beside(0 if t is None else t, window.primal)
            if is_device(t) and layout.may_overlap(shadow, t):
                t = self.copy(t)  # the device may read and write in any order
            self.call(operator.setitem, shadow, index, t)
