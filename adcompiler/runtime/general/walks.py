"""Where a walk over a tape's entries keeps its cotangents or tangents, and how it adds them up.

The outermost pullback keeps cotangents in the nodes themselves. Any other derivative has a `Walk`
of its own, so no two of them mix. One that is taken inside another computes through the tape,
which is all that makes it differentiable in turn.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from adcompiler.errors import Location, NonFiniteError
from adcompiler.runtime import layout, trees
from adcompiler.runtime.general.memory import Allocation, Node, Slot, Window, owner_of, root_of
from adcompiler.runtime.support import is_basic, take_cotangent, unbroadcast

if TYPE_CHECKING:
    from adcompiler.runtime.general.tape import Tape


def caller_on(tape: Tape | None) -> Callable[..., Any]:
    """What makes a call, and records it if there is a tape."""
    return operator.call if tape is None else tape.call


class Outermost:
    """The walk of the outermost pullback."""

    tape: Tape | None = None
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
        """Add a cotangent to a node, summed over broadcast axes and cast to the primal's dtype."""
        self.check(d)
        node.add(self.reduced(d, node.primal))

    def send_at(self, window: Window, index: Any, d: Any) -> None:
        window.add_at(index, d)

    def reduced(self, d: Any, primal: Any) -> Any:
        if not isinstance(primal, np.ndarray):
            d = self.call(np.sum, d) if isinstance(d, np.ndarray) else d
            return d if isinstance(primal, _COMPLEX) else self.real(d)
        if np.shape(d) != primal.shape:
            d = self.call(unbroadcast, d, primal.shape)
        return self.cast(d, primal.dtype)

    def real(self, d: Any) -> Any:
        is_complex = d.dtype.kind == "c" if isinstance(d, np.ndarray) else isinstance(d, _COMPLEX)
        return self.call(np.real, d) if is_complex else d

    def cast(self, d: Any, dtype: np.dtype[Any]) -> Any:
        if type(d) is np.ndarray and d.dtype == dtype:
            return d
        return self.call(np.asarray, d if dtype.kind == "c" else self.real(d), dtype)

    def copied(self, value: Any) -> Any:
        """A structure with copies of its arrays."""
        return trees.rebuild(
            value, lambda leaf: self.call(np.array, leaf) if type(leaf) is np.ndarray else leaf
        )

    def like(self, d: Any, primal: Any) -> Any:
        """`d`, or zero for None, as a new object with the dtype and the kind of `primal`."""
        if isinstance(primal, np.ndarray):
            if d is None:
                return np.zeros(primal.shape, primal.dtype)
            return self.call(np.array, self.cast(d, primal.dtype))
        return self.call(type(primal), 0.0 if d is None else self.reduced(d, primal))


OUTERMOST = Outermost()
_COMPLEX = (complex, np.complexfloating)


class Walk(Outermost):
    """An array in `values` is never changed, unless it is one of the `shadows`.

    `wanted` are the slots and allocations that depend on its inputs, if not all do.
    """

    def __init__(self, tape: Tape | None) -> None:
        self.tape, self.call = tape, caller_on(tape)
        self.values: dict[Slot | Allocation, Any] = {}
        self.shadows: dict[Allocation, np.ndarray] = {}
        self.blocks: set[int] = set()  # the identities of the shadows' memory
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
            whole = self.shadows[allocation] = layout.zeros_alike(allocation.primal)
            self.blocks.add(id(owner_of(whole)))
            if (earlier := self.values.get(allocation)) is not None:
                self.call(operator.setitem, whole, ..., earlier)
            self.values[allocation] = whole
        if view is allocation.primal:
            return whole
        offset = layout.address(view) - byte_bounds(allocation.primal)[0]
        return layout.view_at(owner_of(whole), offset, view)

    # Cotangents

    def take(self, node: Node) -> Any:
        return self.take_at(node, ...) if isinstance(node, Window) else self.forget(node)

    def take_at(self, window: Window, index: Any) -> Any:
        if window.allocation not in self.values:
            return None
        shadow = self.shadow(window)
        if not is_basic(index):
            return self.call(take_cotangent, shadow, index)
        part = self.call(operator.getitem, shadow, index)
        part = self.call(np.array, part) if isinstance(part, np.ndarray) else part
        self.call(operator.setitem, shadow, index, 0)
        return part

    def send(self, node: Node, d: Any) -> None:
        if not self.wants(node):
            return
        self.check(d)
        d = self.reduced(d, node.primal)
        if isinstance(node, Window):
            self.send_at(node, ..., d)
        elif isinstance(node, Allocation) and node in self.shadows:
            self.send_at(Window(node, node.primal), ..., d)
        elif (earlier := self.values.get(node)) is None:
            self.values[node] = d
        else:
            self.values[node] = self.reduced(self.call(operator.add, earlier, d), node.primal)

    def send_at(self, window: Window, index: Any, d: Any) -> None:
        if not self.wants(window):
            return
        shadow = self.shadow(window)
        if layout.overlaps_itself(shadow):
            shadow, places = _flat_places(shadow)
            index = places[index]
        if is_basic(index):
            total = self.call(operator.add, self.call(operator.getitem, shadow, index), d)
            self.call(operator.setitem, shadow, index, total)
        else:
            self.call(np.add.at, shadow, index, d)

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
            self.values[node] = self.reduced(t, primal)
        else:
            t = self.cast(t, primal.dtype)
            if t.shape != primal.shape or id(owner_of(t)) in self.blocks:
                t = self.call(np.array, self.call(np.broadcast_to, t, primal.shape))
            self.forget(node)
            self.values[node] = t

    def put_at(self, window: Window, index: Any, t: Any) -> None:
        if t is not None and window.primal.dtype.kind != "c":
            t = self.real(t)
        if t is not None or window.allocation in self.values:
            self.call(operator.setitem, self.shadow(window), index, 0 if t is None else t)


def _flat_places(view: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The memory under a view as one row of numbers, and where in it each element lies."""
    low, high = byte_bounds(view)
    block, size = owner_of(view), view.itemsize
    row = np.ndarray((high - low) // size, view.dtype, block, low - layout.address(block))
    steps: Any = zip(np.indices(view.shape, sparse=True), view.strides, strict=True)
    offsets = sum(along * stride for along, stride in steps) + layout.address(view) - low
    return row, np.broadcast_to(offsets // size, view.shape)
